"""Argilla's records: nested or flattened from version 2, and version 1's data sets."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.roles import find
from ordray.data.schema.columns.tool import Answer, Tool
from ordray.data.schema.layouts.expansion import standing
from ordray.data.schema.layouts.numbered_columns import numbered, suffix_of
from ordray.errors import BadRow

_FLAT = ".responses"
"""Suffix of the column that holds a question's answers in a flattened export."""


def _responses_by_question(row: Row) -> dict[str, list[Row]]:
    """Return a record's answers, which Argilla calls responses, by question.

    Each has a `user_id`, a `value` and perhaps a `status`.
    """
    if isinstance(row.get("responses"), dict):  # version 2, nested
        return {question: cells.records(items, question) for question, items in row["responses"].items()}
    by_question = {name: cells.objects(cell) for name, cell in row.items() if _lists_answers(cell)}  # version 1
    for name in row:
        if name.endswith(_FLAT):  # version 2, flattened
            by_question[name.removesuffix(_FLAT)] = _flattened_responses(row, name)
    return by_question


def _flattened_responses(row: Row, name: str) -> list[Row]:
    """Return the answers in the column `name`, each with its item of the lists of users and statuses beside it."""
    values = cells.nested(row[name]) or []
    users = cells.nested(row.get(f"{name}.users")) or [None] * len(values)
    states = cells.nested(row.get(f"{name}.status")) or [None] * len(values)
    if not all(isinstance(column, list) and len(column) == len(values) for column in (values, users, states)):
        raise BadRow(f"{name} and its users are not lists of one length")
    return [
        {"user_id": user, "value": value, "status": state}
        for user, value, state in zip(users, values, states, strict=True)
    ]


def _answers(row: Row) -> Iterator[Answer]:
    """Yield a record's submitted answers. A rater's ratings of numbered responses become one answer of ranks.

    Such ratings are questions like `rating_1` and `rating_2`, beside the fields `response_1` and `response_2`. A
    response's rank is how far its rating lies below that rater's best. Argilla calls a rater's answer a response too.
    """
    by_question = _responses_by_question(row)
    rated_column = _rated_columns(row, by_question)
    standings_by_rater: dict[str, dict[str, float]] = defaultdict(dict)  # negated ratings, by the response's column
    for question, submissions in by_question.items():
        for submission in submissions:
            rater = cells.name(submission.get("user_id"))
            value = submission.get("value")
            is_submitted = cells.name(submission.get("status")).lower() in ("", "submitted")
            if not is_submitted or value in (None, "", []):
                continue
            if question in rated_column:
                standings_by_rater[rater][rated_column[question]] = standing(value, "ratings")
            else:
                yield _answer(rater, question, value, row)
    for rater, standings in standings_by_rater.items():
        best = min(standings.values())
        ranks = {column: value - best for column, value in standings.items()}
        yield Answer(rater, question="ratings", kind="ranks", value=ranks)


def _rated_columns(row: Row, questions: Iterable[str]) -> dict[str, str]:
    """Return the response's column for each question such as `rating_1`; {} unless every response has one."""
    responses = numbered(row)
    ratings = numbered(questions, ("rating", "score", "quality"))
    if ratings.keys() != responses.keys():
        return {}
    return {question: responses[suffix] for suffix, question in ratings.items()}


def _answer(rater: str, question: str, value: Any, row: Row) -> Answer:
    """Return one submitted value as an Answer: explicit ranks, an ordered list of the responses, or a choice."""
    if isinstance(value, dict) and isinstance(value.get("value"), list) and isinstance(value.get("rank"), list):
        value = [{"value": key, "rank": rank} for key, rank in zip(value["value"], value["rank"], strict=False)]
    if not isinstance(value, list):
        return Answer(rater, question, "choice", [value])
    if all(isinstance(item, dict) and "rank" in item for item in value):
        return Answer(rater, question, "ranks", {cells.name(item.get("value")): item["rank"] for item in value})
    if len(value) >= max(len(numbered(row)), 2) and all(isinstance(key, str) and _column_of(key, row) for key in value):
        return Answer(rater, question, "order", {key: place for place, key in enumerate(value)})
    return Answer(rater, question, "choice", value)


def _column_of(key: str, row: Row) -> str | None:
    """Return the column that a ranking's option stands for: the one of its name, else the response of its number."""
    return find(key, tuple(row)) or numbered(row).get(suffix_of(key))


def _response_columns(row: Row, keys: list[str]) -> list[str]:
    columns = (_column_of(key, row) for key in keys)
    return [column for column in columns if column]


def _ranked_responses(row: Row, keys: list[str]) -> dict[str, Any]:
    """Return the ranked responses by key, in column order, so that no rater's ranking decides which is A."""
    key_of = {_column_of(key, row): key for key in keys}
    return {key_of[name]: cell for name, cell in row.items() if name in key_of and cell is not None}


def _lists_answers(cell: Any) -> bool:
    """Return whether the cell is a list of answers with a `user_id` and a `value`, as in version 1."""
    return isinstance(cell, list) and any({"user_id", "value"} <= item.keys() for item in cells.objects(cell))


def _has_answers(name: str, cell: Any) -> bool:
    return name in ("fields", "responses") or _FLAT in name or _lists_answers(cell)


def _recognises(row: Row) -> bool:
    is_nested = isinstance(row.get("fields"), dict) and isinstance(row.get("responses"), dict)
    return is_nested or any(name.endswith(f"{_FLAT}.users") or _lists_answers(cell) for name, cell in row.items())


def _fields(row: Row) -> Row:
    if isinstance(row.get("fields"), dict):
        return row | row["fields"]
    return row


TOOL = Tool(
    name="argilla",
    recognises=_recognises,
    fields=_fields,
    answers=_answers,
    responses=_ranked_responses,
    response_columns=_response_columns,
    has_answers=_has_answers,
    metadata=re.compile(
        ".*suggestions?(agent|score|metadata)?|status|vectors|serverid|externalid|(inserted|updated)at"
    ),
    remark="One that is marked as a draft or as discarded is no vote.",
)
