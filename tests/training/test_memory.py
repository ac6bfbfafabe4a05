import gc
import re
import weakref
from unittest.mock import patch

import pytest
import torch
from conditions import Interrupted, interrupted, small_device
from ranks import plain_loop
from small_jobs import make_job, margins, run

from ordray import load_config
from ordray.config.resolved import resolve
from ordray.errors import RunError, UserError
from ordray.outputs.folder import with_folders
from ordray.training.memory import require_host_memory, state_bytes
from ordray.training.recovery.retries import train_with_retries

ROOM = 90  # a step has some 250 tokens


@pytest.mark.parametrize(
    ("workers", "direction", "settings"),
    [
        (1, "forward", {"train.zero_stage": 0}),
        (2, "backward", {"train.zero_stage": 0}),
        (2, "backward", {"train.zero_stage": 1}),
        (2, "forward", {"train.zero_stage": 2}),
        (2, "forward", {"train.zero_stage": 2, "train.offload": "optimizer", "model.kind": "dpo"}),
    ],
)
def test_when_one_rank_runs_out_all_take_the_step_again_with_the_same_gradient(
    ranks, tiny_model, tmp_path, workers, direction, settings
):
    job = make_job(tmp_path, tiny_model("llama"), settings | {"train.weight_decay": 0.1})
    results = ranks[workers].each(run, job, (small_device, ROOM, direction, workers - 1))
    (outcome, told), budgets = results[0], {outcome.speed.token_budget for outcome, _ in results}
    assert any(re.match(r"Out of memory in step \d; taking it again", line) for line in told)
    assert len(budgets) == 1 and budgets.pop() < 2 * ROOM
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)


@pytest.mark.parametrize(("stage", "direction"), [(2, "backward"), (3, "forward"), (3, "backward")])
def test_running_out_between_collectives_goes_back_to_the_checkpoint(ranks, tiny_model, tmp_path, stage, direction):
    job, told = make_job(tmp_path, tiny_model("llama"), {"train.zero_stage": stage, "train.checkpoint_steps": 1}), []
    with pytest.raises(Interrupted):
        ranks[1].train(job, (interrupted, 1))
    outcome = train_with_retries(lambda job: ranks[1].train(job, (small_device, ROOM, direction))[0], job, told.append)
    assert told[0].startswith("Out of memory; going back to the last checkpoint")
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)


@pytest.mark.parametrize("room", [1, 25])
def test_a_pair_that_can_never_fit_ends_the_run_and_names_the_remedies(ranks, tiny_model, tmp_path, room):
    job = make_job(tmp_path, tiny_model("llama"), {})
    with pytest.raises(RunError, match=r"even on the smallest micro-batches\. Set train\.gradient_checkpointing"):
        ranks[1].train(job, (small_device, room))


def engines_left_by_three_trials(job):
    """With no collection but ordray's own, as in a process whose old objects are seldom looked at."""
    from deepspeed import DeepSpeedEngine
    from torch.nn import Parameter

    def count():
        return sum(type(each) in (DeepSpeedEngine, Parameter) for each in gc.get_objects())

    gc.disable()
    try:
        run(job)
        before = count()
        for _ in range(3):
            run(job)
        return count() - before
    finally:
        gc.enable()


@pytest.mark.parametrize("stage", [0, 1, 3])
def test_a_reused_process_keeps_nothing_of_earlier_trials(ranks, tiny_model, tmp_path, stage):
    job = make_job(tmp_path, tiny_model("llama"), {"train.zero_stage": stage, "train.max_steps": 1})
    assert ranks[1].each(engines_left_by_three_trials, job) == [0]


def is_garbage_from_before_a_run_freed(job):
    """As an oracle is, which scored in this process."""
    from ordray.training import worker

    worker._exempt_from_collection.cache_clear()
    gc.disable()
    try:
        oracle = torch.nn.Linear(1, 1)
        oracle.cycle = [oracle]
        weight = weakref.ref(oracle.weight)
        del oracle
        run(job)
        return weight() is None
    finally:
        gc.enable()


def test_an_oracle_does_not_stay_in_memory_while_a_model_trains(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"train.max_steps": 1})
    assert ranks[1].each(is_garbage_from_before_a_run_freed, job) == [True]


LAYERS, WIDTH = 40, 250


def resolved(settings):
    return resolve(with_folders(load_config(settings), "train"), False).train


def live_bytes(train):
    """The most that tensors hold after a backward pass or during a step, with buckets as small beside the model."""
    from ordray.training import engine as engines

    def storages():
        tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
        tensors += [each.grad for each in tensors if each.is_leaf and each.grad is not None]
        return {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}

    def measure(*_):
        found.append(sum(size for address, size in storages().items() if address not in before))

    gc.collect()
    before, found = storages(), []
    config = engines.deepspeed_config(train, torch.device("cpu"))
    config["zero_optimization"] |= {"reduce_bucket_size": WIDTH**2, "stage3_param_persistence_threshold": 0}
    config["zero_optimization"] |= {"stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": 0}
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))
    with patch.object(engines, "deepspeed_config", return_value=config):
        engine = engines.start(model, train, torch.device("cpu"))
    with engine.basic_optimizer.register_step_pre_hook(measure):
        for _ in range(2):
            engine.backward(engine(torch.ones(1, WIDTH, dtype=model[0].weight.dtype)).sum(), scale_wrt_gas=False)
            measure()
            engines.update(engine, 0.0)
    engine.destroy()
    return max(found)


@pytest.mark.parametrize(
    ("stage", "offload"),
    [(0, "none"), (1, "none"), (2, "none"), (3, "none"), (1, "optimizer"), (2, "optimizer"), (3, "all")],
)
def test_the_planned_bytes_for_each_weight_are_those_of_live_tensors(ranks, stage, offload):
    train = resolved(
        {"train.precision": "bf16", "train.workers": 2, "train.zero_stage": stage, "train.offload": offload}
    )
    planned = state_bytes(train, LAYERS * WIDTH**2, LAYERS * WIDTH**2)
    assert planned.device + planned.host == pytest.approx(max(ranks[2].each(live_bytes, train)), rel=0.1)


def test_offloading_more_than_a_node_holds_is_refused():
    train = resolved({"train.precision": "bf16", "train.offload": "optimizer"})
    require_host_memory(train, 10**12, 10**6)
    with pytest.raises(UserError, match=r"needs 18000\.0 GB of host memory"):
        require_host_memory(train, 10**12, 10**12)
