"""The error for columns that are missing: what the file has instead, and a command with the best guesses."""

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
from ordray.pairs.formats.source import Number
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import Cells, spelling
from ordray.pairs.ingest.labels import RECIPE
from ordray.pairs.ingest.layouts import AB, CHOSEN_REJECTED
from ordray.pairs.ingest.records import SCORES

_SHOWN = 40
_WINNER, _LOSER = re.compile("chosen|good|win|pos|better|prefer|accept"), re.compile("reject|bad|los|neg|worse|dispref")
_NO_TEXT = re.compile(r"(model|id|name|time|date|status|rater|who|tags|title)s?([ab12xy]|\d*)$|^model[ab12]$")
_SENTENCE = re.compile(r"\w \w.*[.?!]$", re.S)
_HINTS = {
    "prompt": "prompt|question|instruction|problem|query|input|prefix|task|context|plot",
    "label": "label|winner|prefer|choice|accept|vote|verdict|best|better|score",
    "rater": "rater|annotator|worker|who|user|judge",
    "id": "id$|key|pair|item",
}


def no_responses(clues: Clues) -> UserError:
    for sides in () if _lacks_header(clues) else (AB, CHOSEN_REJECTED):
        if len(absent := [side for side in sides if not clues.has(side)]) == 1:
            return missing(clues, *absent)
    return missing(clues, *AB, why=" (or chosen and rejected, or a list in responses)")


def missing(clues: Clues, *roles: str, why: str = "") -> UserError:
    found: Cells = {}
    for row in clues.rows:
        for name, cell in itertools.chain.from_iterable(itertools.starmap(_leaves, row.items())):
            found.setdefault(name, []).append(cell)
    settings = clues.data.model_dump(mode="json", include=set(Reading.model_fields), exclude_defaults=True)
    problem = f"{clues.sample.name} has no column for {' and '.join(roles)}{why}."
    if _lacks_header(clues):
        found = {str(place): [name, *found.get(name, ())] for place, name in enumerate(clues.cells)}
        settings, problem = settings | {"header": False}, f"{problem} Its first row looks like data, not like a header."
    to_guess = {"text", "input", *roles, *(CHOSEN_REJECTED if roles == AB else ())}
    taken = {clues.roles[role] for role in clues.roles.keys() - to_guess}
    own = [name for name in found if clues.tool and clues.tool.is_bookkeeping(name, tuple(clues.cells))]
    guesses = _guess(clues, {name: column for name, column in found.items() if name not in (*taken, *own)}, roles)
    if "responses" in guesses and clues.data.list_order is None:
        settings["list_order"] = "unordered"
    section = clues.columns.key.removeprefix("data.")
    settings |= {f"{section}.{role}": name for role, name in (settings.pop(section, {}) | guesses).items()}
    words = [f"data.{key}={_typed(value)}" for key, value in settings.items() if value != []]
    listing = "".join(f"\n  {name[:60]}: {cells.shown(found[name][0])}" for name in list(found)[:_SHOWN])
    return UserError(
        f"{problem} Its columns, each with a sample:{listing}\nSay which to use. Check this guess:\n"
        f"  {redact(shlex.join(['ordray', 'inspect', *words]))}\n{RECIPE}"
    )


def _typed(value: object) -> str:
    is_plain = isinstance(value, str) and not value.startswith(("[", "{", '"', "'")) and value != "null"
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)


def _leaves(name: str, cell: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The filled values in a cell, by their dotted names. Messages, and a list of texts, are one value."""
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
    """No name in a table's first row is a known one, and some name is a sentence, or a label above more labels."""

    def is_data(name: str) -> bool:
        are_labels = all(_is_label(clues, cell) for cell in (name, *clues.cells[name]))
        return not re.fullmatch(_HINTS["label"], spelling(name)) if are_labels else bool(_SENTENCE.search(name))

    is_table = clues.sample.format in ("csv", "tsv", "xlsx") and clues.data.header
    is_known = any(len(spelling(name)) > 1 and clues.columns.is_column(name) for name in clues.cells)
    return is_table and clues.columns.key == "data.columns" and not is_known and any(map(is_data, clues.cells))


def _is_label(clues: Clues, cell: Any) -> bool:
    if isinstance(cell, list | dict):
        return False
    return isinstance(cell, Number | bool) or cells.as_number(str(cell)) is not None or clues.labels.knows(str(cell))


def _guess(clues: Clues, free: Cells, wanted: tuple[str, ...]) -> dict[str, str]:
    """A column for each wanted role, or `NAME`; where responses are wanted, also for the prompt and the label."""
    labels = [name for name in free if all(_is_label(clues, cell) for cell in free[name])]
    varied = [name for name in free if len(free[name]) == 1 or len(set(map(str, free[name]))) > 1]
    texts = [name for name in varied if name not in labels and not _NO_TEXT.search(spelling(name))]

    def hinted(role: str, names: list[str]) -> list[str]:
        return [name for name in names if re.search(_HINTS[role], spelling(name))]

    in_words = [name for name in labels if any(clues.labels.knows(str(cell)) for cell in free[name])]
    labels = in_words or hinted("label", labels) or [name for name in labels if name.isdigit()][::-1]
    if wanted != AB:
        known = {"id": hinted("id", list(free)), "vote": labels, "prompt": hinted("prompt", texts)}
        return {role: next(iter(known.get(role, []) or (texts if role != "id" else [])), "NAME") for role in wanted}

    def fit(names: tuple[str, str]) -> tuple[bool, int]:
        """Responses have similar names, and are long."""
        is_alike = (
            not names[0].isdigit()
            and difflib.SequenceMatcher(None, spelling(names[0]), spelling(names[1])).ratio() > 0.6
        )
        return is_alike, is_alike and min(sum(len(str(cell)) for cell in free[name]) for name in names)

    prompt = [] if clues.has("prompt") else hinted("prompt", texts)[:1]
    texts = [name for name in texts if name not in prompt]
    lists = [name for name in texts if isinstance(first := free[name][0], list) and isinstance(first[0], str)]
    sides = max(list(itertools.combinations(texts, 2))[::-1], key=fit, default=())  # of equals, the last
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
