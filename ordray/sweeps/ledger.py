"""What became of each trial. It is kept in the trials' folders, so the same command again repeats nothing."""

from typing import Literal

import numpy as np

from ordray import storage
from ordray.config.schema import MetricName
from ordray.models import stored
from ordray.runs.folder import File, Folder
from ordray.runs.results import RunMetrics
from ordray.sweeps.trial import Trial
from ordray.training.recovery import checkpoint_files

Status = Literal["waiting", "finished", "stopped", "failed"]


class Ledger:
    def __init__(self, output: Folder, metric: MetricName) -> None:
        self.output, self.metric = output, metric
        self._finished, self._stopped = output.trials_with(File.METRICS), output.trials_with(File.STOPPED)
        self._metrics: dict[str, RunMetrics] = {}
        self.trials: dict[str, Trial] = {}
        """Every trial of this job, in the order planned."""
        self.failures: dict[str, str] = {}
        """Causes by name. They are not stored: the next job tries those trials again."""

    def folder(self, trial: Trial) -> Folder:
        return self.output.trial(trial.name)

    def enter(self, trials: list[Trial]) -> list[Trial]:
        """Those of the trials that still have to be run."""
        new = {trial.name: trial for trial in trials if trial.name not in self.trials}
        self.trials |= new
        return [trial for trial in new.values() if self.status(trial) == "waiting"]

    def status(self, trial: Trial) -> Status:
        if (name := trial.name) in self._finished:
            return "finished"
        return "stopped" if name in self._stopped else "failed" if name in self.failures else "waiting"

    def ended(self, trial: Trial, cause: str = "") -> None:
        """Note that the trial has ended; for this cause, unless it has left its metrics or was stopped."""
        if self.folder(trial).has(File.METRICS):
            self._metrics.pop(trial.name, None)
            self._finished.add(trial.name)
        elif self.status(trial) != "stopped":
            self.failures[trial.name] = cause

    def stop(self, trial: Trial, step: int) -> None:
        storage.write_json(self.folder(trial) / File.STOPPED, {"step": step})
        self._stopped.add(trial.name)

    def prune(self) -> None:
        """Delete all trials' weights, and the checkpoints of those that have finished or were stopped."""
        for name in self.output.trials_with(File.MODEL):
            stored.remove(self.output.trial(name) / File.MODEL)
        for name in self.output.trials_with(File.CHECKPOINTS) & (self._finished | self._stopped):
            checkpoint_files.remove(self.output.trial(name) / File.CHECKPOINTS)

    def metrics(self, trial: Trial) -> RunMetrics:
        if trial.name not in self._metrics:
            self._metrics[trial.name] = storage.read_json(self.folder(trial) / File.METRICS)
        return self._metrics[trial.name]

    def value(self, trials: list[Trial]) -> float | None:
        """The mean validation metric, if all of the trials have finished: a stopped one is never averaged in."""
        if any(self.status(trial) != "finished" for trial in trials):
            return None
        values = [self.metrics(trial)["validation"][self.metric] for trial in trials]
        return None if None in values else float(np.mean(np.array(values)))
