"""Whole runs in bf16, on one rank."""

import contextlib
import dataclasses
import gc
import math

import numpy as np
import pytest
import torch
from conditions import Interrupted, interrupted, small_device
from shapes import DEVICE, ON_GPU, rows
from small_jobs import frozen_outputs, make_job, margins, run
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ordray.models.files.size import size_of
from ordray.planning.fitting import training_bytes

SETTINGS = {"train.precision": "bf16", "train.epochs": 1, "train.lr": 1e-5 if ON_GPU else 1e-3}


def job_on(folder, model, pairs, settings):
    return make_job(folder, model, SETTINGS | settings, pairs, has_gpus=ON_GPU)


def assert_alike(found, expected):
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@contextlib.contextmanager
def gpu_of(size):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(size / torch.cuda.get_device_properties(DEVICE).total_memory, 1.0))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("kind", ["reward", "dpo"])
def test_the_measured_budget_fits_gemmas_longest_texts(saved, tmp_path, kind):
    """With 256,000 logits a token, a policy's step takes several times any GPU's memory."""
    settings = {"model.kind": kind, "data.max_length": 2048, "train.batch_size": 48, "train.evaluations": 1}
    job = job_on(tmp_path, saved("Gemma-2-2B", kind, 2), rows(48, 300, 900) if ON_GPU else rows(48), settings)
    outcome, told = run(job)
    assert not [line for line in told if "Out of memory" in line] and outcome.speed.token_budget >= 1024
    assert kind == "reward" or outcome.curve[0].train_loss == pytest.approx(math.log(2), abs=0.02)


def test_a_step_that_runs_out_of_memory_is_taken_again_to_the_same_result(saved, tmp_path):
    def job(name, budget):
        pairs = rows(256 if ON_GPU else 16, 400, 200)
        settings = {"train.token_budget": budget, "train.batch_size": len(pairs) // 2, "train.evaluations": 0}
        return job_on(tmp_path / name, saved("Llama-3.2-1B", "reward", 2), pairs, settings)

    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    expected, _ = run(roomy := job("roomy", 2048))
    tight = (gpu_of, 1.3 * torch.cuda.max_memory_reserved()) if ON_GPU else (small_device, 500)
    found, told = run(job("tight", 1 << 20), tight)
    assert any(line.startswith("Out of memory in step 1;") for line in told)
    assert_alike(margins(roomy, found.scores), margins(roomy, expected.scores))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Llama-3.2-1B", {"train.zero_stage": 3}), ("Qwen3-8B", {"model.tuning": "lora", "train.lr": 1e-3})],
)
def test_a_resumed_run_ends_as_an_unbroken_one_and_transformers_scores_its_export(saved, tmp_path, name, settings):
    pairs, settings = rows(32), settings | {"train.batch_size": 8}
    unbroken = job_on(tmp_path / "unbroken", saved(name, "reward", 2), pairs, settings)
    broken = job_on(tmp_path / "broken", saved(name, "reward", 2), pairs, settings | {"train.checkpoint_steps": 3})
    with pytest.raises(Interrupted):
        run(broken, (interrupted, 3))
    (resumed, told), (expected, _) = run(broken), run(unbroken)
    assert "Resuming after step 3" in told and resumed.curve[-1].train_loss < resumed.curve[0].train_loss
    assert_alike(resumed.scores, expected.scores)

    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "broken/model").to(DEVICE)
    chats = [
        [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["response_a"]}]
        for row in pairs
    ]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "broken/model")
    with torch.no_grad():
        scores = model(**tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt").to(DEVICE)).logits
    assert_alike(scores[:, 0].float().cpu().numpy(), resumed.scores[broken.train[:, 0]])


@pytest.mark.skipif(not ON_GPU, reason="a CPU's allocator reports no peak")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.zero_stage": 0},
        {"train.zero_stage": 2},
        {"train.zero_stage": 3},
        {"train.offload": "optimizer"},
        {"train.offload": "all"},
        {"model.tuning": "lora"},
        {"model.kind": "dpo"},
    ],
    ids=str,
)
def test_the_planned_memory_is_near_the_peak(saved, tmp_path, capsys, settings):
    folder = saved("Llama-3.2-1B", settings.get("model.kind", "reward"), 8)
    longest = [row | {side: row[side] * 1024 for side in ("response_a", "response_b")} for row in rows(2, 2, 2)]
    job = job_on(tmp_path, folder, longest, settings | {"data.max_length": 1024, "train.token_budget": 2048})
    reference = frozen_outputs(job, DEVICE)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run(dataclasses.replace(job, export_to=None), frozen=reference)
    peak, planned = torch.cuda.max_memory_allocated() - before, training_bytes(size_of(folder, False), job.config)
    with capsys.disabled():
        print(f"\n{settings}: planned {planned / 1e9:.2f} GB, peak {peak / 1e9:.2f} GB")
    assert 0.95 * peak < planned < 1.25 * peak


def test_a_deep_model_with_lora_passes_the_exports_check(saved, tmp_path):
    settings = {"model.tuning": "lora", "train.lr": 1e-4, "train.batch_size": 8, "train.evaluations": 0}
    outcome, _ = run(job_on(tmp_path, saved("Llama-3.2-1B", "reward"), rows(32), settings))
    assert (tmp_path / "model/adapter").exists() and outcome.speed.skipped_steps is None
    assert outcome.speed.token_budget >= (16_384 if ON_GPU else 1024)  # though no text has 600 tokens
