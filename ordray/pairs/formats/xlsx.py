"""Excel workbooks, streamed by openpyxl.

calamine holds a whole sheet in memory, and gives an empty cell for `#DIV/0!` and for a formula with no saved result.
"""

import contextlib
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from ordray import private_api, storage
from ordray.errors import BadRow, UserError, suggestion
from ordray.pairs.formats import header
from ordray.pairs.formats.data_source import MAX_EXPANSION, MAX_ROW, DataSource, Hints, Rows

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
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

Merges = dict[int, dict[int, int]]
"""The last row of each merged cell, by its first row and its column."""


def source(path: str, name: str, hints: Hints) -> DataSource:
    """Open the sheet of a workbook that holds the data as a DataSource."""
    with _open(path, name) as book:
        title, skip = _find_header(book, name, hints)
    sheet_name = f"{name}, sheet {title}"

    def rows() -> Rows:
        with contextlib.ExitStack() as books:
            sheet = books.enter_context(_open(path, name))[title]
            merged, has_formulas = _scan_xml(sheet)
            formulas = books.enter_context(_open(path, name, formulas=True))[title] if has_formulas else None
            cells = _cells(sheet, skip + 1, merged, formulas)
            yield from header.under_header(cells, sheet_name, hints)

    return DataSource(sheet_name, "xlsx", rows)


@contextlib.contextmanager
def _open(path: str, name: str, formulas: bool = False) -> Iterator[Any]:
    """Open a workbook for streaming, with its formulas or their saved results. Damage becomes a UserError."""
    import openpyxl

    with storage.open_input(path) as stream:
        try:
            _check_archive(zipfile.ZipFile(stream).infolist(), stream.size(), name)
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl lacks
                book = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
            yield book
        except UserError:
            raise
        except _DAMAGE_ERRORS as error:
            raise UserError(f"{name} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from None


def _check_archive(members: list[zipfile.ZipInfo], size: int, name: str) -> None:
    """Raise UserError if a zip archive of `size` bytes is not a workbook, or unpacks to more than the limits."""
    if not any(member.filename.startswith("xl/") for member in members):
        raise UserError(f"{name} is an archive but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
    if sum(member.file_size for member in members) > min(MAX_UNPACKED, max(MAX_ROW, MAX_EXPANSION * size)):
        raise UserError(f"{name} unpacks to over 1 GiB or {MAX_EXPANSION} times its size, the limits. Save it as CSV.")


def _find_header(book: Any, name: str, hints: Hints) -> tuple[str, int]:
    """Return the title of the sheet to read, and the number of rows above its header."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if hints.sheet is not None and hints.sheet not in sheets:
        raise UserError(f"{name} has no sheet {hints.sheet} ({hints.sheet_key}). {suggestion(hints.sheet, sheets)}")
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    headers = {}
    for title in visible if hints.sheet is None else [hints.sheet]:
        top = itertools.islice(sheets[title].iter_rows(values_only=True), header.SEARCHED_ROWS)
        scores = [(header.likeness(cells, hints), -index) for index, cells in enumerate(top)]
        (known, _), index = max(scores, default=((-1, False), 0))
        if known >= 0:
            headers[title] = (known, -index) if hints.has_header else (0, 0)
    if not headers:
        raise UserError(f"{name} has no sheet with a header. Name the columns in the first row.")
    most = max(known for known, _ in headers.values())
    best = [title for title, (known, _) in headers.items() if known == most]
    if len(best) > 1:
        raise UserError(f"{name} has several sheets to choose from ({', '.join(best)}). Set {hints.sheet_key}.")
    return best[0], headers[best[0]][1]


def _cells(sheet: Any, first: int, merged: Merges, formulas: Any) -> Iterator[tuple[int, list[Any] | BadRow]]:
    """Yield the number and values of each row from the header, row `first`, on.

    A vertically merged cell gives its value to each of its rows. `formulas` is the same sheet opened with formulas, or
    None; a row with a formula that has no saved result is a BadRow.
    """
    raw_rows = formulas.iter_rows(min_row=first) if formulas else itertools.repeat(())
    above: list[Any] = []
    last_rows: dict[int, int] = {}
    for number, (cells, raw_cells) in enumerate(zip(sheet.iter_rows(min_row=first), raw_rows, strict=False), first):
        last_rows |= merged.get(number - 1, {})
        if not cells:
            continue
        width = len(above or cells)
        values = [_unescaped(cell.value) for cell in cells[:width]]
        values += [None] * (width - len(values))
        for column, last_row in last_rows.items():
            if number <= last_row and column < len(above):
                values[column] = above[column]
        above = values
        for cell, formula in zip(cells[:width], raw_cells, strict=False):
            if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                yield number, BadRow(f"{formula.coordinate} is a formula with no saved result; open and save the file")
                break
        else:
            yield number, values


def _scan_xml(sheet: Any) -> tuple[Merges, bool]:
    """Return a sheet's merged cells and whether it has formulas, from its XML. Streaming openpyxl hides both."""
    from openpyxl.utils import range_boundaries

    ranges, has_formulas, text = set(), False, b""
    with private_api.sheet_xml(sheet) as xml:
        while chunk := xml.read(1 << 20):
            text = text[-64:] + chunk
            ranges.update(_MERGED.findall(text))
            has_formulas = has_formulas or re.search(rb"<(\w+:)?f[ >]", text) is not None
    merged: Merges = {}
    for reference in ranges:
        left, top, _, bottom = range_boundaries(reference.decode())
        merged.setdefault(top, {})[left - 1] = bottom
    return merged, has_formulas


def _unescaped(value: Any) -> Any:
    """Decode Excel's escapes of control characters, such as `_x000D_`, in a text value.

    openpyxl's own `unescape` is not used, because it would also turn the text `_x0041_` into `A`.
    """
    if not isinstance(value, str):
        return value
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
