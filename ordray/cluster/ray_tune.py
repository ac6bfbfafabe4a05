"""Running a sweep's trials with Ray Tune."""

import contextlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ordray import logs
from ordray.cluster.ray_train import storage_options
from ordray.cluster.trials import Placement, ordray_trial
from ordray.errors import RunError
from ordray.logs import log
from ordray.outputs.folder import File
from ordray.reporting.tracking import Services, Tracker
from ordray.runs.prepared import Prepared
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial
from ordray.sweeps.search import MedianRule, rounds
from ordray.training.recovery.retries import WorkerFailures
from ordray.training.recovery.stopping import checkpoint_on_signal

_PROGRESS_SECONDS = 30


def run_trials(prepared: Prepared, plan: Plan, ledger: Ledger, placement: Placement) -> None:
    """Run each round's waiting trials, and note in the ledger how they end."""
    config, queue = plan.config, _Queue(rounds(plan, ledger), ledger, plan.config.cluster.retries)
    if not queue.refill():
        log.info("Every trial is finished already")
        return
    log.info(
        "Running up to %s trials, %d at a time, %s",
        f"{plan.size:,}",
        placement.concurrency,
        "under Ray Train" if placement.ray_train else "in reused actors",
    )
    worker = placement.worker
    # A trial's driver stays on this node, the head of a job, since any other may be a spot node that is taken away.
    here = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    resources = here if placement.ray_train else {"cpu": worker.cpus, "gpu": worker.gpus}
    trainable = tune.with_parameters(ordray_trial, prepared=prepared, plan=plan, placement=placement)
    meter = logs.Meter("Trials done", plan.size)
    bookkeeper = _Bookkeeper(ledger, queue, meter)
    tracking = _Tracking(Services(config, "sweep", "train", group=config.output.rpartition("/")[2]))
    tuner = tune.Tuner(
        tune.with_resources(trainable, resources),
        tune_config=tune.TuneConfig(
            search_alg=queue,
            scheduler=_EarlyStopping(ledger) if config.sweep.early_stopping else None,
            num_samples=-1,
            max_concurrent_trials=placement.concurrency,
            reuse_actors=not placement.ray_train,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.config["name"],
        ),
        run_config=tune.RunConfig(
            name=time.strftime("%Y-%m-%d_%H-%M-%S"),
            **storage_options(ledger.output / File.TUNE),
            verbose=0,
            callbacks=[bookkeeper, tracking],
        ),
    )
    stopping = checkpoint_on_signal(config.output, lambda: bookkeeper.training)
    with logs.at_level(logging.CRITICAL, "ray.tune"), meter, stopping as queue.is_stopping:
        tuner.fit()


class _NotStored:
    """Pickles as its Tune base class. Tune stores its arguments, but the ledger is all that a resume needs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[-1], ()


class _Queue(_NotStored, Searcher):
    """A Tune searcher that hands out the trials of one round after another."""

    def __init__(self, rounds: Iterator[list[Trial]], ledger: Ledger, retries: int) -> None:
        super().__init__()
        self._rounds, self._ledger, self._retries = rounds, ledger, retries
        self._failures: dict[str, WorkerFailures] = {}
        self._waiting: deque[Trial] = deque()
        self._running: dict[str, Trial] = {}
        self.is_stopping = threading.Event()

    def refill(self) -> bool:
        """Queue the next round that has trials to run, if none is queued. Returns whether any is queued now."""
        while not self._waiting and (trials := next(self._rounds, None)) is not None:
            self._waiting.extend(self._ledger.enter(trials))
        return bool(self._waiting)

    def try_again(self, trial: Trial) -> bool:
        """Put a lost trial back at the front of the queue if it has retries left. Returns whether it did.

        Tune's own retries would count every failure, not only those since the last new checkpoint.
        """
        failures = WorkerFailures(self._ledger.folder(trial) / File.CHECKPOINTS, self._retries)
        if allowed := self._failures.setdefault(trial.name, failures).record_and_may_retry():
            self._waiting.appendleft(trial)
        return allowed

    def suggest(self, trial_id: str) -> dict[str, object] | str | None:
        """Return the next trial's config, FINISHED, or None while the sweep is stopping or a round is still running."""
        if self.is_stopping.is_set():
            return None
        if not self._waiting and any(self._ledger.status(trial) == "waiting" for trial in self._running.values()):
            return None
        if not self.refill():
            return Searcher.FINISHED
        self._running[trial_id] = trial = self._waiting.popleft()
        for_dashboards = {"name": trial.name, "arm": trial.arm, "seed": trial.seed} | trial.arm_settings | trial.point
        return {"trial": trial} | for_dashboards

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        pass  # the bookkeeper hears of it, with the cause of an error

    def get_state(self) -> dict[str, object]:
        return {}


class _Bookkeeper(_NotStored, tune.Callback):
    """A Tune callback that logs the trials' progress, retries lost trials, and records their ends in the ledger."""

    def __init__(self, ledger: Ledger, queue: _Queue, meter: logs.Meter) -> None:
        self._ledger, self._queue, self._meter = ledger, queue, meter
        self.training: dict[str, float] = {}
        """The trials that are taking steps, by name, with the time of each one's last progress line."""

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        name, now = trial.config["name"], time.monotonic()
        if "line" in result:
            log.info("%s: %s", name, result["line"])
        if "began" in result:
            self.training[name] = now
            log.info("%s: %s", name, result["began"])
        if "progress" in result and now - self.training[name] > _PROGRESS_SECONDS:
            log.info("%s: %s", name, result["progress"])
            self.training[name] = now

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if "interrupted" not in trial.last_result:
            self._record_end(trial, trial.last_result.get("failure", "it left no metrics"))
        self._record_not_training(trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        sweep_trial = trial.config["trial"]
        if not self._ledger.folder(sweep_trial).has(File.METRICS) and self._queue.try_again(sweep_trial):
            log.warning("Trying %s again: %s", trial.config["name"], _failure_cause(trial))
        else:
            self._record_end(trial, _failure_cause(trial))
        self._record_not_training(trial)

    def _record_not_training(self, trial: Any) -> None:
        """Note that a trial is no longer training. If the sweep is stopping and it was the last, interrupt Tune."""
        self.training.pop(trial.config["name"], None)
        if self._queue.is_stopping.is_set() and not self.training:  # the others may be waiting for nodes
            raise KeyboardInterrupt

    def _record_end(self, tune_trial: Any, cause: str) -> None:
        """Record a trial's end in the ledger and the meter. `cause` is used only if the trial left no metrics."""
        ledger = self._ledger
        ledger.ended(trial := tune_trial.config["trial"], cause)
        if ledger.status(trial) == "failed":
            log.warning("%s failed: %s", trial.name, cause)
        self._meter.update(sum(ledger.status(other) != "waiting" for other in ledger.trials.values()))


class _Tracking(_NotStored, tune.Callback):
    """A Tune callback that logs each trial as a run on MLflow and Weights & Biases. Tune itself writes TensorBoard."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._runs: dict[str, tuple[contextlib.ExitStack, Tracker]] = {}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        settings, stack = {key: value for key, value in trial.config.items() if key != "trial"}, contextlib.ExitStack()
        self._runs[trial.trial_id] = stack, stack.enter_context(self._services.open_run(trial.config["name"], settings))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "step" in result:
            values = {name: value for name, value in result.items() if isinstance(value, int | float)}
            self._runs[trial.trial_id][1]([(result["step"], values)])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._runs.pop(trial.trial_id)[0].close()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if run := self._runs.pop(trial.trial_id, None):
            run[0].__exit__(RunError, RunError("the trial failed"), None)


def _failure_cause(trial: Any) -> str:
    """Return one line that says why a Tune trial last failed, from its local error file.

    `get_error` would look in `output`, to which Tune copies that file only later.
    """
    failure = Path(trial.error_file).read_text().rpartition("Failure # ")[2] if trial.error_file else ""
    lines = failure.strip().splitlines()[1:] or ["its process was lost"]
    return next((line for line in reversed(lines) if re.match(r"[\w.]+: ", line)), lines[-1]).strip()[:500]


class _EarlyStopping(_NotStored, FIFOScheduler):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger, self._rule = ledger, MedianRule(ledger)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        sweep_trial, value = trial.config["trial"], result.get(self._ledger.metric)
        if value is None or not self._rule.is_behind(sweep_trial, result["step"] / result["steps"], value):
            return self.CONTINUE
        self._ledger.stop(sweep_trial, result["step"])
        return self.STOP
