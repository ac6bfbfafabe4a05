"""optuna.log: a sweep as an Optuna journal, for `optuna-dashboard`. It is only ever written, under any kind of search.

Each arm is a study, and each of its settings is one of Optuna's trials, valued at its mean validation metric over the
seeds. Its intermediate values are the means over the first seeds, and it is pruned if it is dropped before the last.
"""

import json
import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from ordray import logs, storage
from ordray.config import keys
from ordray.errors import redact
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial, extremes


class _InMemory(BaseJournalBackend):
    """A journal's entries in a list. Optuna's own file needs locks and appending, which an object store lacks."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.entries += logs


@dataclass
class _Entered:
    """What the journal has of one setting."""

    trial_id: int
    seeds: int = 0
    has_ended: bool = False


class Journal:
    """One job's journal. Each write only adds to the last, so that a dashboard which is open can follow it."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan = plan
        self._ledger = ledger
        self._backend = _InMemory()
        self._storage = JournalStorage(self._backend)
        self._distributions = {key: _distribution(plan, key) for key in plan.config.sweep.space}
        self._entered: dict[tuple[str, str], _Entered] = {}
        direction = StudyDirection.MAXIMIZE if METRICS[ledger.metric].higher_is_better else StudyDirection.MINIMIZE
        with logs.at_level(logging.ERROR, "optuna"):
            self._studies = {arm: self._storage.create_new_study([direction], arm) for arm in plan.arms}
        for study in self._studies.values():
            self._storage.set_study_user_attr(study, "value", f"validation {ledger.metric}, as a mean over seeds")

    def write(self) -> None:
        """Add what the ledger has learned since the last write, and replace the file."""
        settings: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for trial in self._ledger.trials.values():
            settings[trial.arm, repr(trial.point)].append(trial)
        most_seeds: dict[str, int] = defaultdict(int)
        for (arm, _), trials in settings.items():
            most_seeds[arm] = max(most_seeds[arm], len(trials))

        for (arm, point), trials in settings.items():
            if (arm, point) not in self._entered:
                self._entered[arm, point] = self._enter(trials[0])
            is_dropped = len(trials) < most_seeds[arm]  # a race has gone on without it
            self._update(self._entered[arm, point], trials, is_dropped)
        lines = [f"{json.dumps(entry)}\n" for entry in self._backend.entries]
        storage.write_bytes(self._ledger.output / File.OPTUNA, "".join(lines).encode())

    def _enter(self, trial: Trial) -> _Entered:
        """Add the trial's setting to its arm's study, as running."""
        running = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={key: _scalar(value) for key, value in trial.point.items()},
            distributions=self._distributions,
            user_attrs={"first trial": trial.name},
        )
        return _Entered(self._storage.create_new_trial(self._studies[trial.arm], running))

    def _update(self, entered: _Entered, trials: list[Trial], is_dropped: bool) -> None:
        """Add a setting's new means, and its end if no trial of it remains. `trials` are in the order of the seeds."""
        if entered.has_ended:
            return
        for seeds in range(entered.seeds + 1, len(trials) + 1):
            mean = self._ledger.value(trials[:seeds])
            if mean is None:
                break
            self._storage.set_trial_intermediate_value(entered.trial_id, seeds, mean)
            entered.seeds = seeds

        statuses = set(map(self._ledger.status, trials))
        gets_more_seeds = len(trials) < len(self._plan.seeds) and not is_dropped
        if "waiting" in statuses or gets_more_seeds:
            return
        mean = self._ledger.value(trials)
        if "stopped" in statuses:
            self._storage.set_trial_state_values(entered.trial_id, TrialState.PRUNED)
        elif mean is None:
            self._storage.set_trial_state_values(entered.trial_id, TrialState.FAIL)
        elif is_dropped:
            self._storage.set_trial_state_values(entered.trial_id, TrialState.PRUNED, [mean])
        else:
            self._storage.set_trial_state_values(entered.trial_id, TrialState.COMPLETE, [mean])
        entered.has_ended = True


def _distribution(plan: Plan, key: str) -> BaseDistribution:
    """Describe to Optuna the values that a key of `sweep.space` can take."""
    dimension = plan.config.sweep.space[key]
    if dimension.grid:
        values = [_scalar(trial.point[key]) for trial in plan.first_trials]  # these have the key's type
        return CategoricalDistribution(list(dict.fromkeys(values)))
    low, high = extremes(dimension)
    is_logarithmic = dimension.loguniform is not None
    if keys.is_count(key):
        return IntDistribution(round(low), round(high), log=is_logarithmic and round(low) > 0)
    return FloatDistribution(low, high, log=is_logarithmic)


def _scalar(value: object) -> bool | float | str | None:
    """Return a setting's value as one that Optuna takes: a list or a mapping becomes text."""
    if value is None or isinstance(value, bool | int | float):
        return value
    return redact(str(value))
