"""Finding the header of a table that people have edited, and naming the cells under it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ordray.data.files.data_source import Hints
from ordray.data.rows import Rows
from ordray.errors import BadRow, UserError

SEARCHED_ROWS = 200
ENOUGH_NAMES = 2
"""How many known column names mark a row as a header. One may be a word of a title, or a vote."""


class Likeness(NamedTuple):
    """How much a row looks like the header. The greater is the likelier."""

    known_names: int
    """The number of known column names in the row; -1 if it has fewer than two filled cells."""
    is_no_comment: bool

    @property
    def may_be_header(self) -> bool:
        """True if the row has at least two filled cells."""
        return self.known_names >= 0


def likeness(cells: Sequence[Any], hints: Hints) -> Likeness:
    names = _filled(cells)
    if len(names) < 2:
        return Likeness(known_names=-1, is_no_comment=False)
    # One letter is more often a vote than a column's name.
    known = {name for name in names if 1 < len(name) < 200 and hints.is_column(name)}
    return Likeness(known_names=len(known), is_no_comment=not names[0].startswith("#"))


def find(rows: Mapping[int, Sequence[Any]], name: str, unit: str, hints: Hints) -> int:
    """Return the number of the header, given a table's first rows by their numbers. `unit` is "line" or "row".

    The likeliest row is the first with the most known column names. But an earlier row that is just as wide is no
    title, and skipping it could lose data, so the first such row is the header. Raise UserError if only the likeliest
    has enough known names, since then either may be meant.
    """
    likeliest = max(rows, key=lambda number: likeness(rows[number], hints))
    width = len(_filled(rows[likeliest]))
    first = next(number for number, cells in rows.items() if number == likeliest or _is_full(cells, width))
    known_in_first = likeness(rows[first], hints).known_names
    known_in_likeliest = likeness(rows[likeliest], hints).known_names
    if known_in_first < ENOUGH_NAMES <= known_in_likeliest:
        raise UserError(
            f"{name}: the header may be {unit} {first} ({_shown(rows[first])}) or {unit} {likeliest} "
            f"({_shown(rows[likeliest])}). If it is the first, name its columns in data.columns. If that is a title, "
            'remove it or begin it with "# ".'
        )
    return first


def _is_full(cells: Sequence[Any], width: int) -> bool:
    """Return whether a row has at least `width` filled cells, and is not a comment."""
    filled = _filled(cells)
    return len(filled) >= width and not filled[0].startswith("# ")


def _filled(cells: Sequence[Any]) -> list[str]:
    return [str(cell).strip() for cell in cells if not _is_blank(cell)]


def _shown(cells: Sequence[Any]) -> str:
    return ", ".join(cell[:40] for cell in _filled(cells)[:20])


def under_header(lines: Iterable[tuple[int, Sequence[Any] | BadRow]], name: str, hints: Hints) -> Rows:
    """Yield the rows after the first as dicts keyed by it, skipping blanks, comments and repeats of the header.

    If `hints.has_header` is false, the first row is data too and the columns are named 0, 1, 2 and so on.
    """
    lines = iter(lines)
    number, first_row = next(lines)
    if isinstance(first_row, BadRow):
        raise UserError(f"{name}, line {number}: the header cannot be read: {first_row}.")
    if hints.has_header:
        header = list(first_row)
    else:
        header = [str(position) for position in range(len(first_row))]
        lines = itertools.chain([(number, first_row)], lines)
    names = _column_names(header, name, hints)
    width = len(names)

    for number, cells in lines:
        if isinstance(cells, BadRow):
            yield number, cells
            continue
        repeats_header = hints.has_header and cells == header
        count = len(cells)
        is_filled = count > 1 and not _is_blank(cells[-1])  # the usual case, and quick to see
        is_empty = not is_filled and (not cells or (_is_blank_or_comment(cells[0]) and all(map(_is_blank, cells[1:]))))
        if repeats_header or is_empty:
            continue
        # A comment that holds the separator is split too, but into few cells.
        is_comment_with_separator = count < min(width, 3) and str(cells[0]).startswith("# ")
        has_extra_cells = count > width and not all(map(_is_blank, cells[width:]))
        if has_extra_cells:
            advice = "put quotes around a cell that holds the separator"
            yield number, BadRow(f"it has {count} cells but the header has {width}; {advice}")
        elif not is_comment_with_separator:
            yield number, dict(zip(names, cells, strict=False))


def _column_names(header: Sequence[Any], name: str, hints: Hints) -> list[str]:
    """Return unique column names, adding its position to an empty or repeated one. A known name may not repeat."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        column = "" if cell is None else str(cell).strip()
        if column in names and hints.is_column(column):
            raise UserError(f"{name} has two columns named {column}. Rename or remove one.")
        if not column:
            column = f"unnamed {position}"
        elif column in names:
            column = f"{column} {position}"
        names[column] = None
    return list(names)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_blank_or_comment(cell: Any) -> bool:
    """Return whether a row's first cell is blank, or starts a comment, a code fence or a DOS end-of-file byte."""
    return _is_blank(cell) or (isinstance(cell, str) and cell.lstrip().startswith(("#", "```", "\x1a")))
