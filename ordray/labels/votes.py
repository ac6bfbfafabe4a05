"""Aggregation of each pair's votes into one share, and votes as levels of a scale for the losses that model them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ordray import hashing
from ordray.config.schema import Aggregate
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError, suggestion
from ordray.labels.dawid_skene import dawid_skene
from ordray.labels.scales import MOST_OPTIONS, ROUNDING_ERROR, snap_near_ties, with_mirror_images, without_float_error


def aggregate(
    votes: Votes, pairs: Pairs, how: Aggregate, *, seed: int, prior: float = 5.0, fit_on: np.ndarray | None = None
) -> np.ndarray:
    """Combine each pair's votes into its share: how far A is preferred, from 0 to 1.

    The share is NaN where a pair has no vote or, for `unanimous`, where its raters disagree. `prior` and `fit_on`, a
    mask of the pairs that the rater model may learn from, apply only to `dawid-skene`.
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
            offset = (hashing.uniform(pairs.key[voted], seed, "single vote") * count).astype(int)
            # Swapping A and B reverses the run and toggles `flipped`, so this picks the same vote either way.
            picked = np.where(pairs.flipped[voted], last - offset, start + offset)
            shares[voted] = values[picked]
        case "majority":
            shares[voted] = _most_frequent(values, start)
        case "unanimous":
            shares[voted] = np.where(agreed, values[start], np.nan)
    return snap_near_ties(shares)


def votes_or_labels(pairs: Pairs) -> Votes | None:
    """Return the votes of each part of the data that has any, joined with the given labels of the other parts."""
    votes_of_parts = []
    for rows, part in pairs.parts:
        votes = part.votes or part.given
        if votes:
            votes_of_parts.append(replace(votes, pair=rows[votes.pair]))
    if not votes_of_parts:
        return None
    return Votes.join(votes_of_parts)


def without_raters(votes: Votes, names: Sequence[str]) -> Votes:
    """Drop the votes of the named raters. Raise UserError if a name is not a rater's."""
    if names and not votes.raters:
        raise UserError("labels.exclude_raters is set, but the votes name no raters. Set data.vote_columns.rater.")
    index = {name: position for position, name in enumerate(votes.raters)}
    for name in names:
        if name not in index:
            hint = suggestion(name, votes.raters)
            if len(hint) > 200:  # a list of thousands of ids helps nobody
                hint = "`ordray label` lists the raters in raters.csv."
            raise UserError(f"labels.exclude_raters names {name}, who cast no vote. {hint}")
    return votes.where(~np.isin(votes.rater, [index[name] for name in names]))


def _most_frequent(values: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the mode of each sorted run of `values`; the runs begin at the indices `start`.

    Of several modes, take the nearest to 0.5, or 0.5 itself if they lie on both sides of it.
    """
    first_of_value = np.diff(values, prepend=-1) > ROUNDING_ERROR
    first_of_value[start] = True
    value_index = np.cumsum(first_of_value) - 1
    frequency = np.bincount(value_index)[value_index]
    run_lengths = np.diff(start, append=len(values))
    top_frequency_of_run = np.repeat(np.maximum.reduceat(frequency, start), run_lengths)
    modes = np.where(frequency == top_frequency_of_run, values, np.nan)
    lowest_mode = np.fmin.reduceat(modes, start)
    highest_mode = np.fmax.reduceat(modes, start)
    return np.clip(0.5, lowest_mode, highest_mode)


def mean_by_rater(votes: Votes) -> Votes:
    """Replace a rater's repeated votes on a pair by their mean, so that they do not count as agreement."""
    _, first, cell, count = np.unique(votes.cells, return_index=True, return_inverse=True, return_counts=True)
    return replace(votes.where(first), value=np.bincount(cell, weights=votes.value) / count)


@dataclass(frozen=True)
class LevelVotes:
    """Arrays with an entry for each vote, sorted by `pair`, which is a row of the training set."""

    pair: np.ndarray
    rater: np.ndarray
    level: np.ndarray
    levels: np.ndarray
    """Values of the scale that `level` indexes, ascending and symmetric about 0.5."""
    raters: tuple[str, ...]
    models: frozenset[str]

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three arrays over the votes on the pairs `rows`: the pair's index in `rows`, rater and level."""
        start = np.searchsorted(self.pair, rows)
        end = np.searchsorted(self.pair, rows, "right")
        position = np.repeat(np.arange(len(rows)), end - start)
        place_in_pair = np.arange(len(position)) - np.searchsorted(position, position)
        votes = start[position] + place_in_pair
        return position, self.rater[votes], self.level[votes]


def level_votes(votes: Votes, rows: np.ndarray, loss: str) -> LevelVotes:
    """Return the votes on the pairs at the sorted `rows`, with each pair, rater and value replaced by an index.

    The levels are the values that were voted, and 1 minus each. Raise UserError if they are too many for `loss`.
    """
    votes = votes.where(np.isin(votes.pair, rows))
    votes = votes.where(np.argsort(votes.pair, kind="stable"))
    levels = with_mirror_images(np.unique(without_float_error(votes.value)))
    if len(levels) > MOST_OPTIONS:
        raise UserError(
            f"loss.name={loss} needs a scale of at most {MOST_OPTIONS} levels, and these labels have {len(levels):,}. "
            "Merge options with data.label_map, or use loss.name=cross-entropy."
        )
    present, rater = np.unique(votes.rater, return_inverse=True)
    names = tuple(votes.raters[index] if index >= 0 else "" for index in present)  # -1 is a rater without a name
    return LevelVotes(
        pair=np.searchsorted(rows, votes.pair),
        rater=rater,
        level=np.searchsorted(levels, without_float_error(votes.value)),
        levels=levels,
        raters=names,
        models=votes.models,
    )
