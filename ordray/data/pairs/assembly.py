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
    # A ranking is a row with a list of responses. If ordray wrote a file of pairs from rankings, its stamp says so.
    has_rankings = any("responses" in layout.sides for layout in layouts)
    was_made_of_rankings = any(file.source.stamp.get("made_of") == "rankings" for file in files)
    is_ranking = has_rankings or was_made_of_rankings

    arrays: dict[str, Any] = pool.arrays()
    arrays["unit"] = _sampling_units(arrays, layouts, is_ranking=is_ranking)
    del arrays["row_key"]
    kept = max_pairs_mask(arrays["unit"], data.max_pairs)
    if not kept.all():
        arrays = {name: values[kept] for name, values in arrays.items()}

    given = pool.given.votes(kept)  # the rows' own labels, stored like votes but with no rater
    votes = _with_model_raters(pool.votes.votes(kept), data.model_raters, intake)
    is_scored = np.isfinite(arrays["score_a"] - arrays["score_b"])  # a missing score is NaN
    arrays["part"] = _label_kinds(given, is_scored, votes)
    return Pairs(
        **arrays,
        given=given,
        votes=votes,
        has_texts=bool(layouts),
        is_ranking=is_ranking,
        has_model_labels=intake.has_model_labels,
        fingerprint=fingerprint(arrays, given, votes, pool.sides_as_listed),
        layout=layout_name(files),
        counts=_counts(intake, kept),
    )


def _sampling_units(arrays: dict[str, Any], layouts: list[Layout], *, is_ranking: bool) -> np.ndarray:
    """Return for each pair the key of what `max_pairs` keeps or drops as a whole: its row or ranking, else itself."""
    benchmark_rule, *other_rules = {layout.kept_together for layout in layouts} or {None}
    if benchmark_rule and not other_rules:
        return hashing.keys_of(map(benchmark_rule, arrays["group"]))
    # A prompt's responses may also lie in several rows, as generations and the pairs written from rankings do.
    alone_in_its_row = arrays["prompt_key"] if is_ranking else arrays["key"]
    return np.where(arrays["row_key"] != 0, arrays["row_key"], alone_in_its_row)


def _counts(intake: Intake, kept: np.ndarray) -> dict[str, int]:
    """Return the number of pairs read, and the number left out for each reason that applies."""
    unpooled = {"bad_row": intake.rows["bad_pairs"], "one_response": intake.rows["one_response"]}
    left_out = unpooled | {"pooled": intake.pool.listings - len(kept), "max_pairs": int((~kept).sum())}
    read = intake.pool.listings + sum(unpooled.values())
    return {"read": read} | {reason: count for reason, count in left_out.items() if count}


def _label_kinds(given: Votes | None, is_scored: np.ndarray, votes: Votes | None) -> np.ndarray:
    """Return each pair's best kind of label, or an empty array if that is the same for all that have any.

    `given` are the rows' own labels, `votes` the raters'. `.pair` is the pair index of each label or vote.
    """
    only_models_voted = votes is not None and votes.by_model.all()
    kind = np.zeros(len(is_scored), np.int64)
    # The kinds are assigned from worst to best, so that a better one overwrites a worse.
    if given is not None:
        kind[given.pair] = _MODELS_VOTES if only_models_voted else _GIVEN  # beside a judge, labels are people's votes
    kind[is_scored] = _SCORES
    if votes is not None:
        kind[votes.pair] = _MODELS_VOTES if only_models_voted else _PEOPLES_VOTES
    if len(np.unique(kind[kind > 0])) <= 1:
        return np.empty(0, np.int64)
    return kind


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


def max_pairs_mask(units: np.ndarray, max_pairs: int | None) -> np.ndarray:
    """Return a mask of at most `max_pairs` pairs: those of the `units` with the smallest hash-based random draws.

    Pairs with the same unit stay together, so a unit of more pairs is passed over. Raise UserError if all are.
    """
    if max_pairs is None or max_pairs >= len(units):
        return np.ones(len(units), bool)
    distinct, sizes = np.unique(units, return_counts=True)
    order = np.argsort(hashing.uniform(distinct, 0, "max_pairs"))
    order = order[sizes[order] <= max_pairs]
    if not len(order):
        raise UserError(
            f"data.max_pairs={max_pairs} would break up the pairs of one ranking or row, of which the smallest has "
            f"{sizes.min():,}. Raise it."
        )
    kept_units = distinct[order[np.cumsum(sizes[order]) <= max_pairs]]
    return np.isin(units, kept_units)
