"""How often simulated sweeps get a verdict: `python scripts/false_verdicts.py > docs/tables/false_verdicts.csv`.

An argument sets the number of sweeps for each case.
"""

import itertools
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ordray.metrics.paired import Terms, compare
from ordray.sweeps import race

ARMS, SEEDS, GROUPS = (2, 5, 12), (1, 2, 3, 5, 20), (8, 30, 200, 500)
EFFECT = 0.5
RACED_SETTINGS = 30

Null = Callable[[np.random.Generator, int, int, int], list[Terms]]
"""From the numbers of arms, seeds and groups to each arm's cross-entropy. All arms are equally good."""


def as_terms(values: np.ndarray, swing: np.ndarray, group: np.ndarray | None = None) -> list[Terms]:
    """From arrays of [arm, seed, group], with one pair a group."""
    _, seeds, groups = values.shape
    seed = np.repeat(np.arange(seeds), groups)
    group = np.tile(np.arange(groups), seeds) if group is None else group.ravel()
    arms = zip(values, np.broadcast_to(swing, values.shape), strict=True)
    return [Terms(seed, group, group, total.ravel(), np.ones(len(seed)), each.ravel()) for total, each in arms]


def luck(draw: Callable[[tuple[int, ...]], np.ndarray], arms: int, seeds: int, groups: int) -> np.ndarray:
    return 0.7 * draw((arms, 1, groups)) + 0.2 * draw((arms, seeds, 1)) + 0.3 * draw((arms, seeds, groups))


def normal(random: np.random.Generator, *sizes: int) -> list[Terms]:
    return as_terms(luck(random.standard_normal, *sizes), np.zeros(1))


def heavy_tailed(random: np.random.Generator, *sizes: int) -> list[Terms]:
    return as_terms(luck(lambda shape: random.standard_t(5, shape), *sizes), np.zeros(1))


def own_splits(random: np.random.Generator, arms: int, seeds: int, groups: int) -> list[Terms]:
    """Each seed tests its own fifth of the data."""
    tested = random.random((seeds, 5 * groups)).argsort(axis=1)[:, :groups]
    values = np.take_along_axis(luck(random.standard_normal, arms, seeds, 5 * groups), tested[None], axis=2)
    return as_terms(values, np.zeros(1), tested)


def skewed(random: np.random.Generator, arms: int, seeds: int, groups: int, right: float = 0.85) -> list[Terms]:
    """All arms order 85% of the pairs rightly. The first is too timid, and the others by as much too sure."""
    margins = np.linspace(0, 8, 8001)
    expected = np.logaddexp(0, -margins) + (1 - right) * margins
    timid = expected.argmin() // 2
    sure = expected.argmin() + np.abs(expected[expected.argmin() :] - expected[timid]).argmin()
    margin = margins[[timid] + [sure] * (arms - 1), None, None] + random.normal(0, 0.05, (arms, seeds, groups))
    side = np.where(random.random(groups) < right, 1, -1)
    return as_terms(np.logaddexp(0, -side * margin), side * margin)


def raced(random: np.random.Generator, arms: int, seeds: int, groups: int, unraced: int = 0) -> list[Terms]:
    """Each arm is the winner of a race of equally good settings. A trial's luck holds in validation and in test.

    The first `unraced` arms have only one setting.
    """
    settings = [1] * unraced + [RACED_SETTINGS] * (arms - unraced)
    trial_luck = 0.2 * random.standard_normal((arms, RACED_SETTINGS, seeds))
    group_luck = 0.7 * random.standard_normal((arms, RACED_SETTINGS, 1)) + random.normal(0, 0.3, trial_luck.shape)
    validation = trial_luck + group_luck / np.sqrt(groups)  # a mean over as many other groups
    winners = [race.winner(losses[:count].tolist()) for losses, count in zip(validation, settings, strict=True)]
    kept_luck = trial_luck[np.arange(arms), winners]
    test = 0.7 * random.standard_normal((arms, 1, groups)) + random.normal(0, 0.3, (arms, seeds, groups))
    terms = as_terms(test + kept_luck[:, :, None], np.zeros(1))
    return [replace(arm, best_of=count) for arm, count in zip(terms, settings, strict=True)]


NULLS: dict[str, Null] = {
    "normal": normal,
    "t(5)": heavy_tailed,
    "skewed": skewed,
    "own splits": own_splits,
    "raced": raced,
}


def verdicts(null: Null, arms: int, seeds: int, groups: int, sweeps: int, effect: float = 0) -> float:
    """The share of sweeps in which any arm is called better or worse than the first; with an effect, the last."""
    random, found = np.random.default_rng([arms, seeds, groups]), 0
    for _ in range(sweeps):
        first, *others = null(random, arms, seeds, groups)
        others[-1].total[:] -= effect
        results = list(compare({arm: (first, other) for arm, other in enumerate(others)}, True).values())
        found += any(result.verdict in ("better", "worse") for result in (results[-1:] if effect else results))
    return found / sweeps


def main(sweeps: int = 2000) -> None:
    """Print as CSV each null's false verdicts, at its worst number of arms, and the power under normal luck."""
    print("seeds", "groups", *(f"false % {name}" for name in NULLS), *(f"power % {n} arms" for n in ARMS), sep=",")
    for seeds, groups in itertools.product(SEEDS, GROUPS):
        false = (max(verdicts(null, arms, seeds, groups, sweeps) for arms in ARMS) for null in NULLS.values())
        power = (verdicts(normal, arms, seeds, groups, sweeps, EFFECT) for arms in ARMS)
        cells = [f"{100 * share:.1f}" for share in false] + [f"{100 * share:.0f}" for share in power]
        print(seeds, groups, *cells, sep=",")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
