"""Corrections to the roles of the columns that do not hold what their names suggest.

Each function returns the roles that it changes: to another column, or to None for no column.
"""

from collections.abc import Callable
from typing import Any

from ordray.data import cells, messages
from ordray.data.schema.columns import history
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.roles import AB, CHOSEN_REJECTED, SCORES, spelling
from ordray.data.schema.columns.unused import is_list_of_texts
from ordray.errors import BadRow

Corrections = dict[str, str | None]

_HELPSTEER_COLUMNS = {"overall_preference": ["context", "response1"], "preference_strength": ["prompt", "response_1"]}
"""For the column of strengths in HelpSteer 3 and 2, the columns of its prompt and its first response."""


def with_implied_roles(clues: Clues) -> Clues:
    """Return the clues with every correction made. Raise UserError if the user named a column that is not there."""
    clues.columns.require_chosen(tuple(clues.cells), clues.sample.name)
    corrections: Corrections = {}
    for correct in (_own_weights, _misnamed, _context, _shp, _chosen_as_label, _listed_votes, _strength_as_label):
        corrections |= correct(clues)
    return clues.with_roles(corrections)


def _own_weights(clues: Clues) -> Corrections:
    """Read `weight` without being asked only in a file that ordray wrote.

    Beside `metric_weight` it is the weight in the loss alone, which includes that of the pair's source.
    """
    if "weight" not in clues.cells or "weight" in clues.columns.chosen:
        return {}
    if "metric_weight" in clues.cells:
        return {"weight": "metric_weight", "loss_weight": "weight"}
    if clues.sample.stamp:
        return {"weight": "weight"}
    return {}


def _context(clues: Clues) -> Corrections:
    """Read a `context` of earlier turns as the history, and leave out one that holds no text, such as an object."""
    filled = [cell for cell in clues.filled("context") if not cells.is_empty(cell)]
    if not filled or "context" in clues.named:
        return {}
    if any(map(_is_history, filled)) and not clues.has("history"):
        return {"history": clues.roles["context"], "context": None}
    if not any(isinstance(cell, str) or is_list_of_texts(cell) for cell in filled):
        return {"context": None}
    return {}


def _misnamed(clues: Clues) -> Corrections:
    """Take its role from a `gold`, `history`, `tools` or `turn` column whose cells hold something else."""
    corrections: Corrections = {}
    gold = [str(cell).strip() for cell in clues.filled("gold") if not cells.is_missing(cell)]
    if gold and not any(_may_be_label(word, clues.labels) for word in gold):
        corrections["gold"] = None  # a reference answer
    for role, fits in (("history", _is_history), ("tools", _are_tools)):
        filled = [cell for cell in clues.filled(role) if not cells.is_empty(cell)]
        if filled and not any(map(fits, filled)):
            corrections[role] = None
    if clues.has("turn"):
        is_mt_bench = "question_id" in clues.cells and min(cells.numbers(clues.filled("turn")), default=1) >= 1
        if not is_mt_bench:
            corrections["turn"] = None
    return corrections


def _shp(clues: Clues) -> Corrections:
    """Read SHP's `history` as the prompt, and leave out its scores, which are counts of upvotes."""
    if clues.has("response_a") or not {"human_ref_A", "human_ref_B", "history"} <= clues.cells.keys():
        return {}
    texts: Corrections = {"prompt": "history", "response_a": "human_ref_A", "response_b": "human_ref_B"}
    return texts | dict.fromkeys(("history", *SCORES))


def _chosen_as_label(clues: Clues) -> Corrections:
    """Read `chosen` as the label if, beside responses A and B, it mostly holds the name of a side."""
    if not clues.has(*AB, "chosen") or clues.has_labels:
        return {}
    picks = [cell for side in CHOSEN_REJECTED for cell in clues.filled(side) if not cells.is_missing(cell)]
    known = sum(isinstance(cell, str) and clues.labels.knows(cell) for cell in picks)
    needed_share = 0.9 if clues.has("rejected") else 0.5
    if known > needed_share * len(picks):
        return {"label": clues.roles["chosen"], "chosen": None}
    return {}


def _listed_votes(clues: Clues) -> Corrections:
    """Return the columns that list each row's votes and raters, as {"vote": column, "rater": column}; {} if none do.

    A list named `labels` may have an item for each response, so it counts as votes only beside a list of raters. It
    then stops being the "label" column, which None says. A column that the user has assigned is left alone.
    """
    first_cells = {name: cells.nested(filled[0]) for name, filled in clues.cells.items() if filled}
    lists = {spelling(name): name for name, cell in first_cells.items() if isinstance(cell, list)}
    raters = [lists[name] for name in ("raters", "annotators", "workers", "labelers") if name in lists]
    votes = lists.get("votes")
    if raters and not votes:
        votes = lists.get("labels")
    if not votes or clues.has("vote") or votes in clues.columns.chosen.values():
        return {}
    corrections: Corrections = {"vote": votes}
    if raters:
        corrections["rater"] = raters[0]
    if clues.roles.get("label") == votes:
        corrections["label"] = None
    return corrections


def _strength_as_label(clues: Clues) -> Corrections:
    """Read a column that is named like HelpSteer's strength as a plain label, unless the file is HelpSteer's."""
    if clues.has_labels or clues.has("chosen"):
        return {}
    corrections: Corrections = {}
    has_its_votes = clues.has("individual_preference") or clues.has("all_preferences_unprocessed")
    for strength, its_names in _HELPSTEER_COLUMNS.items():
        if not clues.has(strength):
            continue
        has_its_names = [clues.roles.get("prompt"), clues.roles.get("response_a")] == its_names
        goes_below_zero = min(cells.numbers(clues.filled(strength)), default=0) < 0
        is_helpsteer = has_its_votes or has_its_names or goes_below_zero
        if clues.labels.is_told or not is_helpsteer:
            corrections["label"] = clues.roles[strength]
    return corrections


def _may_be_label(word: str, rules: LabelRules) -> bool:
    return cells.as_number(word) is not None or rules.knows(word) or word.lower() in ("true", "false")


def _is_history(cell: Any) -> bool:
    return history.is_list_of_twos(cells.nested(cell)) or _can_read(history.read, cell)


def _are_tools(cell: Any) -> bool:
    return _can_read(messages.offer, cell)


def _can_read(reader: Callable[[Any], object], cell: Any) -> bool:
    try:
        reader(cell)
    except BadRow:
        return False
    return True
