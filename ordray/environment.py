"""Environment variables, garbage collection and background threads of the current process."""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator

LOCAL = "ORDRAY_LOCAL_CLUSTER"
"""The environment variable that is set while a command works in its own process, or on a cluster of its own."""
RENDEZVOUS = "ORDRAY_RENDEZVOUS"
"""The environment variable that names a private folder where training workers on one machine find each other."""
_USERS_THREADS = "ORDRAY_USERS_THREADS"


def users_thread_limit() -> dict[str, str]:
    """Return the variables that hand a user's OMP_NUM_THREADS to workers and tokenizers; none if it is unset.

    Ray sets that variable itself in a worker that lacks it, so a worker could not tell whose value it has.
    """
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # any others are for nested regions
    if not threads.isdecimal() or int(threads) == 0:
        return {}
    return {_USERS_THREADS: threads, "RAYON_NUM_THREADS": os.environ.get("RAYON_NUM_THREADS", threads)}


def allowed_threads(wanted: int) -> int:
    """Return how many threads this process may compute on, under any limit from `users_thread_limit`."""
    return min(wanted, int(os.environ.get(_USERS_THREADS, wanted)))


def collect_garbage_rarely() -> None:
    """Raise the garbage collector's thresholds. Call this only in a process that ordray owns.

    With the default thresholds, collections take a quarter of the time spent on imports.
    """
    gc.set_threshold(200_000, 20, 20)


@contextlib.contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of the block, then restore these and any others that it changed."""
    before = os.environ.copy()
    os.environ.update(settings)
    try:
        yield
    finally:
        for key in os.environ.keys() - before.keys():
            del os.environ[key]
        os.environ.update(before)


@contextlib.contextmanager
def heartbeat(seconds: float, beat: Callable[[], object]) -> Iterator[None]:
    """Call `beat` every so many seconds in a background thread, for as long as the block lasts."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            beat()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
