"""A row for each response, gathered into a row for each prompt.

The rows are read twice, first to count each prompt's, so that texts are held only until their prompt is complete.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from ordray import hashing
from ordray.pairs import cells, turns
from ordray.pairs.formats.source import BadRow, Row, Rows
from ordray.pairs.ingest.columns import spelling
from ordray.pairs.ingest.rankings.expansion import standing
from ordray.pairs.ingest.unused import is_context

_OF_THE_PROMPT = ("prompt", "input", "system", "history", "context", "tools", "rater", "group", "subset", "split")
_OF_EACH = ("response", "ranks", "ratings", "models")
_NAMES_A_LIST = re.compile(r"(prompt|question|query|ranking|task|list|session|conversation)id|qid")


def ranking_columns(sample: list[Row], roles: Mapping[str, str]) -> list[str]:
    """The columns whose values the rows of one ranking share."""
    names = dict.fromkeys(name for row in sample for name in row)
    keys = [roles[role] for role in _OF_THE_PROMPT if role in roles]
    keys += [name for name in names if _NAMES_A_LIST.fullmatch(spelling(name)) or is_context(name)]
    ids_repeat = "id" in roles and len({(_key(row, keys), str(row.get(roles["id"]))) for row in sample}) < len(sample)
    return [*keys, roles["id"]] if ids_repeat else keys  # else an id is the response's own


def gathered(rows: Callable[[], Rows], roles: Mapping[str, str], keys: Sequence[str]) -> Rows:
    """A row for each ranking, with the number of its first row."""
    left = Counter(_key(row, keys) for _, row in _checked(rows(), roles) if isinstance(row, dict))
    held: dict[int, list[tuple[int, Row]]] = {}
    for number, row in _checked(rows(), roles):
        if isinstance(row, BadRow):
            yield number, row
            continue
        held.setdefault(key := _key(row, keys), []).append((number, row))
        if len(held[key]) == left[key]:
            numbers, found = zip(*held.pop(key), strict=True)
            yield numbers[0], _joined(found, roles)


def _key(row: Row, keys: Sequence[str]) -> int:
    return hashing.key_of(ascii([row.get(name) or "" for name in keys]))


def _checked(rows: Rows, roles: Mapping[str, str]) -> Rows:
    """So that a fault is told with its own row's number."""
    for number, row in rows:
        try:
            if isinstance(row, dict):
                _check(row, roles)
        except BadRow as error:
            row = error
        yield number, row


def _check(row: Row, roles: Mapping[str, str]) -> None:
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
    orders = [roles[by] for by in ("ranks", "ratings") if by in roles]
    judged = {(ascii(row[roles["response"]]), ascii(list(map(row.get, orders)))) for row in rows}
    if len(dict(judged)) < len(judged):
        return BadRow(
            "its prompt has one response twice, judged differently; name the column that tells those rows apart "
            "in data.columns.rater"
        )
    first = {name: cell for name, cell in rows[0].items() if name != roles.get("id")}
    return first | {roles[role]: [row.get(roles[role]) for row in rows] for role in _OF_EACH if role in roles}
