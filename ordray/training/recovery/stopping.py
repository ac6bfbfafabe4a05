"""Handling of Ctrl-C and SIGTERM, so that training saves a checkpoint first. A marker file tells the workers."""

import _thread
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from ordray import storage
from ordray.environment import heartbeat
from ordray.errors import RunError
from ordray.logs import log

_STOP_FILE = ".ordray-stop"
_may_not_write = threading.Event()


class Stopped(RunError):
    """The error that ends a run once it has saved a checkpoint after a request to stop."""


@contextlib.contextmanager
def checkpoint_on_signal(output: str, is_training: Callable[[], object]) -> Iterator[threading.Event]:
    """Turn Ctrl-C or SIGTERM on the driver into a request that the workers save a checkpoint and stop.

    Yields an event that is set by the request, in which case the block ends in KeyboardInterrupt. A second Ctrl-C, or a
    signal while `is_training()` is false, interrupts at once. A further SIGTERM changes nothing: Slurm may send
    several, and follows the last with SIGKILL.
    """
    asked = threading.Event()

    def request_stop(number: int, _: object) -> None:
        if asked.is_set() and number == signal.SIGTERM:
            return
        # Another thread sets `_may_not_write` if the job may no longer write its output, so not a checkpoint either.
        if asked.is_set() or _may_not_write.is_set() or not is_training():
            raise KeyboardInterrupt
        asked.set()
        storage.write_bytes(f"{output}/{_STOP_FILE}", b"")  # the workers watch for this file
        log.info("Saving a checkpoint after this step. Press Ctrl-C to stop at once")

    _may_not_write.clear()
    storage.remove(f"{output}/{_STOP_FILE}")
    signals = _signals_to_handle()
    for number in signals:
        signal.signal(number, request_stop)
    try:
        yield asked
    except Stopped:  # the workers have saved a checkpoint and stopped
        asked.set()
    finally:
        for number in signals:
            signal.signal(number, signal.default_int_handler)
        if asked.is_set():
            storage.remove(f"{output}/{_STOP_FILE}")
    if asked.is_set():
        raise KeyboardInterrupt


def _signals_to_handle() -> list[signal.Signals]:
    """Return the signals that would raise KeyboardInterrupt. The calling program's own handlers are left in place."""
    if threading.current_thread() is not threading.main_thread():  # no other thread may set a handler
        return []
    signals = (signal.SIGINT, signal.SIGTERM)
    return [number for number in signals if signal.getsignal(number) is signal.default_int_handler]


def interrupt_at_once() -> None:
    """Interrupt the main thread from another, with no checkpoint, because the job may no longer write its output."""
    _may_not_write.set()
    _thread.interrupt_main()


def may_write() -> bool:
    """Return whether the job may still write its output, which it may not after `interrupt_at_once`."""
    return not _may_not_write.is_set()


@contextlib.contextmanager
def listening(output: str) -> Iterator[threading.Event]:
    """Yield an event that is set, on a worker, once the driver has asked for a stop.

    A thread polls for the marker file, so that a slow object store holds up no step.
    """
    asked = threading.Event()

    def poll() -> None:
        with contextlib.suppress(OSError):
            if storage.exists(f"{output}/{_STOP_FILE}"):
                asked.set()

    with heartbeat(3 if storage.is_remote(output) else 0.2, poll):
        yield asked
