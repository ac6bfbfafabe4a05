"""Doing a command's work in the calling process, where one worker is all that it needs.

The rest of this package takes "not connected to Ray" to mean that.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator

import ray

from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.local import workers_on_loopback
from ordray.config import Config
from ordray.environment import LOCAL, environment, users_thread_limit
from ordray.logs import log


@contextlib.contextmanager
def here_or_on_cluster(config: Config, trains: bool = False) -> Iterator[None]:
    """Run the block without Ray if this process alone can do its work, and connected to a cluster otherwise.

    `trains` is true if the work includes training, and not only scoring.
    """
    if not _is_enough(config, trains):
        with connect(config):
            yield
        return
    from ordray.models import process

    fault = process.unusable_gpu()
    if fault:
        log.warning("%s Continuing on the CPU", fault)
    settings = {LOCAL: "1"}  # tells other code that all the work is on this machine
    has_gpu = bool(process.gpu_gigabytes())
    if not has_gpu:
        settings["DS_ACCELERATOR"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        settings |= workers_on_loopback(scratch) | users_thread_limit()
        # The caller gets torch's settings and random state back afterwards.
        with environment(settings), process.restored_afterwards():
            yield


def _is_enough(config: Config, trains: bool) -> bool:
    """Return whether this process can do the work: one worker is enough, and nothing asks for a cluster.

    `trains` is true if the work includes training, and not only scoring.
    """
    cluster = config.cluster
    asks_for_cluster = cluster.address or os.environ.get("RAY_ADDRESS") or cluster.dashboard or cluster.can_add
    if ray.is_initialized() or asks_for_cluster:
        return False
    wants_several_actors = (config.oracle.actors or 1) > 1
    splits_or_joins_gpus = config.oracle.gpus not in ("auto", 0, 1)  # part of a GPU, or several, per scoring actor
    wants_several_workers = trains and config.train.workers not in (1, "auto")
    if wants_several_actors or splits_or_joins_gpus or wants_several_workers:
        return False
    from ordray.models import process  # imports torch

    gpus = len(process.gpu_gigabytes())
    if gpus > 1:
        return False
    if not trains:
        return True
    trains_on_cpu_beside_gpu = gpus == 1 and config.train.gpus == 0
    if trains_on_cpu_beside_gpu:  # needs a new process, as DeepSpeed never changes the kind of device that it first saw
        return False
    return not process.is_in_process_group()  # DeepSpeed would take over the caller's torch.distributed group
