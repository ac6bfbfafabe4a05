"""Finding the columns that each hold one rater's votes."""

import re

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import find

_RATER = re.compile(r"(rater|annotator|vote(?!s)|label|labell?er|judge|worker|reviewer|r(?=\d))[\W_]*\w+", re.I)
_ABOUT_A_RATER = re.compile(
    r"((?<![a-z])(id|count|confidence|time|seconds|agreement|mean|total|model|age|skill|trust|duration)"
    r"|weight|reliability|experience)s?$",
    re.I,
)
_CRITERION = re.compile(
    r"overall|helpful|harmless|harmful|honest|truthful|factual|correct|accura|relevan|coheren|fluen|concise|verbos"
    r"|complete|creativ|formal|polite|safe|toxic|shorter|longer|clarity|clearer|style(?![a-z])|quality"
    r"|^(?:more|less)[\W_]\w+",
    re.I,
)


def rater_columns(clues: Clues) -> list[str]:
    """Those that the user has listed; else the unused ones that are named like a rater's or hold labels in words."""
    file, names = clues.sample.name, tuple(clues.cells)
    for requested in clues.columns.raters:
        if find(requested, names) is None:
            raise UserError(f"{file} has no column {requested} (data.rater_columns). {suggestion(requested, names)}")
    if clues.columns.raters or not {"vote", "label", "rater"}.isdisjoint([*clues.roles, *clues.columns.chosen]):
        return [name for requested in clues.columns.raters if (name := find(requested, names))]
    found = []
    for name, column in clues.cells.items():
        if name in clues.roles.values():
            continue
        filled = ["..." if isinstance(cell, list | dict) else cells.name(cell) for cell in column]
        filled = [cell for cell in filled if cell.lower() not in cells.MISSING]
        words = sum(map(clues.labels.knows, filled))
        numbers = sum(cells.as_number(cell) is not None for cell in filled)
        named = _RATER.match(name) and not _ABOUT_A_RATER.search(name)
        if 2 * (words + numbers) >= len(filled) if named else 2 * words > len(filled):
            found += [] if name.lower().startswith("rank") else [name]  # `rank_1` may name the best response
    if len({tuple(_CRITERION.findall(name.lower())) for name in found}) > 1:
        raise UserError(
            f"In {file}, {', '.join(found)} look like different questions, not like raters. Say which is the "
            f"preference: {clues.columns.key}.label=NAME. For a column a rater, list them in data.rater_columns."
        )
    # A lone column of A and B under some other name may be anything, such as the side shown first.
    return found if len(found) > 1 or any(map(_RATER.match, found)) else []
