"""Tokens that the step plan computes. These are counts, so they are the same on any machine."""

from collections.abc import Iterator

import numpy as np
from against_trl import Row
from setting import Setting

from ordray.models.packing.balance import Costs, balance
from ordray.models.packing.collate import pack
from ordray.models.token_budget import CPU_BUDGET
from ordray.training.job import Job
from ordray.training.schedule import Schedule


def tokens_by_rank(job: Job, ranks: int) -> np.ndarray:
    """A row for each step of an epoch."""
    sequences = job.sequences
    costs = Costs(
        sequences.prompt,
        sequences.start,
        sequences.length - sequences.start,
        prompt_ids=lambda index: sequences.tokens([index])[0].ids[: sequences.start[index]],
    )
    schedule = Schedule(job.config.train, 0, job.keys, sequences.prompt[job.train[:, 0]])
    steps = [job.train[schedule.pairs(step)] for step in range(schedule.steps)]
    return np.array(
        [
            [
                sum(pack(sequences.tokens(np.unique(sides[rows])), False).ids.numel() for rows in plan if rows)
                for plan in balance(sides, costs, ranks, CPU_BUDGET)
            ]
            for sides in steps
        ]
    )


def planning(setting: Setting) -> Iterator[Row]:
    shuffled, grouped = (
        tokens_by_rank(setting.job("ukpconvarg1", "reward", 1 << 30, batch_size=128, batching=batching)[0], 1).sum()
        for batching in ("shuffled", "by-prompt")
    )
    yield (
        "an epoch of ukpconvarg1, by prompt against shuffled",
        f"{shuffled / grouped:.2f}× ({grouped:,} against {shuffled:,})",
    )
    loads = tokens_by_rank(setting.job("hh-harmless", "reward", 2048)[0], 2)
    gaps = loads.max(1) / loads.min(1) - 1
    yield (
        "two ranks' tokens in a step of hh-harmless",
        f"median {np.median(gaps):.1%}, worst of {len(gaps)} steps {gaps.max():.1%}",
    )
