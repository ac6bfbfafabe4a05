"""Joining a Ray cluster, or starting a local one."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator

import ray

from ordray import logs
from ordray.cluster import private_api, session
from ordray.cluster.local import local_cluster
from ordray.config import Config
from ordray.environment import environment
from ordray.errors import UserError

log = logging.getLogger("ordray")

_SILENCE_SECONDS = 60
_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output of Tune prints to stdout at any verbosity
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # every Ray Data actor pool logs a false alarm as an error
    "TOKENIZERS_PARALLELISM": "false",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # ordray keeps its own record of what is finished
    "TUNE_GLOBAL_CHECKPOINT_S": "60",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@contextlib.contextmanager
def connect(config: Config, may_idle: bool = False) -> Iterator[None]:
    """Use the cluster that this program is already connected to, else the one named, else a local one."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment({key: os.environ.get(key, value) for key, value in _SETTINGS.items()}))
        address = config.cluster.address or os.environ.get("RAY_ADDRESS") or "local"
        if "://" in address and not ray.is_initialized():
            raise UserError(
                f"The Ray address {address} is for submitting jobs, and ordray must run on the cluster. "
                "Use `ray job submit -- ordray ...`, or set cluster.address to HOST:PORT or to `local`."
            )
        if not ray.is_initialized():
            stack.enter_context(logs.at_level(logging.ERROR, "ray"))
            stack.enter_context(local_cluster(config.cluster.dashboard) if address == "local" else _joined(address))
            stack.enter_context(_breaking_silence(may_idle))
        yield


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        session.start(address)
    except ConnectionError as error:
        raise UserError(
            f"No Ray cluster answers at {address} ({error}). Check cluster.address and RAY_ADDRESS."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def activity(scaling: private_api.Scaling) -> str:
    """Whether the cluster works or waits, and for what."""
    total, free = ray.cluster_resources(), ray.available_resources()
    busy = [
        f"{total.get(kind, 0) - free.get(kind, 0):.1f} of {total.get(kind, 0):g} {kind}s" for kind in ("CPU", "GPU")
    ]
    if not scaling.demands:
        return f"Still working: {' and '.join(busy)} are in use"
    waiting = (
        f"{count} × ({each.get('CPU', 0):g} CPUs, {each.get('GPU', 0):g} GPUs)" for each, count in scaling.demands
    )
    text = f"Waiting for {', '.join(waiting)}; {' and '.join(busy)} are in use, "
    text += f"and {scaling.pending_nodes} nodes are starting"
    if scaling.failed_types:
        text += (
            f". Launching {', '.join(scaling.failed_types)} failed; the reason is in `ray monitor cluster.yaml` or the "
            "pod's events. On AWS, check the vCPU quotas, and that the service-linked role for spot.amazonaws.com "
            "exists. The autoscaler tries no other type: if it is sold out, remove its InstanceMarketOptions to "
            "go on demand, or set its max_workers to 0"
        )
    return text


@contextlib.contextmanager
def _breaking_silence(may_idle: bool) -> Iterator[None]:
    """After a silent minute, say what the cluster is doing: waiting for nodes must not look like a hang."""
    last, done = [time.monotonic()], threading.Event()

    def note(record: logging.LogRecord) -> bool:
        last[0] = time.monotonic()
        return True

    def watch() -> None:
        while not done.wait(5):
            if time.monotonic() - last[0] > _SILENCE_SECONDS:
                if (scaling := private_api.scaling()).demands or not may_idle:
                    log.info("%s", activity(scaling))
                last[0] = time.monotonic()

    log.addFilter(note)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        log.removeFilter(note)
