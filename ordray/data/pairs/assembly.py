"""Building `Pairs` from the filled pool: applying `data.max_pairs`, and adding the counts and the fingerprint."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ordray import hashing
from ordray.config.data import Data
from ordray.data.pairs.account import layout_name
from ordray.data.pairs.fingerprint import fingerprint
from ordray.data.pairs.intake import Intake
from ordray.data.records.file import File
from ordray.data.schema.layouts.layout import Layout
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError, suggestion

_GIVEN, _SCORES, _MODELS_VOTES, _PEOPLES_VOTES = range(1, 5)
"""The kinds of label, from worst to best. 0 is none."""


def assemble(intake: Intake, files: list[File], data: Data) -> Pairs:
    """Build `Pairs` from what `intake` has read from `files`, keeping a sample of at most `data.max_pairs`."""
    pool = intake.pool
    layouts = [file.schema.layout for file in files if file.schema.layout]  # a file without texts has none
    arrays: dict[str, Any] = pool.arrays()
    # `intake.by_rule` lists the indices of the synthetic pairs from `ordray check`. Make it a mask.
    arrays["by_rule"] = np.isin(np.arange(len(arrays["key"])), intake.by_rule)

    units = _sampling_units(arrays, layouts, data.max_pairs)  # pairs of one unit are kept or dropped together
    kept = max_pairs_mask(arrays["key"], units, data.max_pairs)
    if not kept.all():
        arrays = {name: values[kept] for name, values in arrays.items()}

    given = pool.given.votes(kept)  # the rows' own labels, stored like votes but with no rater
    votes = _with_model_raters(pool.votes.votes(kept), data.model_raters, intake)
    is_scored = np.isfinite(arrays["score_a"] - arrays["score_b"])  # a missing score is NaN
    # The data falls into parts if its files have different kinds of label, such as scores in one and votes in another.
    arrays["part"] = _label_kinds(arrays.pop("files"), given, is_scored, votes)

    # A ranking is a row with a list of responses. If ordray wrote a file of pairs from rankings, its stamp says so.
    has_rankings = any("responses" in layout.sides for layout in layouts)
    was_made_of_rankings = any(file.source.stamp.get("made_of") == "rankings" for file in files)
    return Pairs(
        **arrays,
        given=given,
        votes=votes,
        has_texts=bool(layouts),
        is_ranking=has_rankings or was_made_of_rankings,
        has_model_labels=intake.has_model_labels,
        fingerprint=fingerprint(arrays, given, votes, pool.sides_as_listed),
        layout=layout_name(files),
        counts=_counts(intake, kept),
    )


def _sampling_units(arrays: dict[str, Any], layouts: list[Layout], max_pairs: int | None) -> Any:
    """Return for each pair the key of what `max_pairs` keeps or drops as a whole: itself, or its benchmark's row."""
    rules = {layout.kept_together for layout in layouts}
    if not max_pairs or len(rules) != 1:
        return arrays["key"]
    (unit_of_group,) = rules
    if unit_of_group is None:
        return arrays["key"]
    return hashing.keys_of(map(unit_of_group, arrays["group"]))


def _counts(intake: Intake, kept: np.ndarray) -> dict[str, int]:
    """Return the number of pairs read, and the number left out for each reason that applies."""
    unpooled = {"bad_row": intake.rows["bad_pairs"], "one_response": intake.rows["one_response"]}
    left_out = unpooled | {"pooled": intake.pool.listings - len(kept), "max_pairs": int((~kept).sum())}
    read = intake.pool.listings + sum(unpooled.values())
    return {"read": read} | {reason: count for reason, count in left_out.items() if count}


def _label_kinds(files: np.ndarray, given: Votes | None, is_scored: np.ndarray, votes: Votes | None) -> np.ndarray:
    """Return for each pair the best kind of label in its file, or an empty array if all labelled files have one kind.

    `files` has a hash for each pair of the file that lists it; a set of files that list one pair counts as a file of
    its own. `given` are the rows' own labels, `votes` the raters'. `.pair` is the pair index of each label or vote.
    """
    distinct_files, file_of_pair = np.unique(files, return_inverse=True)
    best_kind = np.zeros(len(distinct_files), np.int64)  # 0 for a file without labels
    # The kinds are assigned from worst to best, so that a better one overwrites a worse.
    if given is not None:
        best_kind[file_of_pair[given.pair]] = _GIVEN
    best_kind[file_of_pair[is_scored]] = _SCORES
    if votes is not None:
        best_kind[file_of_pair[votes.pair[votes.by_model]]] = _MODELS_VOTES
        best_kind[file_of_pair[votes.pair[~votes.by_model]]] = _PEOPLES_VOTES
    kinds_found = set(best_kind.tolist()) - {0}
    if len(kinds_found) <= 1:
        return np.empty(0, np.int64)
    return best_kind[file_of_pair]


def _with_model_raters(votes: Votes | None, named: list[str], intake: Intake) -> Votes | None:
    """Return the votes with the judges and the `named` raters recorded as models, and with the judges' scales."""
    known = intake.pool.votes.raters
    for name in named:
        if name not in known:
            hint = suggestion(name, known)[:200] if known else "The data names no raters."
            raise UserError(f"data.model_raters names {name}, who cast no vote. {hint}")
    if votes is None:
        return None
    models = frozenset({*named, *intake.judges} & set(votes.raters))
    scales = {name: json.loads(levels) for name, levels in intake.judges.items() if levels}
    return replace(votes, models=models, scales=scales)


def max_pairs_mask(keys: np.ndarray, units: np.ndarray, max_pairs: int | None) -> np.ndarray:
    """Return a mask of at most `max_pairs` pairs, those with the smallest hash-based random draws.

    Pairs with the same value in `units` have the same draw and stay together, unless no pair would then be kept.
    """
    if max_pairs is None or max_pairs >= len(keys):
        return np.ones(len(keys), bool)
    draws = hashing.uniform(units, 0, "max_pairs")
    order = np.lexsort((keys, draws))
    kept = draws < draws[order[max_pairs]]
    if not kept.any():
        kept[order[:max_pairs]] = True
    return kept
