"""Running the loop: in this process, in one actor, or on a group of Ray Train workers."""

import contextlib
import functools
import importlib
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayActorError, RayTaskError

from ordray import storage
from ordray.cache.outputs import FrozenOutputs, OutputCache
from ordray.cluster.hardware import restrict_to
from ordray.cluster.maps import draw_on_cluster
from ordray.cluster.shared_files import not_shared
from ordray.cluster.training.host import Host, Tell
from ordray.environment import RENDEZVOUS
from ordray.errors import RunError, TransientError, UserError
from ordray.feedback.labelling import draw_labels
from ordray.planning.hardware import Resources
from ordray.runs.run import Launcher
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report
from ordray.training.recovery.attempts import Attempts
from ordray.training.recovery.checkpoint_files import RAY_TRAIN
from ordray.training.recovery.restart import until_it_fits

Train = Callable[[Job, OutputCache | None], Outcome]

_IMPORTING = threading.Lock()
"""Two threads that import the same modules may each find the other's half made."""
_CPUS_ASKED_FOR = 0.9
"""As a part of a Train worker's own. The rest is for trial drivers, or the two would deadlock."""


def in_this_process(worker: Resources, report: Report) -> Launcher:
    def train(job: Job, frozen: OutputCache | None) -> Outcome:
        return until_it_fits(lambda job: _as_a_rank(job, frozen, worker, report), job, report)

    return Launcher(draw_labels, train)


def _as_a_rank(job: Job, frozen: OutputCache | None, worker: Resources, report: Report) -> Outcome:
    restrict_to(worker)
    if not storage.is_remote(output := job.config.output) and not storage.exists(output):
        raise not_shared("output", output)
    from ordray.training.group import start_rank
    from ordray.training.train import train  # DeepSpeed picks its device when it is imported

    outputs = _frozen_outputs(frozen, job.sequences.key.tobytes()) if frozen else None
    return train(job, outputs, start_rank(int(worker.cpus), bool(worker.gpus)), report)


@functools.lru_cache(maxsize=2)
def _frozen_outputs(cache: OutputCache, keys: bytes) -> FrozenOutputs:
    """Kept for the next trial in a reused actor."""
    return cache.get(np.frombuffer(keys, np.uint64))


def under_ray_train(worker: Resources, report: Report, retries: int) -> Launcher:
    def attempt(job: Job, frozen: OutputCache | None) -> Outcome:
        resources = {"CPU": worker.cpus * _CPUS_ASKED_FOR} | ({"GPU": worker.gpus} if worker.gpus else {})
        scaling = {
            "num_workers": job.config.train.workers,
            "use_gpu": bool(worker.gpus),
            "resources_per_worker": resources,
        }
        name = re.sub(
            r"[^\w.=+-]", "-", job.checkpoints.split("/")[-2][:120], flags=re.ASCII
        )  # Ray encodes it as ASCII
        run = {"name": f"{name}_{uuid.uuid4().hex[:4]}", **storage_options(f"{job.checkpoints}/{RAY_TRAIN}")}
        host, work = _host(0), ray.put(functools.partial(_work, job, frozen, worker))
        return _outcome(host, host.fit.remote([work], scaling, run, os.environ.get(RENDEZVOUS)), report)

    return Launcher(draw_on_cluster, _retrying(attempt, report, retries))


@contextlib.contextmanager
def in_one_actor(worker: Resources, report: Report, retries: int) -> Iterator[Launcher]:
    """For one worker on a local cluster. It starts while the data is prepared, unless it would hold a GPU meanwhile."""
    early = [] if worker.gpus else [_host(0)]
    for host in early:
        host.call.remote(functools.partial(_import_the_loop, worker))

    def attempt(job: Job, frozen: OutputCache | None) -> Outcome:
        host = early.pop() if early else _host(worker.gpus)
        return _outcome(host, host.call.remote(functools.partial(_work, job, frozen, worker)), report)

    try:
        yield Launcher(draw_labels, _retrying(attempt, report, retries))
    finally:
        for host in early:
            ray.kill(host)


def _retrying(attempt: Train, report: Report, retries: int) -> Train:
    """After a lost worker all are started again, and the loop resumes from its last checkpoint.

    Ray Train's own retries would also repeat a failure that can only recur, such as a loss that is not finite.
    """

    def attempts(job: Job, frozen: OutputCache | None) -> Outcome:
        losses = Attempts(job.checkpoints, retries)
        while True:
            try:
                return attempt(job, frozen)
            except TransientError as lost:
                if not losses.allow_another():
                    raise
                report(f"{lost} Starting the workers again")

    return lambda job, frozen: until_it_fits(lambda job: attempts(job, frozen), job, report)


def _host(gpus: float) -> Any:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, num_gpus=gpus, max_concurrency=4, label_selector=here)(Host).remote()


def _outcome(host: Any, running: Any, report: Report) -> Outcome:
    """Pass on the host's events until its work has ended, and then end it."""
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
    """A folder, as Ray's run configs take it."""
    filesystem, inner = storage.locate(folder)
    return {"storage_path": inner, **({"storage_filesystem": filesystem} if storage.is_remote(folder) else {})}


def _import_the_loop(worker: Resources, tell: Tell) -> None:
    restrict_to(worker)
    with _IMPORTING:
        importlib.import_module("ordray.training.train")


def _work(job: Job, frozen: OutputCache | None, worker: Resources, tell: Tell) -> None:
    _import_the_loop(worker, tell)
    try:
        outcome = _as_a_rank(job, frozen, worker, tell)
    except (UserError, RunError) as error:
        tell(error)
        raise  # which ends the other ranks too
    if os.environ["RANK"] == "0":
        tell(outcome)
