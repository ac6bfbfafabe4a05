"""The layouts of preference data: how to recognise each, and where it keeps its texts, labels and votes."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ordray import hashing
from ordray.data import cells, turns
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_rules import LabelReader, meaning
from ordray.data.schema.layouts import texts
from ordray.data.types import Texts
from ordray.errors import BadRow

Vote = tuple[str, float | None]
"""A rater's name (empty if unknown) and the label that they gave, if any."""
Judgement = tuple[float | None, list[Vote]]
"""A row's own label, if any, and its raters' votes."""

AB, CHOSEN_REJECTED = ("response_a", "response_b"), ("chosen", "rejected")
CHOSEN_WINS = "The chosen response is A, and has the label 1."

_MAX_PAIRS_IN_ROW = 10_000
_WINNERS = ("winner_model_a", "winner_model_b", "winner_tie")
_WORKERS = ("normal_worker_annotations", "expert_worker_annotations")
_REWARDBENCH_SUBSET = re.compile(r"(alpacaeval|mt-bench|llmbar|refusals|xstest|hep)-.+|donotanswer|math-prm")
_REWARDBENCH_2_SUBSETS = ("Factuality", "Precise IF", "Math", "Safety", "Focus", "Ties")


def _read_label(row: Row, read: LabelReader) -> Judgement:
    return read(row.get("label")), []


def chosen_wins(row: Row, read: LabelReader) -> Judgement:
    return 1.0, []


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
        if not first <= winner <= first + 1 and not math.isnan(winner):
            raise BadRow(f"the winner {winner:g} is outside {first} to {first + 1}")
        return None if math.isnan(winner) else round(first + 1 - winner, 12), []

    return judgement


def _one_for_a(row: Row, read: LabelReader) -> Judgement:
    """Read a label column in which 1 means that A is better and 0 that B is."""
    label, _ = _counted_from(0, "label")(row, read)
    return None if label is None else 1 - label, []


def _single_pair(row: Row) -> Iterator[Row]:
    yield row


def _within_subset(row: Row) -> Iterator[Row]:
    """Yield the row with its subset prefixed to its id, since RewardBench's ids repeat across subsets."""
    yield {**row, "id": f"{cells.name(row.get('subset'))}/{cells.name(row['id'])}"} if "id" in row else row


def _each_listed(row: Row) -> Iterator[Row]:
    """Yield the row or, if chosen or rejected lists several responses, each chosen one against each rejected one."""
    if not _lists_responses(row["rejected"]) and not _lists_responses(row.get("chosen")):
        yield row
        return
    winners = _one_side(row, "chosen", ("score_a", "model_a"))
    losers = _one_side(row, "rejected", ("score_b", "model_b"))
    _require_few_pairs(len(winners) * len(losers))
    name = cells.name(row.get("id"))
    for (i, winner), (j, loser) in itertools.product(enumerate(winners), enumerate(losers)):
        yield row | winner | loser | {"id": name and f"{name}/{i}/{j}"}


def _lists_responses(cell: Any) -> bool:
    """Return whether the cell is a list of texts or of conversations. A list of messages is one response."""
    return isinstance(cell, list) and bool(cell) and type(cell[0]) in (str, list)


def _one_side(row: Row, side: str, details: tuple[str, ...]) -> list[Row]:
    """Return the cells that differ between a side's responses: each text, and its item of any list in `details`."""
    if not _lists_responses(row.get(side)):
        return [{}]
    roles = [side, *(role for role in details if isinstance(row.get(role), list))]
    for role in roles:
        if len(row[role]) != len(row[side]):
            raise BadRow(f"it has {len(row[side])} {side} responses, but {cells.shown(row[role])} beside them")
    return [{role: row[role][place] for role in roles} for place in range(len(row[side]))]


def _require_few_pairs(count: int) -> None:
    if not 0 < count <= _MAX_PAIRS_IN_ROW:
        raise BadRow(f"its chosen and rejected responses make {count:,} pairs, where 1 to {_MAX_PAIRS_IN_ROW:,} belong")


def all_combinations(row: Row) -> Iterator[Row]:
    """Yield a pair for each of a row's chosen responses against each of its rejected ones, all in one group."""
    winners, losers = cells.nested(row["chosen"]), cells.nested(row["rejected"])
    if not (isinstance(winners, list) and isinstance(losers, list)):
        raise BadRow("chosen and rejected must be lists of responses")
    _require_few_pairs(len(winners) * len(losers))
    name = cells.name(row.get("id")) or hashing.digest(
        turns.plain(texts.completed((texts.prompt(row), [], []), row)[0])
    )
    group = f"{cells.name(row.get('subset'))}/{name}"
    for (i, chosen), (j, rejected) in itertools.product(enumerate(winners), enumerate(losers)):
        yield {**row, "id": f"{group}/{i}/{j}", "group": group, "chosen": chosen, "rejected": rejected}


@dataclass(frozen=True)
class Layout:
    """The description of one kind of file: how to recognise it and read it. Its functions get cells by role."""

    name: str
    sides: tuple[str, ...]
    """The roles that every row must have."""
    texts: Callable[[Row], Texts]
    """Function that returns a pair's prompt and two responses."""
    judgement: Callable[[Row, LabelReader], Judgement]
    """Function that returns a pair's label and votes."""
    labels: str = ""
    """Sentence that tells the user how labels are read, if the layout does not leave that to the `LabelReader`."""
    more: tuple[str, ...] = ()
    """Further roles that the layout reads, besides its sides and the roles common to all layouts."""
    matches: Callable[[Clues], object] = lambda clues: False
    """Predicate that recognises a file of this layout."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The columns that the layout assigns to roles, by role."""
    pairs: Callable[[Row], Iterator[Row]] = _single_pair
    """Function that yields a row once per pair in it. A ranking's pairs also get `outcome` and `ranking_weight`."""
    derive: Callable[[Row], Row] | None = None
    """Function that computes the cells of further roles from the file's original row."""
    reads: Mapping[str, list[str]] = field(default_factory=dict)
    """The file's columns that `derive` reads, by what they hold."""
    question: str = ""
    """The question whose answers are the labels, if the file is a labelling tool's export."""
    kept_together: Callable[[str], str] | None = None
    """Function from a pair's group to the unit that `data.max_pairs` keeps or drops as a whole."""
    labels_are_optional: bool = False
    may_have_rater_columns: bool = False
    has_row_per_response: bool = False
    lists_generations: bool = False
    """True if the responses are to be scored one by one, not compared."""

    def __call__(self, clues: Clues) -> "Layout | None":
        """Return this layout if the file matches it, else None."""
        return self if self.matches(clues) else None


def with_labels(layout: Layout) -> Layout:
    """Return a chosen/rejected layout that reads its label from the label column.

    Beside chosen and rejected, a column called `label` is as often a topic, so use this only if the user names it.
    """
    return replace(layout, judgement=_read_label, labels="", more=("label",))


def _chosen_rejected(name: str, matches: Callable[[Clues], object], **overrides: Any) -> Layout:
    """Build a layout with chosen and rejected columns that also satisfies `matches`. `overrides` sets its fields."""

    def has_sides(clues: Clues) -> bool:
        """Return whether chosen and rejected hold the responses, and are not mere labels beside columns A and B."""
        names_a_side = isinstance(chosen := clues.first("chosen"), str) and meaning(chosen[:80]) is not None
        is_a_and_b = clues.has(*AB) and (names_a_side or clues.named & {*AB, "label", "vote"})
        return clues.has(*CHOSEN_REJECTED) and not is_a_and_b

    layout = Layout(name, CHOSEN_REJECTED, texts.chosen_first, chosen_wins, CHOSEN_WINS, pairs=_each_listed)
    return replace(layout, matches=lambda clues: has_sides(clues) and matches(clues), **overrides)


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


def _is_rewardbench_2(clues: Clues) -> bool:
    """Return whether `chosen` and `rejected` are lists of responses, as in RewardBench 2.

    A table stores such lists as text. Text is parsed only if the file otherwise looks like RewardBench 2, since any
    other file may have a response that just looks like a list.
    """
    is_known = clues.first("subset") in _REWARDBENCH_2_SUBSETS or "num_correct" in clues.cells
    may_be_spelled = clues.has("id", "subset") and is_known
    sides = [clues.first(side) for side in CHOSEN_REJECTED]
    chosen, rejected = map(cells.nested, sides) if may_be_spelled else sides
    return isinstance(rejected, list) and isinstance(chosen, list) and bool(chosen) and isinstance(chosen[0], str)


_STRENGTH_NOTE = "Read -3 (response 1 is much better) as 1, 0 as 0.5 and 3 as 0, in equal steps."
_HELPSTEER_2 = ("preference_strength", "all_preferences_unprocessed")
_HELPSTEER_3 = ("overall_preference", "individual_preference")

REWARDBENCH = _chosen_rejected(
    "rewardbench", lambda clues: _REWARDBENCH_SUBSET.fullmatch(str(clues.first("subset"))), pairs=_within_subset
)
REWARDBENCH_2 = _chosen_rejected(
    "rewardbench-2",
    _is_rewardbench_2,
    pairs=all_combinations,
    kept_together=lambda group: re.sub(r"/(ref|tied):", "/", group),  # a Ties row is scored with its reference row
)
HH = _chosen_rejected("hh", lambda clues: turns.is_transcript(clues.first("chosen")), texts=texts.transcripts)
SCORED = _chosen_rejected("scored", lambda clues: clues.has("score_a"))
SHAREGPT = _chosen_rejected("sharegpt", lambda clues: isinstance(one := clues.first("chosen"), dict) and "from" in one)
TRL = _chosen_rejected("trl", lambda clues: clues.has("prompt"))
TRL_IMPLICIT = _chosen_rejected("trl-implicit", lambda clues: True)
MS_SWIFT = Layout(
    "ms-swift",
    ("prompt", "rejected"),
    texts.swift,
    chosen_wins,
    CHOSEN_WINS,
    matches=lambda c: c.has("rejected") and c.roles.get("prompt") == "messages" and c.roles.keys().isdisjoint(AB),
    pairs=_each_listed,
)
HELPSTEER_2 = Layout(
    "helpsteer2",
    AB,
    texts.helpsteer,
    _helpsteer(*_HELPSTEER_2, "strength"),
    _STRENGTH_NOTE,
    _HELPSTEER_2,
    _unlabelled_with("preference_strength"),
)
HELPSTEER_3 = Layout(
    "helpsteer3",
    AB,
    texts.a_and_b,
    _helpsteer(*_HELPSTEER_3, "score"),
    _STRENGTH_NOTE,
    _HELPSTEER_3,
    _unlabelled_with("overall_preference"),
)
_FLAGS = "Read winner_model_a as 1, winner_tie as 0.5 and winner_model_b as 0."
ARENA_KAGGLE = Layout("arena-kaggle", AB, texts.kaggle, _kaggle_flags, _FLAGS, _WINNERS, _unlabelled_with(_WINNERS[0]))
MULTIPREF = Layout(
    "multipref", AB, texts.multipref, _multipref_votes, "", ("text", *_WORKERS), _unlabelled_with(*_WORKERS)
)
SAFE_RLHF = Layout(
    "safe-rlhf",
    AB,
    texts.a_and_b,
    _counted_from(0, "better_response_id"),
    "Read better_response_id 0 as 1, and 1 as 0.",
    ("better_response_id",),
    lambda clues: _unlabelled_with("better_response_id")(clues) and clues.roles["response_a"].endswith("0"),
)
_LABELLED = Layout("ordray", AB, texts.a_and_b, _read_label, more=("label",), matches=lambda clues: clues.has(*AB))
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
VOTES_ONLY = Layout("", AB, texts.a_and_b, lambda row, read: (None, []))
