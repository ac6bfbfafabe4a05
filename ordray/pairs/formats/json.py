"""JSON Lines, and JSON documents that hold rows. Numbers stay the text that they were written as.

The json module parses every row. ijson cannot stream them in its place: it respells numbers (`1e3` as `1E+3`), refuses
NaN and line breaks in strings, garbles half an emoji, and tells neither a row's line nor its length.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from ordray.errors import BadRow, UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.formats.data_source import MAX_ROW, DataSource, Hints, Number, Row, Rows
from ordray.pairs.formats.text import TextFile, too_long
from ordray.pairs.types import split_index

MAX_DOCUMENT = 128 << 20
"""Limit on the characters in a JSON object that wraps the rows, which has to be read whole."""

_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda word: None if word == "NaN" else word, strict=False
)
_FILLER = re.compile(r"(?:[\s,\ufeff\x1a\x1e]+|(?:#|//|```)[^\n]*\n|```\Z)*+")
_TOO_DEEP = "its JSON is nested too deeply"


def looks_like_json(head: str) -> bool:
    return re.match(r'\{\s*["\'}]|\[\s*[\[{\]]', head[_skip_filler(head, 0) :]) is not None


def source(file: TextFile, hints: Hints) -> DataSource:
    """Open a file as a DataSource: JSON Lines, an array or sequence of objects, or one object that wraps the rows."""
    lines = [line.strip() for line in file.head[_skip_filler(file.head, 0) :].split("\n", 50)[:50]]
    is_whole_object = [line.startswith("{") and line.endswith(("}", "},")) for line in lines]
    if any(is_whole_object[1:]) and not lines[0].startswith("[") and not lines[0].endswith(("{", "[", ",")):
        return DataSource(file.name, "jsonl", lambda: _jsonl_rows(file), "line", file.notes)
    with file.open() as stream:
        first = list(itertools.islice(_values(stream, file.name, MAX_DOCUMENT), 2))
    unwrap = _named_rows if hints.rows else _unwrap
    if len(first) == 1 and lines[0].startswith("{") and (inner := unwrap(first[0][1], file.name, hints)) is not None:
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, inner), 1), "record", file.notes)
    if len(first) == 2 and first[0][0] == first[1][0]:  # all on one line, whose number would say nothing
        return DataSource(
            file.name, "json", lambda: enumerate((r for _, r in _document_rows(file)), 1), "record", file.notes
        )
    return DataSource(file.name, "json", lambda: _document_rows(file), "line", file.notes)


def _jsonl_rows(file: TextFile) -> Rows:
    """Yield the rows of a JSON Lines file. A line may hold several; invalid JSON is a BadRow."""
    for number, line in enumerate(file.lines(), 1):
        position = _skip_filler(line, 0)
        while position < len(line) and not line.startswith(("#", "//"), position):
            try:
                value, end = _DECODER.raw_decode(line, position)
            except json.JSONDecodeError as error:
                yield number, BadRow(f"it is not valid JSON ({_reason(error)} at column {error.pos + 1})")
                break
            except RecursionError:
                yield number, BadRow(_TOO_DEEP)
                break
            yield number, _as_row(value)
            position = _skip_filler(line, end)


def _document_rows(file: TextFile) -> Rows:
    """Yield the rows of a JSON array, or of a sequence of objects that may span lines."""
    with file.open() as stream:
        for number, value in _values(stream, file.name, MAX_ROW):
            yield number, _as_row(value)


def _values(stream: TextIO, name: str, limit: int) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each top-level value, or of each item of a top-level array.

    The stream is read in pieces. A first value outside an array may have `limit` characters, and any other MAX_ROW.
    """
    text, position, line = "", 0, 1
    in_array = ended = False
    while True:
        start = _skip_filler(text, position)
        line, position = line + text.count("\n", position, start), start
        if text.startswith("]" if in_array else "[", position):
            in_array, position, limit = not in_array, position + 1, MAX_ROW
            continue
        if ended and position == len(text):
            if in_array:
                raise UserError(f"{name} ends at line {line}, before its list is closed. Fetch or export it again.")
            return
        try:
            value, end = _DECODER.raw_decode(text, position)
        except RecursionError:
            raise UserError(f"{name}, line {line}: {_TOO_DEEP}. Flatten or remove that row.") from None
        except json.JSONDecodeError as error:
            cut_short = error.msg.startswith("Unterminated") or error.pos > len(text) - 200
            if ended or not cut_short:
                line += text.count("\n", position, error.pos)
                raise UserError(f"{name}, line {line}: it is not valid JSON ({_reason(error)}). Fix it.") from None
            if (buffered := len(text) - position) > limit:
                raise too_long(name, line, limit) from None
            more = stream.read(min(max(buffered, 1 << 20), limit + 1 - buffered))
            text, position, ended = text[position:] + more, 0, not more
            continue
        yield line, value
        line, position, limit = line + text.count("\n", position, end), end, MAX_ROW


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
        widest = max(lists, key=lambda key: len(lists[key][0]))
        raise UserError(
            f"{name} holds several lists of rows ({', '.join(lists)}). Pick one: data.rows={within}{widest}"
        )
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


def _skip_filler(text: str, position: int) -> int:
    """Return the position after any whitespace, commas and comments between rows that start at `position`."""
    filler = _FILLER.match(text, position)
    return filler.end() if filler else position


def _reason(error: json.JSONDecodeError) -> str:
    """Return the decoder's message in lower case and without its dangling "at", to be quoted in a sentence."""
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
