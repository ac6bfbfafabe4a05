"""The driver's side of a run: starting the loop in this process or under Ray Train, and following it to its end."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from ordray.cache.outputs import OutputCache
from ordray.cluster import rank, ray_train
from ordray.cluster.ray_data import draw_on_cluster
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.cluster.runtime.shared_files import storage_options
from ordray.cluster.train_host import Host
from ordray.config.resolved import ResolvedConfig
from ordray.environment import RENDEZVOUS
from ordray.errors import TransientError
from ordray.labels.labelling import draw_labels
from ordray.planning.hardware import Resources
from ordray.runs.run import Launcher
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report
from ordray.training.recovery.checkpoint_files import RAY_TRAIN


@contextlib.contextmanager
def launcher_for(config: ResolvedConfig, report: Report) -> Iterator[Launcher]:
    """Yield the launcher of a lone run: Ray Train on a cluster, else this process, whose group ends with the block."""
    hardware = cluster_hardware(config.cluster)
    if ray.is_initialized():
        worker = hardware.resources_for(config.train.workers, config.train.gpus)
        yield under_ray_train(worker, report, config.cluster.retries)
        return
    try:
        worker = hardware.resources_for(processes=1, gpus=hardware.has_gpus)
        yield in_this_process(worker, report)
    finally:
        rank.stop_being_a_rank()


def in_this_process(worker: Resources, report: Report) -> Launcher:
    """Return a launcher that trains as a single rank in the calling process."""

    def attempt(frozen_cache: OutputCache | None, job: Job) -> Outcome:
        return rank.train_as_rank(rank.Task(job, frozen_cache, worker), report)

    return Launcher(draw=draw_labels, attempt=attempt, report=report)


def under_ray_train(worker: Resources, report: Report, retries: int) -> Launcher:
    """Return a launcher that trains on Ray Train workers, each with the resources `worker`."""

    def attempt(frozen_cache: OutputCache | None, job: Job) -> Outcome:
        return _attempt_under_ray_train(rank.Task(job, frozen_cache, worker), report)

    return Launcher(draw=draw_on_cluster, attempt=attempt, report=report, retries=retries)


def _attempt_under_ray_train(task: rank.Task, report: Report) -> Outcome:
    """Run one attempt at training on Ray Train workers, and pass their progress to `report`.

    A `Host` actor calls Ray Train's `fit` and relays the workers' messages. Unlike a thread, it can be killed.
    """
    job = task.job
    storage = storage_options(f"{job.checkpoints}/{RAY_TRAIN}")
    on_this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    host = ray.remote(num_cpus=0, max_concurrency=4, label_selector=on_this_node)(Host).remote()
    attempt = ray_train.Attempt(
        task=ray.put(task),
        workers=job.config.train.workers,
        cpus_per_worker=task.resources.cpus,
        gpus_per_worker=task.resources.gpus,
        name=_attempt_name(job),
        storage_options=storage,
        rendezvous_folder=os.environ.get(RENDEZVOUS),
    )
    return _wait_for_outcome(host, host.fit.remote(attempt), report)


def _attempt_name(job: Job) -> str:
    """Return a new name for a Ray Train run, after the run's or the trial's folder."""
    folder_name = job.checkpoints.split("/")[-2]
    plain = re.sub(r"[^\w.=+-]", "-", folder_name[:120], flags=re.ASCII)  # Ray encodes it as ASCII
    return f"{plain}_{uuid.uuid4().hex[:4]}"


def _wait_for_outcome(host: Any, fitting: Any, report: Report) -> Outcome:
    """Report the ranks' events until the host's task `fitting` ends, kill the host, and return the outcome.

    Raise the first error that a rank sent, or TransientError if the workers ended without an outcome or an error.
    """
    outcome = None
    rank_errors = []
    cause = None
    try:
        for message in _messages(host, fitting):
            if isinstance(message, Exception):
                rank_errors.append(message)
            elif isinstance(message, Outcome):
                outcome = message
            else:
                report(message)
        if outcome is None and not rank_errors:
            cause = ray.get(fitting)
    except (RayActorError, RayTaskError) as error:
        cause = ray_train.last_line(error)
    finally:
        ray.kill(host)

    if rank_errors:
        raise rank_errors[0]
    if outcome is None:
        raise TransientError(f"Training was cut short ({cause}).")
    return outcome


def _messages(host: Any, fitting: Any) -> Iterator[Any]:
    """Yield what the ranks send to the host, until its task `fitting` has ended and no message is left."""
    while True:
        ended, _ = ray.wait([fitting], timeout=0)  # asked first, so that a last message is not missed
        message = ray.get(host.take.remote())
        if message is not None:
            yield message
        elif ended:
            return
