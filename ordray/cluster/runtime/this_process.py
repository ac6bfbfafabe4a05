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
from ordray.environment import LOCAL, environment
from ordray.logs import log


@contextlib.contextmanager
def here_or_on_cluster(config: Config, trains: bool = False) -> Iterator[None]:
    """Lend this process to the block's work if it is enough, and connect to a cluster otherwise."""
    if not _is_enough(config, trains):
        with connect(config):
            yield
        return
    from ordray.models import process

    if fault := process.unusable_gpu():
        log.warning("%s Continuing on the CPU", fault)
    device = {} if process.gpu_gigabytes() else {"DS_ACCELERATOR": "cpu"}
    with tempfile.TemporaryDirectory() as scratch:
        settings = {LOCAL: "1", **device, **workers_on_loopback(scratch)}
        with environment(settings), process.restored_afterwards():
            yield


def _is_enough(config: Config, trains: bool) -> bool:
    """Return whether the command needs one worker, and nothing asks for a cluster."""
    cluster, oracle = config.cluster, config.oracle
    if ray.is_initialized() or cluster.address or os.environ.get("RAY_ADDRESS") or cluster.dashboard or cluster.can_add:
        return False
    if (
        (oracle.actors or 1) > 1
        or oracle.gpus not in ("auto", 0, 1)
        or (trains and config.train.workers not in (1, "auto"))
    ):
        return False
    from ordray.models import process  # imports torch

    gpus = len(process.gpu_gigabytes())
    # DeepSpeed keeps for good the kind of device that it first saw, and it would take over the caller's process group.
    return gpus <= 1 and not (trains and ((gpus and config.train.gpus == 0) or process.is_in_process_group()))
