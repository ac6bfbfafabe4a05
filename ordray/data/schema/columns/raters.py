"""Finding the columns that each hold one rater's votes. Only a column's name, or the user, says that it does."""

import re

from ordray.data import cells
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.missing import unknown_columns
from ordray.data.schema.columns.roles import find, spelling
from ordray.errors import UserError, suggestion

_PERSON = "rater|annotator|labell?er|judge|worker|reviewer"
_NUMBERED_RATER = re.compile(
    rf"(({_PERSON})(\d+|[a-h])|(vote|label|r)\d+)(label|vote|choice|pref|preference|winner|verdict|index)?"
)
_NAMED_LIKE_VOTES = re.compile(rf"({_PERSON}|vote(?!s)|label|r(?=\d)).")
_RATER_METADATA = re.compile(
    r"((?<![a-z])(id|count|confidence|time|seconds|agreement|mean|total|model|age|skill|trust|duration)"
    r"|weight|reliability|experience)s?$",
    re.I,
)


def rater_columns(clues: Clues) -> list[str]:
    """Return the columns that each hold one rater's votes.

    They are those in data.rater_columns, or else those named like `rater_1`. Raise UserError if there are none, yet
    other columns seem to hold the file's labels.
    """
    if clues.columns.raters:
        columns = [_requested_column(clues, requested) for requested in clues.columns.raters]
        return list(filter(None, columns))
    # A vote, label or rater column rules them out, whether it was found in the file or set (even to null) by the user.
    if any(role in clues.roles or role in clues.columns.chosen for role in ("vote", "label", "rater")):
        return []
    # A column such as `rank_1` is left out: it may hold A or B, and so be mistaken for labels.
    free = [name for name in clues.cells if name not in clues.roles.values() and not name.lower().startswith("rank")]
    raters = numbered_raters(clues, free)
    if not raters:
        _refuse_unread_labels(clues, free)
    return raters


def numbered_raters(clues: Clues, names: list[str]) -> list[str]:
    """Return the columns among `names` that are named like `rater_1`, and may hold votes."""
    return [name for name in names if _NUMBERED_RATER.fullmatch(spelling(name)) and _may_hold_votes(clues, name)]


def _requested_column(clues: Clues, requested: str) -> str:
    """Return the file's column for an entry of data.rater_columns. Raise UserError if it has none."""
    names = tuple(clues.cells)
    column = find(requested, names)
    if column is None:
        hint = suggestion(requested, names)
        raise UserError(f"{clues.sample.name} has no column {requested} (data.rater_columns). {hint}")
    return column


def possible_labels(clues: Clues, names: list[str]) -> list[str]:
    """Return the columns among `names` that mostly hold words such as `A` and `tie`, or are named like votes."""

    def holds_label_words(name: str) -> bool:
        words = _filled(clues, name)
        return 2 * sum(map(clues.labels.knows, words)) > len(words)

    def holds_named_votes(name: str) -> bool:
        return _is_named_like_votes(name) and bool(_filled(clues, name)) and _may_hold_votes(clues, name)

    return [name for name in names if holds_label_words(name) or holds_named_votes(name)]


def _refuse_unread_labels(clues: Clues, free: list[str]) -> None:
    """Raise UserError if the `free` columns seem to hold labels, so that the file does not pass for unlabelled.

    They may be raters, an answer key, or answers to different questions. A lone column of A and B under some other
    name is let through, since it may be just the side shown first.
    """
    candidates = possible_labels(clues, free)
    seem_to_be_labels = len(candidates) >= 2 or any(map(_is_named_like_votes, candidates))
    if not seem_to_be_labels:
        return
    key = f"{clues.columns.key}.label"
    raise unknown_columns(
        clues,
        f"may have labels in {', '.join(candidates)}, but does not say what they are",
        f"For the preference, set {key}=NAME. For a column for each rater, set data.rater_columns='[NAME, NAME]'. "
        f"If there are no labels, set {key}=null.",
    )


def _is_named_like_votes(name: str) -> bool:
    return bool(_NAMED_LIKE_VOTES.match(spelling(name))) and not _RATER_METADATA.search(name)


def _may_hold_votes(clues: Clues, name: str) -> bool:
    """Return whether at least half of a column's filled cells are numbers or label words."""
    words = _filled(clues, name)
    return 2 * sum(clues.labels.knows(word) or cells.as_number(word) is not None for word in words) >= len(words)


def _filled(clues: Clues, name: str) -> list[str]:
    """Return a column's sampled cells as text, without those that stand for no value."""
    words = ["..." if isinstance(cell, list | dict) else cells.name(cell) for cell in clues.cells[name]]
    return [word for word in words if word.lower() not in cells.MISSING]
