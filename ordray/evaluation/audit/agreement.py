"""How far raters agree, and their biases. `cluster` is each pair's cluster, which intervals treat as independent."""

import numpy as np
from scipy.special import xlog1py, xlogy

from ordray.data.types import Pairs, Votes
from ordray.evaluation.audit.jackknife import jackknife, ratio, unknown
from ordray.labels.scales import as_shown, exact_ties
from ordray.metrics.figure import Figure

_EM_STEPS = 500


def sides(votes: Votes, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Count each pair's votes for A, and its votes for B. Ties count for neither."""
    value = exact_ties(votes.value)
    for_a = np.bincount(votes.pair, weights=value > 0.5, minlength=n_pairs)
    for_b = np.bincount(votes.pair, weights=value < 0.5, minlength=n_pairs)
    return for_a, for_b


def shown_side(votes: Votes) -> np.ndarray:
    """Return each vote's side: 1 for the response shown first, -1 for the second and 0 for a tie."""
    return np.sign(as_shown(votes) - 0.5)


def others_side(votes: Votes, trusted: np.ndarray) -> np.ndarray:
    """Return, for each vote, the mean side of other raters' trusted votes on its pair, or NaN if there are none.

    The side is as the vote's own rater saw the pair: 1 for the response shown first, -1 for the second.
    """
    _, pair_and_rater = np.unique(votes.cells, return_inverse=True)

    def sum_over_other_raters(values: np.ndarray) -> np.ndarray:
        by_anyone = np.bincount(votes.pair, weights=values)[votes.pair]
        by_same_rater = np.bincount(pair_and_rater, weights=values)[pair_and_rater]
        return by_anyone - by_same_rater

    facing = np.where(votes.swapped, -1, 1)  # turns a side as shown into a side as listed, and back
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
    """Estimate the accuracy of a model that knew each pair's share p: the mean of max(p, 1 - p) over decisive votes.

    A few votes per pair do not determine it. It is at least the accuracy of the other raters' majority. It is at most
    that of a majority that includes the vote itself, and at most what the agreement of two votes allows. The interval
    spans these bounds, and the value is that of the likeliest mixture of shares.
    """
    for_a, for_b = sides(votes, len(cluster))
    rows = for_a + for_b > 1
    if not rows.any():
        return unknown()
    majority = np.maximum(for_a, for_b)[rows]
    count = (for_a + for_b)[rows]
    minority = count - majority
    lead = majority - minority
    # Without one of its own votes the majority still wins if it led by 2, and is a coin flip if it led by 1.
    matched_by_others = np.select([lead > 1, lead == 1], [majority, majority / 2], 0)
    matched_by_another = (majority * (majority - 1) + minority * (minority - 1)) / (count - 1)
    others_accuracy = ratio(matched_by_others, count, cluster[rows])
    majority_accuracy = ratio(majority, count, cluster[rows])
    two_agree = ratio(matched_by_another, count, cluster[rows])
    if others_accuracy.low is None or majority_accuracy.high is None or two_agree.high is None:
        return unknown()

    allowed_by_agreement = 0.5 + np.sqrt(max(two_agree.high - 0.5, 0) / 2)  # two votes agree at p² + (1 - p)²
    low = max(others_accuracy.low, 0.5)
    high = max(low, min(majority_accuracy.high, allowed_by_agreement))
    value = np.clip(_likeliest_ceiling(majority, count), others_accuracy.value, majority_accuracy.value)
    return Figure(value=float(np.clip(value, low, high)), low=low, high=float(high))


def first_side(votes: Votes, cluster: np.ndarray) -> Figure:
    """Return the fraction of decisive votes that are for the response shown first."""
    return _positive_fraction(shown_side(votes), cluster[votes.pair])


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
    """Return the vote-weighted mean of max(p, 1 - p), whose distribution over pairs is fitted on a grid by EM.

    `count` is each pair's number of decisive votes, and `majority` the number on its larger side.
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
