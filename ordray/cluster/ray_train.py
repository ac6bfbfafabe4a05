"""Ray Train: one model trained on a group of workers, each a rank of one torch process group.

Ray Train places the workers on the cluster, gives each its CPUs and GPUs, joins them into a group and watches them.
Each then runs ordray's loop under DeepSpeed: `ordray.training.worker.train_on_rank`.

    driver (launchers.py) ─▶ `Host` actor (train_host.py) ─▶ `fit` ─▶ `train_worker` on each rank

Ray Train's data shards, checkpoints and retries are not used. Each rank works out its batches from the seed and the
step, since shards vary in order and drop rows. The loop writes checkpoints that resume on any number of workers, and
the driver starts a new attempt from the last one.

This file imports little. The host and Train's controller both load it, and the workers start only after them.
"""

import os
from dataclasses import dataclass
from typing import Any

import ray

from ordray.errors import RunError, UserError

_RESERVED_CPU_FRACTION = 0.9
"""The fraction of its CPUs that a Train worker reserves. The rest is for trial drivers, or the two would deadlock."""


@dataclass(frozen=True)
class Attempt:
    """One attempt at a run, in plain values that the host can load at once."""

    task: Any
    """An object reference to the `rank.Task`, so that only the workers load the job and all that it imports."""
    workers: int
    cpus_per_worker: float
    gpus_per_worker: float
    name: str
    storage_options: dict[str, Any]
    """The `RunConfig` arguments that say where Ray Train keeps its own state."""
    rendezvous_folder: str | None
    """On a local cluster, the private folder through which the workers find each other."""


def fit(attempt: Attempt, host: Any) -> str | None:
    """Train on Ray Train workers, which send their messages to `host`. Returns the cause of a failure, or None."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError

    # A worker reserves less than its CPUs. The rest is for the drivers of Tune's trials, or the two would deadlock.
    resources = {"CPU": attempt.cpus_per_worker * _RESERVED_CPU_FRACTION}
    if attempt.gpus_per_worker:
        resources["GPU"] = attempt.gpus_per_worker
    scaling_config = ScalingConfig(
        num_workers=attempt.workers, use_gpu=bool(attempt.gpus_per_worker), resources_per_worker=resources
    )
    try:
        trainer = _trainer(
            attempt.rendezvous_folder,
            train_loop_config={"task": attempt.task, "host": host},
            scaling_config=scaling_config,
            run_config=RunConfig(name=attempt.name, **attempt.storage_options),
        )
        trainer.fit()
    except TrainingFailedError as error:
        return last_line(error)
    return None


def _trainer(rendezvous_folder: str | None, **options: Any) -> Any:
    """Return a trainer of `train_worker`, whose workers meet through a file in `rendezvous_folder`, or else over TCP.

    A cluster on one machine uses the file, since torch's TCP store would listen on every network interface. It also
    needs no `TorchTrainer`, so this process and Ray Train's controller need not import torch.
    """
    from ordray.cluster.runtime import rendezvous

    if rendezvous_folder:
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        return DataParallelTrainer(train_worker, backend_config=rendezvous.ThroughFile(rendezvous_folder), **options)

    from ray.train.torch import TorchTrainer

    return TorchTrainer(train_worker, torch_config=rendezvous.over_tcp(), **options)


def train_worker(loop_config: dict[str, Any]) -> None:
    """Train as one rank: the function that Ray Train runs on each worker.

    The loop's events go to the driver through the actor `host`, and after them the outcome or the error.
    """
    from ordray.cluster.rank import train_as_rank

    def send(message: object) -> None:
        ray.get(loop_config["host"].put.remote(message))

    task = ray.get(loop_config["task"])
    try:
        outcome = train_as_rank(task, report=send)
    except (UserError, RunError) as error:
        send(error)
        raise  # raising ends the other ranks too
    if os.environ["RANK"] == "0":
        send(outcome)


def last_line(error: Exception) -> str:
    """Return the end of one of Ray's long errors, which names the cause."""
    return str(error).strip().splitlines()[-1][:300]
