"""The rater model of Dawid and Skene (1979), fitted by EM.

Each pair has a hidden level, and each rater a confusion matrix: the chance of each answer, given the level. Both are
taken as the rater saw them, so that a habit of picking the left response is part of the matrix.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.labels.scales import MOST_OPTIONS, as_shown, snap_near_ties, with_mirror_images, without_float_error

_MIN_COUNT = 1e-10  # keeps logarithms finite


@dataclass(frozen=True)
class _Tally:
    """Counts of votes, with a row for each pair and a column for each (rater, answer)."""

    straight: csr_array
    """Votes of raters who saw the pair in the row's orientation."""
    reverse: csr_array
    """Votes of raters who saw the pair the other way round, and so saw the mirror image of its level."""

    def __getitem__(self, rows: np.ndarray) -> "_Tally":
        return _Tally(self.straight[rows], self.reverse[rows])


@dataclass(frozen=True)
class _RaterModel:
    prevalence: np.ndarray
    """The fraction of the pairs at each level."""
    confusion: np.ndarray
    """The chance of each answer, given the level, with shape (raters, answers, levels)."""


def dawid_skene(
    votes: Votes,
    pairs: Pairs,
    *,
    prior: float = 5.0,
    fit_on: np.ndarray | None = None,
    iterations: int = 100,
    tolerance: float = 1e-6,
) -> np.ndarray:
    """Return each pair's label as Dawid and Skene's rater model infers it, or NaN for a pair without votes.

    Each pair has a hidden true level on the voting scale, and its label is the posterior mean of that level. Each rater
    has a confusion matrix, which `prior` votes for each level pull toward that of all raters pooled.

    EM learns from the pairs in the mask `fit_on`. Those of them with a known answer, `pairs.gold`, are fixed at it. It
    ends after `iterations`, or once no posterior moves by `tolerance`.
    """
    if not (votes.rater >= 0).any():
        raise UserError(
            "labels.aggregate=dawid-skene needs to know who cast each vote, and these votes name no raters. "
            "Set data.vote_columns.rater, or use labels.aggregate=mean."
        )
    # The tables below have a row for each pair in `voted`, sorted by hash so that the file's order changes nothing.
    voted = np.unique(votes.pair)
    voted = voted[np.argsort(pairs.key[voted], kind="stable")]
    # For the same reason, B is put first (`turned`) if most raters saw it first or, on a draw, if it sorts first.
    net_swapped = np.bincount(votes.pair, weights=np.where(votes.swapped, 1, -1), minlength=len(pairs))
    turned = np.where(net_swapped == 0, pairs.flipped, net_swapped > 0)
    if fit_on is None:
        fit_on = np.ones(len(pairs), bool)
    fitted = np.flatnonzero(fit_on[voted])  # indices into `voted`
    if not len(fitted):
        raise UserError("No training pair has a vote, so there is nothing to fit labels.aggregate=dawid-skene on.")

    gold_of_all_pairs = without_float_error(np.where(turned, 1 - pairs.gold, pairs.gold))
    gold = gold_of_all_pairs[voted[fitted]]
    has_gold = ~np.isnan(gold)
    seen_reversed = votes.swapped != turned[votes.pair]  # the rater saw the pair the other way round from its row
    levels = _levels(as_shown(votes), gold[has_gold], symmetric=seen_reversed.any())
    tally = _tally(votes, voted, seen_reversed, levels)
    gold_posterior = np.equal.outer(gold[has_gold], levels)  # certain of the gold answer

    model = _fit(tally[fitted], has_gold, gold_posterior, prior=prior, iterations=iterations, tolerance=tolerance)
    posterior = _e_step(tally, model)
    posterior[fitted[has_gold]] = gold_posterior

    shares = np.full(len(pairs), np.nan)
    shares[voted] = np.clip((posterior * levels).sum(axis=1), 0, 1)
    return snap_near_ties(np.where(turned, 1 - shares, shares))


def _fit(
    tally: _Tally, has_gold: np.ndarray, gold_posterior: np.ndarray, *, prior: float, iterations: int, tolerance: float
) -> _RaterModel:
    """Fit the model by EM, with the rows in the mask `has_gold` held at `gold_posterior`, shape (those, levels)."""
    posterior = _vote_fractions(tally, n_levels=gold_posterior.shape[1])
    posterior[has_gold] = gold_posterior
    for _ in range(iterations):
        previous = posterior
        posterior = _e_step(tally, _m_step(tally, posterior, prior))
        posterior[has_gold] = gold_posterior
        if np.abs(posterior - previous).max() < tolerance:
            break
    return _m_step(tally, posterior, prior)


def _levels(answers: np.ndarray, gold: np.ndarray, symmetric: bool) -> np.ndarray:
    """Return the sorted values of the votes and gold answers, with 1 - each if `symmetric`. Raise if too many."""
    levels = np.union1d(answers, gold)
    if symmetric:
        levels = with_mirror_images(levels)
    if len(levels) > MOST_OPTIONS:
        raise UserError(
            f"labels.aggregate=dawid-skene needs a scale of at most {MOST_OPTIONS} levels, and these votes and gold "
            f"answers have {len(levels)}. Use labels.aggregate=mean, or merge options with data.label_map."
        )
    return levels


def _tally(votes: Votes, voted: np.ndarray, reverse: np.ndarray, levels: np.ndarray) -> _Tally:
    """Count the votes, with a row for each pair in `voted`. `reverse` masks votes cast in the other orientation."""
    row_of = np.zeros(voted.max() + 1, int)
    row_of[voted] = np.arange(len(voted))
    rater = votes.rater.astype(int) + 1  # votes without a name count as one more rater
    row = row_of[votes.pair]
    column = rater * len(levels) + np.searchsorted(levels, as_shown(votes))
    shape = (len(voted), (rater.max() + 1) * len(levels))

    def counts_of(mask: np.ndarray) -> csr_array:
        return csr_array((np.ones(mask.sum()), (row[mask], column[mask])), shape)

    return _Tally(straight=counts_of(~reverse), reverse=counts_of(reverse))


def _vote_fractions(tally: _Tally, n_levels: int) -> np.ndarray:
    """Return the fraction of each pair's votes at each level, which is EM's initial posterior."""
    n_raters = tally.straight.shape[1] // n_levels
    level_of_column = np.tile(np.eye(n_levels), (n_raters, 1))
    counts = tally.straight @ level_of_column + tally.reverse @ level_of_column[:, ::-1]
    return counts / counts.sum(axis=1, keepdims=True)


def _m_step(tally: _Tally, posterior: np.ndarray, prior: float) -> _RaterModel:
    """Return the likeliest rater model, given the posterior over each pair's true level, shape (pairs, levels).

    `tally` counts votes by pair and (rater, answer), apart for raters who saw the pair straight and reversed. Each
    rater's counts gain `prior` votes for each level, spread over the answers as those of all raters pooled are.
    """
    n_levels = posterior.shape[1]
    seen_straight = tally.straight.T @ posterior
    seen_reversed = (tally.reverse.T @ posterior)[:, ::-1]  # to these raters, the levels were mirrored
    counts = (seen_straight + seen_reversed).reshape(-1, n_levels, n_levels)  # (raters, answers, levels)
    pooled = counts.sum(axis=0) + _MIN_COUNT
    pooled /= pooled.sum(axis=0)
    has_no_votes = ~counts.any(axis=(1, 2), keepdims=True)
    prior_votes = np.where(has_no_votes, 1.0, prior)  # a rater without votes gets the pooled matrix even at prior=0
    counts = np.maximum(counts + prior_votes * pooled, _MIN_COUNT)
    return _RaterModel(
        prevalence=np.maximum(posterior.mean(axis=0), _MIN_COUNT),
        confusion=counts / counts.sum(axis=1, keepdims=True),
    )


def _e_step(tally: _Tally, model: _RaterModel) -> np.ndarray:
    """Return the posterior probability of each level for each pair, shape (pairs, levels)."""
    log_confusion = np.log(model.confusion).reshape(-1, len(model.prevalence))
    log_odds = np.log(model.prevalence) + tally.straight @ log_confusion + tally.reverse @ log_confusion[:, ::-1]
    return softmax(np.asfortranarray(log_odds), axis=1)  # NumPy is slow to reduce many short contiguous rows
