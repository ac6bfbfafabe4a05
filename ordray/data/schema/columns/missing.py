"""The errors for unknown columns. They list the file's columns with a sample of each, and the keys to set."""

from collections.abc import Iterator
from typing import Any

from ordray.data import cells, messages
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_rules import RECIPE
from ordray.data.schema.columns.roles import AB, CHOSEN_REJECTED, spelling
from ordray.errors import UserError

_COLUMNS_SHOWN = 100
_SHAPES = {
    "two responses and a label": ("prompt", *AB, "label"),
    "a better and a worse response": ("prompt", *CHOSEN_REJECTED),
    "a list of responses": ("prompt", "responses", "ratings"),
    "one response": ("prompt", "response", "ratings"),
    "a vote and no texts": ("id", "rater", "vote"),
}


def no_responses(clues: Clues) -> UserError:
    """Return the error for a file without responses. If only one side is absent, the error names that side."""
    for sides in (AB, CHOSEN_REJECTED):
        absent = [side for side in sides if not clues.has(side)]
        if len(absent) == 1 and not _may_lack_header(clues):
            return missing(clues, *absent)
    lines = ["Name the columns, by what a row holds:"]
    for shape, roles in _SHAPES.items():
        lines.append(f"  {shape}: {_keys(clues, [role for role in roles if role not in clues.named])}")
    lines.append("Labels and ratings are optional. Where the lowest number is best, set ranks in place of ratings.")
    problem = "has no column for response_a and response_b (or chosen and rejected, or a list in responses)"
    return unknown_columns(clues, problem, "\n".join(lines))


def missing(clues: Clues, *roles: str, why: str = "") -> UserError:
    """Return the error for a file with no column for `roles`. `why` is appended to its first sentence."""
    return unknown_columns(clues, f"has no column for {' and '.join(roles)}{why}", f"Set {_keys(clues, list(roles))}.")


def unknown_columns(clues: Clues, problem: str, fix: str) -> UserError:
    """Return an error that states the file's `problem`, lists its columns, and then gives the `fix`.

    `clues` holds the file's first rows. Hints on nested lists and on a missing header follow where they may apply.
    """
    samples = _samples(clues)
    lines = [f"{clues.sample.name} {problem}. Its columns, each with a sample:"]
    for name in list(samples)[:_COLUMNS_SHOWN]:
        on_one_line = " ".join(name.split())
        lines.append(f"  {on_one_line[:80]}: {cells.shown(samples[name])}")
    if len(samples) > _COLUMNS_SHOWN:
        lines.append(f"  and {len(samples) - _COLUMNS_SHOWN:,} more")
    lines.append(fix)
    has_list_of_objects = any(isinstance(sample, list) and "." in name for name, sample in samples.items())
    if has_list_of_objects:
        lines.append("In a list, LIST.KEY is that key of every item, and LIST.0.KEY that of the first.")
    if _may_lack_header(clues):
        lines.append("If its first row is data, set data.header=false. The columns are then named 0, 1, 2 and so on.")
        if clues.sample.format != "xlsx":
            lines.append("If these columns are cut in the wrong places, set data.separator.")
    return UserError("\n".join([*lines, RECIPE]))


def _may_lack_header(clues: Clues) -> bool:
    """Return whether the file is a table of pairs with no known column name. A lone letter may be a vote."""
    is_table = clues.sample.format in ("csv", "tsv", "xlsx") and clues.data.header
    has_known_name = any(len(spelling(name)) > 1 for name in clues.roles.values())
    return is_table and clues.columns.key == "data.columns" and not has_known_name


def _keys(clues: Clues, roles: list[str]) -> str:
    return " ".join(f"{clues.columns.key}.{role}=NAME" for role in roles)


def _samples(clues: Clues) -> dict[str, Any]:
    """Return the first filled value of each column, or of each dotted name inside it; "" for an empty column."""
    samples: dict[str, Any] = {}
    for column, filled in clues.cells.items():
        if not filled:
            samples[column] = ""
        for cell in filled:
            for name, value in _leaves(column, cell):
                if samples.get(name) in (None, "", []):
                    samples[name] = value
    return samples


def _leaves(name: str, cell: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) for the values in a cell. Messages, or a list of texts, are one value."""
    cell = cells.nested(cell, "[{")
    if depth and _is_object(cell):
        for key, inner in cell.items():
            yield from _leaves(f"{name}.{key}", inner, depth - 1)
    elif depth and isinstance(cell, list) and cell and all(map(_is_object, cell)):
        for key in cell[0]:
            yield from _leaves(f"{name}.{key}", [item.get(key) for item in cell], depth - 1)
    else:
        yield name, cell


def _is_object(value: Any) -> bool:
    """Return whether the value is a dict with keys, other than a chat message."""
    return isinstance(value, dict) and bool(value) and not messages.is_message(value)
