"""The rounds of a sweep: one for a grid or a random search, several for a race or Optuna."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ordray import logs, storage
from ordray.config.schema import Dimension
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File, Folder
from ordray.sweeps import race
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial, extremes

_POINTS_PER_ROUND = 4


def rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Return an iterator over the sweep's rounds, each a list of trials.

    Advance it only after every trial of the previous round has ended. Without a ledger it yields only the first round.
    """
    if plan.config.sweep.search == "optuna":
        return _optuna_rounds(plan, ledger)
    if plan.config.sweep.search == "race":
        return _race_rounds(plan, ledger)
    return iter([plan.all_trials()])


def _race_rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Yield the rounds of all arms' races together, each seed by seed. No arm's race depends on another's."""
    if ledger is None:
        yield plan.first_trials
        return
    races = [_race_of_arm(plan, ledger, arm) for arm in plan.arms]
    for of_each_arm in itertools.zip_longest(*races, fillvalue=[]):
        trials = itertools.chain.from_iterable(of_each_arm)
        yield sorted(trials, key=lambda trial: plan.seeds.index(trial.seed))


def _race_of_arm(plan: Plan, ledger: Ledger, arm: str) -> Iterator[list[Trial]]:
    """Yield the rounds of one arm's race, as trials. The rule knows settings and seeds only by their indices."""
    points = [trial.point for trial in plan.first_trials if trial.arm == arm]
    seeds = plan.seeds
    trials: dict[tuple[int, int], Trial] = {}

    def loss(setting: int, seed: int) -> float | None:
        return ledger.loss([trials[setting, seed]])

    for heat in race.heats(len(points), len(seeds), loss):
        places = itertools.product(heat.settings, heat.seeds)
        new = {(setting, seed): plan.trial(arm, points[setting], seeds[seed]) for setting, seed in places}
        trials |= new
        yield list(new.values())


class _Suggestion(NamedTuple):
    """A point of `sweep.space` that an arm's study has suggested, and whose value it waits for."""

    study: Any
    optuna_trial: Any
    trials: list[Trial]
    """The trials at that point, one for each seed."""


_Asked = dict[int, dict[str, Any]]
"""The parameters that one arm's study has suggested, by the index of the sample."""


def _optuna_rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Yield the trials that Optuna suggests for each arm, and report their mean metrics back to it after each round.

    Suggestions are made in rounds, not as trials end, so that they do not depend on timing. They are stored, and a
    resumed sweep replays them: if it has more seeds its means differ, and Optuna would suggest other points.

    The ledger has the trials' results. Without one this is a dry run, which yields the first round and stores nothing.
    """
    import optuna  # imported here because it takes a second

    sweep = plan.config.sweep
    path = Folder(plan.config.output) / File.SEARCH
    asked = _read_asked(path) if ledger else {}
    direction = "maximize" if METRICS[sweep.metric].higher_is_better else "minimize"
    with logs.at_level(logging.ERROR, "optuna"):
        studies = {arm: optuna.create_study(direction=direction) for arm in plan.arms}

    for first in range(0, sweep.samples, _POINTS_PER_ROUND):
        samples = range(first, min(first + _POINTS_PER_ROUND, sweep.samples))
        sampler_seed = (plan.config.seed + first) % 2**32  # NumPy takes no seed outside this range
        suggestions = []
        for arm, study in studies.items():
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=_POINTS_PER_ROUND, seed=sampler_seed)
            suggestions += _ask(plan, arm, study, samples, asked.setdefault(arm, {}))
        if ledger is None:
            yield _seed_by_seed(suggestions)
            return
        _write_asked(path, asked)
        yield _seed_by_seed(suggestions)  # the caller runs these trials before it asks for more
        for suggestion in suggestions:
            _tell(suggestion, mean=ledger.value(suggestion.trials))


def _ask(plan: Plan, arm: str, study: Any, samples: range, asked: _Asked) -> list[_Suggestion]:
    """Ask an arm's Optuna study for a point for each of the `samples`, and note its parameters in `asked`.

    Where `asked` has an earlier job's parameters for a sample, the study is made to suggest those again.
    """
    for sample in samples:
        if sample in asked:
            study.enqueue_trial(asked[sample])
    suggestions = []
    for sample in samples:
        optuna_trial = study.ask()
        point = {key: _suggest(optuna_trial, key, dimension) for key, dimension in plan.config.sweep.space.items()}
        asked[sample] = optuna_trial.params
        trials = [plan.trial(arm, point, seed) for seed in plan.seeds]
        suggestions.append(_Suggestion(study, optuna_trial, trials))
    return suggestions


def _tell(suggestion: _Suggestion, mean: float | None) -> None:
    """Tell the study the point's mean metric over the seeds, or that it failed if there is none."""
    from optuna.trial import TrialState

    with logs.at_level(logging.ERROR, "optuna"):
        if mean is None:
            suggestion.study.tell(suggestion.optuna_trial, state=TrialState.FAIL)
        else:
            suggestion.study.tell(suggestion.optuna_trial, mean)


def _seed_by_seed(suggestions: list[_Suggestion]) -> list[Trial]:
    """Return the suggestions' trials, with all those of one seed before those of the next."""
    trials: list[Trial] = []
    for of_one_seed in zip(*(suggestion.trials for suggestion in suggestions), strict=True):
        trials += of_one_seed
    return trials


def _read_asked(path: str) -> dict[str, _Asked]:
    """Return what earlier jobs were suggested, by arm."""
    if not storage.exists(path):
        return {}
    return {arm: dict(enumerate(parameters)) for arm, parameters in storage.read_json(path)["asked"].items()}


def _write_asked(path: str, asked: dict[str, _Asked]) -> None:
    storage.write_json(path, {"asked": {arm: list(by_sample.values()) for arm, by_sample in asked.items()}})


def _suggest(optuna_trial: Any, key: str, dimension: Dimension) -> Any:
    """Ask Optuna for a value of `key`. It picks a grid value by index, because it accepts only scalar choices."""
    if dimension.grid:
        return dimension.grid[optuna_trial.suggest_categorical(key, list(range(len(dimension.grid))))]
    return optuna_trial.suggest_float(key, *extremes(dimension), log=dimension.loguniform is not None)


class MedianRule:
    """The early-stopping rule, which compares a trial with the others of its arm and seed at the same progress.

    A trial is behind if it is worse than the median of at least two others. Each arm's first setting is never stopped,
    so every arm has one that finishes on all seeds.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._losses: dict[tuple[str, int, float], dict[str, float]] = defaultdict(dict)

    def is_behind(self, trial: Trial, progress: float, value: float) -> bool:
        """Record the validation metric `value` at the fraction `progress` of the steps, and return whether to stop."""
        if not 0 < progress < 1:
            return False
        losses = self._losses[trial.arm, trial.seed, round(progress, 1)]
        loss = METRICS[self._ledger.metric].as_loss(value)
        losses[trial.name] = loss
        other_losses = [other for name, other in losses.items() if name != trial.name]
        first_of_arm = next(other for other in self._ledger.trials.values() if other.arm == trial.arm)
        if trial.point == first_of_arm.point or len(other_losses) < 2:
            return False
        return bool(loss > np.median(other_losses))
