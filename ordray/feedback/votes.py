"""From a pair's votes to one share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ordray import hashing
from ordray.errors import UserError, suggestion
from ordray.feedback.dawid_skene import dawid_skene
from ordray.feedback.scales import ROUNDING_ERROR, exact_ties
from ordray.pairs.schema import Pairs, Votes


def aggregate(
    votes: Votes, pairs: Pairs, how: str, *, seed: int, prior: float = 5.0, fit_on: np.ndarray | None = None
) -> np.ndarray:
    """A share for each pair; NaN where it has no vote or, for `unanimous`, where its raters disagree.

    `prior` and `fit_on`, a mask of the pairs that the rater model may learn from, apply to `dawid-skene`.
    """
    shares = np.full(len(pairs), np.nan)
    if not len(votes):
        return shares
    if how == "dawid-skene":
        return dawid_skene(votes, pairs, prior=prior, fit_on=fit_on)

    # Each pair's votes become one sorted run, which is the same for any order of the rows.
    order = np.lexsort((votes.value, votes.pair))
    values = votes.value[order].astype(float)
    voted, start, count = np.unique(votes.pair[order], return_index=True, return_counts=True)
    last = start + count - 1
    agreed = values[last] - values[start] < ROUNDING_ERROR
    match how:
        case "mean":
            shares[voted] = np.where(agreed, values[start], np.add.reduceat(values, start) / count)
        case "single":
            place = (hashing.uniform(pairs.key[voted], seed, "single vote") * count).astype(int)
            shares[voted] = values[np.where(pairs.flipped[voted], last - place, start + place)]
        case "majority":
            shares[voted] = _most_frequent(values, start)
        case "unanimous":
            shares[voted] = np.where(agreed, values[start], np.nan)
    return exact_ties(shares)


def votes_or_labels(pairs: Pairs) -> Votes | None:
    """The votes of each part of the data that has any, and the given labels of the other parts."""
    found = [replace(own, pair=rows[own.pair]) for rows, part in pairs.parts if (own := part.votes or part.given)]
    return Votes.join(found) if found else None


def without_raters(votes: Votes, names: Sequence[str]) -> Votes:
    """The votes of everyone else."""
    if names and not votes.raters:
        raise UserError("labels.exclude_raters is set, but the votes name no raters. Set data.vote_columns.rater.")
    index = {name: place for place, name in enumerate(votes.raters)}
    for name in names:
        if name not in index:
            hint = suggestion(name, votes.raters)
            if len(hint) > 200:  # a list of thousands of ids helps nobody
                hint = "`ordray label` lists the raters in raters.csv."
            raise UserError(f"labels.exclude_raters names {name}, who cast no vote. {hint}")
    return votes.where(~np.isin(votes.rater, [index[name] for name in names]))


def _most_frequent(values: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The mode of each sorted run. Of several, the nearest to 0.5, or 0.5 itself if they lie on both sides of it."""
    first_of_value = np.diff(values, prepend=-1) > ROUNDING_ERROR
    first_of_value[start] = True
    value_index = np.cumsum(first_of_value) - 1
    frequency = np.bincount(value_index)[value_index]
    is_mode = frequency == np.repeat(np.maximum.reduceat(frequency, start), np.diff(start, append=len(values)))
    modes = np.where(is_mode, values, np.nan)
    return np.clip(0.5, np.fmin.reduceat(modes, start), np.fmax.reduceat(modes, start))
