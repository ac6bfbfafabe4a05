"""The layouts whose rows hold two responses, A and B, with a label or votes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.columns.roles import AB
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layout import Judgement, Layout, no_judgement, read_label
from ordray.errors import BadRow

_WINNERS = ("winner_model_a", "winner_model_b", "winner_tie")
_WORKERS = ("normal_worker_annotations", "expert_worker_annotations")
_HELPSTEER_2 = ("preference_strength", "all_preferences_unprocessed")
_HELPSTEER_3 = ("overall_preference", "individual_preference")
_STRENGTH_NOTE = "Read -3 (response 1 is much better) as 1, 0 as 0.5 and 3 as 0, in equal steps."


def _kaggle_flags(row: Row, read: LabelReader) -> Judgement:
    """Read the label from the one-hot winner columns of Kaggle's Chatbot Arena data."""
    flags = [cells.name(row.get(column)).lower() for column in _WINNERS]
    raised = [label for label, flag in zip((1.0, 0.0, 0.5), flags, strict=True) if flag in ("1", "1.0", "true")]
    if len(raised) != 1:
        raise BadRow("exactly one of winner_model_a, winner_model_b and winner_tie must be 1")
    return raised[0], []


def _strength(cell: Any) -> float | None:
    """Convert HelpSteer's -3 (response 1 is much better) to 3 into a label from 1 to 0.

    Return None for an empty cell, or for -100, which says that neither response is valid.
    """
    strength = cells.number(cell, "the preference")
    if math.isnan(strength) or strength == -100:
        return None
    if abs(strength) > 3:
        raise BadRow(f"the preference {strength:g} is outside -3 to 3")
    return (3 - strength) / 6


def _helpsteer(overall: str, individual: str, key: str) -> Callable[[Row, LabelReader], Judgement]:
    """Return a reader of HelpSteer's overall strength, and of the strength under `key` in each individual vote."""

    def judgement(row: Row, read: LabelReader) -> Judgement:
        votes = [("", _strength(vote.get(key))) for vote in cells.records(row.get(individual), individual)]
        return _strength(row.get(overall)), votes

    return judgement


def _multipref_votes(row: Row, read: LabelReader) -> Judgement:
    """Read the votes of MultiPref's normal and expert workers. Its rows have no label of their own."""
    votes = [vote for column in _WORKERS for vote in cells.records(row.get(column), column)]
    return None, [(cells.name(vote.get("evaluator")), read(vote.get("overall_pref"))) for vote in votes]


def _counted_from(first: int, column: str) -> Callable[[Row, LabelReader], Judgement]:
    """Return a reader of a column that holds the winner's number: `first` for A, and `first + 1` for B.

    A judge that is unsure gives a number in between, which becomes a soft label.
    """

    def judgement(row: Row, read: LabelReader) -> Judgement:
        winner = cells.number(row.get(column), "the winner")
        if math.isnan(winner):
            return None, []
        if not first <= winner <= first + 1:
            raise BadRow(f"the winner {winner:g} is outside {first} to {first + 1}")
        return round(first + 1 - winner, 12), []

    return judgement


def _one_for_a(row: Row, read: LabelReader) -> Judgement:
    """Read a label column in which 1 means that A is better and 0 that B is."""
    label, _ = _counted_from(0, "label")(row, read)
    if label is None:
        return None, []
    return 1 - label, []


def _unlabelled_with(*roles: str) -> Callable[[Clues], bool]:
    """Return a predicate for files with responses A and B, no label or vote column, and any of these roles."""
    return lambda clues: clues.has(*AB) and not clues.has_labels and any(map(clues.has, roles))


def _has_names(clues: Clues, *names: str) -> bool:
    """Return whether the prompt, A, B and label columns have exactly these names, and no label setting is given."""
    is_configured = clues.labels.is_told or not clues.named.isdisjoint(("label", "vote"))
    return not is_configured and tuple(map(clues.roles.get, ("prompt", *AB, "label"))) == names


def _is_alpacaeval(clues: Clues) -> bool:
    """Return whether the file has AlpacaEval's column names, and preferences from 1 to 2."""
    winners = cells.numbers([cell for cell in clues.filled("label") if not cells.is_missing(cell)])
    counts_from_one = bool(winners) and min(winners) >= 1 and 1 < max(winners) <= 2
    return counts_from_one and _has_names(clues, "instruction", "output_1", "output_2", "preference")


HELPSTEER_2 = Layout(
    "helpsteer2",
    sides=AB,
    texts=texts.helpsteer,
    judgement=_helpsteer(*_HELPSTEER_2, key="strength"),
    labels=_STRENGTH_NOTE,
    more=_HELPSTEER_2,
    matches=_unlabelled_with("preference_strength"),
)
HELPSTEER_3 = Layout(
    "helpsteer3",
    sides=AB,
    texts=texts.a_and_b,
    judgement=_helpsteer(*_HELPSTEER_3, key="score"),
    labels=_STRENGTH_NOTE,
    more=_HELPSTEER_3,
    matches=_unlabelled_with("overall_preference"),
)
ARENA_KAGGLE = Layout(
    "arena-kaggle",
    sides=AB,
    texts=texts.kaggle,
    judgement=_kaggle_flags,
    labels="Read winner_model_a as 1, winner_tie as 0.5 and winner_model_b as 0.",
    more=_WINNERS,
    matches=_unlabelled_with("winner_model_a"),
)
MULTIPREF = Layout(
    "multipref",
    sides=AB,
    texts=texts.multipref,
    judgement=_multipref_votes,
    more=("text", *_WORKERS),
    matches=_unlabelled_with(*_WORKERS),
)
SAFE_RLHF = Layout(
    "safe-rlhf",
    sides=AB,
    texts=texts.a_and_b,
    judgement=_counted_from(0, "better_response_id"),
    labels="Read better_response_id 0 as 1, and 1 as 0.",
    more=("better_response_id",),
    matches=lambda clues: _unlabelled_with("better_response_id")(clues) and clues.roles["response_a"].endswith("0"),
)
_LABELLED = Layout(
    "ordray", sides=AB, texts=texts.a_and_b, judgement=read_label, more=("label",), matches=lambda clues: clues.has(*AB)
)
SHP = replace(
    _LABELLED,
    name="shp",
    judgement=_one_for_a,
    labels="Read 1 as A is better, and 0 as B is.",
    matches=lambda clues: _has_names(clues, "history", "human_ref_A", "human_ref_B", "labels"),
)
ALPACAEVAL = replace(
    _LABELLED,
    name="alpacaeval",
    judgement=_counted_from(1, "label"),
    labels="Read 1 as 1 and 2 as 0.",
    matches=_is_alpacaeval,
)
ARENA = replace(
    _LABELLED,
    name="arena",
    texts=texts.arena,
    more=("label", "turn"),
    matches=lambda clues: clues.has(*AB) and clues.roles["response_a"].lower().startswith("conversation"),
    labels_are_optional=True,
)
ORDRAY = replace(_LABELLED, labels_are_optional=True, may_have_rater_columns=True)
VOTES_ONLY = Layout("", sides=AB, texts=texts.a_and_b, judgement=no_judgement)
