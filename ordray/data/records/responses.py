"""The records of a file of generations: responses that are scored one by one, not compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ordray.data import cells
from ordray.data.records.record import identify
from ordray.data.records.row_reader import RowReader
from ordray.data.rows import Row
from ordray.data.types import Turns


class Response(NamedTuple):
    """A response that is to be scored by itself."""

    id: str
    """The id of the pair that has this response on both sides."""
    prompt_key: int
    prompt: Turns
    response: Turns
    others: Row
    """The other cells of the response's row."""


def responses_in(row: Row, reader: RowReader) -> list[Response]:
    """Read a row of generations. Each response gets its own item of any list that has an item per response."""
    schema = reader.schema
    assert schema.layout is not None
    text_columns = {schema.roles.get(role) for role in ("prompt", "response", "responses")}
    text_columns.update(schema.layout.reads.get("responses", ()), schema.columns.paths)
    other_cells = {name: cell for name, cell in row.items() if name not in text_columns}
    lists = _lists_by_response(other_cells, schema.roles)
    has_one_response = "response" in schema.layout.more

    responses = []
    for position, pair in enumerate(reader.pairs(row)):  # each response is paired with itself
        pair_texts = reader.texts(pair)
        prompt, response, _ = pair_texts
        identity = identify(pair_texts)
        others = other_cells
        if not has_one_response:
            own_items = {name: items[position] for name, items in lists.items() if position < len(items)}
            others = {"position": position} | other_cells | own_items
        responses.append(Response(f"{identity.content:016x}", identity.prompt, prompt, response, others))
    return responses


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
