"""Starting Ray in this process, which is left as it was found."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import ray


def start(address: str, **options: Any) -> Any:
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


@contextlib.contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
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
