"""What every format is read into, and the limits that they share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

MAX_ROW = 16 << 20
"""Characters in one row."""
MAX_EXPANSION = 500
"""Bytes that one compressed byte may stand for, once there are more than `MAX_ROW` of them."""


class BadRow(Exception):
    """One row cannot be read, though the others may be. The message is a clause, without the row's place."""


class Number(str):
    """A JSON number, as it was written."""

    __slots__ = ()


Row = dict[str, Any]
Rows = Iterator[tuple[int, Row | BadRow]]
"""Each row with its line or row number, counted from 1."""


DataFilter = Callable[[str, list[str]], list[str]]
"""Of the names found under a folder, which ends in a slash or is empty, those that may be data."""


def all_files(folder: str, names: list[str]) -> list[str]:
    return names


@dataclass(frozen=True)
class Hints:
    """What helps to open a file."""

    is_column: Callable[[str], bool]
    """Whether a cell is the name of a known column. It tells a header from a title above it."""
    encoding: str | None = None
    sheet: str | None = None
    sheet_key: str = "data.sheet"
    data_among: DataFilter = all_files
    has_header: bool = True
    rows: str | None = None
    """The dotted name of the list of rows in a JSON object."""
    keeps_line_ends: bool = True
    """A CRLF inside a cell stays as it is."""


@dataclass(frozen=True)
class DataSource:
    """One file or data set, which can be read any number of times."""

    name: str
    """For messages; free of secrets."""
    format: str
    rows: Callable[[], Rows]
    unit: str = "row"
    """What the numbers of its rows count."""
    notes: tuple[str, ...] = ()
    split: int = 0
    stamp: dict[str, str] = field(default_factory=dict)
    """What ordray noted in a file that it wrote; empty for any other."""

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"
