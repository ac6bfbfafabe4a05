"""Making a process one rank of a training job, be it a Ray Train worker, a Tune actor or the command's own."""

import functools
from dataclasses import dataclass

import numpy as np
import ray

from ordray import storage
from ordray.cache.outputs import FrozenOutputs, OutputCache
from ordray.cluster.runtime.resources import restrict_to
from ordray.cluster.runtime.shared_files import not_shared
from ordray.planning.hardware import Resources
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report


@dataclass(frozen=True)
class Task:
    """What each rank is given."""

    job: Job
    frozen_cache: OutputCache | None
    """The cache of DPO's reference log-probabilities, or of the features that a head is trained on."""
    resources: Resources


def train_as_rank(task: Task, report: Report) -> Outcome:
    """Set this process up for training, and run the loop in it."""
    if ray.is_initialized():  # without Ray this is the caller's own process, which is left unrestricted
        restrict_to(task.resources)
    output = task.job.config.output
    if not storage.is_remote(output) and not storage.exists(output):
        raise not_shared("output", output)  # the driver made the folder, so this node has another file system
    from ordray.training.group import start_rank

    frozen_outputs = None  # a frozen backbone's features or a DPO reference's log-probabilities, computed earlier
    if task.frozen_cache is not None:
        sequence_keys = task.job.sequences.key.tobytes()  # as bytes, since the call is memoised
        frozen_outputs = _frozen_outputs(task.frozen_cache, sequence_keys)
    device = start_rank(threads=int(task.resources.cpus), on_gpu=bool(task.resources.gpus))
    from ordray.training.worker import train_on_rank  # DeepSpeed picks its device when it is imported

    return train_on_rank(task.job, frozen_outputs, device, report)


def stop_being_a_rank() -> None:
    """End this process's group, and free what it kept for a next run."""
    from ordray.training.group import leave_group

    leave_group()
    _frozen_outputs.cache_clear()


@functools.lru_cache(maxsize=2)
def _frozen_outputs(cache: OutputCache, keys: bytes) -> FrozenOutputs:
    """Read the cached outputs for the uint64 sequence `keys`, and keep them for the next trial in a reused actor."""
    return cache.get(np.frombuffer(keys, np.uint64))
