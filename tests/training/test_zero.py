"""What DeepSpeed does only for large models, or only in bf16."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from conditions import Interrupted, interrupted, weights_released
from ranks import plain_loop
from safetensors.torch import load_file, save_file
from small_jobs import make_job, margins
from transformers import AutoModelForSequenceClassification

from ordray import load_config, load_reward_model
from ordray.config.resolved import resolve
from ordray.errors import UserError
from ordray.outputs.folder import with_folders

KINDS = {"reward": {}, "dpo": {"model.kind": "dpo"}, "lora": {"model.tuning": "lora"}}


@pytest.mark.parametrize("kind", KINDS)
def test_zero_3_with_released_weights_evaluates_saves_resumes_and_exports(ranks, tiny_model, tmp_path, kind):
    settings = {"train.zero_stage": 3, "train.checkpoint_steps": 3, "train.lr": 1e-4}
    job, rows = make_job(tmp_path, tiny_model("wide"), settings | KINDS[kind]), tiny.rows(7)
    with pytest.raises(Interrupted):
        ranks[2].train(job, (weights_released,), (interrupted, 4))
    outcome, told = ranks[2].train(job, (weights_released,))
    assert "Resuming after step 3" in told and [point.step for point in outcome.curve] == [0, 3, 6]
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)
    exported = load_reward_model(tmp_path).score(*([row[name] for row in rows] for name in ("prompt", "response_a")))
    assert exported == pytest.approx(outcome.scores[job.train[:, 0]], abs=1e-4)


@pytest.mark.parametrize(("family", "path"), [("mixture", "packed"), ("gpt-oss", "padded"), ("falcon", "padded")])
def test_under_zero_3_every_branch_of_the_probe_leaves_the_ranks_in_step(ranks, tiny_model, tmp_path, family, path):
    job = make_job(tmp_path, tiny_model(family), {"train.zero_stage": 3, "train.max_steps": 2})
    outcome, _ = ranks[2].train(job)
    assert outcome.speed.path.startswith(path)
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=1e-3)


def test_a_sharded_model_is_refused_for_a_wrong_weight_and_the_log_names_a_new_head(ranks, tiny_model, tmp_path):
    settings = {"train.zero_stage": 3, "train.max_steps": 1}
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "base")
    AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3).save_pretrained(folder)
    outcome, told = ranks[2].train(job := make_job(tmp_path, str(folder), settings))
    assert told[0] == "The head is new, and starts at random: score.weight"
    assert outcome.scores == pytest.approx(plain_loop(job)[1], abs=1e-4)
    weights, name = load_file(folder / "model.safetensors"), "model.layers.1.mlp.up_proj.weight"
    others = {other: weight for other, weight in weights.items() if other != name}
    for wrong in ({}, {name: weights[name][:8].clone()}):
        save_file(others | wrong, folder / "model.safetensors")
        with pytest.raises(UserError, match=f"no weights of the right shape for {name},"):
            ranks[2].train(make_job(tmp_path, str(folder), settings))


def summed_gradient(stage):
    """Of one micro-batch whose gradient is 1, and 64 whose gradients are each too small to change 1 in bf16."""
    from ordray.training import engine as engines

    settings = {"train.precision": "bf16", "train.zero_stage": stage, "train.max_grad_norm": 0}
    layer = torch.nn.Linear(4, 1, bias=False)
    engine = engines.start(
        layer, resolve(with_folders(load_config(settings), "train"), False).train, torch.device("cpu")
    )
    for size in [1] + [2**-9] * 64:
        engine.backward(engine(torch.full((1, 4), size, dtype=layer.weight.dtype)).float().sum(), scale_wrt_gas=False)
    assert not stage or layer.weight.grad is None, "the bf16 gradient is kept beside its fp32 sum"
    engines.update(engine, 0.0)
    (state,) = engine.basic_optimizer.state.values()
    timed = engine.tput_timer.config.enabled
    engine.destroy()
    return state["exp_avg"].numpy() / (1 - 0.9), timed


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_micro_batches_gradients_add_up_in_fp32_and_no_timer_waits_for_them(ranks, stage):
    ((gradient, timed),) = ranks[1].each(summed_gradient, stage)
    assert gradient.ravel() == pytest.approx(np.full(4, 1 + 64 * 2**-9)) and not timed


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_compiled_training_under_zero_3_with_checkpointing_equals_a_plain_loop(ranks, tiny_model, tmp_path, kind):
    settings = {"train.zero_stage": 3, "train.compile": True, "train.gradient_checkpointing": True, "train.lr": 1e-4}
    # With the usual labels a middle response's first gradients cancel, and Adam magnifies what rounding leaves.
    rows = [row | {"label": row["label"] + 0.004 * index} for index, row in enumerate(tiny.rows(7), 1)]
    job = make_job(tmp_path, tiny_model("wide"), settings | KINDS[kind], rows)
    outcome, _ = ranks[2].train(job, (weights_released,))
    assert outcome.speed.path.endswith("compiled")
    assert margins(job, outcome.scores) == pytest.approx(margins(job, plain_loop(job)[1]), abs=2e-4)
