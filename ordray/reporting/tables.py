"""Tables for the terminal. Users' text is never read as markup or as a terminal's commands."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ordray.errors import printable, redact
from ordray.reporting.words.numbers import format_metric

Result = dict[str, Any]
"""The dictionary that a command returns."""
Lines = Iterator[str | Table]
"""What a view yields: the lines and tables to print, in order."""


def literal(value: Any) -> Text:
    """Return a value as literal text: floats and None as metrics, all else redacted and without control characters."""
    if value is None or isinstance(value, float):
        return Text(format_metric(value))
    return Text(printable(redact(str(value))))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    result = Table(title=literal(title), title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for name in header:
        result.add_column(literal(name), overflow="fold")
    for row in rows:
        result.add_row(*map(literal, row))
    return result
