"""The rounds of a sweep: one for a grid or a random search, several for Optuna."""

import logging
from collections.abc import Iterator
from typing import Any

from ordray import logs, storage
from ordray.config.schema import Dimension
from ordray.metrics.quality import METRICS
from ordray.runs.folder import File, Folder
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, extremes
from ordray.sweeps.trial import Trial

_OPTUNA_ROUND = 4


def rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """Ask for the next list of trials only when the last is settled. Without a ledger there is only the first."""
    return _optuna_rounds(plan, ledger) if plan.config.sweep.search == "optuna" else iter([plan.all_trials()])


def _optuna_rounds(plan: Plan, ledger: Ledger | None) -> Iterator[list[Trial]]:
    """In rounds, not as trials end, so that what is tried does not depend on timing.

    What was asked is stored and asked again by a later job, whose means may differ as it has more seeds.
    """
    import optuna  # takes a second, so only where it is used

    sweep, path = plan.config.sweep, Folder(plan.config.output) / File.SEARCH
    asked = storage.read_json(path)["asked"] if ledger and storage.exists(path) else {}
    direction = "maximize" if METRICS[sweep.metric].higher_is_better else "minimize"
    with logs.at_level(logging.ERROR, "optuna"):
        studies = {arm: optuna.create_study(direction=direction) for arm in plan.arms}
    for begin in range(0, sweep.samples, _OPTUNA_ROUND):
        end, settings = min(begin + _OPTUNA_ROUND, sweep.samples), []
        for arm, study in studies.items():
            seed = (plan.config.seed + begin) % 2**32
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=_OPTUNA_ROUND, seed=seed)
            earlier = asked.setdefault(arm, [])
            for parameters in earlier[begin:end]:
                study.enqueue_trial(parameters)
            for place in range(begin, end):
                ask = study.ask()
                point = {key: _suggest(ask, key, dimension) for key, dimension in sweep.space.items()}
                earlier[place : place + 1] = [ask.params]
                settings.append((study, ask, [plan.trial(arm, point, seed) for seed in plan.seeds]))
        if ledger:
            storage.write_json(path, {"asked": asked})
        yield [trial for trials in zip(*(trials for _, _, trials in settings), strict=True) for trial in trials]
        if ledger is None:
            return
        for study, ask, trials in settings:
            mean = ledger.value(trials)
            with logs.at_level(logging.ERROR, "optuna"):
                study.tell(ask, mean, state=optuna.trial.TrialState.FAIL if mean is None else None)


def _suggest(ask: Any, key: str, dimension: Dimension) -> Any:
    if dimension.grid:
        return dimension.grid[ask.suggest_categorical(key, list(range(len(dimension.grid))))]
    return ask.suggest_float(key, *extremes(dimension), log=dimension.loguniform is not None)
