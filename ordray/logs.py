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
        self._what = what
        self._total = total
        self._last_info_time = time.monotonic()
        self._first_update: tuple[float, int] | None = None
        """The time of the first update, and how many items were done by then."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        reading = Reading(self._what, done=self._total, total=self._total, note="")
        log.debug("%s: ended", self._what, extra={"meter": reading})

    def update(self, done: int, note: str = "", seconds_left: float | None = None) -> None:
        """Log that `done` items of the total are finished, with the note and the time left, as given or estimated."""
        now = time.monotonic()
        if self._first_update is None:
            self._first_update = (now, done)
        began, done_at_first = self._first_update

        notes = [note] if note else []
        if seconds_left is None and done > done_at_first:
            seconds_an_item = (now - began) / (done - done_at_first)
            seconds_left = seconds_an_item * (self._total - done)
        if seconds_left and round(seconds_left) > 0:
            notes.append(f"{datetime.timedelta(seconds=round(seconds_left))} left")
        reading = Reading(self._what, done, self._total, note=", ".join(notes))
        line = f"{self._what}: {done:,} of {self._total:,}"
        if reading.note:
            line += f"; {reading.note}"

        level = logging.DEBUG
        if now - self._last_info_time > _SECONDS_A_LINE:
            level = logging.INFO
            self._last_info_time = now
        log.log(level, "%s", line, extra={"meter": reading})
