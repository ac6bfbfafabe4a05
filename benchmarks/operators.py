"""Where a training step's time goes on a CPU, and what `train.compile` costs and gains."""

import collections
import os
import re
import tempfile
import time
from collections.abc import Iterator

import torch
from against_trl import Row, ordray_training
from setting import Setting

from ordray.models.files.weights import load_frozen
from ordray.models.packing.probe import choose_path, try_compiling
from ordray.models.process import tune_process
from ordray.training.job import Job
from ordray.training.loop import Loop

KINDS = {"matmuls": "convolution|::(add)?mm", "attention": "attention", "the rest": ""}
"""Patterns of operators' names. The first that matches counts."""


def profiled(setting: Setting, job: Job) -> dict[str, float]:
    """Return the microseconds of each kind of operator in the job's training steps."""
    microseconds: dict[str, float] = collections.defaultdict(float)
    train_step = Loop.train_step

    def profiled_step(*arguments: object) -> object:
        with torch.profiler.profile() as steps:
            result = train_step(*arguments)
        for event in steps.key_averages():
            kind = next(kind for kind, names in KINDS.items() if re.search(names, event.key.lower()))
            microseconds[kind] += event.self_cpu_time_total
        return result

    Loop.train_step = profiled_step  # this process runs nothing else
    ordray_training(setting, job)
    return {kind: microseconds[kind] for kind in KINDS}


def profile(setting: Setting) -> Iterator[Row]:
    job, _ = setting.job("hh-harmless", "reward", setting.pairs // 2)
    times = setting.alone(profiled, job)
    total = sum(times[kind] for kind in KINDS)
    yield "operators' time, `hh-harmless`", ", ".join(f"{kind} {times[kind] / total:.0%}" for kind in KINDS)


def plain_and_compiled(setting: Setting, job: Job) -> dict[str, float]:
    """Time a cold compiler, and then each pair's forward and backward pass. Taking turns cancels a machine's drift."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=setting.folder)
    tune_process(setting.threads, on_gpu=False)
    scorers = {name: load_frozen(job.source, "score", "fp32", "cpu").requires_grad_() for name in ("plain", "compiled")}
    for scorer in scorers.values():
        choose_path(scorer, torch.float32, backward=True)
    began = time.perf_counter()
    assert try_compiling(scorers["compiled"], backward=True).compiled
    results = {"compiling": time.perf_counter() - began, "plain": 0.0, "compiled": 0.0, "tokens": 0.0}

    for number, pair in enumerate(job.train):
        (pack,) = scorers["plain"].collate(job.sequences.tokens(pair))
        for name, scorer in scorers.items():
            began = time.perf_counter()
            scorer([pack]).sum().backward()
            if number:  # the first pass allocates the gradients
                results[name] += time.perf_counter() - began
        if number:
            results["tokens"] += pack.ids.numel()
    return results


def compiling(setting: Setting) -> Iterator[Row]:
    for data, pairs in (("hh-harmless", setting.pairs // 2), ("webis-rag", setting.pairs // 4)):
        job, _ = setting.job(data, "reward", pairs)
        timed = setting.alone(plain_and_compiled, job)
        yield (
            f"`train.compile` on `{data}`",
            f"{timed['compiled']:.1f} s against {timed['plain']:.1f} s for {timed['tokens']:.0f} tokens, "
            f"after {timed['compiling']:.0f} s of compiling",
        )
