"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence

from ordray import storage

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: str, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writerow({name: _inert(name) for name in writer.fieldnames})
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    storage.write_bytes(path, text.getvalue().encode())


def read_csv(path: str) -> list[dict[str, str]]:
    """The rows as `write_csv` was given them, as text."""
    guarded = tuple(f"'{start}" for start in _FORMULA_STARTS)
    rows = csv.DictReader(io.StringIO(storage.read_bytes(path).decode("utf-8-sig"), newline=""), restval="")
    return [{name: cell[1:] if cell.startswith(guarded) else cell for name, cell in row.items()} for row in rows]


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless a quote comes first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
