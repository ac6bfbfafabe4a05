"""The placement of a sweep's trials on the cluster, and training one again outside Tune."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import ray

from ordray.cluster import rank
from ordray.cluster.launchers import in_this_process, under_ray_train
from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.pipelines import plain_cause
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.config.resolved import LocatedConfig, ResolvedConfig
from ordray.outputs.folder import Folder
from ordray.planning.hardware import Resources
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared, Resolver
from ordray.runs.run import Launcher, train_and_evaluate
from ordray.sweeps.plan import Plan
from ordray.training.progress import Report

_AS_MANY_AS_FIT = 1 << 30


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
        configs = [resolver(run) for run in inputs.runs]
        # Every trial gets what the largest needs.
        workers_per_trial = max(config.train.workers for config in configs)
        gpus_per_worker = max(config.train.gpus for config in configs)

        # `resources_for` gives a worker the most CPUs at which so many processes fit; `holds` counts those that do.
        smallest_worker = hardware.resources_for(processes=_AS_MANY_AS_FIT, gpus=gpus_per_worker)
        concurrency = min(hardware.holds(smallest_worker) // workers_per_trial, plan.size)
        if plan.config.sweep.concurrency:
            concurrency = min(concurrency, plan.config.sweep.concurrency)

        if all(config.model.tuning == "head" for config in configs):  # a head alone gains nothing from more CPUs
            worker = smallest_worker
        else:
            worker = hardware.resources_for(processes=concurrency * workers_per_trial, gpus=gpus_per_worker)
        return cls(ray_train=needs_ray_train(plan.config, workers_per_trial), worker=worker, concurrency=concurrency)

    def launcher(self, report: Report, retries: int = 0) -> Launcher:
        """Return the launcher for one run. A trial needs no `retries`, since the sweep itself tries it again."""
        if self.ray_train:
            return under_ray_train(self.worker, report, retries)
        return in_this_process(self.worker, report)


def needs_ray_train(config: LocatedConfig, most_workers: int) -> bool:
    return config.sweep.launcher == "ray-train" or most_workers > 1


def place_for_sweep(inputs: Inputs) -> AbstractContextManager[None]:
    """Return the context for a sweep's work before and after its trials: a cluster, or this process if it is enough.

    It can be enough for a sweep of heads, whose trials hold no model. That saves each stage's workers their imports,
    which take longer than the trials.
    """

    def is_light(run: LocatedConfig) -> bool:
        return run.model.tuning == "head" and run.train.workers in (1, "auto") and run.train.gpus in (0, "auto")

    if inputs.config.sweep.launcher == "auto" and all(map(is_light, inputs.runs)):
        return here_or_on_cluster(inputs.config, trains=True)
    return connect(inputs.config)


def retrain_and_export(prepared: Prepared, config: ResolvedConfig, folder: Folder, placement: Placement) -> None:
    """Train a finished trial again outside Tune, this time exporting its model."""
    launcher = placement.launcher(report=lambda event: None, retries=config.cluster.retries)
    if placement.ray_train:
        train_and_evaluate(prepared, config, folder, export=True, launcher=launcher)
        return
    # This launcher trains in the process that calls it: this one, or on a cluster a task with a worker's resources.
    if not ray.is_initialized():
        try:
            train_and_evaluate(prepared, config, folder, export=True, launcher=launcher)
        finally:
            rank.stop_being_a_rank()
        return
    task = ray.remote(num_cpus=placement.worker.cpus, num_gpus=placement.worker.gpus, max_calls=1)(train_and_evaluate)
    try:
        ray.get(task.remote(prepared, config, folder, export=True, launcher=launcher))
    except ray.exceptions.RayTaskError as error:
        raise plain_cause(error) from None
