"""Starting and ending Ray and its processes, without lasting changes to the calling process."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil
import ray

from ordray.cluster.runtime import private_api
from ordray.environment import environment
from ordray.errors import RunError


@contextlib.contextmanager
def head_node(home: str, **options: Any) -> Iterator[Any]:
    """Start a new cluster with this home folder, and afterwards end all its processes. Yields Ray's context."""
    children_before = set(psutil.Process().children())
    try:
        try:
            # SIGTERM may be sent to all of a job's processes, and Ray must last until a checkpoint is saved.
            with environment({"HOME": home}), children_deaf_to_sigterm():
                context = start("local", **options)
        except Exception as error:  # Ray's time-out has no narrower type
            cause = str(error).strip().partition("\n")[0]
            raise RunError(f"Ray did not start: {cause} If the machine is busy, run the command again.") from None
        finally:  # a start that fails leaves processes too
            started = set(psutil.Process().children()) - children_before
        with agents_end_with_this_process(with_descendants(started)):  # Ray's agents would outlast a `kill -9`
            yield context
    finally:
        family = with_descendants(started)
        private_api.skip_graceful_shutdown()
        ray.shutdown()
        kill(family)  # workers outlive `ray.shutdown` until they notice it


def start(address: str, **options: Any) -> Any:
    """Call `ray.init` with stdout and stderr silenced, restore the SIGTERM handler, and return Ray's context.

    Ray's core prints its log level past Python's streams, and takes over SIGTERM, on which it then aborts.
    """
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with _output_silenced():
            return ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


@contextlib.contextmanager
def _output_silenced() -> Iterator[None]:
    """Point the file descriptors of stdout and stderr at /dev/null for the duration of the block."""
    sys.stdout.flush()
    copies = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "w") as nowhere:
            for descriptor in copies:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        for descriptor, copy in copies.items():
            os.dup2(copy, descriptor)
            os.close(copy)


@contextlib.contextmanager
def scratch_home(parent: str | None = None) -> Iterator[str]:
    """Yield a temporary home folder for Ray that only this user can open, with a link to each entry of the real one.

    A head node queries the cloud metadata addresses, unless its home has a `ray_bootstrap_config.yaml`, as this does.
    """
    with tempfile.TemporaryDirectory(prefix="ordray-", dir=parent) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        if Path.home().is_dir():
            for entry in Path.home().iterdir():
                link = Path(home, entry.name)
                if not os.path.lexists(link):
                    link.symlink_to(entry)  # workers keep this home, and need the user's credentials and packages
        yield home


@contextlib.contextmanager
def children_deaf_to_sigterm() -> Iterator[None]:
    """Keep SIGTERM from the processes that are started in this block, and from their descendants.

    Slurm, systemd and `timeout` send it to every process of a job, and Ray must last until a checkpoint is saved. The
    signal is blocked and not ignored, because Ray installs handlers of its own.
    """
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


@contextlib.contextmanager
def agents_end_with_this_process(processes: list[psutil.Process]) -> Iterator[None]:
    """Leave a shell waiting on a pipe, to kill Ray's agents after `kill -9`. Alone they would stay for a minute."""
    agents = [str(process.pid) for process in processes if _is_agent(process)]
    words = ["sh", "-c", 'read -r line; kill -9 "$@" 2>/dev/null', "sh", *agents]
    with children_deaf_to_sigterm():
        watcher = subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True)
    with watcher:
        try:
            yield
        finally:
            watcher.kill()


def _is_agent(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    return False


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return the processes that still exist, each followed by all its descendants."""
    family = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            family += [process, *process.children(recursive=True)]
    return family


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
