"""The rounds of a sweep: one for a grid or a random search, several for Optuna."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ordray import logs, storage
from ordray.config.schema import Dimension
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File, Folder
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial, extremes

_POINTS_PER_ROUND = 4


def rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Return an iterator over the sweep's rounds, each a list of trials.

    Advance it only after every trial of the previous round has ended. Without a ledger it yields only the first round.
    """
    return _optuna_rounds(plan, ledger) if plan.config.sweep.search == "optuna" else iter([plan.all_trials()])


def _optuna_rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Yield the trials that Optuna suggests for each arm, and report their mean metrics back to it after each round.

    Suggestions are made in rounds, not as trials end, so that they do not depend on timing. They are stored and
    replayed by a later job, which may have more seeds, hence other means, and would otherwise get other suggestions.
    """
    import optuna  # imported here because it takes a second

    sweep, path = plan.config.sweep, Folder(plan.config.output) / File.SEARCH
    asked = storage.read_json(path)["asked"] if ledger and storage.exists(path) else {}
    direction = "maximize" if METRICS[sweep.metric].higher_is_better else "minimize"
    with logs.at_level(logging.ERROR, "optuna"):
        studies = {arm: optuna.create_study(direction=direction) for arm in plan.arms}
    for begin in range(0, sweep.samples, _POINTS_PER_ROUND):
        end = min(begin + _POINTS_PER_ROUND, sweep.samples)
        pending = []
        for arm, study in studies.items():
            seed = (plan.config.seed + begin) % 2**32
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=_POINTS_PER_ROUND, seed=seed)
            earlier = asked.setdefault(arm, [])
            for parameters in earlier[begin:end]:
                study.enqueue_trial(parameters)
            for index in range(begin, end):
                optuna_trial = study.ask()
                point = {key: _suggest(optuna_trial, key, dimension) for key, dimension in sweep.space.items()}
                earlier[index : index + 1] = [optuna_trial.params]  # replaces or appends
                pending.append((study, optuna_trial, [plan.trial(arm, point, seed) for seed in plan.seeds]))
        if ledger:
            storage.write_json(path, {"asked": asked})
        yield [trial for trials in zip(*(trials for _, _, trials in pending), strict=True) for trial in trials]
        if ledger is None:
            return
        for study, optuna_trial, trials in pending:
            mean = ledger.value(trials)
            with logs.at_level(logging.ERROR, "optuna"):
                study.tell(optuna_trial, mean, state=optuna.trial.TrialState.FAIL if mean is None else None)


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
        losses[trial.name] = loss = METRICS[self._ledger.metric].as_loss(value)
        others = [other for name, other in losses.items() if name != trial.name]
        first = next(other for other in self._ledger.trials.values() if other.arm == trial.arm)
        return trial.point != first.point and len(others) >= 2 and bool(loss > np.median(others))
