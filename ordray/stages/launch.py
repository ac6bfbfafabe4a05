"""Running the loop: in this process, or on a group of Ray Train workers."""

import contextlib
import functools
import os
import queue
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from ordray import storage
from ordray.errors import RunError, UserError
from ordray.stages.cache import OutputCache
from ordray.stages.cluster import PRIVATE
from ordray.stages.resources import Need, claim, not_shared
from ordray.training.job import FrozenOutputs, Job, Outcome, Report
from ordray.training.restart import until_it_fits

WORKER_SHARE = 0.9
"""Of its CPUs that a Train worker asks Ray for. The rest is for trial drivers, or the two would deadlock."""


class LostWorkers(RunError):
    """A failure that may not recur."""


def in_this_process(job: Job, frozen: OutputCache | None, need: Need, report: Report) -> Outcome:
    return until_it_fits(lambda job: _as_a_rank(job, frozen, need, report), job, report)


def _as_a_rank(job: Job, frozen: OutputCache | None, need: Need, report: Report) -> Outcome:
    claim(need)
    if not storage.is_remote(output := str(job.config.output)) and not storage.exists(output):
        raise not_shared("output", output)
    from ordray.training.group import start_rank
    from ordray.training.train import train  # DeepSpeed picks its device when it is imported

    outputs = _frozen_outputs(frozen, job.sequences.key.tobytes()) if frozen else None
    return train(job, outputs, start_rank(int(need.cpus), bool(need.gpus)), report)


@functools.lru_cache(maxsize=2)
def _frozen_outputs(cache: OutputCache, keys: bytes) -> FrozenOutputs:
    """Kept for the next trial in a reused actor."""
    return cache.get(np.frombuffer(keys, np.uint64))


def under_ray_train(job: Job, frozen: OutputCache | None, need: Need, report: Report, retries: int) -> Outcome:
    """After a lost worker the group is started again, and the loop resumes from its last checkpoint.

    Ray Train's own retries would also repeat a failure that can only recur, such as a loss that is not finite.
    """

    def attempts(job: Job) -> Outcome:
        for _ in range(retries):
            try:
                return _attempt(job, frozen, need, report)
            except LostWorkers as lost:
                report(f"{lost} Starting the workers again")
        return _attempt(job, frozen, need, report)

    return until_it_fits(attempts, job, report)


def _attempt(job: Job, frozen: OutputCache | None, need: Need, report: Report) -> Outcome:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    host = ray.remote(num_cpus=0, max_concurrency=4, label_selector=here)(_Host).remote()
    try:
        fitted, ending = host.fit.remote(job, frozen, need), None
        while True:
            was_over = bool(ray.wait([fitted], timeout=0)[0])
            news = ray.get(host.take.remote())
            if isinstance(news, Outcome | Exception):
                ending = ending if isinstance(ending, Exception) else news
            elif news is not None:
                report(news)
            elif was_over:
                break
        if isinstance(ending, Outcome):
            return ending
        raise ending or LostWorkers(f"Training was cut short ({ray.get(fitted)}).")
    finally:
        ray.kill(host)


class _Host:
    """Owns one Ray Train run, and passes on its workers' news.

    As an actor it can be killed, with the run, on Ctrl-C or when Tune stops a trial. A thread in `fit` could not.
    """

    def __init__(self) -> None:
        self._news: queue.Queue[Any] = queue.Queue()
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
        os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION", "0")  # needs the dashboard

    def put(self, news: Any) -> None:
        self._news.put(news)

    def take(self) -> Any:
        with contextlib.suppress(queue.Empty):
            return self._news.get(timeout=0.3)

    def fit(self, job: Job, frozen: OutputCache | None, need: Need) -> str | None:
        """The cause, if it fails."""
        resources = {"CPU": need.cpus * WORKER_SHARE} | ({"GPU": need.gpus} if need.gpus else {})
        private = os.environ.get(PRIVATE)
        trainer = TorchTrainer(
            _work,
            train_loop_config={
                "arguments": ray.put((job, frozen, need)),
                "host": ray.get_runtime_context().current_actor,
            },
            torch_config=_MeetInFolder(folder=private) if private else None,
            scaling_config=ray.train.ScalingConfig(
                num_workers=job.config.train.workers, use_gpu=bool(need.gpus), resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=f"{job.folder.rpartition('/')[2]}_{uuid.uuid4().hex[:4]}",
                **storage_options(f"{job.folder}/checkpoints/ray"),
            ),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            return str(error).strip().splitlines()[-1][:300]
        return None


def storage_options(folder: str) -> dict[str, Any]:
    """A folder, as Ray's run configs take it."""
    filesystem, inner = storage.locate(folder)
    return {"storage_path": inner} | ({"storage_filesystem": filesystem} if storage.is_remote(folder) else {})


def _work(given: dict[str, Any]) -> None:
    def tell(news: Any) -> None:
        ray.get(given["host"].put.remote(news))

    job, frozen, need = ray.get(given["arguments"])
    try:
        outcome = _as_a_rank(job, frozen, need, tell)
    except (UserError, RunError) as error:
        tell(error)
        raise  # which ends the other ranks too
    if ray.train.get_context().get_world_rank() == 0:
        tell(outcome)


@dataclass
class _MeetInFolder(TorchConfig):
    """For a private cluster: the workers meet in a file, since torch's TCP store listens on every interface."""

    folder: str | None = None

    @property
    def backend_cls(self) -> type[Backend]:
        return _FolderBackend


class _FolderBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _MeetInFolder) -> None:
        worker_group.execute(_meet, f"{backend_config.folder}/{uuid.uuid4().hex}")


def _meet(file: str) -> None:
    from ordray.training.group import join

    context = ray.train.get_context()
    gpu = ray.train.torch.get_device().index if ray.get_gpu_ids() else None
    join(context.get_world_rank(), context.get_world_size(), gpu, file)
