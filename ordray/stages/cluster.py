"""Joining a Ray cluster, or starting a private one that talks to nobody and leaves nothing running."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import ray

from ordray import storage
from ordray.config import Config
from ordray.errors import UserError
from ordray.stages import private_ray

log = logging.getLogger("ordray")

PRIVATE = "ORDRAY_PRIVATE_CLUSTER"
"""Names a scratch folder, in every process of a private cluster."""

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
def connect(config: Config) -> Iterator[None]:
    """Use the cluster that this program is already connected to, else the one named, else a private one."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment({key: os.environ.get(key, value) for key, value in _SETTINGS.items()}))
        address = config.cluster.address or os.environ.get("RAY_ADDRESS") or "local"
        if "://" in address and not ray.is_initialized():
            raise UserError(
                f"The Ray address {address} is for submitting jobs, and ordray must run on the cluster. "
                "Use `ray job submit -- ordray ...`, or set cluster.address to HOST:PORT or to `local`."
            )
        if not ray.is_initialized():
            stack.enter_context(_private(config.cluster.dashboard) if address == "local" else _joined(address))
            stack.enter_context(_breaking_silence())
        yield


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        _init(address)
    except ConnectionError as error:
        raise UserError(
            f"No Ray cluster answers at {address} ({error}). Check cluster.address and RAY_ADDRESS."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _private(dashboard: bool) -> Iterator[None]:
    log.info("Starting a private Ray cluster")
    cache, unproxied = storage.user_cache().parent, os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    with tempfile.TemporaryDirectory(prefix="ordray-") as home:
        # A head node asks the cloud metadata addresses where it is, unless this file is in its home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().iterdir() if Path.home().is_dir() else ():
            if not os.path.lexists(link := Path(home, entry.name)):
                link.symlink_to(entry)  # workers keep this home, and need the user's credentials and packages
        settings = {
            PRIVATE: home,
            "XDG_CACHE_HOME": str(cache),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH") or _token_path(),
            "RAY_worker_niceness": "0",
            "no_proxy": f"127.0.0.1,localhost,{unproxied}".rstrip(","),
            "GLOO_SOCKET_IFNAME": _loopback_interface(),
            "NCCL_SOCKET_IFNAME": _loopback_interface(),
        }
        was_kept, before = private_ray.is_kept_to_loopback(), set(psutil.Process().children())
        private_ray.keep_to_loopback(True)
        try:
            with _environment(settings):
                with _environment({"HOME": home}):
                    context = _init("local", include_dashboard=dashboard)
                if dashboard:
                    log.info("Ray dashboard: http://%s", context.dashboard_url)
                started = set(psutil.Process().children()) - before
                try:
                    yield
                finally:
                    _shut_down(started)
        finally:
            ray.shutdown()
            private_ray.keep_to_loopback(was_kept)


def _init(address: str, **options: Any) -> Any:
    """Ray's core announces its log level, past Python's streams, and takes over SIGTERM, on which it then aborts."""
    sys.stdout.flush()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    streams = {number: os.dup(number) for number in (1, 2)}
    try:
        with open(os.devnull, "w") as nowhere:
            for number in streams:
                os.dup2(nowhere.fileno(), number)
        return ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        for number, copy in streams.items():
            os.dup2(copy, number)
            os.close(copy)
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _token_path() -> str:
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(os.urandom(32).hex())
    return str(path)


def _shut_down(started: set[psutil.Process]) -> None:
    """Workers outlive `ray.shutdown` until they notice it, so they are ended here."""
    descendants = []
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants += process.children(recursive=True)
    ray.shutdown()
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _loopback_interface() -> str:
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, addresses in interfaces if any(entry.address == "127.0.0.1" for entry in addresses))


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                del os.environ[key]
            else:
                os.environ[key] = value


@contextlib.contextmanager
def _breaking_silence() -> Iterator[None]:
    """After a minute without news, say what the cluster is doing: waiting for nodes must not look like a hang."""
    last, done = [time.monotonic()], threading.Event()

    def note(record: logging.LogRecord) -> bool:
        last[0] = time.monotonic()
        return True

    def watch() -> None:
        while not done.wait(5):
            if time.monotonic() - last[0] > _SILENCE_SECONDS:
                total, free = ray.cluster_resources(), ray.available_resources()
                busy = [
                    f"{total.get(kind, 0) - free.get(kind, 0):.1f} of {total.get(kind, 0):g} {kind}s"
                    for kind in ("CPU", "GPU")
                ]
                log.info("Still working, or waiting for resources: %s and %s are in use", *busy)

    log.addFilter(note)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        log.removeFilter(note)
