"""The records of a file of generations: responses that are scored one by one, not compared."""

from typing import NamedTuple

from ordray.data import cells
from ordray.data.pairs.pool import identify
from ordray.data.rows import Row
from ordray.data.schema.file_schema import FileSchema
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


def read_responses(row: Row, schema: FileSchema) -> list[Response]:
    """Read a row of generations. Each response gets its own item of any list that has an item per response."""
    assert schema.layout is not None
    roles, layout = schema.roles, schema.layout
    read = {*map(roles.get, ("prompt", "response", "responses")), *layout.reads.get("responses", ())}
    kept = {name: cell for name, cell in row.items() if name not in read and name not in schema.columns.paths}
    holders = {roles[role].partition(".")[0] for role in ("responses", "ranks", "ratings", "models") if role in roles}
    lists = {name: items for name in holders & kept.keys() if isinstance(items := cells.nested(kept[name]), list)}
    responses = []
    for position, pair_texts in enumerate(map(schema.texts, schema.pairs(row))):
        own_items = {name: items[position] for name, items in lists.items() if position < len(items)}
        content, prompt, _ = identify(pair_texts)
        others = kept if "response" in layout.more else {"position": position} | kept | own_items
        responses.append(Response(f"{content:016x}", prompt, *pair_texts[:2], others))
    return responses
