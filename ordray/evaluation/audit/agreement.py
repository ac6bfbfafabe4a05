"""How far raters agree, and their biases. `cluster` is each pair's cluster, which intervals treat as independent."""

import numpy as np
from scipy.special import xlog1py, xlogy

from ordray.data.types import Pairs, Votes
from ordray.evaluation.audit.jackknife import jackknife, ratio, unknown
from ordray.labels.scales import as_shown, snap_near_ties
from ordray.metrics.figure import Figure

_EM_STEPS = 500


def sides(votes: Votes, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Count each pair's votes for A, and its votes for B. Ties count for neither."""
    value = snap_near_ties(votes.value)
    for_a = np.bincount(votes.pair, weights=value > 0.5, minlength=n_pairs)
    for_b = np.bincount(votes.pair, weights=value < 0.5, minlength=n_pairs)
    return for_a, for_b


def shown_side(votes: Votes) -> np.ndarray:
    """Return each vote's side: 1 for the response shown first, -1 for the second and 0 for a tie."""
    return np.sign(as_shown(votes) - 0.5)


def has_shown_order(votes: Votes) -> np.ndarray:
    """Return a mask of the votes whose file has A and B as the rater saw them, and not the winner first."""
    if not votes.files:
        return np.ones(len(votes), bool)
    return np.array([file.has_shown_order for file in votes.files])[votes.file]


def others_side(votes: Votes, trusted: np.ndarray) -> np.ndarray:
    """Return, for each vote, the mean side of other raters' trusted votes on its pair, or NaN if there are none.

    The side is as the vote's own rater saw the pair: 1 for the response shown first, -1 for the second.
    """
    _, pair_and_rater = np.unique(votes.cells, return_inverse=True)  # numbers each (pair, rater) from 0

    def sum_over_other_raters(values: np.ndarray) -> np.ndarray:
        by_anyone = np.bincount(votes.pair, weights=values)[votes.pair]
        by_same_rater = np.bincount(pair_and_rater, weights=values)[pair_and_rater]
        return by_anyone - by_same_rater

    # Some raters saw A and B swapped. This sign turns a side as shown into 1 for A and -1 for B, and back.
    facing = np.where(votes.swapped, -1, 1)
    net = sum_over_other_raters(shown_side(votes) * facing * trusted)
    count = sum_over_other_raters(trusted)
    return facing * np.divide(net, count, out=np.full(len(votes), np.nan), where=count > 0)


def moments(values: np.ndarray, by: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the count, the sum and the sum of squares of the values, for each index in `by` from 0 to `size` - 1."""
    count = np.bincount(by, minlength=size)
    total = np.bincount(by, weights=values, minlength=size)
    squares = np.bincount(by, weights=values**2, minlength=size)
    return count, total, squares


def alpha(votes: Votes, cluster: np.ndarray) -> Figure:
    """Return Krippendorff's alpha with the interval metric: 1 - variance within pairs / variance among all votes."""
    count, total, squares = moments(votes.value, by=votes.pair, size=len(cluster))
    has_several = count > 1
    within = np.divide(count * squares - total**2, count - 1, out=np.zeros(len(count)), where=has_several)

    def from_sums(count: np.ndarray, total: np.ndarray, squares: np.ndarray, within: np.ndarray) -> np.ndarray:
        return 1 - (count - 1) * within / (count * squares - total**2).round(9)

    terms = [term[has_several] for term in (count, total, squares, within)]
    return jackknife(from_sums, cluster[has_several], terms, lowest=-1)


def ceiling(votes: Votes, cluster: np.ndarray) -> Figure:
    """Estimate the best accuracy that any model could reach on these votes, given how much the raters disagree.

    If a fraction p of all people prefer a pair's A, the best guess is right on max(p, 1 - p) of its votes, ties aside.
    A few votes do not determine p, so the interval runs from a lower to an upper bound. `cluster` gives each pair's
    cluster, the unit that confidence intervals treat as independent.
    """
    for_a, for_b = sides(votes, len(cluster))
    rows = for_a + for_b > 1
    if not rows.any():
        return unknown()
    majority = np.maximum(for_a, for_b)[rows]
    count = (for_a + for_b)[rows]
    minority = count - majority
    lead = majority - minority

    # Lower bound: predict each vote by the majority of the pair's other votes. A majority's vote is then predicted
    # rightly if the lead is 2 or more, and half of the time if it is 1. A minority's vote never is.
    predicted_by_others = np.select([lead > 1, lead == 1], [majority, majority / 2], 0)
    others_accuracy = ratio(predicted_by_others, count, cluster[rows])
    # Upper bound: predict each vote by a majority that includes the vote itself.
    majority_accuracy = ratio(majority, count, cluster[rows])
    # Another upper bound follows from how often a vote equals a random other vote on its pair.
    matched_by_another = (majority * (majority - 1) + minority * (minority - 1)) / (count - 1)
    two_agree = ratio(matched_by_another, count, cluster[rows])
    if others_accuracy.low is None or majority_accuracy.high is None or two_agree.high is None:  # no intervals
        return unknown()

    # Two votes agree with the chance p² + (1 - p)². This solves that for the larger p.
    allowed_by_agreement = 0.5 + np.sqrt(max(two_agree.high - 0.5, 0) / 2)
    low = max(others_accuracy.low, 0.5)
    high = max(low, min(majority_accuracy.high, allowed_by_agreement))
    value = np.clip(_likeliest_ceiling(majority, count), others_accuracy.value, majority_accuracy.value)
    return Figure(value=float(np.clip(value, low, high)), low=low, high=float(high))


def first_side(votes: Votes, cluster: np.ndarray) -> Figure:
    """Return the fraction of decisive votes that are for the response shown first, where the file says which was."""
    return _positive_fraction(shown_side(votes) * has_shown_order(votes), cluster[votes.pair])


def longer_side(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> Figure:
    """Return the fraction of decisive votes that are for the longer response, on pairs where one is longer."""
    length_gap = (pairs.length_a - pairs.length_b)[votes.pair]
    return _positive_fraction(np.sign((votes.value - 0.5) * length_gap), cluster[votes.pair])


def disputed(votes: Votes, n_pairs: int, most: int) -> np.ndarray:
    """Return the indices of the `most` pairs whose votes lie furthest apart, of those with a vote for each side."""
    count, total, squares = moments(votes.value, by=votes.pair, size=n_pairs)
    for_a, for_b = sides(votes, n_pairs)
    rows = np.flatnonzero((for_a > 0) & (for_b > 0))
    # Dividing by count + 1 ranks an even split of many votes above an even split of two.
    spread = (squares[rows] - total[rows] ** 2 / count[rows]) / (count[rows] + 1)
    return rows[np.argsort(-spread.round(12), kind="stable")[:most]]


def _positive_fraction(side: np.ndarray, cluster: np.ndarray) -> Figure:
    """Return the fraction of the nonzero entries of `side` that are positive."""
    return ratio(side > 0, side != 0, cluster)


def _likeliest_ceiling(majority: np.ndarray, count: np.ndarray) -> float:
    """Estimate the mean of max(p, 1 - p) over votes, where p is the fraction of all people who prefer a pair's A.

    EM fits how max(p, 1 - p) is distributed over the pairs, on a grid of values. `count` is each pair's number of votes
    that are not ties, and `majority` the number on its larger side.
    """
    # Pairs with the same two numbers are fitted as one kind, weighted by how many they are.
    (majority, count), n_pairs = np.unique([majority, count], axis=1, return_counts=True)
    grid = np.linspace(0.5, 1, 51)
    won = majority[:, None]
    lost = (count - majority)[:, None]
    if_majority_is_right = xlogy(won, grid) + xlog1py(lost, -grid)  # log of p^won (1 - p)^lost, (kinds, grid)
    if_majority_is_wrong = xlogy(lost, grid) + xlog1py(won, -grid)
    log_likelihood = np.logaddexp(if_majority_is_right, if_majority_is_wrong)
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    prior = np.ones(len(grid))
    for _ in range(_EM_STEPS):
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        prior = n_pairs @ posterior / n_pairs.sum()
    return float(np.average(posterior @ grid, weights=n_pairs * count))
