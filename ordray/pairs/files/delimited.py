"""CSV and its relatives. Every cell stays text."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ordray.errors import UserError
from ordray.pairs.files import header
from ordray.pairs.files.source import MAX_ROW, BadRow, DataSource, Hints, Rows
from ordray.pairs.files.text import TextFile, too_long

_SEPARATORS = ",\t;|"


def source(file: TextFile, hints: Hints) -> DataSource:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = [f"{line}\n" for line in file.head.split("\n")]
    skip, separator = _find_header(lines, file.name, hints)
    dialect = _dialect(lines[skip:], separator)

    def rows() -> Rows:
        cells = _cells(itertools.islice(file.lines(), skip, None), dialect, skip, file.name)
        return header.under_header(cells, file.name, hints)

    return DataSource(file.name, "tsv" if separator == "\t" else "csv", rows, "line", file.notes)


def _find_header(lines: list[str], name: str, hints: Hints) -> tuple[int, str]:
    """The number of lines above the header, and the separator."""
    candidates = []
    for index, line in enumerate(lines[: header.SEARCHED_ROWS]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:20_000]], delimiter=separator, skipinitialspace=True), [])
            candidates.append((header.likeness(cells, hints), -index, len(cells), separator))
    (known, _), index, _, separator = max(candidates)
    if known < 0:
        raise UserError(f"{name} has no header. Name its columns on the first line, with commas or tabs between them.")
    return -index, separator


def _dialect(lines: list[str], separator: str) -> dict[str, Any]:
    """Standard quoting, unless only backslashes or (between tabs) no quoting at all make sense of the file."""
    spaced = lines[0].count(f"{separator} ") == lines[0].rstrip().rstrip(separator).count(separator)
    standard = {"delimiter": separator, "skipinitialspace": spaced, "strict": True}
    dialects = [standard]
    if any('\\"' in line for line in lines):
        dialects.append({**standard, "escapechar": "\\", "doublequote": False})
    if separator == "\t" and '"' not in lines[0]:
        dialects.append({**standard, "quoting": csv.QUOTE_NONE})

    return next((dialect for dialect in dialects if _fits(lines, dialect)), standard) if dialects[1:] else standard


def _fits(lines: list[str], dialect: dict[str, Any]) -> bool:
    """Whether the head of the file, which may end within a row, is a rectangle in this dialect."""
    widths = set()
    try:
        for cells in csv.reader(lines[:-1], **dialect):
            widths.add(len(cells))
    except csv.Error as error:
        if "end of data" not in str(error) or lines[-1] == "\n":
            return False
    return len(widths - {0}) == 1


def _cells(lines: Iterable[str], dialect: dict[str, Any], skip: int, name: str) -> Iterator[tuple[int, Any]]:
    """Each row's first line, and its cells or what is wrong with it."""
    reader = csv.reader(lines, **dialect)
    while True:
        number = skip + reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(name, number) from None
            last = skip + reader.line_num
            fault = 'a quote is not closed, or a quote inside a cell is not doubled ("")'
            if last > number:  # skipping this would drop the rows that the quote swallowed, uncounted
                raise UserError(f"{name}, lines {number} to {last}: {fault}. Mend the quotes.") from None
            yield number, BadRow(fault)
