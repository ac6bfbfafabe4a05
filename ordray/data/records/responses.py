"""The records of a file of generations: responses that are scored one by one, not compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ordray.data import cells
from ordray.data.records.record import identify
from ordray.data.records.row_reader import RowReader
from ordray.data.rows import Row
from ordray.data.types import Turns

_OWN_ROLES = ("models", "ranks", "ratings", "gold")


class Response(NamedTuple):
    """A response that is to be scored by itself."""

    id: str
    """The id of the pair that has this response on both sides."""
    prompt_key: int
    prompt: Turns
    response: Turns
    others: Row
    """The other cells of the response's row."""
    by_role: Row
    """The response's own cell for each of `_OWN_ROLES` that the file has."""
    place: str
    """The file and row, as an error names them."""


def responses_in(row: Row, reader: RowReader, place: str) -> list[Response]:
    """Return the responses in one row of a file of generations, each with the row's cells other than its texts.

    If the row lists several responses, each gets its `position`, and its own item of a parallel list such as ratings.
    """
    schema = reader.schema
    assert schema.layout is not None
    text_columns = {schema.roles.get(role) for role in ("prompt", "response", "responses")}
    text_columns.update(schema.layout.reads.get("responses", ()))  # if each response has a column of its own
    text_columns.update(schema.columns.paths)  # the dotted names that the user gave in `data.columns`
    other_cells = {name: cell for name, cell in row.items() if name not in text_columns}
    lists = _lists_by_response(other_cells, schema.roles)
    has_one_response = "response" in schema.layout.more  # the layout reads a single response, not a list

    renamed = reader.by_role(row)
    own_cells = {role: cells.nested(renamed[role]) for role in _OWN_ROLES if role in renamed}

    responses = []
    # The reader knows only pairs, so it gives each response as a pair that has it on both sides.
    for position, pair in enumerate(reader.pairs(row)):
        pair_texts = reader.texts(pair)
        prompt, response, _ = pair_texts
        hashes = identify(pair_texts)
        others = other_cells
        if not has_one_response:
            own_items = {name: items[position] for name, items in lists.items() if position < len(items)}
            others = {"position": position} | other_cells | own_items
        pair_id = f"{hashes.content:016x}"
        by_role = {role: _item(cell, position) for role, cell in own_cells.items()}
        responses.append(Response(pair_id, hashes.prompt, prompt, response, others, by_role, place))
    return responses


def _item(cell: Any, position: int) -> Any:
    """Return a response's item of a list, or None if the list is too short. Any other cell is for all responses."""
    if not isinstance(cell, list):
        return cell
    return cell[position] if position < len(cell) else None


def _lists_by_response(row: Row, roles: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return the row's columns that list something of each response: its rank, its model, or an object of its own."""
    lists = {}
    for role in ("responses", "ranks", "ratings", "models"):
        if role in roles:
            column = roles[role].partition(".")[0]
            items = cells.nested(row.get(column))
            if isinstance(items, list):
                lists[column] = items
    return lists
