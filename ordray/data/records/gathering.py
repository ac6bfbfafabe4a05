"""Gathering of files with a row for each response into a row for each prompt.

The rows are read twice, first to count each prompt's, so that texts are held only until their prompt is complete.
"""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ordray import hashing
from ordray.data import cells, turns
from ordray.data.rows import Row, Rows
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.columns.unused import is_context
from ordray.data.schema.layouts.expansion import standing
from ordray.errors import BadRow

REPEATS = "repeated rows"
"""The key under which a merged row counts the rows that judged one of its texts again."""

_PROMPT_ROLES = ("prompt", "input", "system", "history", "context", "tools", "rater", "group", "subset", "split")
_RANKING_ID = re.compile(r"(prompt|question|query|ranking|task|list|session|conversation)id|qid")


def ranking_columns(sample: list[Row], roles: Mapping[str, str]) -> list[str]:
    """Return the columns that identify a ranking: all of its rows have the same values in them."""
    names = dict.fromkeys(name for row in sample for name in row)
    keys = [roles[role] for role in _PROMPT_ROLES if role in roles]
    keys += [name for name in names if _RANKING_ID.fullmatch(spelling(name)) or is_context(name)]
    ids_repeat = "id" in roles and len({(_key(row, keys), str(row.get(roles["id"]))) for row in sample}) < len(sample)
    return [*keys, roles["id"]] if ids_repeat else keys  # else an id is the response's own


def gathered(rows: Callable[[], Rows], roles: Mapping[str, str], keys: Sequence[str]) -> Rows:
    """Yield one merged row for each ranking, with the number of its first row. Bad rows pass through."""
    sizes = Counter(_key(row, keys) for _, row in _checked(rows(), roles) if isinstance(row, dict))
    pending: dict[int, list[tuple[int, Row]]] = {}
    for number, row in _checked(rows(), roles):
        if isinstance(row, BadRow):
            yield number, row
            continue
        pending.setdefault(key := _key(row, keys), []).append((number, row))
        if len(pending[key]) == sizes[key]:
            numbers, ranking = zip(*pending.pop(key), strict=True)
            yield numbers[0], _joined(ranking, roles)


def _key(row: Row, keys: Sequence[str]) -> int:
    return hashing.key_of(ascii([row.get(name) or "" for name in keys]))


def _checked(rows: Rows, roles: Mapping[str, str]) -> Rows:
    """Replace each invalid row by a BadRow before merging, so that the error has that row's own number."""
    for number, row in rows:
        try:
            if isinstance(row, dict):
                _check(row, roles)
        except BadRow as error:
            row = error
        yield number, row


def _check(row: Row, roles: Mapping[str, str]) -> None:
    """Raise BadRow unless the row has a prompt, a readable response, and at most one valid rank or rating."""
    if roles["response"] not in row:
        raise BadRow(f"it has no {roles['response']}")
    if row.get(roles["prompt"]) in (None, "", []):
        raise BadRow(f"it has no {roles['prompt']}; each response's row needs its own")
    turns.read(row[roles["response"]], "assistant")
    for by in roles.keys() & {"ranks", "ratings"}:
        if isinstance(value := cells.nested(row.get(roles[by])), list):
            raise BadRow(f"{roles[by]} is {cells.shown(value)}, where one number belongs")
        standing(value, by)


def _joined(rows: Sequence[Row], roles: Mapping[str, str]) -> Row:
    """Merge one ranking's rows into a row with lists of responses, ranks, ratings and models.

    A text that several rows judge is one response, with their mean rank or rating and the first row's model.
    """
    orders = [by for by in ("ranks", "ratings") if by in roles]
    responses: dict[str | int, list[Row]] = {}
    for place, row in enumerate(rows):
        responses.setdefault(ascii(row[roles["response"]]) if orders else place, []).append(row)
    joined = {name: cell for name, cell in rows[0].items() if name != roles.get("id")}
    for role in roles.keys() & {"response", "models"}:
        joined[roles[role]] = [same[0].get(roles[role]) for same in responses.values()]
    for by in orders:
        joined[roles[by]] = [_mean([row.get(roles[by]) for row in same], by) for same in responses.values()]
    return joined | {REPEATS: len(rows) - len(responses)}


def _mean(judgements: list[Any], by: str) -> Any:
    """Return the mean of one text's ranks or ratings, leaving out the empty ones; None if all are."""
    if len(judgements) == 1:
        return judgements[0]
    standings = [standing(cell, by) for cell in judgements]
    known = [value for value in standings if not math.isnan(value)]
    if not known:
        return None
    # Decimals are exact, so that 0.1 and 0.2 tie with another response's 0.15.
    mean = float(statistics.mean(Decimal(str(value)) for value in known))
    return -mean if by == "ratings" else mean
