"""What became of each trial. It is kept in the trials' folders, so the same command again repeats nothing."""

from typing import Any

import numpy as np

from ordray import storage
from ordray.stages.trials import Trial


class Ledger:
    def __init__(self, output: str, metric: str) -> None:
        self._folder, self._metric = f"{output}/trials", metric
        self._stored = set(storage.files(self._folder))
        self._metrics: dict[str, dict[str, Any]] = {}
        self.trials: dict[str, Trial] = {}
        """Every trial of this job, in the order planned."""
        self.failures: dict[str, str] = {}
        """Causes by name. They are not stored: the next job tries those trials again."""

    def folder(self, trial: Trial) -> str:
        return f"{self._folder}/{trial.name}"

    def enter(self, trials: list[Trial]) -> list[Trial]:
        """Those of the trials that still have to be run."""
        new = {trial.name: trial for trial in trials if trial.name not in self.trials}
        self.trials |= new
        return [trial for trial in new.values() if self.status(trial) == "waiting"]

    def status(self, trial: Trial) -> str:
        if f"{trial.name}/metrics.json" in self._stored:
            return "finished"
        if f"{trial.name}/stopped.json" in self._stored:
            return "stopped"
        return "failed" if trial.name in self.failures else "waiting"

    def ended(self, trial: Trial, cause: str) -> None:
        """Note that the trial has ended; for this cause, unless it has left its metrics or was stopped."""
        if storage.exists(f"{self.folder(trial)}/metrics.json"):
            self._stored.add(f"{trial.name}/metrics.json")
        elif self.status(trial) != "stopped":
            self.failures[trial.name] = cause

    def stop(self, trial: Trial, step: int) -> None:
        storage.write_json(f"{self.folder(trial)}/stopped.json", {"step": step})
        self._stored.add(f"{trial.name}/stopped.json")

    def prune(self) -> None:
        """Delete all trials' weights, and the checkpoints of stopped ones."""
        stored = storage.files(self._folder)
        for trial, part in {tuple(name.split("/")[:2]) for name in stored if name.count("/") > 1}:
            if part == "model" or (part == "checkpoints" and f"{trial}/stopped.json" in stored):
                storage.remove(f"{self._folder}/{trial}/{part}")

    def metrics(self, trial: Trial) -> dict[str, Any]:
        if trial.name not in self._metrics:
            self._metrics[trial.name] = storage.read_json(f"{self.folder(trial)}/metrics.json")
        return self._metrics[trial.name]

    def value(self, trials: list[Trial]) -> float | None:
        """The mean validation metric, if all of the trials have finished: a stopped one is never averaged in."""
        if any(self.status(trial) != "finished" for trial in trials):
            return None
        values = [self.metrics(trial)["validation"][self._metric] for trial in trials]
        return None if None in values else float(np.mean(values))
