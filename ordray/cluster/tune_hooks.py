"""The searcher, callbacks and scheduler that tie a sweep's plan and ledger to Ray Tune, and what trials report to them.

In the methods that Tune calls, `trial` is Tune's; the sweep's own `Trial` is in its config.
"""

import contextlib
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ordray import logs
from ordray.documents import to_json
from ordray.errors import RunError
from ordray.evaluation.results import RunMetrics
from ordray.logs import log
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File
from ordray.reporting.tracking import Services, Tracker
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Trial
from ordray.sweeps.search import MedianRule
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
        final: dict[str, object] = {}
        for split, quality in metrics.held_out.splits.items():
            final |= {f"{split}/{name}": quality.value(name) for name in METRICS}
        _report_at_step(metrics.speed.steps, final)


def _report_at_step(step: int, values: Mapping[str, object]) -> None:
    known = {name: value for name, value in values.items() if value is not None}
    tune.report(known | {"step": step, "timesteps_total": step})  # the dashboards plot timesteps_total


class _NotStored:
    """Pickles as its Tune base class. Tune stores its arguments, but the ledger is all that a resume needs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[-1], ()


class TrialQueue(_NotStored, Searcher):
    """A Tune searcher that hands out the trials of one round after another."""

    def __init__(self, rounds: Iterator[list[Trial]], ledger: Ledger, retries: int) -> None:
        super().__init__()
        self._rounds = rounds
        self._ledger = ledger
        self._retries = retries
        self._failures: dict[str, WorkerFailures] = {}
        self._waiting: deque[Trial] = deque()
        self._handed_out: list[Trial] = []
        self.is_stopping = threading.Event()

    def refill(self) -> bool:
        """Queue the next round that has trials to run, if none is queued. Returns whether any is queued now."""
        while not self._waiting:
            trials = next(self._rounds, None)
            if trials is None:
                return False
            self._waiting.extend(self._ledger.enter(trials))
        return True

    def try_again(self, trial: Trial) -> bool:
        """Put a lost trial back at the front of the queue if it has retries left. Returns whether it did.

        Tune's own retries would count every failure, not only those since the last new checkpoint.
        """
        if trial.name not in self._failures:
            self._failures[trial.name] = WorkerFailures(self._ledger.folder(trial) / File.CHECKPOINTS, self._retries)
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
            return Searcher.FINISHED
        trial = self._waiting.popleft()
        self._handed_out.append(trial)
        for_dashboards = {"name": trial.name, "arm": trial.arm, "seed": trial.seed} | trial.arm_settings | trial.point
        return {"trial": trial} | for_dashboards

    def _is_any_running(self) -> bool:
        """Return whether a trial that was handed out has no end in the ledger yet."""
        return any(self._ledger.status(trial) == "waiting" for trial in self._handed_out)

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        pass  # the bookkeeper hears of it, with the cause of an error

    def get_state(self) -> dict[str, object]:
        return {}


class Bookkeeper(_NotStored, tune.Callback):
    """A Tune callback that logs the trials' progress, retries lost trials, and records their ends in the ledger."""

    def __init__(self, ledger: Ledger, queue: TrialQueue, meter: logs.Meter) -> None:
        self._ledger = ledger
        self._queue = queue
        self._meter = meter
        self._last_line_at: dict[str, float] = {}
        """The trials that are taking steps, by name, with the time of each one's last progress line."""

    def is_any_training(self) -> bool:
        return bool(self._last_line_at)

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
        sweep_trial = trial.config["trial"]
        if "interrupted" not in trial.last_result:
            self._record_end(sweep_trial, trial.last_result.get("failure", "it left no metrics"))
        self._record_not_training(sweep_trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        sweep_trial = trial.config["trial"]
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
        """Record a trial's end in the ledger and the meter. `cause` is used only if the trial left no metrics."""
        ledger = self._ledger
        ledger.ended(trial, cause)
        if ledger.status(trial) == "failed":
            log.warning("%s failed: %s", trial.name, cause)
        self._meter.update(sum(ledger.status(other) != "waiting" for other in ledger.trials.values()))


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


class _OpenRun(NamedTuple):
    track: Tracker
    closing: contextlib.ExitStack


class Tracking(_NotStored, tune.Callback):
    """A Tune callback that logs each trial as a run on MLflow and Weights & Biases. Tune itself writes TensorBoard."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._runs: dict[str, _OpenRun] = {}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        settings = {key: value for key, value in trial.config.items() if key != "trial"}
        closing = contextlib.ExitStack()
        track = closing.enter_context(self._services.open_run(trial.config["name"], settings))
        self._runs[trial.trial_id] = _OpenRun(track, closing)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "step" in result:
            values = {name: value for name, value in result.items() if isinstance(value, int | float)}
            self._runs[trial.trial_id].track([(result["step"], values)])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._runs.pop(trial.trial_id).closing.close()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        run = self._runs.pop(trial.trial_id, None)
        if run is not None:  # closed with an error, it shows as failed
            run.closing.__exit__(RunError, RunError("the trial failed"), None)


class EarlyStopping(_NotStored, FIFOScheduler):
    """A Tune scheduler that stops a trial whose validation metric falls behind, by the `MedianRule`."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        self._rule = MedianRule(ledger)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        value = result.get(self._ledger.metric)
        if value is None:
            return self.CONTINUE
        sweep_trial = trial.config["trial"]
        if not self._rule.is_behind(sweep_trial, progress=result["step"] / result["steps"], value=value):
            return self.CONTINUE
        self._ledger.stop(sweep_trial, result["step"])
        return self.STOP
