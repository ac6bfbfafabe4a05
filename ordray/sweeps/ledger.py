"""The status and metrics of each trial of a sweep, and the choice of the best settings and arm.

The state is kept in the trials' folders, so running the same command again repeats no finished trial.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from ordray import storage
from ordray.config.schema import MetricName
from ordray.documents import from_json
from ordray.errors import RunError
from ordray.evaluation.results import RunMetrics
from ordray.metrics.quality import METRICS
from ordray.models.files import stored
from ordray.outputs.folder import File, Folder
from ordray.sweeps.plan import Plan, Trial
from ordray.training.recovery import checkpoint_files

Status = Literal["waiting", "finished", "stopped", "failed"]
Chosen = dict[int, Trial]
"""The trial chosen to represent an arm, by seed."""


class Ledger:
    def __init__(self, output: Folder, metric: MetricName, fixed_split: bool) -> None:
        self.output = output
        self.metric = metric
        self.fixed_split = fixed_split
        """Whether all seeds share one split, and so choose an arm's settings together."""
        self._finished = output.trials_with(File.METRICS)
        self._stopped = output.trials_with(File.STOPPED)
        self._metrics: dict[str, RunMetrics] = {}
        self.trials: dict[str, Trial] = {}
        """Every trial of this job, in the order planned."""
        self.failures: dict[str, str] = {}
        """Cause of each failure, by trial name. Failures are not stored, so the next job retries those trials."""

    def folder(self, trial: Trial) -> Folder:
        return self.output.trial(trial.name)

    def enter(self, trials: list[Trial]) -> list[Trial]:
        """Register the trials, and return the newly registered ones that still have to be run."""
        new = {trial.name: trial for trial in trials if trial.name not in self.trials}
        self.trials |= new
        return [trial for trial in new.values() if self.status(trial) == "waiting"]

    def status(self, trial: Trial) -> Status:
        if trial.name in self._finished:
            return "finished"
        if trial.name in self._stopped:
            return "stopped"
        if trial.name in self.failures:
            return "failed"
        return "waiting"

    @property
    def ended_count(self) -> int:
        """Return how many of the registered trials have finished, failed or been stopped."""
        return len(self.trials.keys() & (self._finished | self._stopped | self.failures.keys()))

    def settings(self, arm: str) -> list[Chosen]:
        """Return the finished trials of each of the arm's settings that has any, by seed, in the order planned."""
        by_point: dict[str, Chosen] = {}
        for trial in self.trials.values():
            if trial.arm == arm and self.status(trial) == "finished":
                by_point.setdefault(repr(trial.point), {})[trial.seed] = trial  # repr, as a dict cannot be a key
        return list(by_point.values())

    def best_of(self, chosen: Chosen) -> int:
        """Return among how many settings the seeds chose these trials together. Those with equal results are one."""
        if not self.fixed_split:
            return 1
        seed, trial = next(iter(chosen.items()))
        return len({self.value([trials[seed]]) for trials in self.settings(trial.arm) if seed in trials})

    def ended(self, trial: Trial, cause: str = "") -> None:
        """Record a trial's end: finished if it wrote its metrics, else failed with `cause` unless it was stopped."""
        if self.folder(trial).has(File.METRICS):
            self._metrics.pop(trial.name, None)
            self._finished.add(trial.name)
        elif self.status(trial) != "stopped":
            self.failures[trial.name] = cause

    def stop(self, trial: Trial, step: int) -> None:
        """Record that the trial was stopped early at `step`, so that later jobs do not run it again."""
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
            self._metrics[trial.name] = from_json(RunMetrics, storage.read_json(self.folder(trial) / File.METRICS))
        return self._metrics[trial.name]

    def value(self, trials: list[Trial]) -> float | None:
        """Return the trials' mean validation metric, or None if any is unfinished or has no value.

        A trial that was stopped early is therefore never averaged in.
        """
        if any(self.status(trial) != "finished" for trial in trials):
            return None
        values = [self.metrics(trial).held_out.splits["validation"].value(self.metric) for trial in trials]
        if None in values:
            return None
        return float(np.mean(np.array(values)))

    def loss(self, trials: list[Trial]) -> float | None:
        """Return `value` with its sign set so that lower is better."""
        value = self.value(trials)
        if value is None:
            return None
        return METRICS[self.metric].as_loss(value)


def choose(plan: Plan, ledger: Ledger) -> dict[str, Chosen]:
    """Return, for each arm, the trials of its best point in `sweep.space` by validation metric.

    An arm is one of the sweep's configurations, a point one choice of the searched settings, and a trial one point at
    one seed. An arm with no finished trial is left out; RunError is raised if that leaves none.
    """
    chosen = {}
    for arm in plan.arms:
        points = ledger.settings(arm)
        if not points:
            continue
        if ledger.fixed_split:  # the seeds choose together, among the points that most have finished
            chosen[arm] = _best_point(ledger, points)
        else:  # one seed's validation pairs are another's test pairs, so each seed chooses alone
            chosen[arm] = _best_of_each_seed(ledger, points, plan.seeds)
    if not chosen:
        raise RunError(f"Every trial failed. The first cause: {next(iter(ledger.failures.values()))}")
    return chosen


def _best_point(ledger: Ledger, points: list[Chosen]) -> Chosen:
    """Return the trials of the point with the best mean, among the points that finished on the most seeds."""
    most_seeds = max(map(len, points))
    complete = [trials for trials in points if len(trials) == most_seeds]
    return min(complete, key=lambda trials: _loss(ledger, list(trials.values())))


def _best_of_each_seed(ledger: Ledger, points: list[Chosen], seeds: Iterable[int]) -> Chosen:
    chosen = {}
    for seed in seeds:
        rivals = [trials[seed] for trials in points if seed in trials]
        if rivals:
            chosen[seed] = min(rivals, key=lambda trial: _loss(ledger, [trial]))
    return chosen


def best_arm(plan: Plan, ledger: Ledger, chosen: dict[str, Chosen]) -> str:
    """Return the arm with the best mean validation metric, on the seeds common to all arms if there are any."""
    common_seeds = [seed for seed in plan.seeds if all(seed in trials for trials in chosen.values())]
    losses = {}
    for arm, trials in chosen.items():
        seeds = common_seeds or list(trials)
        losses[arm] = _loss(ledger, [trials[seed] for seed in seeds])
    return min(losses, key=losses.__getitem__)


def _loss(ledger: Ledger, trials: list[Trial]) -> float:
    """Return the trials' mean validation metric so that lower is better; infinity if they have none."""
    loss = ledger.loss(trials)
    if loss is None:
        return np.inf
    return loss
