"""A row, which is what every file format is read into."""

from collections.abc import Iterable, Iterator
from typing import Any

from ordray import hashing
from ordray.errors import BadRow

MAX_ROW = 16 << 20
"""Limit on the number of characters in one row."""


class Number(str):
    """A JSON number, kept as the text that it was written as."""

    __slots__ = ()


Row = dict[str, Any]
Rows = Iterator[tuple[int, Row | BadRow]]
"""Each row with its line or row number, counted from 1."""


def hash_of_cells(row: Row, columns: Iterable[str]) -> int:
    """Hash the row's cells in these columns. An absent cell and an empty one are alike."""
    return hashing.key_of(ascii([row.get(name) or "" for name in columns]))
