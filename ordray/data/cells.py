"""Conversion of one cell to text, a name, a number or a nested value, and dotted paths into nested values."""

import ast
import contextlib
import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable
from typing import Any

from ordray.data.rows import Number, Row
from ordray.errors import BadRow

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-"})
"""Words that mean "no value" in a column of numbers or labels. In a text column they are ordinary text."""
_EMPTY = MISSING | {"[]", "none"}

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)")
_TOTALS = re.compile(
    r"([^\W\d]+ )?((sub-?)?total(s|e|es)?|totaal|sum|summe|suma|soma|somme|gesamt\w*|average|avg|mean|median|count"
    r"|mittelwert|moyenne|promedio|итого|合计|合計|总计|総計|集計|平均)( [^\W\d]+)?( \(.*\))?\s*:?",
    re.IGNORECASE,
)
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_MAX_PYTHON_ITEMS = 50_000  # ast.literal_eval takes a kilobyte of memory for each item
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = 60
_SHORT_REPR.maxlevel = 2
_SHORT_REPR.maxlist = 2


def text(cell: Any) -> str:
    """Return the cell as text that UTF-8 can store: "" for None and NaN, "3" for 3.0. Raise BadRow if it is nested."""
    if isinstance(cell, str):
        if cell.isascii():
            return cell
        # Half of an emoji, left by a cut in UTF-16, cannot be stored as UTF-8. The round trip makes it U+FFFD.
        return cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if cell is None or cell != cell:  # only NaN differs from itself
        return ""
    if isinstance(cell, bool):
        return json.dumps(cell)  # in lower case
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, list | dict):
        raise BadRow(f"it has {shown(cell)} where text or a number belongs")
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def name(cell: Any) -> str:
    """Return an id, a group or a rater's name, stripped and normalized (NFKC) so that Unicode variants are equal."""
    if isinstance(cell, str) and cell.isascii():
        return cell.strip()
    if cell is None:
        return ""
    return unicodedata.normalize("NFKC", text(cell)).strip()


def as_number(word: str) -> float | None:
    """Parse a number written as `0.75`, `0,75` or `75%`. Return None for anything else."""
    match = _NUMBER.fullmatch(word.lower().removeprefix("'").replace(",", ".").replace("−", "-"))
    if not match:
        return None
    digits, percent_sign = match.groups()
    if percent_sign:
        return float(digits) / 100
    return float(digits)


def numbers(column: list[Any]) -> list[float]:
    """Return each cell of a column as a number, with 0 for a cell that is not one."""
    return [as_number(str(cell).strip()) or 0 for cell in column]


def is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in MISSING


def is_totals_caption(words: str) -> bool:
    """Return whether the text is what a spreadsheet puts beside its sums, such as `Total` or `Grand total:`."""
    return bool(_TOTALS.fullmatch(words.strip()))


def number(cell: Any, column: str) -> float:
    """Return the cell as a number, or NaN if it is missing. Raise BadRow, naming `column`, if it is not finite."""
    word = name(cell)
    if word.lower() in MISSING:
        return math.nan
    value = as_number(word)
    if value is None or math.isinf(value):
        raise BadRow(f"{column} is {shown(word)}, which is not a finite number")
    return value


def refuse_thousands(word: str, column: str) -> None:
    """Raise BadRow for a number such as `1,234`, whose comma may separate thousands or decimals."""
    if THOUSANDS.fullmatch(word):
        readings = f"{word.replace(',', '')} or {word.replace(',', '.')}"
        raise BadRow(f"{column} is {word!r}, which may be {readings}; write it as one of them")


def is_empty(cell: Any) -> bool:
    """Return whether the cell is falsy, NaN, or a text that stands for no value, `[]` and `None` included."""
    if isinstance(cell, str):
        return cell.strip().lower() in _EMPTY
    return not cell or cell != cell


def nested(cell: Any, openers: str = "[") -> Any:
    """Parse a text that holds a JSON or Python literal and starts with one of `openers`. Return other cells as is."""
    if not (isinstance(cell, str) and cell and cell[0] in openers):
        return cell
    with contextlib.suppress(*_PARSE_ERRORS):
        return json.loads(cell)
    if cell.count(",") < _MAX_PYTHON_ITEMS:
        with contextlib.suppress(*_PARSE_ERRORS):
            return ast.literal_eval(cell)
    return cell


def objects(cell: Any) -> list[dict[str, Any]]:
    """Return the dict or dicts that a cell holds, parsing text if needed. Return [] if it holds anything else."""
    if isinstance(cell, str):
        cell = nested(cell.strip(), "[{")
    if not isinstance(cell, list):
        cell = [cell]
    items = [nested(item, "{") for item in cell]
    if all(isinstance(item, dict) for item in items):
        return items
    return []


def as_json(value: Any) -> str:
    """Serialize a value as JSON that UTF-8 can store. Raise BadRow if it is nested too deeply."""
    try:
        return text(json.dumps(typed(value), ensure_ascii=False, default=str))
    except RecursionError:
        raise BadRow("its JSON is nested too deeply") from None


def typed(value: Any) -> Any:
    """Return a copy of a nested value with each `Number` as an int or float, and each string valid as UTF-8."""
    if isinstance(value, dict):
        return {typed(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if isinstance(value, Number):
        return json.loads(value)
    if isinstance(value, str):
        return text(value)
    return value


def records(cell: Any, column: str) -> list[dict[str, Any]]:
    """Return the cell as a list of dicts, [] if it is empty. Raise BadRow, naming `column`, for anything else."""
    items = nested(cell) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRow(f"{column} is {shown(cell)}, not a list of objects")
    return items


def shown(cell: Any) -> str:
    """Return a repr of the cell that is short enough for an error message."""
    return _SHORT_REPR.repr(cell)


def is_dotted(name: str) -> bool:
    return "." in name or "[" in name


def lift(row: Row, paths: Iterable[str]) -> Row:
    """Return the row with an added column for each dotted path that exists in it, named after the path."""
    for path in paths:
        if path in row:
            continue
        steps = re.sub(r"\[(-?\d+|\*)\]", r".\1", path).split(".")  # `a[0].b` is `a.0.b`
        with contextlib.suppress(LookupError):  # then the column is missing, and is reported as that
            row = {**row, path: _follow(row, steps)}
    return row


def _follow(value: Any, steps: list[str]) -> Any:
    """Follow the `steps` of a dotted path, such as `votes.0.rater`, into a nested value, or raise LookupError.

    In a list, a number picks one item, and a key (after an optional `*`) is looked up in every item.
    """
    if not steps:
        return value
    value = nested(value, openers="[{")  # a list or a dict may be written as text
    if isinstance(value, list):
        if re.fullmatch(r"-?\d+", steps[0]):
            return _follow(value[int(steps[0])], steps[1:])
        item_steps = steps[1:] if steps[0] == "*" else steps
        per_item = [_follow_or_none(item, item_steps) for item in value]
        if any(found is not None for found in per_item):
            return per_item
    elif isinstance(value, dict):
        for size in range(len(steps), 0, -1):  # a key may have dots of its own, so try the longest first
            key = ".".join(steps[:size])
            if key in value:
                return _follow(value[key], steps[size:])
    raise LookupError(steps[0])


def _follow_or_none(value: Any, steps: list[str]) -> Any:
    try:
        return _follow(value, steps)
    except LookupError:
        return None
