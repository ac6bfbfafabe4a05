"""Ctrl-C and SIGTERM, which let training save a checkpoint first. A file in the output tells the workers."""

import _thread
import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator

from ordray import storage
from ordray.errors import RunError

log = logging.getLogger("ordray")

_FILE = ".ordray-stop"
_may_not_write = threading.Event()


class Stopped(RunError):
    """A run has saved its checkpoint, as it was asked to."""


@contextlib.contextmanager
def saving_first(output: str, is_training: Callable[[], object]) -> Iterator[threading.Event]:
    """On the driver. The event says that a stop was asked for. Ctrl-C after that does not wait.

    A further SIGTERM changes nothing: Slurm may send several, and follows the last with SIGKILL.
    """
    asked, is_main = threading.Event(), threading.current_thread() is threading.main_thread()

    def ask(number: int, _: object) -> None:
        if asked.is_set() and number == signal.SIGTERM:
            return
        if asked.is_set() or _may_not_write.is_set() or not is_training():
            raise KeyboardInterrupt
        asked.set()
        storage.write_bytes(f"{output}/{_FILE}", b"")
        log.info("Saving a checkpoint after this step. Press Ctrl-C to stop at once")

    _may_not_write.clear()
    storage.remove(f"{output}/{_FILE}")
    # A program's own handlers stay.
    numbers = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) is signal.default_int_handler]
    for number in numbers * is_main:
        signal.signal(number, ask)
    try:
        yield asked
    except Stopped:
        asked.set()
    finally:
        for number in numbers * is_main:
            signal.signal(number, signal.default_int_handler)
        if asked.is_set():
            storage.remove(f"{output}/{_FILE}")
    if asked.is_set():
        raise KeyboardInterrupt


def interrupt_at_once() -> None:
    """From another thread, when the job may write no more."""
    _may_not_write.set()
    _thread.interrupt_main()


@contextlib.contextmanager
def listening(output: str) -> Iterator[threading.Event]:
    """On a worker. A thread looks for the file, so that a slow store holds up no step."""
    asked, done = threading.Event(), threading.Event()

    def look() -> None:
        while not done.wait(3 if storage.is_remote(output) else 0.2):
            with contextlib.suppress(OSError):
                if storage.exists(f"{output}/{_FILE}"):
                    asked.set()

    threading.Thread(target=look, daemon=True).start()
    try:
        yield asked
    finally:
        done.set()
