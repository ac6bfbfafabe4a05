import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from conditions import Interrupted, interrupted, others_gpus_visible, spoiled_gradient, varlen_fails_on
from ranks import plain_loop
from safetensors.torch import load_file
from scipy.special import expit
from small_jobs import frozen_outputs, make_job, margins, run, schedule

from ordray.cache.outputs import FrozenOutputs
from ordray.errors import RunError


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("workers", [1, 2])
def test_every_zero_stage_and_worker_count_gives_the_weights_of_a_plain_loop(
    ranks, tiny_model, tmp_path, workers, stage
):
    settings = {
        "train.zero_stage": stage,
        "train.token_budget": 60,
        "train.warmup_ratio": 0.3,
        "train.weight_decay": 0.1,
    }
    job = make_job(tmp_path, tiny_model("llama"), settings)
    outcome, _ = ranks[workers].train(job)
    model, scores = plain_loop(job)
    exported = load_file(tmp_path / "model/model.safetensors")
    for name, weight in model.named_parameters():
        torch.testing.assert_close(exported[name][: len(weight)], weight.detach(), atol=1e-4, rtol=0, msg=name)
    assert outcome.scores == pytest.approx(scores, abs=1e-4)
    assert outcome.speed.path.startswith("packed")
    assert outcome.curve[-1].train_loss < outcome.curve[0].train_loss


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"train.zero_stage": 3, "train.token_budget": 60}),
        ("gpt2", {"train.batching": "by-prompt", "train.zero_stage": 2}),
        ("gemma2-window", {"train.zero_stage": 1, "train.offload": "optimizer"}),
        ("llama", {"train.offload": "all", "train.gradient_checkpointing": True}),
        ("llama", {"model.tuning": "lora", "train.zero_stage": 3}),
        ("llama", {"model.kind": "dpo", "train.zero_stage": 3, "train.token_budget": 60}),
        (
            "gemma2",
            {"model.kind": "dpo", "model.tuning": "lora", "train.gradient_checkpointing": True, "train.zero_stage": 2},
        ),
    ],
)
def test_other_ways_to_train_give_the_margins_of_a_plain_loop(ranks, tiny_model, tmp_path, family, settings):
    job = make_job(tmp_path, tiny_model(family), settings)
    assert margins(job, ranks[2].train(job)[0].scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)


@pytest.mark.parametrize("kind", ["reward", "dpo"])
@pytest.mark.parametrize("family", ["llama", "gemma2-window"])
def test_instructions_before_every_prompt_are_computed_once_a_rank_and_give_the_margins_of_a_plain_loop(
    ranks, tiny_model, tmp_path, family, kind
):
    settings = {"model.kind": kind, "train.zero_stage": 2, "train.max_steps": 2}
    rows = [row | {"prompt": f"{' '.join(tiny.WORDS * 16)} {row['prompt']}"} for row in tiny.rows(7)]
    short, job = (make_job(tmp_path, tiny_model(family), settings, each) for each in (tiny.rows(7), rows))
    outcome, _ = ranks[2].train(job)
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)
    instructions = job.sequences.length.max() - short.sequences.length.max()
    steps = [schedule(job).pairs(step) for step in range(2)]
    once_a_rank = sum(2 * instructions + short.sequences.length[short.train[pairs]].sum() for pairs in steps)
    once_a_prompt = sum(instructions * len({rows[pair]["prompt"] for pair in pairs}) for pairs in steps)
    assert outcome.speed.tokens <= once_a_rank < once_a_prompt


def test_weighted_pairs_give_the_margins_of_a_plain_weighted_loop(ranks, tiny_model, tmp_path):
    even = make_job(tmp_path, tiny_model("llama"), {"train.token_budget": 60, "train.zero_stage": 2})
    job = replace(even, weights=np.resize([0.1, 0.4, 2.5], len(even.train)))
    found = margins(job, ranks[2].train(job)[0].scores)
    assert found == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)
    assert found != pytest.approx(margins(job, plain_loop(even)[1]), abs=1e-2)


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_bf16_training_stays_near_fp32(ranks, tiny_model, tmp_path, stage):
    job = make_job(tmp_path, tiny_model("llama"), {"train.precision": "bf16", "train.zero_stage": stage})
    assert margins(job, ranks[2].train(job)[0].scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=0.05)


@pytest.mark.parametrize("tuning", ["full", "head"])
def test_row_order_sides_and_workers_change_nothing(ranks, tiny_model, tmp_path, tuning):
    model, settings, rows = tiny_model("llama"), {"model.tuning": tuning}, tiny.rows(7)
    first, _ = ranks[1].train(make_job(tmp_path / "first", model, settings, rows))
    second, _ = ranks[2].train(make_job(tmp_path / "second", model, settings, tiny.swapped(rows)[::-1]))
    other_seed, _ = ranks[1].train(make_job(tmp_path / "third", model, settings | {"seed": 1}, rows))
    assert first.scores == pytest.approx(second.scores, abs=1e-5)
    assert first.scores != pytest.approx(other_seed.scores, abs=1e-3)


def test_a_policy_starts_at_ln_2_and_converges_to_a_soft_label(ranks, tiny_model, tmp_path):
    settings = {"model.kind": "dpo", "train.epochs": 120, "train.lr": 2e-3}
    job = make_job(tmp_path, tiny_model("llama"), settings, [tiny.rows(1)[0] | {"label": 0.7}])
    outcome, _ = ranks[1].train(job)
    assert outcome.curve[0].train_loss == pytest.approx(math.log(2), abs=1e-6)
    assert expit(margins(job, outcome.scores)) == pytest.approx([0.7], abs=2e-3)


def test_with_only_ties_the_loss_collapses_to_ln_2(ranks, tiny_model, tmp_path):
    rows = [row | {"label": 0.5} for row in tiny.rows(3)]
    job = make_job(tmp_path, tiny_model("llama", True), {"train.epochs": 60, "train.lr": 3e-3}, rows)
    curve = ranks[1].train(job)[0].curve
    assert curve[0].train_loss > math.log(2) + 0.02
    assert curve[-1].train_loss == pytest.approx(math.log(2), abs=1e-4)


def test_in_bf16_a_policy_starts_at_ln_2_even_if_its_reference_was_cached_on_another_path(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"model.kind": "dpo", "train.precision": "bf16"})
    here = frozen_outputs(job, "cpu")
    noise = np.random.default_rng(0).normal(0, 0.5, len(here.values))
    elsewhere = FrozenOutputs(here.values + noise, frozenset(["cuda, varlen, bfloat16"]))
    for reference in (here, elsewhere):
        outcome, told = ranks[2].train(job, frozen=reference)
        assert outcome.curve[0].train_loss == pytest.approx(math.log(2), abs=5e-4)
        assert any("from another path" in line for line in told) == (reference is elsewhere)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_kernel_that_fails_on_one_rank_is_passed_over_by_all(ranks, tiny_model, tmp_path, stage):
    job = make_job(tmp_path, tiny_model("llama"), {"train.zero_stage": stage, "train.precision": "bf16"})
    first, second = (outcome for outcome, _ in ranks[2].each(run, job, (varlen_fails_on, 1)))
    path = "packed (flex attention; not varlen, as it fails with RuntimeError: no kernel image)"
    assert first.speed.path == second.speed.path == path
    assert margins(job, first.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=0.05)


def test_a_worker_without_a_gpu_leaves_those_that_torch_sees_alone(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"model.tuning": "head"})
    assert ranks[1].train(job, (others_gpus_visible,))[0].scores.tolist() == ranks[1].train(job)[0].scores.tolist()


def test_a_loss_that_is_not_finite_stops_the_run_and_names_the_step(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"train.evaluations": 0})
    job.labels[0, schedule(job).pairs(1)[0]] = np.nan
    with pytest.raises(RunError, match=r"The loss is nan at step 2\."):
        ranks[2].train(job)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("workers", "stage"), [(1, 0), (2, 0), (2, 1), (2, 2), (2, 3)])
def test_a_step_whose_gradient_is_not_finite_changes_nothing_also_after_a_resume(
    ranks, tiny_model, tmp_path, workers, stage
):
    settings = {"train.zero_stage": stage, "train.checkpoint_steps": 3, "train.weight_decay": 0.1}
    job = make_job(tmp_path, tiny_model("llama"), settings)
    with pytest.raises(Interrupted):
        ranks[workers].train(job, (spoiled_gradient, [2], workers - 1), (interrupted, 3))
    outcome, told = ranks[workers].train(job, (spoiled_gradient, [4]))
    assert "Skipping step 4, whose gradient is not finite" in told and outcome.speed.skipped_steps == [2, 4]
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job, [2, 4])[1]), abs=2e-4)


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_three_such_steps_in_a_row_stop_a_run_in_bf16(ranks, tiny_model, tmp_path, stage):
    job = make_job(tmp_path, tiny_model("llama"), {"train.zero_stage": stage, "train.precision": "bf16"})
    with pytest.raises(RunError, match="The gradient is not finite in any step from 3 to 5"):
        ranks[1].train(job, (spoiled_gradient, [1, 3, 4, 5]))


@pytest.mark.parametrize("batching", ["shuffled", "by-prompt"])
def test_each_epoch_holds_every_pair_once_in_a_new_order(tiny_model, tmp_path, batching):
    job = make_job(tmp_path, tiny_model("llama"), {"train.batching": batching, "train.batch_size": 3})
    plan = schedule(job)
    epochs = [np.concatenate([plan.pairs(step) for step in steps]).tolist() for steps in (range(7), range(7, 14))]
    assert plan.steps == 14 and epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1]) == list(range(21))
    assert all(len(set(plan.pairs(step) // 3)) == 1 for step in range(14)) == (batching == "by-prompt")
