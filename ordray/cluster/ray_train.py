"""Running the loop: in this process, or on a group of Ray Train workers."""

import contextlib
import functools
import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayActorError, RayTaskError

from ordray import storage
from ordray.cache.outputs import FrozenOutputs, OutputCache
from ordray.cluster.ray_data import draw_on_cluster
from ordray.cluster.runtime.resources import cluster_hardware, restrict_to
from ordray.cluster.runtime.shared_files import not_shared
from ordray.cluster.train_host import Host, Send
from ordray.config.resolved import ResolvedConfig
from ordray.environment import RENDEZVOUS
from ordray.errors import RunError, TransientError, UserError
from ordray.labels.labelling import draw_labels
from ordray.planning.hardware import Resources
from ordray.runs.run import Launcher
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report
from ordray.training.recovery.checkpoint_files import RAY_TRAIN

_RESERVED_CPU_FRACTION = 0.9
"""The fraction of its CPUs that a Train worker reserves. The rest is for trial drivers, or the two would deadlock."""


def in_this_process(worker: Resources, report: Report) -> Launcher:
    """Return a launcher that trains as a single rank in the calling process."""
    return Launcher(draw_labels, functools.partial(_attempt_here, worker, report), report)


def under_ray_train(worker: Resources, report: Report, retries: int) -> Launcher:
    """Return a launcher that trains on Ray Train workers, each with the resources `worker`."""
    return Launcher(draw_on_cluster, functools.partial(_attempt_under_ray_train, worker, report), report, retries)


@contextlib.contextmanager
def launcher_for(config: ResolvedConfig, report: Report) -> Iterator[Launcher]:
    """Yield the launcher of a lone run: Ray Train on a cluster, else this process, whose group ends with the block."""
    hardware, settings = cluster_hardware(config.cluster), config.train
    if ray.is_initialized():
        yield under_ray_train(hardware.resources_for(settings.workers, settings.gpus), report, config.cluster.retries)
        return
    try:
        yield in_this_process(hardware.resources_for(1, hardware.has_gpus), report)
    finally:
        from ordray.training.engine import leave_group

        leave_group()
        _frozen_outputs.cache_clear()


def _attempt_here(worker: Resources, report: Report, frozen: OutputCache | None, job: Job) -> Outcome:
    outputs, device = _join_as_rank(job, frozen, worker)
    from ordray.training.worker import train_on_rank  # DeepSpeed picks its device when it is imported

    return train_on_rank(job, outputs, device, report)


def _attempt_under_ray_train(worker: Resources, report: Report, frozen: OutputCache | None, job: Job) -> Outcome:
    """Run one attempt on Ray Train workers, which a new `Host` actor starts and watches."""
    resources = {"CPU": worker.cpus * _RESERVED_CPU_FRACTION} | ({"GPU": worker.gpus} if worker.gpus else {})
    scaling = {"num_workers": job.config.train.workers, "use_gpu": bool(worker.gpus), "resources_per_worker": resources}
    name = re.sub(r"[^\w.=+-]", "-", job.checkpoints.split("/")[-2][:120], flags=re.ASCII)  # Ray encodes it as ASCII
    run = {"name": f"{name}_{uuid.uuid4().hex[:4]}", **storage_options(f"{job.checkpoints}/{RAY_TRAIN}")}
    host, work = _start_host(), ray.put(functools.partial(_run_rank, job, frozen, worker))
    return _wait_for_outcome(host, host.fit.remote([work], scaling, run, os.environ.get(RENDEZVOUS)), report)


def _run_rank(job: Job, frozen: OutputCache | None, worker: Resources, send: Send) -> None:
    """Train as one rank of a job, and send the events and then the outcome or the error to the job's `Host`."""
    try:
        outputs, device = _join_as_rank(job, frozen, worker)
        from ordray.training.worker import train_on_rank

        outcome = train_on_rank(job, outputs, device, send)
    except (UserError, RunError) as error:
        send(error)
        raise  # raising ends the other ranks too
    if os.environ["RANK"] == "0":
        send(outcome)


def _join_as_rank(job: Job, frozen: OutputCache | None, worker: Resources) -> tuple[FrozenOutputs | None, Any]:
    """Set this process up for training. Returns the frozen model's cached outputs, and the torch device."""
    if ray.is_initialized():  # a caller's own process is not ordray's to restrict
        restrict_to(worker)
    if not storage.is_remote(output := job.config.output) and not storage.exists(output):
        raise not_shared("output", output)
    from ordray.training.group import start_rank

    outputs = _frozen_outputs(frozen, job.sequences.key.tobytes()) if frozen else None
    return outputs, start_rank(int(worker.cpus), bool(worker.gpus))


@functools.lru_cache(maxsize=2)
def _frozen_outputs(cache: OutputCache, keys: bytes) -> FrozenOutputs:
    """Read the cached outputs for the uint64 sequence `keys`, and keep them for the next trial in a reused actor."""
    return cache.get(np.frombuffer(keys, np.uint64))


def _start_host() -> Any:
    """Start a `Host` actor on this node."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, max_concurrency=4, label_selector=here)(Host).remote()


def _wait_for_outcome(host: Any, running: Any, report: Report) -> Outcome:
    """Report the host's events until the task `running` ends, kill the host, and return the outcome.

    Raise the first error that a rank sent, or TransientError if the workers ended without an outcome or an error.
    """
    ending: Outcome | Exception | None = None
    try:
        while True:
            was_over = bool(ray.wait([running], timeout=0)[0])
            message = ray.get(host.take.remote())
            if isinstance(message, Outcome | Exception):
                ending = ending if isinstance(ending, Exception) else message
            elif message is not None:
                report(message)
            elif was_over:
                break
        cause = ending or ray.get(running)
    except (RayActorError, RayTaskError) as error:
        cause = ending or str(error).strip().splitlines()[-1][:300]
    finally:
        ray.kill(host)
    if isinstance(cause, Outcome):
        return cause
    raise cause if isinstance(cause, Exception) else TransientError(f"Training was cut short ({cause}).")


def storage_options(folder: str) -> dict[str, object]:
    """Return the `RunConfig` arguments that make Ray store its state in a local or remote `folder`."""
    filesystem, inner = storage.locate(folder)
    return {"storage_path": inner, **({"storage_filesystem": filesystem} if storage.is_remote(folder) else {})}
