"""The types that every file format is read into, and the size limits that all formats have."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ordray.errors import BadRow

MAX_ROW = 16 << 20
"""Limit on the number of characters in one row."""
MAX_EXPANSION = 500
"""Limit on the ratio of decompressed to compressed bytes, applied once there are over `MAX_ROW` of the former."""


class Number(str):
    """A JSON number, kept as the text that it was written as."""

    __slots__ = ()


Row = dict[str, Any]
Rows = Iterator[tuple[int, Row | BadRow]]
"""Each row with its line or row number, counted from 1."""


DataFilter = Callable[[str, list[str]], list[str]]
"""A function from a folder (empty or ending in a slash) and file names under it to the names that may be data."""


def all_files(folder: str, names: list[str]) -> list[str]:
    return names


@dataclass(frozen=True)
class Hints:
    """The settings and knowledge of column names that a format's reader needs to open a file."""

    is_column: Callable[[str], bool]
    """A test for the name of a known column. It distinguishes a header from a title above it."""
    encoding: str | None = None
    sheet: str | None = None
    sheet_key: str = "data.sheet"
    data_among: DataFilter = all_files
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

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"
