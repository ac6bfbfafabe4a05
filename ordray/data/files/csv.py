"""CSV and its relatives, split by the csv module. Every cell stays text."""

import contextlib
import csv
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ordray.data.files import header
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.text import TextFile, too_long
from ordray.data.rows import MAX_ROW, Rows
from ordray.errors import BadRow, UserError

_SEPARATORS = ",\t;|"
_QUOTED = re.compile(r"\"[^\"]*\"|[\"']")
_FIELD_LIMIT_LOCK = threading.Lock()

Dialect = Callable[[Iterable[str]], Any]
"""`csv.reader` with its options set."""


def source(file: TextFile, hints: Hints) -> DataSource:
    """Open a delimited text file as a DataSource, from its header on."""
    first_lines = [f"{line}\n" for line in file.head.split("\n")]
    separator = _separator(file, first_lines, hints)
    above_header = 0
    if hints.has_header:
        above_header = _header_line(first_lines, separator, file.name, hints) - 1
    dialect = _dialect(first_lines[above_header:], separator)
    newline = None if file.has_converted_line_ends() else ""  # None reads them as LF, and "" keeps them

    def rows() -> Rows:
        lines = itertools.islice(file.lines(newline), above_header, None)
        return header.under_header(_cells(lines, dialect, above_header, file.name), file.name, hints)

    return DataSource(file.name, "tsv" if separator == "\t" else "csv", rows, unit="line")


def _separator(file: TextFile, lines: list[str], hints: Hints) -> str:
    """Return `data.separator`, else a tab for a `.tsv` file, else the separator that the first lines show."""
    if hints.separator:
        return hints.separator
    if file.suffix == ".tsv":
        return "\t"
    if hints.has_header:
        return _separator_of_header(lines, hints)
    return _separator_of_rows(lines, file.name)


def _separator_of_header(lines: list[str], hints: Hints) -> str:
    """Return the separator of the line that looks most like the header, among a table's first `lines`.

    Titles and prose hold commas that separate nothing, so each line is split by its own separator, and rated by how
    many of its cells are column names that ordray knows.
    """
    rows_by_separator = {separator: _first_rows(lines, separator) for separator in _SEPARATORS}
    # A line that begins a row under every separator is not inside a quoted cell.
    row_starts = set.intersection(*(set(rows) for rows in rows_by_separator.values()))
    separator_of_line = {number: _sniff(lines[number - 1]) for number in sorted(row_starts)}

    def likeness(number: int) -> tuple[int, bool]:
        cells = rows_by_separator[separator_of_line[number]][number]
        known_names, is_no_comment = header.likeness(cells, hints)
        return min(known_names, header.ENOUGH_NAMES), is_no_comment

    header_line = max(separator_of_line, key=likeness)  # the count is capped, so the first line with enough names wins
    return separator_of_line[header_line]


def _sniff(line: str) -> str:
    """Return the separator of one line, or a comma if it has none."""
    unquoted = _QUOTED.sub("", line)  # the sniffer takes minutes over a few hundred quotes
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_SEPARATORS, key=unquoted.count, reverse=True)  # or one comma would beat any other
    with contextlib.suppress(csv.Error):
        return sniffer.sniff(unquoted, _SEPARATORS).delimiter
    return ","


def _separator_of_rows(lines: list[str], name: str) -> str:
    """Return the only separator that splits the first rows of a table without a header into equally many cells."""
    fitting = []
    for separator in _SEPARATORS:
        rows = [cells for cells in _first_rows(lines, separator).values() if "".join(cells).strip()]
        widths = set(map(len, rows[:20]))
        if len(widths) == 1 and widths != {1}:
            fitting.append(separator)
    if len(fitting) != 1:
        raise UserError(f"{name} has no header, and its rows do not show what separates cells. Set data.separator.")
    return fitting[0]


def _header_line(lines: list[str], separator: str, name: str, hints: Hints) -> int:
    """Return the number, from 1, of the line that is the header of the file `name`. Raise UserError if none is."""
    rows = _first_rows(lines, separator)
    if not any(header.likeness(cells, hints).may_be_header for cells in rows.values()):
        raise UserError(
            f"{name} has no header: none of its first lines has two names with {separator!r} between them. "
            "Name the columns on the first line, or set data.separator."
        )
    number = header.find(rows, name, "line", hints)
    is_only_numbers = re.fullmatch(r"[\d\s.,;|+-]+", lines[number - 1])
    if is_only_numbers and not any(map(hints.is_column, rows[number])):
        raise UserError(
            f"{name} has no header. Name its columns on the first line; "
            "or set data.header=false, and they are named 0, 1, 2 and so on."
        )
    return number


def _first_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Return the cells of the rows in the first lines, by the number of the line on which each row begins."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    while reader.line_num < min(len(lines), header.SEARCHED_ROWS):
        number = reader.line_num + 1
        rows[number] = _next_row(reader) or []
    return rows


def _dialect(lines: list[str], separator: str) -> Dialect:
    """Choose standard quoting, unless only backslash escapes or (in a TSV) no quoting give rows of equal width."""
    separators_in_header = lines[0].rstrip().rstrip(separator).count(separator)
    has_spaces = lines[0].count(f"{separator} ") == separators_in_header  # as in `a, b, c`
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
    reader = dialect(lines[:-1])
    widths = set()
    try:
        for cells in iter(lambda: _next_row(reader), None):
            widths.add(len(cells))
    except csv.Error as error:
        is_cut_in_a_row = "end of data" in str(error) and lines[-1] != "\n"
        if not is_cut_in_a_row:
            return False
    return len(widths - {0}) == 1


def _cells(lines: Iterable[str], dialect: Dialect, skip: int, name: str) -> Iterator[tuple[int, list[str] | BadRow]]:
    """Yield each row's first line number, with its cells or with a BadRow that says what is wrong with it.

    `lines` begin after the first `skip` lines of the file `name`.
    """
    reader = dialect(lines)
    while True:
        number = skip + reader.line_num + 1
        try:
            cells = _next_row(reader)
            if cells is None:
                return
            yield number, cells
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{name}, line {number}") from None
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
