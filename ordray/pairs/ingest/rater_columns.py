"""Finding the columns that each hold one rater's votes."""

import re

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import find

_RATER_NAME = re.compile(r"(rater|annotator|vote(?!s)|label|labell?er|judge|worker|reviewer|r(?=\d))[\W_]*\w+", re.I)
_RATER_METADATA = re.compile(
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
    """Return the columns that each hold one rater's votes.

    The user's data.rater_columns win. Otherwise, if the file has no vote, label or rater column, pick the unused
    columns that are named like a rater or hold labels in words. Raise UserError if those look like different questions.
    """
    file, names = clues.sample.name, tuple(clues.cells)
    for requested in clues.columns.raters:
        if find(requested, names) is None:
            raise UserError(f"{file} has no column {requested} (data.rater_columns). {suggestion(requested, names)}")
    if clues.columns.raters or not {"vote", "label", "rater"}.isdisjoint([*clues.roles, *clues.columns.chosen]):
        return [name for requested in clues.columns.raters if (name := find(requested, names))]
    candidates = []
    for name, column in clues.cells.items():
        if name in clues.roles.values():
            continue
        filled = ["..." if isinstance(cell, list | dict) else cells.name(cell) for cell in column]
        filled = [cell for cell in filled if cell.lower() not in cells.MISSING]
        words = sum(map(clues.labels.knows, filled))
        numbers = sum(cells.as_number(cell) is not None for cell in filled)
        is_rater_name = _RATER_NAME.match(name) and not _RATER_METADATA.search(name)
        holds_votes = 2 * (words + numbers) >= len(filled) if is_rater_name else 2 * words > len(filled)
        if holds_votes and not name.lower().startswith("rank"):  # `rank_1` may name the best response
            candidates.append(name)
    if len({tuple(_CRITERION.findall(name.lower())) for name in candidates}) > 1:
        raise UserError(
            f"In {file}, {', '.join(candidates)} look like different questions, not like raters. Say which is the "
            f"preference: {clues.columns.key}.label=NAME. If they are raters, list them in data.rater_columns."
        )
    # A lone column of A and B under some other name may be anything, such as the side shown first.
    return candidates if len(candidates) > 1 or any(map(_RATER_NAME.match, candidates)) else []
