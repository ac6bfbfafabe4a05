"""The log on stderr: plain lines, and in a terminal a bar for each meter."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ordray.errors import printable, redact


@contextlib.contextmanager
def showing_log() -> Iterator[None]:
    """Show ordray's log on stderr during the block, with progress bars if stderr is an interactive terminal."""
    log = logging.getLogger("ordray")
    handler: logging.Handler
    if sys.stderr.isatty() and Console(stderr=True).is_interactive:
        handler = _ProgressHandler()
        log.setLevel(logging.DEBUG)  # the level at which meters report
    else:
        handler = logging.StreamHandler()
        log.setLevel(logging.INFO)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
        log.propagate = True


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Return the redacted message, after the minutes and seconds since the program started."""
        minutes, seconds = divmod(int(record.relativeCreated / 1000), 60)
        warning = "Warning: " if record.levelno >= logging.WARNING else ""
        return f"[{minutes}:{seconds:02d}] {warning}{printable(redact(record.getMessage()))}"


class _ProgressHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        note_column = TextColumn("{task.fields[note]}", markup=False)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), note_column)
        self._bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._tasks: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        """Print an ordinary record as a line. For a record with a `meter`, add, update or remove its progress bar."""
        if not hasattr(record, "meter"):
            self._bars.console.out(self.format(record), highlight=False)
            return
        what, done, total, note = record.meter
        if done < total:
            if what not in self._tasks:
                self._tasks[what] = self._bars.add_task(what, total=total, note=note)
                self._bars.start()
            self._bars.update(self._tasks[what], completed=done, note=note)
        elif what in self._tasks:
            self._bars.remove_task(self._tasks.pop(what))
            if not self._tasks:
                self._bars.stop()

    def close(self) -> None:
        self._bars.stop()
        super().close()
