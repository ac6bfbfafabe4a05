"""The rule of `sweep.search=race`: run all settings on one seed, keep the better half, double the seeds, and so on.

The rule knows no trials, folders or clocks, only losses. So a resumed sweep retraces its steps, and the race can be
replayed on a finished grid.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Loss = Callable[[int, int], float | None]
"""Gives the validation loss of a setting at a seed, both by index, or None if that trial has none."""


class Heat(NamedTuple):
    """One round of one arm's race: each of the settings runs on each of the seeds. Both are indices."""

    settings: list[int]
    seeds: range


def heats(settings: int, seeds: int, loss: Loss) -> Iterator[Heat]:
    """Yield the rounds of a race. `loss` is asked only about the rounds before, when the next one is wanted.

    The settings of the last round have all seeds. A race with more seeds runs every trial of one with fewer.
    """
    in_race = list(range(settings))
    seeds_run = 0
    while seeds_run < seeds:
        if seeds_run:
            in_race = _better_half(in_race, range(seeds_run), loss)
        seeds_wanted = min(max(1, 2 * seeds_run), seeds)
        if len(in_race) == 1:  # nothing is left to decide, so the other seeds can run side by side
            seeds_wanted = seeds
        yield Heat(in_race, range(seeds_run, seeds_wanted))
        seeds_run = seeds_wanted


def size(settings: int, seeds: int) -> int:
    """Return the number of trials in one arm's race, which does not depend on their results."""
    return sum(len(heat.settings) * len(heat.seeds) for heat in heats(settings, seeds, lambda setting, seed: None))


def winner(losses: Sequence[Sequence[float]]) -> int:
    """Replay the race on a whole grid's losses, by setting and then by seed, and return the setting that wins."""
    *_, last = heats(len(losses), len(losses[0]), lambda setting, seed: losses[setting][seed])
    return min(last.settings, key=lambda setting: statistics.fmean(losses[setting]))


def _better_half(settings: list[int], seeds: range, loss: Loss) -> list[int]:
    """Return the half, rounded up, with the fewest failures and then the least mean loss. A tie goes to the earlier."""

    def standing(setting: int) -> tuple[int, float]:
        losses = [loss(setting, seed) for seed in seeds]
        known = [value for value in losses if value is not None]
        failures = len(losses) - len(known)
        return failures, statistics.fmean(known or [math.inf])

    ranked = sorted(settings, key=standing)
    return sorted(ranked[: math.ceil(len(settings) / 2)])
