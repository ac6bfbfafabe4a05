"""What a format's reader is told, and what it returns: a source of rows."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ordray.data.rows import Rows

MAX_EXPANSION = 500
"""Limit on the ratio of decompressed to compressed bytes, applied once there are over `MAX_ROW` of the former."""


@dataclass(frozen=True)
class Hints:
    """The settings and knowledge of column names that a format's reader needs to open a file."""

    is_column: Callable[[str], bool]
    """A test for the name of a known column. It distinguishes a header from a title above it."""
    encoding: str | None = None
    sheet: str | None = None
    sheet_key: str = "data.sheet"
    has_header: bool = True
    separator: str | None = None
    rows: str | None = None
    """The dotted name of the list of rows in a JSON object."""


@dataclass(frozen=True)
class DataSource:
    """One file or data set, which can be read any number of times."""

    name: str
    """The name to show in messages, with secrets redacted."""
    format: str
    rows: Callable[[], Rows]
    unit: str = "row"
    """The word for what its row numbers count: row, line or record."""
    split: int = 0
    """The split that the file's name implies, as an index into SPLITS."""
    stamp: dict[str, str] = field(default_factory=dict)
    """The metadata that ordray stored in a file that it wrote; empty for any other file."""
    has_named_rows: bool = False
    """True if the rows are the list that `data.rows` names in a JSON object."""
    held_open: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """A block in which the rows can be read several times while the file is opened only once."""

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"
