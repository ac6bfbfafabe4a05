"""How well a model picks among a prompt's answers: from ranked or rated data to the best-of-n curve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ordray import hashing
from ordray.data.types import Pairs
from ordray.metrics.selection import (
    Answers,
    BestOfN,
    Picks,
    RmBench,
    curve,
    picks,
    rm_bench,
    scaled_ranks,
    top_pick_rate,
)


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """What a best-of-n curve was measured on."""

    gold: Literal["rating", "rank"]
    prompts: int
    too_few_answers: int
    """The number of further prompts, which were left out at every n because they do not reach the largest."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The metrics that only some data has: rankings, and RM-Bench."""

    best_of_n: float | None = None
    selection: list[BestOfN] | None = None
    ranked: Ranked | None = None
    rm_bench: RmBench | None = None


def measure_selection(
    pairs: Pairs, rows: np.ndarray, scores: np.ndarray, share: np.ndarray
) -> tuple[Selection, Picks | None]:
    """Measure how well the scores pick an answer, if the data is RM-Bench or ranks several to a prompt.

    Only the pairs at the sorted indices `rows` count. `scores`, shape (pairs, 2), and `share`, the fraction who prefer
    A or NaN, cover all pairs. For rankings, each prompt's picks are returned too.
    """
    rows = rows[~np.isnan(share[rows])]
    if len(rows) and pairs.layout == "rm-bench":
        is_right = (scores[rows, 0] - scores[rows, 1]) * (share[rows] - 0.5) > 0
        return Selection(rm_bench=rm_bench(pairs.id[rows], pairs.subset[rows], is_right)), None
    if not len(rows) or not pairs.is_ranking:
        return Selection(), None

    answers, gold = _ranked_answers(pairs, rows, scores, share)
    if not len(answers.gold):
        return Selection(), None
    picked = picks(answers)
    prompts = len(np.unique(picked.prompt))
    ranked = Ranked(gold=gold, prompts=prompts, too_few_answers=len(np.unique(answers.prompt)) - prompts)
    return Selection(best_of_n=top_pick_rate(answers), selection=curve(picked), ranked=ranked), picked


def _ranked_answers(
    pairs: Pairs, rows: np.ndarray, scores: np.ndarray, share: np.ndarray
) -> tuple[Answers, Literal["rating", "rank"]]:
    """Return the answers in the rankings among these pairs, and what their gold values are."""
    worth = np.stack([pairs.worth_a, pairs.worth_b], axis=1)
    is_judged = ~np.isnan(pairs.worth_a)
    if not is_judged.any():  # the file lists answers, and an oracle or later votes order them
        won = (1 + np.sign(share - 0.5)) / 2
        answers = _answers(pairs, rows, scores, np.stack([won, 1 - won], axis=1))  # the share of wins is a scaled rank
        fewest = 3 if len(pairs.part) else 2  # a plain pair from another file would pass for a ranking of two
        return answers.where(answers.counts >= fewest), "rank"

    answers = _answers(pairs, rows[is_judged[rows]], scores, worth)
    answers = answers.where(answers.counts >= 2)  # a list may be of one text twice
    if pairs.is_rated[is_judged].all():
        return answers, "rating"
    if pairs.is_rated[is_judged].any():  # ratings and ranks cannot be averaged together
        answers = replace(answers, gold=scaled_ranks(answers.prompt, answers.gold))
    return answers, "rank"


def _answers(pairs: Pairs, rows: np.ndarray, scores: np.ndarray, worth: np.ndarray) -> Answers:
    """Return each answer of these pairs once, with the mean of its `worth`, shape (pairs, 2), as its gold value.

    Answers that pairs link are one prompt's.
    """
    sides = np.stack([pairs.side_a[rows], pairs.side_b[rows]], axis=1).ravel()
    keys, first, answer = np.unique(sides, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(rows)), (answer[::2], answer[1::2])), shape=(len(keys), len(keys)))
    _, ranking = connected_components(links, directed=False)
    _, lowest_key = np.unique(ranking, return_index=True)  # of each ranking, which names it alike in every run

    score = np.full(len(keys), -np.inf)
    np.maximum.at(score, answer, scores[rows].ravel())  # an answer's scores differ if its pairs were cut differently
    gold = np.bincount(answer, worth[rows].ravel()) / np.bincount(answer)
    return Answers(
        prompt=keys[lowest_key][ranking],
        group=hashing.keys_of(pairs.group[rows[first[lowest_key] // 2]])[ranking],
        gold=gold.round(10),  # so that equal values stay equal, however many pairs they are the mean of
        score=score,
        length=np.stack([pairs.length_a[rows], pairs.length_b[rows]], axis=1).ravel()[first],
    )


def picks_table(by_set: Mapping[str, Picks]) -> pa.Table:
    """Return the table of selection.parquet, from the picks on one set or more. The test split's name is empty."""
    tables = []
    for name, picked in by_set.items():
        tables.append(pa.table({"set": [name] * len(picked.n)} | picked.columns).drop_columns("seed"))
    return pa.concat_tables(tables)


def picks_by_set(table: pa.Table, seed: int) -> dict[str, Picks]:
    """Return the picks in the selection.parquet of the run with this seed."""
    by_set = {}
    for name in table["set"].unique().to_pylist():
        rows = table.filter(pc.field("set") == name).drop_columns("set")
        columns = {column: rows[column].to_numpy() for column in rows.column_names}
        by_set[name] = Picks(seed=np.full(len(rows), seed), **columns)
    return by_set
