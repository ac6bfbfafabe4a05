"""Locking an output folder, so that only one job at a time writes to it."""

import contextlib
import re
import threading
import time
import uuid
from collections.abc import Iterator

from filelock import FileLock, Timeout

from ordray import storage
from ordray.environment import heartbeat
from ordray.errors import RunError, UserError
from ordray.logs import log
from ordray.outputs.folder import File, Folder
from ordray.training.recovery.stopping import interrupt_at_once

_BEAT_SECONDS = 3
_STALE_SECONDS = 20


@contextlib.contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Hold the folder's lock during the block. Raise UserError if another job has it."""
    with (_lease if storage.is_remote(folder.path) else _file_lock)(folder):
        yield


def _busy(folder: Folder) -> UserError:
    return UserError(f"Another job is writing to {folder}. Wait for it to end, or choose another output.")


@contextlib.contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """Hold an operating-system lock on a local folder, which is released however the process ends."""
    try:
        lock = FileLock(folder / File.LOCK).acquire(timeout=0)
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another output.") from None
    with lock:
        yield


@contextlib.contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Lock a folder in an object store, which has no locks of its own.

    Each job keeps rewriting its own lease file, and gives way to any other lease file that changes. A job writes before
    it looks, so of two that start together at least one sees the other. A job that has stalled looks again, and stops
    with RunError if another has taken over.
    """
    leases, job_id = folder / File.LOCK, uuid.uuid4().hex
    lost, owner = threading.Event(), threading.current_thread()
    renewed = time.time()  # unlike the monotonic clock, this one keeps running while a machine sleeps

    def others() -> dict[str, int]:
        """Return the modification time of each other job's lease file."""
        files = storage.files(leases).items()
        return {name: entry.mtime_ns for name, entry in files if name != job_id and re.fullmatch("[0-9a-f]{32}", name)}

    def another_has_written() -> bool:
        return not others().items() <= seen.items()

    def renew() -> None:
        """Rewrite this job's lease file. If another job took over during a stall, interrupt this one."""
        nonlocal renewed
        if lost.is_set():
            return
        try:
            has_stalled = time.time() - renewed > _STALE_SECONDS / 2
            was_removed = has_stalled and not storage.exists(f"{leases}/{job_id}")
            storage.write_bytes(f"{leases}/{job_id}", b"")
            if was_removed or (time.time() - renewed > _STALE_SECONDS / 2 and another_has_written()):
                lost.set()
                if owner is threading.main_thread():
                    interrupt_at_once()
            renewed = time.time()
        except (RunError, OSError) as error:
            log.warning("%s", error)

    storage.write_bytes(f"{leases}/{job_id}", b"")
    try:
        seen = others()
        with heartbeat(_BEAT_SECONDS, renew):
            if seen:
                log.info("Checking whether the last job on %s is still running", folder)
            for _ in range(_STALE_SECONDS if seen else 0):
                time.sleep(1)
                if another_has_written():
                    raise _busy(folder)
            for name in seen:
                storage.remove(f"{leases}/{name}")
            yield
    except KeyboardInterrupt:
        if not lost.is_set():
            raise
    finally:
        storage.remove(f"{leases}/{job_id}")
    if lost.is_set():
        raise RunError(
            f"This job stalled, and another has taken over {folder}. It stopped, so as not to write beside it."
        )
