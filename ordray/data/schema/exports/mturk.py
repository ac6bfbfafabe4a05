"""The batch results of Mechanical Turk: a row for each assignment, with `Input.` and `Answer.` columns."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.label_words import meaning
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.columns.tool import Answer, Tool

_PREFIXES = ("input", "answer")
_NAMES = {spelling(name): name for name in ("WorkerId", "AssignmentStatus", "Answer.taskAnswers")}


def _answers(row: Row) -> Iterator[Answer]:
    """Yield the worker's choice for each question of the form, unless the assignment was rejected."""
    row = _with_canonical_names(row)
    if cells.name(row.get("AssignmentStatus")).lower() == "rejected":
        return
    form = {name.removeprefix("Answer."): cell for name, cell in row.items() if name.startswith("Answer.")}
    for question, picked in _picks(dict(_flat(form))).items():
        if picked:
            yield Answer(cells.name(row.get("WorkerId")), question, "choice", picked)


def _picks(form: Row) -> dict[str, list[Any]]:
    """Return what the worker picked in a form's fields, by question.

    A button is exported as a true or false field named `question.option` or `option.on`. Any other field, which may be
    named `question.label`, holds the pick itself.
    """
    buttons = [name for name, cell in form.items() if "." in name and cells.name(cell).lower() in ("true", "false")]
    question_of_each_button = [name.rpartition(".")[0] for name in buttons]
    picks: dict[str, list[Any]] = defaultdict(list)
    for name, cell in form.items():
        if name not in buttons:
            picked = picks[name.removesuffix(".label")]  # this lists the question even if the cell is empty
            if cell not in (None, ""):
                picked.append(cell)
        elif cells.name(cell).lower() == "true":
            question, _, option = name.removesuffix(".on").rpartition(".")
            # Each button of a radio group may have a name of its own. Those whose option reads as a label, such as
            # "A" or "tie", are taken to answer one question, under a made-up name.
            is_alone = not question or question_of_each_button.count(question) == 1
            if is_alone and meaning(option) is not None:
                question = "the buttons"
            picks[question or option].append(option)
    return picks


def _flat(form: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the cell of each form field, flattening dicts and the JSON in `taskAnswers`."""
    for name, cell in form.items():
        if name == "taskAnswers":
            forms = [cell] if isinstance(cell, dict) else cells.records(cell, "Answer.taskAnswers")
            for inner in forms:
                yield from _flat(inner, prefix)
        elif isinstance(cell, dict):
            yield from _flat(cell, f"{prefix}{name}.")
        elif isinstance(cell, list):
            yield prefix + name, str(cell)
        else:
            yield prefix + name, cell


@functools.lru_cache(maxsize=1024)
def _canonical_name(name: str) -> str:
    """Return MTurk's spelling of a column name that a spreadsheet may have changed."""
    if spelling(name) in _NAMES:
        return _NAMES[spelling(name)]
    prefix, dot, rest = name.partition(".")
    if dot and prefix.lower() in _PREFIXES:
        return f"{prefix.capitalize()}.{rest}"
    return name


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
TOOL = Tool(
    name="mturk",
    recognises=_recognises,
    fields=_fields,
    answers=_answers,
    responses=lambda row, keys: {},  # its forms have no rankings
    response_columns=lambda row, keys: [],
    has_answers=_has_answers,
    metadata=_METADATA,
    remark="A rejected assignment is no vote.",
)
