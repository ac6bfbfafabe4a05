"""What a sweep shows about `sweep.space`: the effect of each key, and the best setting's lead over the next."""

import numpy as np

from ordray.config.schema import Dimension
from ordray.evaluation.sweep_results import Effect, Level, RunnerUp
from ordray.metrics.effects import Searched, key_effects
from ordray.metrics.paired import compare
from ordray.metrics.quality import METRICS
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.plan import Settings
from ordray.sweeps.terms import ByMetric, arm_terms


def effects(space: dict[str, Dimension], ledger: Ledger, arms: list[str]) -> dict[str, Effect] | None:
    """Return each key's effect on the validation metric; None unless some arm finished several settings."""
    by_arm = [_measured_settings(ledger, arm) for arm in arms]
    by_arm = [settings for settings in by_arm if len(settings) > 1]
    if not by_arm:
        return None
    points = [_point(trials) for settings in by_arm for trials in settings]
    position_of = {key: _positions([point[key] for point in points], space[key]) for key in space}
    ranges = [index for index, dimension in enumerate(space.values()) if not dimension.grid]
    found = key_effects([_searched(ledger, settings, position_of) for settings in by_arm], ranges)
    if found is None:
        return {key: Effect(importance=None, levels=[]) for key in space}

    results = {}
    for key, effect in zip(space, found, strict=True):
        value_at = {position_of[key][repr(point[key])]: point[key] for point in points}
        levels = [Level(value=value_at[position], **vars(mean)) for position, mean in effect.levels.items()]
        results[key] = Effect(importance=effect.importance, levels=levels)
    return results


def _measured_settings(ledger: Ledger, arm: str) -> list[Chosen]:
    """Return, for each of the arm's settings, the trials that have a validation metric."""
    settings = []
    for trials in ledger.settings(arm):
        measured = {seed: trial for seed, trial in trials.items() if ledger.value([trial]) is not None}
        if measured:
            settings.append(measured)
    return settings


def _point(trials: Chosen) -> Settings:
    return next(iter(trials.values())).point


def _positions(values: list[object], dimension: Dimension) -> dict[str, float]:
    """Place a key's values on a line, by their `repr`: numbers by size, and anything else in the order tried."""
    numbers = {repr(value): float(value) for value in values if isinstance(value, int | float)}
    names = dict.fromkeys(map(repr, values))
    if len(numbers) < len(names):
        return {name: float(index) for index, name in enumerate(names)}
    if dimension.loguniform and min(numbers.values()) > 0:  # a count may have been rounded to 0
        return {name: float(np.log(number)) for name, number in numbers.items()}
    return numbers


def _searched(ledger: Ledger, settings: list[Chosen], position_of: dict[str, dict[str, float]]) -> Searched:
    seeds = dict.fromkeys(seed for trials in settings for seed in trials)
    column = {seed: index for index, seed in enumerate(seeds)}
    values = np.full((len(settings), len(seeds)), np.nan)
    positions = []
    for row, trials in enumerate(settings):
        for seed, trial in trials.items():
            values[row, column[seed]] = ledger.value([trial])
        positions.append([position_of[key][repr(_point(trials)[key])] for key in position_of])
    return Searched(values, np.array(positions))


def runner_up(ledger: Ledger, chosen: Chosen, terms: ByMetric) -> RunnerUp | None:
    """Compare an arm's chosen trials, whose test `terms` are given, with its next best setting on validation.

    As for the best, more seeds count before a better mean: in a race it is the last setting that was dropped.
    """
    trials = list(chosen.values())
    points = [trial.point for trial in trials]
    best_point = max(points, key=points.count)
    others = [other for other in _measured_settings(ledger, trials[0].arm) if _point(other) != best_point]
    if not others:
        return None

    metric = METRICS[ledger.metric]
    rival = min(others, key=lambda other: (-len(other), metric.as_loss(ledger.value(list(other.values())) or 0)))
    rivals = {"lead": (arm_terms(ledger, rival)[ledger.metric], terms[ledger.metric])}
    return RunnerUp(
        settings=_point(rival),
        lead=compare(rivals, lower_is_better=not metric.higher_is_better)["lead"],
        seeds_won=points.count(best_point),
    )
