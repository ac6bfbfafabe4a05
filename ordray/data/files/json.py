"""JSON Lines, arrays of rows, and objects that wrap rows, all parsed by the json module.

Numbers stay the text that they were written as. A long array is handed to the module in pieces, since the streaming
parser ijson respells numbers (`1e3` as `1E+3`), refuses the NaN that Python writes, and fails on half an emoji.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.text import TextFile, too_long
from ordray.data.rows import MAX_ROW, Number, Row, Rows
from ordray.data.types import split_index
from ordray.errors import BadRow, UserError, redact, suggestion

MAX_DOCUMENT = 128 << 20
"""Limit on the characters in a JSON object that wraps the rows, which has to be read whole."""

_PIECE = 1 << 20
_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda word: None if word == "NaN" else word, strict=False
)
_ITEM_START = re.compile(r"[^\s,]|\Z")
_TOO_DEEP = "its JSON is nested too deeply"


def looks_like_json(file: TextFile) -> bool:
    is_named_so = file.suffix in (".json", ".jsonl", ".ndjson")
    return is_named_so or re.match(r'\s*(\{\s*["\'}]|\[\s*[\[{\]])', file.head) is not None


def source(file: TextFile, hints: Hints) -> DataSource:
    """Open a file as a DataSource: an array, one object, or JSON Lines."""
    if file.head.lstrip().startswith("["):
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, _array_items(file)), 1), "record")
    if _is_one_object(file):
        return _object_source(file, hints)
    return DataSource(file.name, "jsonl", lambda: _jsonl_rows(file), "line")


def _is_one_object(file: TextFile) -> bool:
    """Return whether the file's first line of text is its only one, or leaves an object open for the next."""
    with file.open() as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(MAX_DOCUMENT + 1), ""))
        return next(lines).rstrip().endswith(("{", "[", ",", ":")) or next(lines, None) is None


def _jsonl_rows(file: TextFile) -> Rows:
    """Yield the rows of a JSON Lines file. A line that is not valid JSON is a BadRow."""
    for number, line in enumerate(file.lines(), 1):
        if line.isspace():
            continue
        try:
            row = _as_row(_DECODER.decode(line))
        except json.JSONDecodeError as error:
            row = BadRow(_invalid(error))
        except RecursionError:
            row = BadRow(_TOO_DEEP)
        yield number, row


def _array_items(file: TextFile) -> Iterator[Any]:
    """Yield the items of a file that is one JSON array, holding only a piece of its text at a time."""
    with file.open() as stream:
        text = stream.read(_PIECE).lstrip().removeprefix("[")
        position = 0
        number = 1
        while True:
            position = next(_ITEM_START.finditer(text, position)).start()
            if text.startswith("]", position):
                break
            try:
                item, position = _DECODER.raw_decode(text, position)
            except RecursionError:
                raise UserError(f"{file.name}, record {number}: {_TOO_DEEP}. Flatten or remove it.") from None
            except json.JSONDecodeError as error:
                text = text[position:]
                position = 0
                if not _may_be_cut(error):
                    raise UserError(f"{file.name}, record {number}: {_invalid(error)}. Fix it.") from None
                if len(text) > MAX_ROW:
                    raise too_long(f"{file.name}, record {number}") from None
                more = stream.read(min(_PIECE + len(text), MAX_ROW + 1 - len(text)))
                if not more:
                    fault = _invalid(error) if text else "the file ends before its list is closed"
                    raise UserError(f"{file.name}, record {number}: {fault}. Fix it, or export it again.") from None
                text += more
            else:
                yield item
                number += 1
        if (text[position + 1 :] + stream.read(_PIECE)).strip():
            raise UserError(f"{file.name} goes on after its list is closed. Write one list, or one object a line.")


def _may_be_cut(error: json.JSONDecodeError) -> bool:
    """Return whether the decoder may have failed only because its text ended: in a string, or in the last word."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 20


def _object_source(file: TextFile, hints: Hints) -> DataSource:
    """Open a file that is one JSON object, which either holds the rows or is the only row."""
    with file.open() as stream:
        text = stream.read(MAX_DOCUMENT + 1)
    if len(text) > MAX_DOCUMENT:
        raise UserError(f"{file.name} is one object, over the limit of {MAX_DOCUMENT:,} characters. Save it as JSONL.")
    try:
        document = _DECODER.decode(text)
    except RecursionError:
        raise UserError(f"{file.name}: {_TOO_DEEP}. Flatten it.") from None
    except json.JSONDecodeError as error:
        advice = "Write one object, a list of objects, or one object a line."
        raise UserError(f"{file.name}, line {error.lineno}: {_invalid(error)}. {advice}") from None
    unwrap = _named_rows if hints.rows and isinstance(document, dict) else _unwrap
    rows = unwrap(document, file.name, hints)
    if rows is not None:
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, rows), 1), "record")
    if len(text) > MAX_ROW:
        raise too_long(f"{file.name}, line 1")
    return DataSource(file.name, "json", lambda: enumerate([_as_row(document)], 1), "line")


def _named_rows(document: Row, name: str, hints: Hints) -> list[Any]:
    """Return the rows at the dotted path `data.rows` in a JSON object. Raise UserError if there are none."""
    rows = cells.lift(document, [str(hints.rows)]).get(str(hints.rows))
    if not (rows := rows if isinstance(rows, list) else _unwrap(rows, name, hints, f"{hints.rows}.")):
        others = document.keys() - {hints.rows}
        raise UserError(f"{name} has no rows in {hints.rows} (data.rows). {suggestion(str(hints.rows), others)}")
    return rows


def _unwrap(document: Any, name: str, hints: Hints, within: str = "") -> list[Any] | None:
    """Return the rows inside a JSON object, or None if it is a row itself or holds none.

    The object may be a table by columns or in pandas' `split` form, map ids to rows, or hold lists of rows up to three
    levels deep. `within` is the dotted path to it. Raise UserError if several lists could be the rows.
    """
    if not isinstance(document, dict) or not document or within.count(".") >= 3:
        return None
    values = list(document.values())
    if isinstance(document.get("columns"), list) and _is_list_of(list, document.get("data")):
        return [dict(zip(map(str, document["columns"]), cells, strict=False)) for cells in document["data"]]
    if _has_columns(document, hints):
        if _is_list_of(dict, values) and all(key.isdigit() for key in values[0]):
            return [{column: cells.get(key) for column, cells in document.items()} for key in values[0]]
        by_column = _is_list_of(list, values) and len(set(map(len, values))) == 1
        if by_column and not any(_is_list_of(dict, cells) for cells in values):
            return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
        return None
    if _is_list_of(dict, values) and all(_has_columns(value, hints) for value in values):
        return [{"id": key, **value} for key, value in document.items()]
    lists = {key: value for key, value in document.items() if _is_list_of(dict, value)}
    lists = {key: rows for key, rows in lists.items() if _any_has_columns(rows, hints)} or lists
    if len(lists) > 1 and len({frozenset(rows[0]) for rows in lists.values()}) == 1:  # parts of one table
        column = "split" if any(map(split_index, lists)) and "train" in lists else "subset"
        return [{column: key, **row} for key, rows in lists.items() for row in rows]
    if not lists:
        inner = {
            key: rows for key, value in document.items() if (rows := _unwrap(value, name, hints, f"{within}{key}."))
        }
        lists = {key: rows for key, rows in inner.items() if _any_has_columns(rows, hints)} or inner
    if len(lists) > 1:
        raise UserError(f"{name} holds several lists of rows ({', '.join(lists)}). Pick one: data.rows={within}NAME")
    return next(iter(lists.values()), None)


def _any_has_columns(rows: list[Row], hints: Hints) -> bool:
    return any(_has_columns(row, hints) for row in rows[:200])


def _has_columns(row: Row, hints: Hints) -> bool:
    """Return whether at least two of the object's keys are known column names."""
    return sum(map(hints.is_column, row)) >= 2


def _is_list_of(kind: type, value: Any) -> bool:
    """Return whether the value is a non-empty list whose items are all of type `kind`."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _as_row(value: Any) -> Row | BadRow:
    return value if isinstance(value, dict) else BadRow('it is not a JSON object such as {"prompt": ...}')


def _invalid(error: json.JSONDecodeError) -> str:
    """Return a clause with the decoder's complaint and the text around the place where it stopped."""
    complaint = error.msg.lower().removesuffix(" at").removesuffix(" starting")
    around = error.doc[max(error.pos - 20, 0) : error.pos + 20].rstrip("\n")
    return f"it is not valid JSON ({complaint}, near {redact(around)!r})"
