"""The searcher, callbacks and scheduler that tie a sweep's plan and ledger to Ray Tune, and what trials report to them.

In the methods that Tune calls, `trial` is Tune's; the ledger has the sweep's own `Trial` by its name.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ordray.documents import to_json
from ordray.evaluation.results import RunMetrics
from ordray.logs import log
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File
from ordray.sweeps.following import Follower
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial
from ordray.sweeps.search import MedianRule, rounds
from ordray.training.progress import Began, Evaluated, Event
from ordray.training.recovery.retries import WorkerFailures

_PROGRESS_SECONDS = 30


@dataclass(frozen=True)
class TuneReporter:
    """Turns what happens in a trial into Tune results, which the classes below read on the driver."""

    only_curve: bool
    """Whether to leave out all events but the points of the validation curve."""

    def report_event(self, event: Event) -> None:
        if isinstance(event, Evaluated):
            _report_at_step(event.point.step, {**to_json(event.point), "steps": event.steps})
        elif self.only_curve:
            return
        elif isinstance(event, str):
            tune.report({"line": event})
        elif isinstance(event, Began):
            tune.report({"began": str(event)})
        else:
            step, values = event.points[-1]
            _report_at_step(step, {**values, "progress": f"Step {step:,} of {event.steps:,}: {event}"})

    def report_final(self, metrics: RunMetrics) -> None:
        """Report the finished run's held-out metrics, under names such as `test/accuracy`."""
        final: dict[str, object] = {"status": "finished"}
        for split, quality in metrics.held_out.splits.items():
            final |= {f"{split}/{name}": quality.value(name) for name in METRICS}
        _report_at_step(metrics.speed.steps, final)


def _report_at_step(step: int, values: Mapping[str, object]) -> None:
    known = {name: value for name, value in values.items() if value is not None}
    tune.report(known | {"step": step})


class NotStored:
    """Pickles as its Tune base class. Tune stores its arguments, but the ledger is all that a resume needs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[-1], ()


class TrialQueue(NotStored, Searcher):
    """A Tune searcher that hands out the trials of one round after another."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        super().__init__()
        self._plan = plan
        self._ledger = ledger
        self._rounds = rounds(plan, ledger)
        self._failures: dict[str, WorkerFailures] = {}
        self._waiting: deque[Trial] = deque()
        self._handed_out: dict[str, Trial] = {}
        """The trials of this round that were handed out, by name."""
        self.known_to_tune: set[str] = set()
        """The names of the trials that Tune has heard of in this job, or has seen finish in an earlier one."""
        self.is_stopping = threading.Event()

    def refill(self) -> bool:
        """Queue the next round that has trials to run, if none is queued. Returns whether any is queued now."""
        while not self._waiting:
            trials = next(self._rounds, None)
            if trials is None:
                return False
            self._handed_out.clear()
            self._waiting.extend(self._ledger.enter(trials))
        return True

    def try_again(self, trial: Trial) -> bool:
        """Put a lost trial back at the front of the queue if it has retries left. Returns whether it did.

        Tune's own retries would count every failure, not only those since the last new checkpoint.
        """
        if trial.name not in self._failures:
            checkpoints = self._ledger.folder(trial) / File.CHECKPOINTS
            self._failures[trial.name] = WorkerFailures(checkpoints, self._plan.config.cluster.retries)
        may_retry = self._failures[trial.name].record_and_may_retry()
        if may_retry:
            self._waiting.appendleft(trial)
        return may_retry

    def suggest(self, trial_id: str) -> dict[str, object] | str | None:
        """Return the next trial's config, FINISHED, or None while the sweep is stopping or a round is still running."""
        if self.is_stopping.is_set():
            return None
        if not self._waiting and self._is_any_running():
            return None
        if not self.refill():
            self._waiting.extend(self._lost_to_tune())
        if not self._waiting:
            return Searcher.FINISHED
        trial = self._waiting.popleft()
        self._handed_out[trial.name] = trial
        self.known_to_tune.add(trial.name)
        return self._plan.description(trial)

    def _lost_to_tune(self) -> list[Trial]:
        """Return the trials that finished after a killed job's last snapshot. They only report their results again."""
        unknown = [trial for name, trial in self._ledger.trials.items() if name not in self.known_to_tune]
        return [trial for trial in unknown if self._ledger.status(trial) == "finished"]

    def _is_any_running(self) -> bool:
        """Return whether a trial that was handed out has no end in the ledger yet."""
        return any(self._ledger.status(trial) == "waiting" for trial in self._handed_out.values())

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        pass  # the bookkeeper hears of it, with the cause of an error

    def get_state(self) -> dict[str, object]:
        return {}


class Bookkeeper(NotStored, tune.Callback):
    """A Tune callback that logs the trials' progress, retries lost trials, and records their ends in the ledger."""

    def __init__(self, ledger: Ledger, queue: TrialQueue, follower: Follower) -> None:
        self._ledger = ledger
        self._queue = queue
        self._follower = follower
        self._last_line_at: dict[str, float] = {}
        """The trials that are taking steps, by name, with the time of each one's last progress line."""

    def is_any_training(self) -> bool:
        return bool(self._last_line_at)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._follower.trial_started()

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        self._follower.refresh()

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        name = trial.config["name"]
        now = time.monotonic()
        if "line" in result:
            log.info("%s: %s", name, result["line"])
        if "began" in result:
            self._last_line_at[name] = now
            log.info("%s: %s", name, result["began"])
        if "progress" in result and now - self._last_line_at[name] > _PROGRESS_SECONDS:
            log.info("%s: %s", name, result["progress"])
            self._last_line_at[name] = now

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        sweep_trial = self._ledger.trials[trial.config["name"]]
        if "interrupted" not in trial.last_result:
            self._record_end(sweep_trial, trial.last_result.get("failure", "it left no metrics"))
        self._record_not_training(sweep_trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        sweep_trial = self._ledger.trials[trial.config["name"]]
        has_finished = self._ledger.folder(sweep_trial).has(File.METRICS)
        is_queued_again = not has_finished and self._queue.try_again(sweep_trial)
        if is_queued_again:
            log.warning("Trying %s again: %s", sweep_trial.name, _failure_cause(trial))
        else:
            self._record_end(sweep_trial, _failure_cause(trial))
        self._record_not_training(sweep_trial)

    def _record_not_training(self, trial: Trial) -> None:
        """Note that a trial is no longer training. If the sweep is stopping and it was the last, interrupt Tune."""
        self._last_line_at.pop(trial.name, None)
        if self._queue.is_stopping.is_set() and not self.is_any_training():  # the others may be waiting for nodes
            raise KeyboardInterrupt

    def _record_end(self, trial: Trial, cause: str) -> None:
        """Record a trial's end in the ledger, and tell the follower. `cause` counts only if it left no metrics."""
        ledger = self._ledger
        ledger.ended(trial, cause)
        if ledger.status(trial) == "failed":
            log.warning("%s failed: %s", trial.name, cause)
        self._follower.trial_ended()


def _failure_cause(trial: Any) -> str:
    """Return one line that says why a Tune trial last failed, from its local error file.

    `get_error` would look in `output`, to which Tune copies that file only later.
    """
    lines = []
    if trial.error_file:
        last_failure = Path(trial.error_file).read_text().rpartition("Failure # ")[2]
        lines = last_failure.strip().splitlines()[1:]  # the first is the rest of that heading
    if not lines:
        return "its process was lost"
    exception_lines = [line for line in lines if re.match(r"[\w.]+: ", line)]  # such as "ValueError: ..."
    cause = exception_lines[-1] if exception_lines else lines[-1]
    return cause.strip()[:500]


class EarlyStopping(NotStored, FIFOScheduler):
    """A Tune scheduler that stops a trial whose validation metric falls behind, by the `MedianRule`."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        self._rule = MedianRule(ledger)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        value = result.get(self._ledger.metric)
        if value is None:
            return self.CONTINUE
        sweep_trial = self._ledger.trials[trial.config["name"]]
        if not self._rule.is_behind(sweep_trial, progress=result["step"] / result["steps"], value=value):
            return self.CONTINUE
        self._ledger.stop(sweep_trial, result["step"])
        return self.STOP
