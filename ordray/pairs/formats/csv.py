"""CSV and its relatives, split by the csv module. Every cell stays text.

csv.Sniffer is not used: it is misled by a title above the header, and by prose with commas, quotes or line breaks.
"""

import csv
import functools
import itertools
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ordray.errors import BadRow, UserError
from ordray.pairs.formats import header
from ordray.pairs.formats.data_source import MAX_ROW, DataSource, Hints, Rows
from ordray.pairs.formats.text import TextFile, too_long

_SEPARATORS = ",\t;|"
_FIELD_LIMIT_LOCK = threading.Lock()

Dialect = Callable[[Iterable[str]], Any]
"""`csv.reader` with its options set."""


def source(file: TextFile, hints: Hints) -> DataSource:
    """Open a delimited text file as a DataSource, detecting its header line, separator and quoting."""
    lines = [f"{line}\n" for line in file.head.split("\n")]
    skip, separator = _find_header(lines, file.name, hints) if hints.has_header else (0, _guess_separator(lines))
    dialect = _dialect(lines[skip:], separator)
    newline = None if file.has_converted_line_ends() else ""

    def rows() -> Rows:
        cells = _cells(itertools.islice(file.lines(newline), skip, None), dialect, skip, file.name)
        return header.under_header(cells, file.name, hints)

    return DataSource(file.name, "tsv" if separator == "\t" else "csv", rows, "line", file.notes)


def _find_header(lines: list[str], name: str, hints: Hints) -> tuple[int, str]:
    """Return the number of lines above the header, and the separator. Raise UserError if there is no header."""
    candidates = []
    row_starts = set.intersection(*(set(_widths(lines, separator)) for separator in _SEPARATORS))
    for index, line in enumerate(lines[: header.SEARCHED_ROWS]):
        for separator in _SEPARATORS if index in row_starts else ():
            cells = _next_row(csv.reader([line[:20_000]], delimiter=separator, skipinitialspace=True)) or []
            candidates.append((header.likeness(cells, hints), -index, len(cells), separator))
    (known_columns, _), negated_index, _, separator = max(candidates)
    if known_columns < 0 or (not known_columns and re.fullmatch(r"[\d\s.,;|+-]+", lines[-negated_index])):
        raise UserError(
            f"{name} has no header. Name its columns on the first line, with commas or tabs between them; "
            "or set data.header=false, and they are named 0, 1, 2 and so on."
        )
    return -negated_index, separator


def _widths(lines: list[str], separator: str) -> dict[int, int]:
    """Return the number of cells in each of the first rows, keyed by the line at which the row begins."""
    reader, widths = csv.reader(lines[: header.SEARCHED_ROWS], delimiter=separator, skipinitialspace=True), {}
    while (line := reader.line_num) < header.SEARCHED_ROWS and (cells := _next_row(reader)) is not None:
        widths[line] = len(cells)
    return widths


def _guess_separator(lines: list[str]) -> str:
    """Guess the separator of a file without a header.

    It is the one under which the largest fraction of rows have the same width. On a tie, the widest rows win.
    """

    def evenness(separator: str) -> tuple[float, int]:
        widths = Counter(width for width in _widths(lines, separator).values() if width)
        width, rows = widths.most_common(1)[0]
        return rows / widths.total() if width > 1 else 0, width

    return max(_SEPARATORS, key=evenness)


def _dialect(lines: list[str], separator: str) -> Dialect:
    """Choose standard quoting, unless only backslash escapes or (in a TSV) no quoting give rows of equal width."""
    has_spaces = lines[0].count(f"{separator} ") == lines[0].rstrip().rstrip(separator).count(separator)
    standard = functools.partial(csv.reader, delimiter=separator, skipinitialspace=has_spaces, strict=True)
    alternatives: list[Dialect] = []
    if any('\\"' in line for line in lines):
        alternatives.append(functools.partial(standard, escapechar="\\", doublequote=False))
    if separator == "\t" and '"' not in lines[0]:
        alternatives.append(functools.partial(standard, quoting=csv.QUOTE_NONE))
    if not alternatives or _fits(lines, standard):
        return standard
    return next((dialect for dialect in alternatives if _fits(lines, dialect)), standard)


def _fits(lines: list[str], dialect: Dialect) -> bool:
    """Return whether all rows in `lines`, which may end in the middle of a row, are equally wide in this dialect."""
    reader, widths = dialect(lines[:-1]), set()
    try:
        while (cells := _next_row(reader)) is not None:
            widths.add(len(cells))
    except csv.Error as error:
        if "end of data" not in str(error) or lines[-1] == "\n":
            return False
    return len(widths - {0}) == 1


def _cells(lines: Iterable[str], dialect: Dialect, skip: int, name: str) -> Iterator[tuple[int, list[str] | BadRow]]:
    """Yield each row's first line number, with its cells or with a BadRow that says what is wrong with it."""
    reader = dialect(lines)
    while True:
        number = skip + reader.line_num + 1
        try:
            if (cells := _next_row(reader)) is None:
                return
            yield number, cells
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(name, number) from None
            last = skip + reader.line_num
            fault = 'a quote is not closed, or a quote inside a cell is not doubled ("")'
            if last > number:  # skipping this would drop the rows that the quote swallowed, uncounted
                raise UserError(f"{name}, lines {number} to {last}: {fault}. Fix the quotes.") from None
            yield number, BadRow(fault)


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """Return the reader's next row, or None at the end, allowing cells of up to MAX_ROW characters.

    The csv module's field size limit is global to the process, so it is raised for this one row only.
    """
    with _FIELD_LIMIT_LOCK:
        limit = csv.field_size_limit(MAX_ROW)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(limit)
