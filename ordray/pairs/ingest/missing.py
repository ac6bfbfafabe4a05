"""The error for missing columns, which lists the file's columns and suggests a command with the best guesses."""

import difflib
import itertools
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from ordray.config.data import Reading
from ordray.errors import UserError, redact
from ordray.pairs import cells, messages
from ordray.pairs.formats.data_source import Number
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import Cells, spelling
from ordray.pairs.ingest.label_rules import RECIPE
from ordray.pairs.ingest.layouts import AB, CHOSEN_REJECTED
from ordray.pairs.ingest.records import SCORES

_COLUMNS_SHOWN = 40
_WINNER, _LOSER = re.compile("chosen|good|win|pos|better|prefer|accept"), re.compile("reject|bad|los|neg|worse|dispref")
_METADATA_NAME = re.compile(r"(model|id|name|time|date|status|rater|who|tags|title)s?([ab12xy]|\d*)$|^model[ab12]$")
_SENTENCE = re.compile(r"\w \w.*[.?!]$", re.S)
_HINTS = {
    "prompt": "prompt|question|instruction|problem|query|input|prefix|task|context|plot",
    "label": "label|winner|prefer|choice|accept|vote|verdict|best|better|score",
    "rater": "rater|annotator|worker|who|user|judge",
    "id": "id$|key|pair|item",
}


def no_responses(clues: Clues) -> UserError:
    """Return the error for a file without responses. If only one side is absent, the error names that side."""
    for sides in () if _lacks_header(clues) else (AB, CHOSEN_REJECTED):
        if len(absent := [side for side in sides if not clues.has(side)]) == 1:
            return missing(clues, *absent)
    return missing(clues, *AB, why=" (or chosen and rejected, or a list in responses)")


def missing(clues: Clues, *roles: str, why: str = "") -> UserError:
    """Return the error for a file with no column for `roles`. `why` is appended to its first sentence."""
    leaves: Cells = {}
    for row in clues.rows:
        for name, cell in itertools.chain.from_iterable(itertools.starmap(_leaves, row.items())):
            leaves.setdefault(name, []).append(cell)
    settings = clues.data.model_dump(mode="json", include=set(Reading.model_fields), exclude_defaults=True)
    problem = f"{clues.sample.name} has no column for {' and '.join(roles)}{why}."
    if _lacks_header(clues):
        leaves = {str(place): [name, *leaves.get(name, ())] for place, name in enumerate(clues.cells)}
        settings["header"] = False
        problem += " Its first row looks like data, not like a header."
    to_guess = {"text", "input", *roles, *(CHOSEN_REJECTED if roles == AB else ())}
    taken = {clues.roles[role] for role in clues.roles.keys() - to_guess}
    metadata = [name for name in leaves if clues.tool and clues.tool.is_bookkeeping(name, tuple(clues.cells))]
    guesses = _guess(clues, {name: column for name, column in leaves.items() if name not in (*taken, *metadata)}, roles)
    if "responses" in guesses and clues.data.list_order is None:
        settings["list_order"] = "unordered"
    section = clues.columns.key.removeprefix("data.")
    settings |= {f"{section}.{role}": name for role, name in (settings.pop(section, {}) | guesses).items()}
    words = [f"data.{key}={_as_argument(value)}" for key, value in settings.items() if value != []]
    listing = "".join(f"\n  {name[:60]}: {cells.shown(leaves[name][0])}" for name in list(leaves)[:_COLUMNS_SHOWN])
    return UserError(
        f"{problem} Its columns, each with a sample:{listing}\nSay which to use. Check this guess:\n"
        f"  {redact(shlex.join(['ordray', 'inspect', *words]))}\n{RECIPE}"
    )


def _as_argument(value: object) -> str:
    """Format a setting's value as it would be typed on the command line."""
    is_plain = isinstance(value, str) and not value.startswith(("[", "{", '"', "'")) and value != "null"
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)


def _leaves(name: str, cell: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) for the non-empty values in a cell. Messages, or a list of texts, are one value."""
    cell = cells.nested(cell, "[{")
    if isinstance(cell, dict) and depth and not messages.is_message(cell):
        for key, inner in cell.items():
            yield from _leaves(f"{name}.{key}", inner, depth - 1)
    elif isinstance(cell, list) and depth and cell and isinstance(cell[0], dict) and not messages.is_message(cell[0]):
        for place, inner in enumerate(cell[:2]):
            yield from _leaves(f"{name}.{place}", inner, depth - 1)
    elif cell not in (None, "", []):
        yield name, cell


def _lacks_header(clues: Clues) -> bool:
    """Return whether a table's first row looks like data and not like a header.

    It does if none of its names is a known one, and some name is a sentence, or a label above more labels.
    """

    def is_data(name: str) -> bool:
        are_labels = all(_is_label(clues, cell) for cell in (name, *clues.cells[name]))
        return not re.fullmatch(_HINTS["label"], spelling(name)) if are_labels else bool(_SENTENCE.search(name))

    is_table = clues.sample.format in ("csv", "tsv", "xlsx") and clues.data.header
    is_known = any(len(spelling(name)) > 1 and clues.columns.is_column(name) for name in clues.cells)
    return is_table and clues.columns.key == "data.columns" and not is_known and any(map(is_data, clues.cells))


def _is_label(clues: Clues, cell: Any) -> bool:
    """Return whether the cell could be a label: a number, a boolean or a known phrase."""
    if isinstance(cell, list | dict):
        return False
    return isinstance(cell, Number | bool) or cells.as_number(str(cell)) is not None or clues.labels.knows(str(cell))


def _guess(clues: Clues, free: Cells, wanted: tuple[str, ...]) -> dict[str, str]:
    """Guess a column in `free` for each wanted role, with `NAME` as the placeholder where there is no guess.

    If the responses are wanted, also guess the prompt, the label or scores, and the rater.
    """
    labels = [name for name in free if all(_is_label(clues, cell) for cell in free[name])]
    varied = [name for name in free if len(free[name]) == 1 or len(set(map(str, free[name]))) > 1]
    texts = [name for name in varied if name not in labels and not _METADATA_NAME.search(spelling(name))]

    def hinted(role: str, names: list[str]) -> list[str]:
        return [name for name in names if re.search(_HINTS[role], spelling(name))]

    in_words = [name for name in labels if any(clues.labels.knows(str(cell)) for cell in free[name])]
    labels = in_words or hinted("label", labels) or [name for name in labels if name.isdigit()][::-1]
    if wanted != AB:
        known = {"id": hinted("id", list(free)), "vote": labels, "prompt": hinted("prompt", texts)}
        return {role: next(iter(known.get(role, []) or (texts if role != "id" else [])), "NAME") for role in wanted}

    def fit(names: tuple[str, str]) -> tuple[bool, int]:
        """Return a sort key for how much two columns look like responses: similar names, then long texts."""
        a, b = map(spelling, names)
        is_alike = not names[0].isdigit() and difflib.SequenceMatcher(None, a, b).ratio() > 0.6
        return is_alike, min(sum(len(str(cell)) for cell in free[name]) for name in names) if is_alike else 0

    prompt = [] if clues.has("prompt") else hinted("prompt", texts)[:1]
    texts = [name for name in texts if name not in prompt]
    lists = [name for name in texts if isinstance(first := free[name][0], list) and isinstance(first[0], str)]
    sides = max(list(itertools.combinations(texts, 2))[::-1], key=fit, default=())  # the last one wins a tie
    if sides and _LOSER.search(spelling(sides[0])) and _WINNER.search(spelling(sides[1])):
        sides = sides[::-1]
    if lists or len(texts) == 1:
        guesses = {"responses": lists[0]} if lists else {"response": texts[0]}
    elif sides and _WINNER.search(spelling(sides[0])) and _LOSER.search(spelling(sides[1])):
        guesses = dict(zip(CHOSEN_REJECTED, sides, strict=True))
    else:
        guesses = dict(zip(AB, sides or ("NAME", "NAME"), strict=True))
        scores = {role: name for role in SCORES for name in free if spelling(name).endswith(spelling(role))}
        guesses |= scores if len(scores) == 2 else {"label": labels[0]} if labels and not clues.has_labels else {}
        raters = [] if clues.has("rater") else hinted("rater", [name for name in free if name not in labels])
        guesses |= {"rater": raters[0]} if raters else {}
    prompt = prompt or [name for name in texts[::-1] if name not in guesses.values() and not clues.has("prompt")]
    return ({"prompt": prompt[0]} if prompt else {}) | guesses
