"""One cell as text, a name or a number, whatever type its format gave it."""

import ast
import contextlib
import json
import math
import re
import reprlib
import unicodedata
from typing import Any

from ordray.pairs.formats.source import BadRow, Number

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-"})
"""What stands for no value among numbers and labels. Among texts, these are texts."""

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)")
_MOST_PYTHON_ITEMS = 50_000  # parsing takes a kilobyte for each
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel, _SHORT.maxlist = 60, 2, 2


def text(cell: Any) -> str:
    if isinstance(cell, str):
        # Half of an emoji, left by a cut in UTF-16, cannot be stored as UTF-8.
        return cell if cell.isascii() else cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return json.dumps(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, list | dict):
        raise BadRow(f"it has {shown(cell)} where text or a number belongs")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def name(cell: Any) -> str:
    """An id, a group or a rater, spelled the same however its accents and wide letters were typed."""
    if isinstance(cell, str) and cell.isascii():
        return cell.strip()
    return "" if cell is None else unicodedata.normalize("NFKC", text(cell)).strip()


def as_number(word: str) -> float | None:
    """`0.75`, `0,75` and `75%` alike; None for anything else."""
    match = _NUMBER.fullmatch(word.lower().removeprefix("'").replace(",", ".").replace("−", "-"))
    return float(match[1]) / (100 if match[2] else 1) if match else None


def numbers(column: list[Any]) -> list[float]:
    """Each cell as a number, or 0 if it is none."""
    return [as_number(str(cell).strip()) or 0 for cell in column]


def is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in MISSING


def number(cell: Any, column: str) -> float:
    """NaN for an empty cell."""
    if cell is None or (word := name(cell)).lower() in MISSING:
        return math.nan
    if (value := as_number(word)) is None or math.isinf(value):
        raise BadRow(f"{column} is {shown(word)}, which is not a finite number")
    return value


def refuse_thousands(word: str, column: str) -> None:
    if THOUSANDS.fullmatch(word):
        either = f"{word.replace(',', '')} or {word.replace(',', '.')}"
        raise BadRow(f"{column} is {word!r}, which may be {either}; write it as one of them")


def is_empty(cell: Any) -> bool:
    return cell.strip().lower() in {*MISSING, "[]", "none"} if isinstance(cell, str) else not cell or cell != cell


def nested(cell: Any, openers: str = "[") -> Any:
    """The list, or with `{` the object, that a cell spells as JSON or as Python; any other cell as it is."""
    if isinstance(cell, str) and cell and cell[0] in openers:
        for parse in (json.loads, ast.literal_eval) if cell.count(",") < _MOST_PYTHON_ITEMS else (json.loads,):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def objects(cell: Any) -> list[dict[str, Any]]:
    """The one or more that the cell holds or spells; none if it holds anything else."""
    found = nested(cell.strip() if isinstance(cell, str) else cell, "[{")
    items = [nested(item, "{") for item in (found if isinstance(found, list) else [found])]
    return items if all(isinstance(item, dict) for item in items) else []


def as_json(value: Any) -> str:
    try:
        return text(json.dumps(typed(value), ensure_ascii=False, default=str))
    except RecursionError:
        raise BadRow("its JSON is nested too deeply") from None


def typed(value: Any) -> Any:
    """With JSON's numbers as numbers, and texts that can be stored."""
    if isinstance(value, dict):
        return {typed(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    return json.loads(value) if isinstance(value, Number) else text(value) if isinstance(value, str) else value


def records(cell: Any, column: str) -> list[dict[str, Any]]:
    items = nested(cell) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRow(f"{column} is {shown(cell)}, not a list of objects")
    return items


def shown(cell: Any) -> str:
    """Short enough for a message."""
    return _SHORT.repr(cell)
