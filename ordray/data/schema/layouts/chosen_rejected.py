"""The layouts whose rows hold a better and a worse response, and no label."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ordray import hashing
from ordray.data import cells, turns
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.columns.label_words import meaning
from ordray.data.schema.columns.roles import AB, CHOSEN_REJECTED, find
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layout import Judgement, Layout, read_label
from ordray.errors import BadRow

_MAX_PAIRS_IN_ROW = 10_000
_REWARDBENCH_SUBSET = re.compile(r"(alpacaeval|mt-bench|llmbar|refusals|xstest|hep)-.+|donotanswer|math-prm")
_REWARDBENCH_2_SUBSETS = ("Factuality", "Precise IF", "Math", "Safety", "Focus", "Ties")


def _chosen_wins(row: Row, read: LabelReader) -> Judgement:
    return 1.0, []


def _within_subset(row: Row) -> Iterator[Row]:
    """Yield the row with its subset prefixed to its id, since RewardBench's ids repeat across subsets."""
    if "id" in row:
        row = row | {"id": f"{cells.name(row.get('subset'))}/{cells.name(row['id'])}"}
    yield row


def _each_listed(row: Row) -> Iterator[Row]:
    """Yield the row or, if chosen or rejected lists several responses, each chosen one against each rejected one."""
    if not _lists_responses(row["rejected"]) and not _lists_responses(row.get("chosen")):
        yield row
        return
    winners = _one_side(row, "chosen", ("score_a", "model_a"))
    losers = _one_side(row, "rejected", ("score_b", "model_b"))
    _require_few_pairs(len(winners) * len(losers))
    row_id = cells.name(row.get("id"))
    for (i, winner), (j, loser) in itertools.product(enumerate(winners), enumerate(losers)):
        pair_id = f"{row_id}/{i}/{j}" if row_id else ""
        yield row | winner | loser | {"id": pair_id}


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


def _all_combinations(row: Row) -> Iterator[Row]:
    """Yield a pair for each of a row's chosen responses against each of its rejected ones, all in one group."""
    winners = cells.nested(row["chosen"])
    losers = cells.nested(row["rejected"])
    if not (isinstance(winners, list) and isinstance(losers, list)):
        raise BadRow("chosen and rejected must be lists of responses")
    _require_few_pairs(len(winners) * len(losers))
    name = cells.name(row.get("id"))
    if not name:
        whole_prompt, _, _ = texts.completed((texts.prompt(row), [], []), row)
        name = hashing.digest(turns.plain(whole_prompt))
    group = f"{cells.name(row.get('subset'))}/{name}"
    for (i, chosen), (j, rejected) in itertools.product(enumerate(winners), enumerate(losers)):
        yield {**row, "id": f"{group}/{i}/{j}", "group": group, "chosen": chosen, "rejected": rejected}


def with_labels(layout: Layout) -> Layout:
    """Return a chosen/rejected layout that reads its label from the label column.

    Beside chosen and rejected, a column called `label` is as often a topic, so use this only if the user names it.
    """
    return replace(layout, judgement=read_label, labels="", more=("label",))


_PLAIN = Layout(
    "",
    sides=CHOSEN_REJECTED,
    texts=texts.chosen_first,
    judgement=_chosen_wins,
    labels="The chosen response is A, and has the label 1.",
    pairs=_each_listed,
)


def _chosen_rejected(name: str, matches: Callable[[Clues], object], **overrides: Any) -> Layout:
    """Build a layout with chosen and rejected columns that also satisfies `matches`. `overrides` sets its fields."""
    return replace(_PLAIN, name=name, matches=lambda clues: _has_sides(clues) and matches(clues), **overrides)


def _has_sides(clues: Clues) -> bool:
    """Return whether chosen and rejected hold the responses, and are not mere labels beside columns A and B."""
    if not clues.has(*CHOSEN_REJECTED):
        return False
    if not clues.has(*AB):
        return True
    chosen = clues.first("chosen")
    names_a_side = isinstance(chosen, str) and meaning(chosen[:80]) is not None
    return not names_a_side and clues.named.isdisjoint((*AB, "label", "vote"))


def _is_rewardbench_2(clues: Clues) -> bool:
    """Return whether `chosen` and `rejected` are lists of responses, as in RewardBench 2.

    A table stores such lists as text. Text is parsed only if the file otherwise looks like RewardBench 2, since any
    other file may have a response that just looks like a list.
    """
    is_known = clues.first("subset") in _REWARDBENCH_2_SUBSETS or "num_correct" in clues.cells
    chosen = clues.first("chosen")
    rejected = clues.first("rejected")
    if is_known and clues.has("id", "subset"):
        chosen = cells.nested(chosen)
        rejected = cells.nested(rejected)
    elif clues.has("group"):  # which this layout would replace with groups of its own
        return False
    return isinstance(rejected, list) and isinstance(chosen, list) and bool(chosen) and isinstance(chosen[0], str)


def _is_rm_bench(clues: Clues) -> bool:
    """Return whether the file has a `domain` column, and three chosen and three rejected responses per row."""
    sides = [cells.nested(clues.first(side)) for side in CHOSEN_REJECTED]
    has_styles = all(isinstance(side, list) and len(side) == 3 and isinstance(side[0], str) for side in sides)
    return has_styles and bool(find("domain", tuple(clues.cells))) and not clues.has("group")


def _is_sharegpt(clues: Clues) -> bool:
    chosen = clues.first("chosen")
    return isinstance(chosen, dict) and "from" in chosen


def _is_ms_swift(clues: Clues) -> bool:
    return clues.has("rejected") and clues.roles.get("prompt") == "messages" and clues.roles.keys().isdisjoint(AB)


REWARDBENCH = _chosen_rejected(
    "rewardbench", lambda clues: _REWARDBENCH_SUBSET.fullmatch(str(clues.first("subset"))), pairs=_within_subset
)
REWARDBENCH_2 = _chosen_rejected(
    "rewardbench-2",
    _is_rewardbench_2,
    pairs=_all_combinations,
    kept_together=lambda group: re.sub(r"/(ref|tied):", "/", group),  # a Ties row is scored with its reference row
)
RM_BENCH = replace(
    _PLAIN,
    name="rm-bench",
    matches=_is_rm_bench,
    roles={"subset": "domain"},
    pairs=_all_combinations,
    kept_together=lambda group: group,
)
"""A right and a wrong answer, each in three styles from the plainest to the most elaborate.

Style i of the right answer against style j of the wrong one is the pair DOMAIN/ID/i/j.
"""
HH = _chosen_rejected("hh", lambda clues: turns.is_transcript(clues.first("chosen")), texts=texts.transcripts)
SCORED = _chosen_rejected("scored", lambda clues: clues.has("score_a"))
SHAREGPT = _chosen_rejected("sharegpt", _is_sharegpt)
TRL = _chosen_rejected("trl", lambda clues: clues.has("prompt"))
TRL_IMPLICIT = _chosen_rejected("trl-implicit", lambda clues: True)
MS_SWIFT = replace(_PLAIN, name="ms-swift", sides=("prompt", "rejected"), texts=texts.swift, matches=_is_ms_swift)
