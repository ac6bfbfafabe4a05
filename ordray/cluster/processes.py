"""Starting and ending Ray's own processes, for the private cluster and for a Slurm job's nodes."""

import contextlib
import os
import signal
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
