"""JSON Lines, arrays of rows, and objects that wrap rows, all parsed by the json module.

Numbers stay the text that they were written as. A long array is handed to the module in pieces, since the streaming
parser ijson respells numbers (`1e3` as `1E+3`), refuses the NaN that Python writes, and fails on half an emoji.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from ordray.data.files import json_objects
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.text import TextFile, too_long
from ordray.data.rows import MAX_ROW, Number, Row, Rows
from ordray.errors import BadRow, UserError, redact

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
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, _array_items(file)), 1), unit="record")
    if _is_one_object(file):
        return _object_source(file, hints)
    return DataSource(file.name, "jsonl", lambda: _jsonl_rows(file), unit="line")


def _is_one_object(file: TextFile) -> bool:
    """Return whether the file's first line of text is its only one, or leaves an object open for the next."""
    with file.open() as stream:
        lines = iter(lambda: stream.readline(MAX_DOCUMENT + 1), "")
        filled_lines = filter(str.strip, lines)
        is_left_open = next(filled_lines).rstrip().endswith(("{", "[", ",", ":"))
        return is_left_open or next(filled_lines, None) is None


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
            position = next(_ITEM_START.finditer(text, position)).start()  # past commas and white space
            if text.startswith("]", position):
                break
            try:
                item, position = _DECODER.raw_decode(text, position)
            except RecursionError:
                raise UserError(f"{file.name}, record {number}: {_TOO_DEEP}. Flatten or remove it.") from None
            except json.JSONDecodeError as error:  # the piece may end inside this item, so try again with more
                text = _with_next_piece(text[position:], stream, error, place=f"{file.name}, record {number}")
                position = 0
                continue
            yield item
            number += 1
        after_the_array = text[position + 1 :] + stream.read(_PIECE)
        if after_the_array.strip():
            raise UserError(f"{file.name} goes on after its list is closed. Write one list, or one object a line.")


def _with_next_piece(text: str, stream: TextIO, error: json.JSONDecodeError, place: str) -> str:
    """Return the `text` of an item that failed to decode, and more of the file. Raise UserError if more cannot help."""
    if not _may_be_cut(error):
        raise UserError(f"{place}: {_invalid(error)}. Fix it.") from None
    if len(text) > MAX_ROW:
        raise too_long(place) from None
    more = stream.read(min(_PIECE + len(text), MAX_ROW + 1 - len(text)))
    if not more:
        fault = _invalid(error) if text else "the file ends before its list is closed"
        raise UserError(f"{place}: {fault}. Fix it, or export it again.") from None
    return text + more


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
    if hints.rows and isinstance(document, dict):
        named = json_objects.named_rows(document, hints.rows, file.name, hints)
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, named), 1), "record", has_named_rows=True)
    rows = json_objects.find_rows(document, file.name, hints)
    if rows is not None:
        return DataSource(file.name, "json", lambda: enumerate(map(_as_row, rows), 1), unit="record")
    if len(text) > MAX_ROW:
        raise too_long(f"{file.name}, line 1")
    return DataSource(file.name, "json", lambda: enumerate([_as_row(document)], 1), unit="line")


def _as_row(value: Any) -> Row | BadRow:
    return value if isinstance(value, dict) else BadRow('it is not a JSON object such as {"prompt": ...}')


def _invalid(error: json.JSONDecodeError) -> str:
    """Return a clause with the decoder's complaint and the text around the place where it stopped."""
    complaint = error.msg.lower().removesuffix(" at").removesuffix(" starting")
    around = error.doc[max(error.pos - 20, 0) : error.pos + 20].rstrip("\n")
    return f"it is not valid JSON ({complaint}, near {redact(around)!r})"
