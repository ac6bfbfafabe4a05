"""Finding the rows inside a file that is one JSON object."""

from typing import Any

from ordray.data import cells
from ordray.data.files.data_source import Hints
from ordray.data.rows import Row
from ordray.data.types import split_index
from ordray.errors import UserError, suggestion

_MAX_DEPTH = 3


def named_rows(document: Row, path: str, name: str, hints: Hints) -> list[Any]:
    """Return the rows at the dotted `path` that `data.rows` gives. Raise UserError if there are none."""
    rows = cells.lift(document, [path]).get(path)
    if not isinstance(rows, list):
        rows = find_rows(rows, name, hints, within=f"{path}.")
    if not rows:
        raise UserError(f"{name} has no rows in {path} (data.rows). {suggestion(path, document.keys() - {path})}")
    return rows


def find_rows(document: Any, name: str, hints: Hints, within: str = "") -> list[Any] | None:
    """Return the rows inside a JSON object of the file `name`, or None if it is a row itself or holds none.

    `within` is the dotted path from the top of the file to the object. An object "has columns" if at least two of its
    keys are column names that ordray knows.
    """
    if not isinstance(document, dict) or not document or within.count(".") >= _MAX_DEPTH:
        return None
    is_pandas_split_form = isinstance(document.get("columns"), list) and _is_list_of(list, document.get("data"))
    if is_pandas_split_form:
        columns = list(map(str, document["columns"]))
        return [dict(zip(columns, values, strict=False)) for values in document["data"]]
    if _has_columns(document, hints):
        return _rows_of_columns(document)  # a table stored column by column, or None for a single row
    maps_ids_to_rows = all(isinstance(value, dict) and _has_columns(value, hints) for value in document.values())
    if maps_ids_to_rows:
        return [{"id": key, **row} for key, row in document.items()]
    return _listed_rows(document, name, hints, within)


def _rows_of_columns(table: Row) -> list[Row] | None:
    """Return the rows of a table that is stored column by column, or None if the object is just one row."""
    columns = list(table.values())
    if _is_list_of(dict, columns) and all(key.isdigit() for key in columns[0]):  # pandas' default: {column: {0: cell}}
        return [{name: column.get(key) for name, column in table.items()} for key in columns[0]]
    are_equally_long_lists = _is_list_of(list, columns) and len(set(map(len, columns))) == 1
    if are_equally_long_lists and not any(_is_list_of(dict, column) for column in columns):
        return [dict(zip(table, values, strict=True)) for values in zip(*columns, strict=True)]
    return None


def _listed_rows(document: Row, name: str, hints: Hints, within: str) -> list[Any] | None:
    """Return the object's list of rows, or else one that lies deeper. Raise UserError if several could be meant.

    If some lists have rows with known column names, only those count. Several lists whose rows have the same keys are
    joined, with each list's name in a new column. `within` is the dotted path to this object in the file `name`.
    """
    lists = {key: value for key, value in document.items() if _is_list_of(dict, value)}
    if lists:
        lists = _likeliest(lists, hints)
        have_same_keys = len({frozenset(rows[0]) for rows in lists.values()}) == 1
        if len(lists) > 1 and have_same_keys:
            are_splits = "train" in lists and any(map(split_index, lists))  # a held-out split's index is above 0
            column = "split" if are_splits else "subset"
            return [{column: key, **row} for key, rows in lists.items() for row in rows]
    else:
        deeper = {key: find_rows(value, name, hints, f"{within}{key}.") for key, value in document.items()}
        lists = _likeliest({key: rows for key, rows in deeper.items() if rows}, hints)
    if len(lists) > 1:
        raise UserError(f"{name} holds several lists of rows ({', '.join(lists)}). Pick one: data.rows={within}NAME")
    return next(iter(lists.values()), None)


def _likeliest(lists: dict[str, list[Row]], hints: Hints) -> dict[str, list[Row]]:
    """Return the lists whose first rows have known column names, or all of them if none has."""
    known = {key: rows for key, rows in lists.items() if any(_has_columns(row, hints) for row in rows[:200])}
    return known or lists


def _has_columns(row: Row, hints: Hints) -> bool:
    """Return whether at least two of the object's keys are known column names."""
    return sum(map(hints.is_column, row)) >= 2


def _is_list_of(kind: type, value: Any) -> bool:
    """Return whether the value is a non-empty list whose items are all of type `kind`."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
