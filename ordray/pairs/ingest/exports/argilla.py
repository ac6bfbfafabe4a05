"""Argilla's records: nested or flattened from version 2, and version 1's data sets."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest.columns import find
from ordray.pairs.ingest.exports.answers import Answer, Tool
from ordray.pairs.ingest.rankings.columns import mark_of, numbered
from ordray.pairs.ingest.rankings.expansion import standing

_FLAT = ".responses"


def _responses_by_question(row: Row) -> dict[str, list[Row]]:
    """Argilla's word for answers. Each has a `user_id`, a `value` and perhaps a `status`."""
    if isinstance(nested := row.get("responses"), dict):
        return {question: cells.records(each, question) for question, each in nested.items()}
    found = {name: cells.objects(cell) for name, cell in row.items() if _lists_answers(cell)}
    for name in filter(lambda name: name.endswith(_FLAT), row):
        values = cells.nested(row[name]) or []
        users, states = (
            cells.nested(row.get(f"{name}.{part}")) or [None] * len(values) for part in ("users", "status")
        )
        if not all(isinstance(column, list) and len(column) == len(values) for column in (values, users, states)):
            raise BadRow(f"{name} and its users are not lists of one length")
        listed = zip(users, values, states, strict=True)
        found[name.removesuffix(_FLAT)] = [
            {"user_id": user, "value": value, "status": state} for user, value, state in listed
        ]
    return found


def _answers(row: Row) -> Iterator[Answer]:
    questions = _responses_by_question(row)
    fields, rated = numbered(row), numbered(questions, ("rating", "score", "quality"))
    ratings: dict[str, dict[str, float]] = defaultdict(dict)
    for question, responses in questions.items():
        for response in responses:
            rater, value = cells.name(response.get("user_id")), response.get("value")
            if cells.name(response.get("status")).lower() not in ("", "submitted") or value in (None, "", []):
                continue
            if question in rated.values() and rated.keys() == fields.keys():
                ratings[rater][fields[next(mark for mark in rated if rated[mark] == question)]] = standing(
                    value, "ratings"
                )
            else:
                yield _answer(rater, question, value, row)
    for rater, standings in ratings.items():
        yield Answer(
            rater, "ratings", "ranks", {name: value - min(standings.values()) for name, value in standings.items()}
        )


def _answer(rater: str, question: str, value: Any, row: Row) -> Answer:
    if isinstance(value, dict) and isinstance(value.get("value"), list) and isinstance(value.get("rank"), list):
        value = [{"value": key, "rank": rank} for key, rank in zip(value["value"], value["rank"], strict=False)]
    if not isinstance(value, list):
        return Answer(rater, question, "choice", [value])
    if all(isinstance(item, dict) and "rank" in item for item in value):
        return Answer(rater, question, "ranks", {cells.name(item.get("value")): item["rank"] for item in value})
    if len(value) >= max(len(numbered(row)), 2) and all(isinstance(key, str) and _field(key, row) for key in value):
        return Answer(rater, question, "order", {key: place for place, key in enumerate(value)})
    return Answer(rater, question, "choice", value)


def _field(key: str, row: Row) -> str | None:
    """That an option of a ranking stands for: the one of its name, else the response with its number."""
    return find(key, tuple(row)) or numbered(row).get(mark_of(key))


def _holders(row: Row, keys: list[str]) -> list[str]:
    return [field for key in keys if (field := _field(key, row))]


def _ranked(row: Row, keys: list[str]) -> dict[str, Any]:
    """In the order of the fields, so that no rater's ranking decides which response is A."""
    key_of = {_field(key, row): key for key in keys}
    return {key_of[name]: cell for name, cell in row.items() if name in key_of and cell is not None}


def _lists_answers(cell: Any) -> bool:
    return isinstance(cell, list) and any({"user_id", "value"} <= item.keys() for item in cells.objects(cell))


def _is_own(name: str, cell: Any) -> bool:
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
    _ranked,
    _holders,
    _is_own,
    re.compile(".*suggestions?(agent|score|metadata)?|status|vectors|serverid|externalid|(inserted|updated)at"),
    "One that is marked as a draft or as discarded is no vote.",
)
