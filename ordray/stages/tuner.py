"""Running a sweep's trials with Ray Tune."""

import functools
import logging
import re
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ordray.config import Config
from ordray.errors import RunError, UserError
from ordray.metrics.quality import METRICS
from ordray.stages.launch import LostWorkers, in_this_process, storage_options, under_ray_train
from ordray.stages.ledger import Ledger
from ordray.stages.resources import Need
from ordray.stages.run import Launcher, Runner
from ordray.stages.trials import Plan, Trial, values_in
from ordray.training.job import Report

log = logging.getLogger("ordray")

_DRIVER_CPUS = 0.05
_NEWS_SECONDS = 10


@dataclass(frozen=True)
class Shape:
    """How trials run."""

    ray_train: bool
    need: Need
    """Of each worker."""
    concurrency: int


def run_trials(runner: Runner, plan: Plan, rounds: Iterator[list[Trial]], ledger: Ledger, shape: Shape) -> None:
    """Run each round's waiting trials, and note in the ledger how they end."""
    config = plan.config
    queue = _Queue(plan, rounds, ledger)
    if not queue.refill():
        log.info("Every trial is finished already")
        return
    log.info(
        "Running up to %s trials, %d at a time, %s",
        f"{plan.size:,}",
        shape.concurrency,
        "under Ray Train" if shape.ray_train else "in reused actors",
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    held = {"cpu": _DRIVER_CPUS} if shape.ray_train else {"cpu": shape.need.cpus, "gpu": shape.need.gpus}
    trainable = tune.with_resources(tune.with_parameters(ordray_trial, runner=runner, plan=plan, shape=shape), held)
    tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=queue,
            scheduler=_MedianRule(ledger, config.sweep.metric) if config.sweep.early_stopping else None,
            num_samples=-1,
            max_concurrent_trials=shape.concurrency,
            reuse_actors=not shape.ray_train,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.config["name"],
        ),
        run_config=tune.RunConfig(
            name=time.strftime("%Y-%m-%d_%H-%M-%S"),
            **storage_options(f"{config.output}/tune"),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=config.cluster.retries),
            callbacks=[_Bookkeeper(ledger, plan.size), *_trackers(config)],
        ),
    ).fit()


def ordray_trial(settings: dict[str, Any], runner: Runner, plan: Plan, shape: Shape) -> None:
    """Reports each point of the curve, then the final metrics, or the cause of a failure that would only recur."""
    trial = plan.trial(settings["arm"], {key: settings[key] for key in plan.config.sweep.space}, settings["seed"])
    config = runner.study.resolved(trial.config)
    print(settings, flush=True)  # a reused actor has no name of its own, so the Ray dashboard shows trials in its log

    def report(news: dict[str, Any] | str) -> None:
        if isinstance(news, dict):  # the dashboards plot against `timesteps_total`
            known = {name: value for name, value in news.items() if value is not None}
            tune.report(known | {"timesteps_total": news["step"]})
        elif config.model.tuning != "head":  # whose trials are too many and too short to follow one by one
            tune.report({"news": news})

    # A head takes less time to train again than to export, so only the winner's is.
    export = config.seed == plan.seeds[0] and config.model.tuning != "head"
    try:
        metrics = runner.run(
            config, f"{config.output}/trials/{trial.name}", export, launcher(shape, report), shape.ray_train
        )
    except (UserError, RunError) as error:
        if isinstance(error, LostWorkers):
            raise
        tune.report({"failure": str(error)})
        return
    final = {f"{split}/{name}": metrics[split][name] for split in ("validation", "test") for name in METRICS}
    report(final | {"step": metrics["speed"]["steps"]})


def launcher(shape: Shape, report: Report, retries: int = 0) -> Launcher:
    """A trial needs no `retries`, since Tune tries it again."""
    if shape.ray_train:
        return functools.partial(under_ray_train, need=shape.need, report=report, retries=retries)
    return functools.partial(in_this_process, need=shape.need, report=report)


class _Queue(Searcher):
    """Hands Tune the trials of one round after another."""

    def __init__(self, plan: Plan, rounds: Iterator[list[Trial]], ledger: Ledger) -> None:
        super().__init__()
        self._plan, self._rounds, self._ledger = plan, rounds, ledger
        self._waiting: deque[Trial] = deque()
        self._running: dict[str, Trial] = {}

    def refill(self) -> bool:
        """Whether there is more to run."""
        while not self._waiting and (trials := next(self._rounds, None)) is not None:
            self._waiting.extend(self._ledger.enter(trials))
        return bool(self._waiting)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self._waiting and any(self._ledger.status(trial) == "waiting" for trial in self._running.values()):
            return None
        if not self.refill():
            return Searcher.FINISHED
        self._running[trial_id] = trial = self._waiting.popleft()
        own = values_in(trial.config, self._plan.overrides(trial.arm))
        return {"name": trial.name, "arm": trial.arm, "seed": trial.config.seed} | own | trial.point

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass  # the bookkeeper hears of it, with the cause of an error

    def get_state(self) -> dict[str, Any]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()  # Tune stores its arguments; the ledger is all the state that a resume needs


class _Bookkeeper(tune.Callback):
    def __init__(self, ledger: Ledger, size: int) -> None:
        self._ledger, self._size, self._told = ledger, size, 0.0

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "news" in result:
            log.info("%s: %s", trial.config["name"], result["news"])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._ended(trial, trial.last_result.get("failure", "it left no metrics"))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._ended(trial, _cause(trial))

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        log.warning("Trying %s again: %s", trial.config["name"], _cause(trial))

    def _ended(self, tune_trial: Any, cause: str) -> None:
        ledger = self._ledger
        ledger.ended(trial := ledger.trials[tune_trial.config["name"]], cause)
        if ledger.status(trial) == "failed":
            log.warning("%s failed: %s", trial.name, cause)
        if time.monotonic() - self._told > _NEWS_SECONDS:
            settled = sum(ledger.status(other) != "waiting" for other in ledger.trials.values())
            log.info("Trials done: %s of %s", f"{settled:,}", f"{self._size:,}")
            self._told = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()


def _cause(trial: Any) -> str:
    """Of the last failure. `get_error` would look in `output`, to which Tune copies this file only later."""
    failure = Path(trial.error_file).read_text().rpartition("Failure # ")[2] if trial.error_file else ""
    lines = failure.strip().splitlines()[1:] or ["its process was lost"]
    return next((line for line in reversed(lines) if re.match(r"[\w.]+: ", line)), lines[-1]).strip()[:500]


class _MedianRule(FIFOScheduler):
    """Stops a trial that is worse than the median of at least two others of its arm and seed at the same progress.

    Each arm's first setting is never stopped, so every arm has one that finishes on all seeds.
    """

    def __init__(self, ledger: Ledger, metric: str) -> None:
        super().__init__()
        self._ledger, self._watched = ledger, metric
        self._seen: dict[tuple[str, int, float], dict[str, float]] = defaultdict(dict)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if self._watched not in result or not 0 < result["step"] < result["steps"]:
            return self.CONTINUE
        ours = self._ledger.trials[trial.config["name"]]
        seen = self._seen[ours.arm, ours.config.seed, round(result["step"] / result["steps"], 1)]
        seen[ours.name] = loss = -result[self._watched] if self._watched == "accuracy" else result[self._watched]
        others = [value for name, value in seen.items() if name != ours.name]
        first = next(other for other in self._ledger.trials.values() if other.arm == ours.arm)
        if ours.point == first.point or len(others) < 2 or loss <= np.median(others):
            return self.CONTINUE
        self._ledger.stop(ours, result["step"])
        return self.STOP

    def __reduce__(self) -> tuple[Any, ...]:
        return FIFOScheduler, ()


def _trackers(config: Config) -> list[Any]:
    trackers: list[Any] = []
    name = str(config.output).rpartition("/")[2]
    if config.sweep.mlflow:
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        trackers.append(MLflowLoggerCallback(config.sweep.mlflow, experiment_name=name))
    if config.sweep.wandb:
        from ray.air.integrations.wandb import WandbLoggerCallback

        trackers.append(WandbLoggerCallback(config.sweep.wandb, group=name))
    return trackers
