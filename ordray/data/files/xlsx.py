"""Excel workbooks, streamed by openpyxl.

calamine holds a whole sheet in memory, and gives an empty cell for `#DIV/0!` and for a formula with no saved result.
"""

import contextlib
import functools
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from ordray import private_api
from ordray.data.files import header
from ordray.data.files.data_source import MAX_EXPANSION, DataSource, Hints
from ordray.data.files.stored import StoredFile
from ordray.data.rows import MAX_ROW
from ordray.errors import BadRow, UserError, suggestion

MAX_UNPACKED = 1 << 30
# openpyxl has no error of its own: a damaged file fails wherever its parser happens to be.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
    RuntimeError,
)
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


def source(file: StoredFile, hints: Hints) -> DataSource:
    """Open the sheet of a workbook that holds the data as a DataSource."""
    with _open(file) as book:
        title, first_rows = _find_sheet(book, file.name, hints)
    sheet_name = f"{file.name}, sheet {title}"
    first = header.find(first_rows, sheet_name, "row", hints) if hints.has_header else 1
    sheet = _Sheet(file, title)
    return DataSource(sheet_name, "xlsx", lambda: header.under_header(sheet.rows(first), sheet_name, hints))


@contextlib.contextmanager
def _open(file: StoredFile, formulas: bool = False) -> Iterator[Any]:
    """Open a workbook for streaming, with its formulas or their saved results. Damage becomes a UserError."""
    import openpyxl

    with file.open() as stream:
        try:
            _check_archive(zipfile.ZipFile(stream).infolist(), stream.size(), file.name)
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl lacks
                book = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
            yield book
        except UserError:
            raise
        except _DAMAGE_ERRORS as error:
            raise UserError(
                f"{file.name} is not a readable workbook ({error}). Save it again as xlsx or CSV."
            ) from None


def _check_archive(members: list[zipfile.ZipInfo], size: int, name: str) -> None:
    """Raise UserError if a zip archive of `size` bytes is not a workbook, or unpacks to more than the limits."""
    if not any(member.filename.startswith("xl/") for member in members):
        raise UserError(f"{name} is an archive but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
    if sum(member.file_size for member in members) > min(MAX_UNPACKED, max(MAX_ROW, MAX_EXPANSION * size)):
        raise UserError(f"{name} unpacks to over 1 GiB or {MAX_EXPANSION} times its size, the limits. Save it as CSV.")


def _find_sheet(book: Any, name: str, hints: Hints) -> tuple[str, dict[int, Sequence[Any]]]:
    """Return the title of the sheet with the most known column names, and its first rows by their numbers.

    Only visible sheets compete, and only `hints.sheet` if the user names one. Raise UserError if none fits or several
    tie.
    """
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if hints.sheet is not None and hints.sheet not in sheets:
        raise UserError(f"{name} has no sheet {hints.sheet} ({hints.sheet_key}). {suggestion(hints.sheet, sheets)}")
    if hints.sheet is None:
        candidates = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    else:
        candidates = [hints.sheet]
    first_rows = {}
    known_names = {}
    for title in candidates:
        rows = list(itertools.islice(sheets[title].iter_rows(values_only=True), header.SEARCHED_ROWS))
        known = max((header.likeness(cells, hints).known_names for cells in rows), default=-1)
        if known >= 0:  # some row has two filled cells
            first_rows[title] = dict(enumerate(rows, 1))
            known_names[title] = known if hints.has_header else 0  # with no header, all sheets tie
    if not known_names:
        raise UserError(f"{name} has no sheet with a header. Name the columns in the first row.")
    best = [title for title, known in known_names.items() if known == max(known_names.values())]
    if len(best) > 1:
        raise UserError(f"{name} has several sheets to choose from ({', '.join(best)}). Set {hints.sheet_key}.")
    return best[0], first_rows[best[0]]


class _Sheet:
    """A sheet's values as Excel shows them: with the results of formulas, and a merged cell in each of its rows."""

    def __init__(self, file: StoredFile, title: str) -> None:
        self._file = file
        self._title = title

    def rows(self, first: int) -> Iterator[tuple[int, list[Any] | BadRow]]:
        """Yield the number and values of each row from `first` on, cut or padded to the first one's width.

        An empty cell is "". Excel stores a merged cell's value only in its top row, so it is copied to the rows below.
        """
        width = 0
        last_filled: dict[int, tuple[int, Any]] = {}  # for each column, the row and the value of its last filled cell
        for number, values in self._evaluated_rows(first):
            if isinstance(values, BadRow):
                yield number, values
                continue
            width = width or len(values)  # set by the first row
            values = values[:width] + [""] * (width - len(values))
            for column, value in enumerate(values, 1):
                if value != "":
                    last_filled[column] = number, value
                elif column in last_filled:
                    top, value_above = last_filled[column]
                    bottom = self._merged_down_to.get((top, column), top)
                    if number <= bottom:
                        values[column - 1] = value_above
            yield number, values

    @functools.cached_property
    def _merged_down_to(self) -> dict[tuple[int, int], int]:
        """Return the last row of each merged cell, by its first row and column. This takes a pass over the sheet."""
        with _open(self._file) as book:
            ranges = private_api.merged_ranges(book[self._title])
        return {(merged.min_row, merged.min_col): merged.max_row for merged in ranges}

    def _evaluated_rows(self, first: int) -> Iterator[tuple[int, list[Any] | BadRow]]:
        """Yield each row's values, or a BadRow if it has a formula with no saved result.

        openpyxl streams either formulas or their results, so the sheet is read twice, side by side. `results` is
        lazy: it is opened and advanced only when a row has a formula.
        """
        results = self._cells(first, formulas=False)
        for number, written in self._cells(first, formulas=True):
            formulas = [cell for cell in written if cell.data_type == "f"]
            cells = written
            if formulas:
                cells = next(row for result_number, row in results if result_number == number)
            unsaved = [formula.coordinate for formula in formulas if _is_unsaved(cells[formula.column - 1])]
            if unsaved:
                yield number, BadRow(f"{unsaved[0]} is a formula with no saved result; open and save the file")
            else:
                yield number, [_value(cell) for cell in cells]

    def _cells(self, first: int, formulas: bool) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yield the number and openpyxl's cells of each row from `first` on that has any."""
        with _open(self._file, formulas) as book:
            for number, cells in enumerate(book[self._title].iter_rows(min_row=first), first):
                if cells:
                    yield number, cells


def _is_unsaved(result: Any) -> bool:
    """Return whether a formula's result is missing. One that is an empty text has the type `str`."""
    return result.value is None and result.data_type != "str"


def _value(cell: Any) -> Any:
    """Return a cell's value, with Excel's escapes of control characters, such as `_x000D_`, decoded.

    openpyxl's own `unescape` is not used, because it would also turn the text `_x0041_` into `A`.
    """
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    return "" if value is None else value
