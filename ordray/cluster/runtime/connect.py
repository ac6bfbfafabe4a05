"""Joining a Ray cluster, or starting a local one."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator

import ray

from ordray import logs
from ordray.cluster.runtime import private_api, session
from ordray.cluster.runtime.local import local_cluster
from ordray.config import Config
from ordray.environment import environment
from ordray.errors import UserError
from ordray.logs import log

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
    """Use the cluster that this program is already connected to, else the configured one, else a local one.

    After each minute without a log line, the cluster's activity is logged. With `may_idle`, as for a server, that
    happens only while some work waits for resources.
    """
    settings = {key: os.environ.get(key, value) for key, value in _SETTINGS.items()}  # the user's own values win
    with environment(settings):
        if ray.is_initialized():
            yield
            return
        address = config.cluster.address or os.environ.get("RAY_ADDRESS") or "local"
        if "://" in address:
            raise UserError(
                f"The Ray address {address} is for submitting jobs, and ordray must run on the cluster. "
                "Use `ray job submit -- ordray ...`, or set cluster.address to HOST:PORT or to `local`."
            )
        cluster = local_cluster(config.cluster.dashboard) if address == "local" else _attached(address)
        with logs.at_level(logging.ERROR, "ray"), private_api.raylet_unheard(), cluster, _log_when_silent(may_idle):
            yield


@contextlib.contextmanager
def _attached(address: str) -> Iterator[None]:
    """Connect to the running cluster at `address` for the duration of the block."""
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
    """Return a log line that says how busy the cluster is, and which resources it is waiting for, if any."""
    total = ray.cluster_resources()
    free = ray.available_resources()

    def busy(kind: str) -> str:
        return f"{total.get(kind, 0) - free.get(kind, 0):.1f} of {total.get(kind, 0):g} {kind}s"

    in_use = f"{busy('CPU')} and {busy('GPU')} are in use"
    if not scaling.demands:
        return f"Still working: {in_use}"
    waiting = [
        f"{count} × ({needs.get('CPU', 0):g} CPUs, {needs.get('GPU', 0):g} GPUs)" for needs, count in scaling.demands
    ]
    text = f"Waiting for {', '.join(waiting)}; {in_use}, and {scaling.pending_nodes} nodes are starting"
    if scaling.failed_types:
        text += (
            f". Launching {', '.join(scaling.failed_types)} failed; the reason is in `ray monitor cluster.yaml` or the "
            "pod's events. On AWS, check the vCPU quotas, and that the service-linked role for spot.amazonaws.com "
            "exists. The autoscaler tries no other type: if it is sold out, remove its InstanceMarketOptions to "
            "go on demand, or set its max_workers to 0"
        )
    return text


@contextlib.contextmanager
def _log_when_silent(may_idle: bool) -> Iterator[None]:
    """Log what the cluster is doing after each silent minute, so that waiting for nodes does not look like a hang.

    With `may_idle`, log only while some work waits for resources.
    """
    last_logged = time.monotonic()
    done = threading.Event()

    def note_record(record: logging.LogRecord) -> bool:
        """Note the time of a log record. This is a log filter that lets every record pass."""
        nonlocal last_logged
        last_logged = time.monotonic()
        return True

    def watch() -> None:
        nonlocal last_logged
        while not done.wait(5):
            if time.monotonic() - last_logged > _SILENCE_SECONDS:
                scaling = private_api.scaling()
                if scaling.demands or not may_idle:
                    log.info("%s", activity(scaling))
                last_logged = time.monotonic()

    log.addFilter(note_record)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        log.removeFilter(note_record)
