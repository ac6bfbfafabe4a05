"""Logging helpers: a temporary level for another library's logger, and a progress meter."""

import contextlib
import datetime
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

log = logging.getLogger("ordray")

_SECONDS_A_LINE = 15


@contextlib.contextmanager
def at_level(level: int, name: str) -> Iterator[None]:
    """Set the level of the logger `name` for the duration of the block."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


class Reading(NamedTuple):
    """A task's progress, attached to a log record as `meter` so that a terminal can draw it as a bar."""

    what: str
    done: int
    total: int
    note: str


class Meter:
    """A context manager that logs a task's progress: at INFO at most every 15 seconds, and otherwise at DEBUG.

    The time left is estimated from the pace since the first update, which may not start at 0 after a resume.
    """

    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._last_info_time = what, total, time.monotonic()
        self._first: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        log.debug("%s: ended", self._what, extra={"meter": Reading(self._what, self._total, self._total, "")})

    def update(self, done: int, note: str = "") -> None:
        """Log that `done` items of the total are finished, with the note and the estimated time left."""
        now = time.monotonic()
        began, first_done = self._first = self._first or (now, done)
        left = round((now - began) / (done - first_done) * (self._total - done)) if done > first_done else 0
        note = ", ".join(filter(None, [note, f"{datetime.timedelta(seconds=left)} left" if left > 0 else ""]))
        is_due = now - self._last_info_time > _SECONDS_A_LINE
        self._last_info_time = now if is_due else self._last_info_time
        line = f"{self._what}: {done:,} of {self._total:,}" + (f"; {note}" if note else "")
        reading = Reading(self._what, done, self._total, note)
        log.log(logging.INFO if is_due else logging.DEBUG, "%s", line, extra={"meter": reading})
