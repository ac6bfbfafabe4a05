"""Gathering of files with a row for each response into a row for each prompt.

The rows are read twice, first to count each prompt's, so that texts are held only until their prompt is complete.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from ordray import hashing
from ordray.errors import BadRow
from ordray.pairs import cells, turns
from ordray.pairs.formats.data_source import Row, Rows
from ordray.pairs.ingest.columns import spelling
from ordray.pairs.ingest.rankings.expansion import standing
from ordray.pairs.ingest.unused import is_context

_PROMPT_ROLES = ("prompt", "input", "system", "history", "context", "tools", "rater", "group", "subset", "split")
_RESPONSE_ROLES = ("response", "ranks", "ratings", "models")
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
    if not row.get(roles["prompt"]):
        raise BadRow(f"it has no {roles['prompt']}; each response's row needs its own")
    turns.read(row[roles["response"]], "assistant")
    for by in roles.keys() & {"ranks", "ratings"}:
        if isinstance(value := cells.nested(row.get(roles[by])), list):
            raise BadRow(f"{roles[by]} is {cells.shown(value)}, where one number belongs")
        standing(value, by)


def _joined(rows: Sequence[Row], roles: Mapping[str, str]) -> Row | BadRow:
    """Merge one ranking's rows into a row with lists of responses, ranks, ratings and models.

    Return a BadRow if one response appears twice with different judgements.
    """
    orders = [roles[by] for by in ("ranks", "ratings") if by in roles]
    judged = {(ascii(row[roles["response"]]), ascii(list(map(row.get, orders)))) for row in rows}
    if len(dict(judged)) < len(judged):
        return BadRow(
            "its prompt has one response twice, judged differently; name the column that tells those rows apart "
            "in data.columns.rater"
        )
    first = {name: cell for name, cell in rows[0].items() if name != roles.get("id")}
    return first | {roles[role]: [row.get(roles[role]) for row in rows] for role in _RESPONSE_ROLES if role in roles}
