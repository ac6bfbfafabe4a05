"""Argilla's records: nested or flattened from version 2, and version 1's data sets."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.roles import find
from ordray.data.schema.exports.answers import Answer, Tool
from ordray.data.schema.layouts.expansion import standing
from ordray.data.schema.layouts.rankings import numbered, suffix_of
from ordray.errors import BadRow

_FLAT = ".responses"
"""Suffix of the column that holds a question's answers in a flattened export."""


def _responses_by_question(row: Row) -> dict[str, list[Row]]:
    """Return a record's answers, which Argilla calls responses, by question.

    Each has a `user_id`, a `value` and perhaps a `status`.
    """
    if isinstance(nested := row.get("responses"), dict):
        return {question: cells.records(items, question) for question, items in nested.items()}
    by_question = {name: cells.objects(cell) for name, cell in row.items() if _lists_answers(cell)}
    for name in filter(lambda name: name.endswith(_FLAT), row):
        values = cells.nested(row[name]) or []
        users, states = (
            cells.nested(row.get(f"{name}.{part}")) or [None] * len(values) for part in ("users", "status")
        )
        if not all(isinstance(column, list) and len(column) == len(values) for column in (values, users, states)):
            raise BadRow(f"{name} and its users are not lists of one length")
        answers = zip(users, values, states, strict=True)
        by_question[name.removesuffix(_FLAT)] = [
            {"user_id": user, "value": value, "status": state} for user, value, state in answers
        ]
    return by_question


def _answers(row: Row) -> Iterator[Answer]:
    """Yield a record's submitted answers. A rater's ratings of numbered responses become one answer of ranks."""
    questions = _responses_by_question(row)
    fields, rated = numbered(row), numbered(questions, ("rating", "score", "quality"))
    ratings: dict[str, dict[str, float]] = defaultdict(dict)
    for question, responses in questions.items():
        for response in responses:
            rater, value = cells.name(response.get("user_id")), response.get("value")
            if cells.name(response.get("status")).lower() not in ("", "submitted") or value in (None, "", []):
                continue
            if question in rated.values() and rated.keys() == fields.keys():
                ratings[rater][fields[next(suffix for suffix in rated if rated[suffix] == question)]] = standing(
                    value, "ratings"
                )
            else:
                yield _answer(rater, question, value, row)
    for rater, standings in ratings.items():
        yield Answer(
            rater, "ratings", "ranks", {name: value - min(standings.values()) for name, value in standings.items()}
        )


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
    return [field for key in keys if (field := _column_of(key, row))]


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
    return row | row["fields"] if isinstance(row.get("fields"), dict) else row


TOOL = Tool(
    "argilla",
    _recognises,
    _fields,
    _answers,
    _ranked_responses,
    _response_columns,
    _has_answers,
    re.compile(".*suggestions?(agent|score|metadata)?|status|vectors|serverid|externalid|(inserted|updated)at"),
    "One that is marked as a draft or as discarded is no vote.",
)
