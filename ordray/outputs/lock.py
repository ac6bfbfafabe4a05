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
    lock = _leased if storage.is_remote(folder.path) else _file_lock
    with lock(folder):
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
def _leased(folder: Folder) -> Iterator[None]:
    """Lock a folder in an object store, which has no locks of its own.

    Each job keeps rewriting a lease file of its own, so a lease that stops changing is that of a dead job. Raise
    UserError if another job is alive, and RunError if this one stalls for so long that another takes over.
    """
    lease = _Lease(folder)
    lease.write()  # before looking for others, so that of two jobs that start together at least one sees the other
    try:
        lease.note_others()
        with heartbeat(_BEAT_SECONDS, lease.renew):
            lease.wait_until_others_expire()
            yield
    except KeyboardInterrupt:
        if not lease.is_lost.is_set():  # otherwise the interrupt came from `renew`, not from the user
            raise
    finally:
        lease.remove()
    if lease.is_lost.is_set():
        raise RunError(
            f"This job stalled, and another has taken over {folder}. It stopped, so as not to write beside it."
        )


class _Lease:
    """This job's lease file, and what the job has seen of those of other jobs."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._leases = folder / File.LOCK
        self._job_id = uuid.uuid4().hex
        self._path = f"{self._leases}/{self._job_id}"
        self._owner = threading.current_thread()
        self._renewed_at = time.time()  # unlike the monotonic clock, this one keeps running while a machine sleeps
        self._others_at_start: dict[str, int] = {}
        self.is_lost = threading.Event()

    def write(self) -> None:
        storage.write_bytes(self._path, b"")

    def remove(self) -> None:
        storage.remove(self._path)

    def note_others(self) -> None:
        self._others_at_start = self._others()

    def wait_until_others_expire(self) -> None:
        """Wait until the other leases have proved stale, and remove them. Raise UserError if one is renewed."""
        if not self._others_at_start:
            return
        log.info("Checking whether the last job on %s is still running", self._folder)
        for _ in range(_STALE_SECONDS):
            time.sleep(1)
            if self._another_has_written():
                raise _busy(self._folder)
        for name in self._others_at_start:
            storage.remove(f"{self._leases}/{name}")

    def renew(self) -> None:
        """Rewrite this job's lease file. If another job took over during a stall, interrupt this one."""
        if self.is_lost.is_set():
            return
        try:
            was_removed = self._has_stalled() and not storage.exists(self._path)
            self.write()  # this may stall too, so the clock is read again
            is_taken_over = was_removed or (self._has_stalled() and self._another_has_written())
            if is_taken_over:
                self.is_lost.set()
                if self._owner is threading.main_thread():
                    interrupt_at_once()
            self._renewed_at = time.time()
        except (RunError, OSError) as error:
            log.warning("%s", error)

    def _has_stalled(self) -> bool:
        return time.time() - self._renewed_at > _STALE_SECONDS / 2

    def _another_has_written(self) -> bool:
        """Return whether another job's lease file has appeared or changed since this job began."""
        return any(self._others_at_start.get(name) != modified for name, modified in self._others().items())

    def _others(self) -> dict[str, int]:
        """Return the modification time of each other job's lease file."""
        return {
            name: entry.mtime_ns
            for name, entry in storage.files(self._leases).items()
            if name != self._job_id and re.fullmatch("[0-9a-f]{32}", name)
        }
