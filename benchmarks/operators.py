"""Where a training step's time goes on a CPU, and what `train.compile` costs and gains."""

import collections
import os
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from against_trl import Row, ordray_training
from setting import Setting

from ordray.config import override
from ordray.training.job import Job
from ordray.training.loop import Loop

KINDS = {"matmuls": "convolution|::(add)?mm", "attention": "attention", "AdamW": "adam", "the rest": ""}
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


def with_cold_compiler(setting: Setting, job: Job) -> dict[str, float]:
    """Train with nothing in the compiler's cache. `start` is the time spent outside the steps."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=setting.folder)
    began = time.perf_counter()
    steps = ordray_training(setting, job)
    return steps | {"start": time.perf_counter() - began - steps["seconds"]}


def compiling(setting: Setting) -> Iterator[Row]:
    for data, pairs in (("hh-harmless", setting.pairs), ("webis-rag", setting.pairs // 4)):
        job, _ = setting.job(data, "reward", pairs)
        compiled_job = replace(job, config=override(job.config, {"train.compile": True}))
        rivals = {"plain": (with_cold_compiler, job), "compiled": (with_cold_compiler, compiled_job)}
        plain, compiled = setting.alternately(rivals).values()
        yield (
            f"`train.compile` on `{data}`",
            f"{pairs / compiled['seconds']:.3f} against {pairs / plain['seconds']:.3f} pairs/s, "
            f"on {plain['tokens']:.0f} tokens; {compiled['start'] - plain['start']:.0f} s to compile",
        )
