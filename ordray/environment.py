"""Settings of the process."""

import contextlib
import gc
import os
from collections.abc import Iterator

LOCAL = "ORDRAY_LOCAL_CLUSTER"
"""The variable that is set in every process of a private cluster."""
RENDEZVOUS = "ORDRAY_RENDEZVOUS"
"""The variable that names a private folder in which training workers find each other, if all are on one machine."""


def collect_garbage_rarely() -> None:
    """In a process that is ordray's own. By default a quarter of the time that imports take goes into collections."""
    gc.set_threshold(200_000, 20, 20)


@contextlib.contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    """Variables that hold for a while."""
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
