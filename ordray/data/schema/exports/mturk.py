"""The batch results of Mechanical Turk: a row for each assignment, with `Input.` and `Answer.` columns."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.label_rules import meaning
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.exports.answers import Answer, Tool

_PREFIXES = ("input", "answer")
_NAMES = {spelling(name): name for name in ("WorkerId", "AssignmentStatus", "Answer.taskAnswers")}


def _answers(row: Row) -> Iterator[Answer]:
    """Yield the worker's choice for each question of the form, unless the assignment was rejected.

    A button is exported as a true or false column named `question.option`.
    """
    row = _with_canonical_names(row)
    if cells.name(row.get("AssignmentStatus")).lower() == "rejected":
        return
    form = dict(_flat({name.removeprefix("Answer."): cell for name, cell in row.items() if name.startswith("Answer.")}))
    buttons = [name for name, cell in form.items() if "." in name and cells.name(cell).lower() in ("true", "false")]
    groups = [name.rpartition(".")[0] for name in buttons]
    picks: dict[str, list[Any]] = defaultdict(list)
    for name, cell in form.items():
        if name not in buttons:
            picks[name.removesuffix(".label")] += [] if cell in (None, "") else [cell]
        elif cells.name(cell).lower() == "true":
            question, _, option = name.removesuffix(".on").rpartition(".")
            # In a radio group each button may have a name of its own.
            is_alone = not question or groups.count(question) == 1
            picks["the buttons" if is_alone and meaning(option) is not None else question or option].append(option)
    for question, picked in picks.items():
        if picked:
            yield Answer(cells.name(row.get("WorkerId")), question, "choice", picked)


def _flat(form: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the cell of each form field, flattening dicts and the JSON in `taskAnswers`."""
    for name, cell in form.items():
        if name == "taskAnswers" or isinstance(cell, dict):
            for inner in cells.objects(cell) if isinstance(cell, dict) else cells.records(cell, "Answer.taskAnswers"):
                yield from _flat(inner, f"{prefix}{name}." if name != "taskAnswers" else prefix)
        else:
            yield prefix + name, str(cell) if isinstance(cell, list) else cell


@functools.lru_cache(maxsize=1024)
def _canonical_name(name: str) -> str:
    """Return MTurk's spelling of a column name that a spreadsheet may have changed."""
    prefix, dot, rest = name.partition(".")
    is_prefixed = dot and prefix.lower() in _PREFIXES
    return _NAMES.get(spelling(name)) or (f"{prefix.capitalize()}.{rest}" if is_prefixed else name)


def _with_canonical_names(row: Row) -> Row:
    return {_canonical_name(name): cell for name, cell in row.items()}


def _fields(row: Row) -> Row:
    """Return the row with a copy of each `Input.` column under its name without that prefix."""
    columns = _with_canonical_names(row).items()
    return row | {name.removeprefix("Input."): cell for name, cell in columns if name.startswith("Input.")}


def _has_answers(name: str, cell: Any) -> bool:
    return _canonical_name(name).startswith(("Input.", "Answer.")) or _canonical_name(name) in _NAMES.values()


def _recognises(row: Row) -> bool:
    row = _with_canonical_names(row)
    return "WorkerId" in row and any(name.startswith("Answer.") for name in row)


_METADATA = re.compile(
    "hit(type)?id|title|description|keywords|reward|requester.*|.*assignment.*|.*approval.*|.*time(inseconds)?|expiration"
    "|numberofsimilarhits|approve|reject"
)
_REMARK = "A rejected assignment is no vote."
TOOL = Tool("mturk", _recognises, _fields, _answers, lambda *_: {}, lambda *_: [], _has_answers, _METADATA, _REMARK)
