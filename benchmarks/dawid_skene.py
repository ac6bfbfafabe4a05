"""Time and peak memory of Dawid-Skene on a million simulated votes: `python benchmarks/dawid_skene.py [LEVELS]`."""

import resource
import sys
import time

import numpy as np

from ordray.data.types import Pairs, Votes
from ordray.evaluation.audit.raters import rater_table
from ordray.labels.dawid_skene import dawid_skene
from ordray.labels.votes import aggregate

PAIRS, VOTES_A_PAIR, RATERS = 200_000, 5, 20_000


def simulated_crowd(levels: int) -> tuple[Votes, np.ndarray]:
    """Votes and true levels. A few raters cast most votes, one in ten only guesses, and sides are shown at random."""
    random = np.random.default_rng(0)
    truth = random.integers(levels, size=PAIRS)
    pair = np.repeat(np.arange(PAIRS), VOTES_A_PAIR)
    activity = random.lognormal(0, 1.5, RATERS)
    rater = random.choice(RATERS, len(pair), p=activity / activity.sum())
    care = random.uniform(0.4, 0.9, RATERS) * (random.random(RATERS) > 0.1)
    answer = np.where(random.random(len(pair)) < care[rater], truth[pair], random.integers(levels, size=len(pair)))
    names = tuple(f"{index:05}" for index in range(RATERS))
    return Votes(pair, answer / (levels - 1), rater, random.random(len(pair)) < 0.5, names), truth / (levels - 1)


def pairs_without_texts(votes: Votes) -> Pairs:
    ids, no, unknown = np.arange(PAIRS), np.zeros(PAIRS, bool), np.full(PAIRS, np.nan)
    return Pairs(
        ids,
        ids,
        no,
        ids,
        no,
        no,
        ids,
        no,
        ids,
        ids,
        unknown,
        unknown,
        unknown,
        ids,
        ids,
        ids,
        None,
        votes,
        False,
        "",
        "",
        {},
    )


def main(levels: int = 5) -> None:
    votes, truth = simulated_crowd(levels)
    pairs = pairs_without_texts(votes)
    print(f"{len(votes):,} simulated votes on {PAIRS:,} pairs by {RATERS:,} raters, {levels} levels")
    jobs = {
        "mean": lambda: aggregate(votes, pairs, "mean", seed=0),
        "dawid-skene": lambda: dawid_skene(votes, pairs),
    }
    for name, job in jobs.items():
        start = time.process_time()
        error = np.abs(job() - truth).mean()
        print(f"{name}: {time.process_time() - start:.1f} CPU seconds, mean distance from the true level {error:.3f}")
    start = time.process_time()
    rater_table(votes, pairs)
    print(f"rater table: {time.process_time() - start:.1f} CPU seconds")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory of the process: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
