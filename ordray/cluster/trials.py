"""The placement of a sweep's trials on the cluster, and the function that runs one trial."""

from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ordray.cluster.ray_data import plain_cause
from ordray.cluster.ray_train import in_this_process, under_ray_train
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.config.resolved import LocatedConfig, ResolvedConfig
from ordray.errors import RunError, TransientError, UserError
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import Folder
from ordray.planning.hardware import Resources
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared, Resolver
from ordray.runs.run import Launcher, train_and_evaluate
from ordray.sweeps.plan import Plan, Trial
from ordray.training.progress import Began, Evaluated, Event, Report
from ordray.training.recovery.stopping import Stopped


@dataclass(frozen=True)
class Placement:
    """Where a sweep's trials run, the resources of each worker, and how many trials run at once."""

    ray_train: bool
    """True if each trial has Ray Train workers of its own; otherwise it runs in a reused Tune actor."""
    worker: Resources
    concurrency: int

    @classmethod
    def of(cls, plan: Plan, inputs: Inputs, resolver: Resolver) -> "Placement":
        """Return the placement that runs as many trials at once as fit, and divides the CPUs among their workers."""
        hardware = cluster_hardware(plan.config.cluster)
        configs = list(map(resolver, inputs.runs))
        trains = [config.train for config in configs]
        workers, gpus = max(train.workers for train in trains), max(train.gpus for train in trains)
        smallest = hardware.resources_for(processes=1 << 30, gpus=gpus)
        concurrency = min(hardware.holds(smallest) // workers, plan.size, plan.config.sweep.concurrency or plan.size)
        only_heads = all(config.model.tuning == "head" for config in configs)  # too small for threads to help
        worker = smallest if only_heads else hardware.resources_for(concurrency * workers, gpus)
        return cls(needs_ray_train(plan.config, workers), worker, concurrency)

    def launcher(self, report: Report, retries: int = 0) -> Launcher:
        """Return the launcher for one run. A trial needs no `retries`, since the sweep itself tries it again."""
        return under_ray_train(self.worker, report, retries) if self.ray_train else in_this_process(self.worker, report)


def needs_ray_train(config: LocatedConfig, most_workers: int) -> bool:
    return config.sweep.launcher == "ray-train" or most_workers > 1


def ordray_trial(tune_config: dict[str, Any], prepared: Prepared, plan: Plan, placement: Placement) -> None:
    """Run one trial as Tune's trainable, and report its progress, its curve and then its final metrics.

    A failure that would only recur is reported as a result and not raised, so that the trial is not retried.
    """
    trial: Trial = tune_config["trial"]
    config = prepared.resolved(plan.trial_config(trial))
    print(tune_config, flush=True)  # a reused actor has no trial name, so the Ray dashboard shows trials in its log

    def report_values(step: int, values: dict[str, object]) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        tune.report(known | {"step": step, "timesteps_total": step})  # the dashboards plot timesteps_total

    def report(event: Event) -> None:
        if isinstance(event, Evaluated):
            report_values(event.point["step"], {**event.point, "steps": event.steps})
        elif config.model.tuning == "head":  # head trials are too many and too short to follow one by one
            return
        elif isinstance(event, str):
            tune.report({"line": event})
        elif isinstance(event, Began):
            tune.report({"began": str(event)})
        else:
            step, values = event.points[-1]
            report_values(step, {**values, "progress": f"Step {step:,} of {event.steps:,}: {event}"})

    # A head takes less time to train again than to export, so only the winner's is.
    export = trial.seed == plan.seeds[0] and config.model.tuning != "head"
    try:
        metrics = train_and_evaluate(
            prepared, config, Folder(config.output).trial(trial.name), export, placement.launcher(report)
        )
    except TransientError:
        raise
    except Stopped:
        tune.report({"interrupted": True})
        return
    except (UserError, RunError) as error:
        tune.report({"failure": str(error)})
        return
    splits = {"validation": metrics["validation"], "test": metrics["test"]}
    final = {f"{split}/{name}": quality[name] for split, quality in splits.items() for name in METRICS}
    report_values(metrics["speed"]["steps"], {**final})


def retrain_and_export(prepared: Prepared, config: ResolvedConfig, folder: Folder, placement: Placement) -> None:
    """Train a finished trial again outside Tune, this time exporting its model."""
    arguments = prepared, config, folder, True, placement.launcher(lambda _: None, config.cluster.retries)
    if placement.ray_train:
        train_and_evaluate(*arguments)
        return
    task = ray.remote(num_cpus=placement.worker.cpus, num_gpus=placement.worker.gpus, max_calls=1)(train_and_evaluate)
    try:
        ray.get(task.remote(*arguments))
    except ray.exceptions.RayTaskError as error:
        raise plain_cause(error) from None
