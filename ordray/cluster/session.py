"""Starting Ray in this process, which is left as it was found."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import psutil
import ray

from ordray.cluster import private_api, processes
from ordray.environment import environment
from ordray.errors import RunError


@contextlib.contextmanager
def head_node(home: str, **options: Any) -> Iterator[Any]:
    """Start a new cluster with this home folder, and afterwards end all its processes. Yields Ray's context."""
    before = set(psutil.Process().children())
    try:
        try:
            with environment({"HOME": home}), processes.children_deaf_to_sigterm():
                context = start("local", **options)
        except Exception as error:  # Ray's time-out has no narrower type
            cause = str(error).strip().partition("\n")[0]
            raise RunError(f"Ray did not start: {cause} If the machine is busy, run the command again.") from None
        finally:
            started = set(psutil.Process().children()) - before
        with processes.killed_if_this_process_is(processes.with_descendants(started)):
            yield context
    finally:
        family = processes.with_descendants(started)
        private_api.skip_graceful_shutdown()
        ray.shutdown()
        processes.kill(family)  # workers outlive `ray.shutdown` until they notice it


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
