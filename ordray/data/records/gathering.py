"""Gathering of files with a row for each response into a row for each prompt.

The rows are read twice, first to count each prompt's, so that texts are held only until their prompt is complete.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ordray.data import cells, turns
from ordray.data.rows import Row, Rows, hash_of_cells
from ordray.data.schema.layouts.expansion import standing
from ordray.errors import BadRow

REPEATS = "repeated rows"
"""The key under which a merged row counts the rows that judged one of its texts again."""


def gathered(rows: Callable[[], Rows], roles: Mapping[str, str], ranking_columns: Sequence[str]) -> Rows:
    """Yield one merged row for each ranking, with the number of its first row. Bad rows pass through.

    The rows of one ranking are equal in `ranking_columns`, and may lie anywhere in the file. So `rows()` is read twice:
    first to count each ranking's rows, so that texts are held only until it is complete. `roles` has the file's column
    for the response, its rank and so on.
    """
    sizes = Counter(hash_of_cells(row, ranking_columns) for _, row in _checked(rows(), roles) if isinstance(row, dict))
    incomplete: dict[int, list[tuple[int, Row]]] = {}
    for number, row in _checked(rows(), roles):
        if isinstance(row, BadRow):
            yield number, row
            continue
        key = hash_of_cells(row, ranking_columns)
        incomplete.setdefault(key, []).append((number, row))
        if len(incomplete[key]) == sizes[key]:
            numbers, ranking = zip(*incomplete.pop(key), strict=True)
            yield numbers[0], _joined(ranking, roles)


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
        value = cells.nested(row.get(roles[by]))
        if isinstance(value, list):
            raise BadRow(f"{roles[by]} is {cells.shown(value)}, where one number belongs")
        standing(value, by)


def _joined(rows: Sequence[Row], roles: Mapping[str, str]) -> Row:
    """Merge one ranking's rows into a row with lists of responses, ranks, ratings and models.

    `roles` maps "response", "ranks" and so on to the file's columns. A text that several rows rank or rate becomes one
    response, with their mean and the first row's model. The id is dropped, since it may be just the first response's.
    """
    grade_roles = [role for role in ("ranks", "ratings") if role in roles]
    rows_by_response: dict[str | int, list[Row]] = {}
    for place, row in enumerate(rows):
        # `ascii` makes a list of messages hashable. With no ranks or ratings to average, every row stays a response.
        response_key = ascii(row[roles["response"]]) if grade_roles else place
        rows_by_response.setdefault(response_key, []).append(row)

    joined = {name: cell for name, cell in rows[0].items() if name != roles.get("id")}
    for role in roles.keys() & {"response", "models"}:
        column = roles[role]
        joined[column] = [its_rows[0].get(column) for its_rows in rows_by_response.values()]
    for role in grade_roles:
        column = roles[role]
        joined[column] = [_mean([row.get(column) for row in its_rows], role) for its_rows in rows_by_response.values()]
    joined[REPEATS] = len(rows) - len(rows_by_response)
    return joined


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
