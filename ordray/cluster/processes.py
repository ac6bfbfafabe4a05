"""Starting and ending Ray's own processes, for the private cluster and for a Slurm job's nodes."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil


@contextlib.contextmanager
def scratch_home(parent: str | None = None) -> Iterator[str]:
    """A temporary home folder for Ray that only this user can open, with a link to each entry of the real one.

    A head node asks the cloud metadata addresses where it is, unless its home has a `ray_bootstrap_config.yaml`.
    """
    with tempfile.TemporaryDirectory(prefix="ordray-", dir=parent) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().iterdir() if Path.home().is_dir() else ():
            if not os.path.lexists(link := Path(home, entry.name)):
                link.symlink_to(entry)  # workers keep this home, and need the user's credentials and packages
        yield home


@contextlib.contextmanager
def children_deaf_to_sigterm() -> Iterator[None]:
    """Processes that are started in this block, and their descendants, never receive SIGTERM.

    Slurm, systemd and `timeout` send it to every process of a job, and Ray must last until a checkpoint is saved.
    The signal is blocked and not ignored, because Ray installs handlers of its own.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def killed_if_this_process_is(processes: list[psutil.Process]) -> Iterator[None]:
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
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process, *process.children(recursive=True)]
    return found


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
