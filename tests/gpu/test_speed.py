"""Prints the speed of reward training beside TRL's, on the same model, pairs and steps, and where the time goes."""

import collections
import contextlib
import dataclasses
import os
import re
from unittest.mock import patch

import torch
from shapes import DEVICE, ON_GPU, rows
from small_jobs import make_job
from torch.autograd import DeviceType
from transformers import AutoConfig, AutoModel
from trl_speed import best_of_trl

from ordray.training.group import start_rank
from ordray.training.progress import Stepped

PAIRS_A_STEP = 64 if ON_GPU else 8
STEPS_AN_EPOCH = 6 if ON_GPU else 1
PAIRS = PAIRS_A_STEP * STEPS_AN_EPOCH
HOPPER_FLOPS = 989e12  # dense bf16, of an H100 or H200 SXM
WORKLOADS = {  # the median words of a prompt and of a response, and TRL's micro-batches
    "long prompts": (200, 60, (8, 16, 32)),
    "long answers": (80, 250, (8, 16)),
}
KINDS = {
    "attention": "flash|fmha|attention",
    "matmuls": "nvjet|gemm|cutlass|::(add)?mm",
    "optimizer": "multi_tensor|adam|foreach",
    "fused": "^triton",
    "other": "",
}


@contextlib.contextmanager
def last_step_profiled(microseconds):
    """Adds the time of the last step's kernels to `microseconds`, by kind."""
    from ordray.training.loop import Loop

    train_step = Loop.train_step

    def profiled(loop, step):
        if step.number < loop.schedule.steps - 1:
            return train_step(loop, step)
        with torch.profiler.profile() as profile:
            result = train_step(loop, step)
        for event in profile.events():
            if (event.device_type == DeviceType.CUDA) == ON_GPU and not event.is_user_annotation:
                kind = next(kind for kind, names in KINDS.items() if re.search(names, event.name.lower()))
                microseconds[kind] += event.device_time if ON_GPU else event.self_cpu_time_total
        return result

    with patch.object(Loop, "train_step", profiled):
        yield


def second_epoch(job):
    """Its seconds and tokens, the run's own account of its speed, and the profile of one more step."""
    from ordray.training.worker import train_on_rank

    events, profile = [], collections.Counter()
    with last_step_profiled(profile):
        speed = train_on_rank(job, None, start_rank(1, ON_GPU), events.append).speed
    steps = [values for event in events if isinstance(event, Stepped) for _, values in event.points]
    seconds = tokens = 0
    for values in steps[STEPS_AN_EPOCH : 2 * STEPS_AN_EPOCH]:
        elapsed = PAIRS_A_STEP / values["train/pairs_per_second"]
        seconds += elapsed
        tokens += elapsed * values["train/tokens_per_second"]
    return seconds, tokens, speed, profile


def test_reward_training_computes_each_prompt_once_and_no_padding(saved, tmp_path, monkeypatch, capsys):
    folder = saved("Llama-3.2-1B", "reward")
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        weights = AutoModel.from_config(config).num_parameters(exclude_embeddings=True)

    def show(line):
        with capsys.disabled():
            print(line, flush=True)

    device = torch.cuda.get_device_name(DEVICE) if ON_GPU else "the CPU"
    show(f"\nLlama-3.2-1B's shape, {config.num_hidden_layers} layers of width {config.hidden_size}, on {device}")
    settings = {"train.precision": "bf16", "train.batch_size": PAIRS_A_STEP, "train.evaluations": 0, "train.lr": 1e-5}
    settings |= {"train.epochs": 3, "train.max_steps": 2 * STEPS_AN_EPOCH + 1, "data.max_length": 4096}
    for_trl = {}
    for name, (prompt, response, micro_batches) in WORKLOADS.items():
        pairs = rows(PAIRS, prompt, response)
        for compiled in (False, True) if ON_GPU else (False,):
            job = make_job(tmp_path, folder, settings | {"train.compile": compiled}, pairs, ON_GPU)
            seconds, tokens, speed, profile = second_epoch(
                dataclasses.replace(job, export_to=None, to_score=job.to_score[:1])
            )
            lengths, prompts = job.sequences.length[job.train], job.sequences.start[job.train[:, 0]]
            assert speed.padding == 0 and round(tokens) <= lengths.sum() - prompts.sum()
            shares = ", ".join(f"{kind} {time / profile.total():.0%}" for kind, time in profile.most_common())
            show(
                f"{name}, ordray: {PAIRS / seconds:.1f} pairs/s of {tokens / PAIRS:.0f} tokens, "
                f"{6 * weights * tokens / seconds / HOPPER_FLOPS:.1%} of an H100's bf16 peak; "
                f"{speed.path}, budget {speed.token_budget:,}; {shares}"
            )
        by_length = [pairs[index] for index in lengths.max(1).argsort()]
        for_trl[name] = by_length, micro_batches if ON_GPU else micro_batches[:1]

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])
    for (name, liger), (seconds, micro_batch) in best_of_trl(folder, for_trl, tmp_path, PAIRS_A_STEP).items():
        trainer = "TRL with Liger" if liger else "TRL"
        show(f"{name}, {trainer}: {PAIRS / seconds:.1f} pairs/s at its best micro-batch, {micro_batch}")
