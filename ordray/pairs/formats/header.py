"""Finding the header of a table that people have edited, and naming the cells under it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ordray.errors import UserError
from ordray.pairs.formats.source import BadRow, Hints, Rows

SEARCHED_ROWS = 200


def likeness(cells: Sequence[Any], hints: Hints) -> tuple[int, bool]:
    """How much a row looks like the header. Of rows that look alike, take the first."""
    names = [str(cell).strip() for cell in cells if not _blank(cell)]
    if len(names) < 2:
        return -1, False
    # One letter is more often a vote than a column's name.
    known = {name for name in names if 1 < len(name) < 200 and hints.is_column(name)}
    return len(known), not names[0].startswith("#")


def under_header(lines: Iterable[tuple[int, Sequence[Any] | BadRow]], name: str, hints: Hints) -> Rows:
    """The rows under the first of the lines, without blank ones, comments and repeats of the header."""
    lines = iter(lines)
    number, header = next(lines)
    if isinstance(header, BadRow):
        raise UserError(f"{name}, line {number}: the header cannot be read: {header}.")
    if not hints.has_header:
        lines, header = itertools.chain([(number, header)], lines), list(map(str, range(len(header))))
    names = _names(header, name, hints)
    header, width = list(header), len(names)
    for number, cells in lines:
        if isinstance(cells, BadRow):
            yield number, cells
        elif (cells == header and hints.has_header) or (
            _is_remark(cells[0] if cells else None) and all(map(_blank, cells[1:]))
        ):
            continue
        elif len(cells) > width and not all(map(_blank, cells[width:])):
            advice = "put quotes round a cell that holds the separator"
            yield number, BadRow(f"it has {len(cells)} cells but the header has {width}; {advice}")
        elif len(cells) >= min(width, 3) or not str(cells[0]).startswith("# "):
            yield number, dict(zip(names, cells, strict=False))


def _names(header: Sequence[Any], name: str, hints: Hints) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        column = "" if cell is None else str(cell).strip()
        if column in names and hints.is_column(column):
            raise UserError(f"{name} has two columns named {column}. Rename or remove one.")
        names[column if column and column not in names else f"{column or 'unnamed'} {position}"] = None
    return list(names)


def _blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_remark(cell: Any) -> bool:
    return _blank(cell) or (isinstance(cell, str) and cell.lstrip().startswith(("#", "```", "\x1a")))
