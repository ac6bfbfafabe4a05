"""Agreement and biases of people and of judges. Each interval holds for these raters, on more pairs of this kind."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit, xlog1py, xlogy

from ordray.data.types import Pairs, Votes
from ordray.labels.model_raters import people_votes
from ordray.labels.scales import as_shown, exact_ties
from ordray.labels.votes import mean_by_rater
from ordray.metrics.uncertainty import Figure

_MIN_GROUPS = 8
_EM_STEPS = 500


def unknown() -> Figure:
    """Return a figure with no value and no interval."""
    return {"value": None, "low": None, "high": None}


def clusters_of(pairs: Pairs) -> np.ndarray:
    """Return each pair's cluster, which intervals treat as independent: its group or, with few groups, itself."""
    names, group = np.unique(pairs.group, return_inverse=True)
    return group if len(names) >= _MIN_GROUPS else np.arange(len(pairs))


def sides(votes: Votes, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Count each pair's votes for A, and its votes for B. Ties count for neither."""
    value = exact_ties(votes.value)
    return np.bincount(votes.pair, value > 0.5, n_pairs), np.bincount(votes.pair, value < 0.5, n_pairs)


def alpha(votes: Votes, cluster: np.ndarray) -> Figure:
    """Return Krippendorff's alpha with the interval metric: 1 - variance within pairs / variance among all votes."""
    count, total, squares = (np.bincount(votes.pair, by, len(cluster)) for by in (None, votes.value, votes.value**2))
    within = np.divide(count * squares - total**2, count - 1, out=np.zeros(len(count)), where=count > 1)

    def from_sums(count: np.ndarray, total: np.ndarray, squares: np.ndarray, within: np.ndarray) -> np.ndarray:
        return 1 - (count - 1) * within / (count * squares - total**2).round(9)

    rows = count > 1
    return _jackknife(from_sums, cluster[rows], [term[rows] for term in (count, total, squares, within)], lowest=-1)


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
    lead = 2 * majority - count
    by_others = np.select([lead > 1, lead == 1], [majority, majority / 2], 0)
    alike = (majority * (majority - 1) + (count - majority) * (count - majority - 1)) / (count - 1)
    lower, upper, agreeing = (ratio(hits, count, cluster[rows]) for hits in (by_others, majority, alike))
    if lower["low"] is None or upper["high"] is None or agreeing["high"] is None:
        return unknown()
    low = max(lower["low"], 0.5)
    high = min(upper["high"], 0.5 + np.sqrt(max(agreeing["high"] - 0.5, 0) / 2))
    value = np.clip(_likeliest_ceiling(majority, count), lower["value"], upper["value"])
    return {"value": float(np.clip(value, low, max(low, high))), "low": low, "high": float(max(low, high))}


def first_side(votes: Votes, cluster: np.ndarray) -> Figure:
    """Return the fraction of decisive votes that are for the response shown first."""
    return _positive_fraction(np.sign(as_shown(votes) - 0.5), cluster[votes.pair])


def longer_side(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> Figure:
    """Return the fraction of decisive votes that are for the longer response, on pairs where one is longer."""
    length_gap = (pairs.length_a - pairs.length_b)[votes.pair]
    return _positive_fraction(np.sign((votes.value - 0.5) * length_gap), cluster[votes.pair])


def disputed(votes: Votes, n_pairs: int, most: int) -> np.ndarray:
    """Return the indices of the `most` pairs whose votes lie furthest apart, of those with a vote for each side."""
    count, total, squares = (np.bincount(votes.pair, by, n_pairs) for by in (None, votes.value, votes.value**2))
    rows = np.flatnonzero(np.minimum(*sides(votes, n_pairs)))
    # Dividing by count + 1 ranks an even split of many votes above an even split of two.
    spread = (squares[rows] - total[rows] ** 2 / count[rows]) / (count[rows] + 1)
    return rows[np.argsort(-spread.round(12), kind="stable")[:most]]


def ratio(part: np.ndarray, whole: np.ndarray, cluster: np.ndarray) -> Figure:
    """Return sum(part) / sum(whole) over the entries where `whole` is above 0, with its jackknife interval."""
    return _jackknife(np.divide, cluster[whole > 0], [part[whole > 0], whole[whole > 0]])


def _positive_fraction(side: np.ndarray, cluster: np.ndarray) -> Figure:
    """Return the fraction of the nonzero entries of `side` that are positive."""
    return ratio(side > 0, side != 0, cluster)


def _jackknife(
    statistic: Callable[..., np.ndarray], cluster: np.ndarray, terms: list[np.ndarray], lowest: float = 0
) -> Figure:
    """Return `statistic` of the terms' sums, with a 95% leave-one-cluster-out jackknife interval.

    The interval is clipped to [`lowest`, 1], unless the value itself is lower, and is absent with too few clusters.
    """
    index = np.unique(cluster, return_inverse=True)[1]
    sums = np.array([np.bincount(index, term) for term in terms], float)  # (terms, clusters)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*sums.sum(axis=1)))
        left_out = statistic(*(sums.sum(axis=1, keepdims=True) - sums))
    if not np.isfinite(value):
        return unknown()
    if len(left_out) < _MIN_GROUPS or not np.isfinite(left_out).all():
        return {"value": value, "low": None, "high": None}
    half_width = float(stdtrit(len(left_out) - 1, 0.975) * np.sqrt((len(left_out) - 1) * left_out.var()))
    half_width = half_width if half_width > 1e-9 else 3 / len(left_out)  # the rule of three, where all clusters agree
    return {"value": value, "low": max(value - half_width, min(lowest, value)), "high": min(value + half_width, 1.0)}


def _likeliest_ceiling(majority: np.ndarray, count: np.ndarray) -> float:
    """Return the vote-weighted mean of max(p, 1 - p), whose distribution over pairs is fitted on a grid by EM.

    `count` is each pair's number of decisive votes, and `majority` the number on its larger side.
    """
    (majority, count), n_pairs = np.unique([majority, count], axis=1, return_counts=True)
    grid = np.linspace(0.5, 1, 51)
    won = majority[:, None]
    lost = (count - majority)[:, None]
    logs = np.logaddexp(xlogy(won, grid) + xlog1py(lost, -grid), xlogy(lost, grid) + xlog1py(won, -grid))
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    prior = np.ones(len(grid))
    for _ in range(_EM_STEPS):
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        prior = n_pairs @ posterior / n_pairs.sum()
    return float(np.average(posterior @ grid, weights=n_pairs * count))


class ModelRater(TypedDict):
    rater: str
    pairs: int
    with_people: Figure
    """Rate at which the model takes the same side as a person, where both take one."""
    among_people: Figure
    """Rate at which two people take the same side, on the pairs that the model judged."""
    first_side: Figure
    longer_side: Figure
    changes_mind: Figure
    """Fraction of the pairs seen in both orders on which the model's side changed."""


def model_rater_table(pairs: Pairs, cluster: np.ndarray) -> list[ModelRater]:
    """Return a row of agreement and bias figures for each model that voted."""
    votes = pairs.votes
    people = people_votes(pairs)
    if votes is None:
        return []
    for_a, for_b = sides(mean_by_rater(people), len(pairs)) if people else np.zeros((2, len(pairs)))
    rows: list[ModelRater] = []
    for rater in np.unique(votes.rater[votes.by_model]):
        model_votes = votes.where(votes.rater == rater)
        says_a, says_b = sides(mean_by_rater(model_votes), len(pairs))
        judged = np.isin(np.arange(len(pairs)), model_votes.pair)
        decisive = for_a + for_b
        alike = (for_a * (for_a - 1) + for_b * (for_b - 1)) / np.maximum(decisive - 1, 1)
        row: ModelRater = {
            "rater": votes.raters[rater],
            "pairs": int(judged.sum()),
            "with_people": ratio(says_a * for_a + says_b * for_b, (says_a + says_b) * decisive, cluster),
            "among_people": ratio(alike, decisive * (judged & (decisive > 1)), cluster),
            "first_side": first_side(model_votes, cluster),
            "longer_side": longer_side(mean_by_rater(model_votes), pairs, cluster),
            "changes_mind": _changes_mind(model_votes, pairs, cluster),
        }
        rows.append(row)
    return rows


def _changes_mind(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> Figure:
    """Return the fraction of the pairs seen in both orders on which one rater's side changed.

    The other order may also be a separate pair with the same texts.
    """
    _, first, same = np.unique(pairs.content if pairs.has_texts else pairs.key, return_index=True, return_inverse=True)
    flipped = pairs.flipped[votes.pair]
    cell = 2 * same[votes.pair] + (flipped ^ votes.swapped)  # one for each pair of texts and order shown
    preference = np.where(flipped, -1, 1) * (votes.value - 0.5)
    count, net = (np.bincount(cell, by, 2 * len(first)).reshape(-1, 2) for by in (None, preference))
    side = np.sign(net.round(12))
    return ratio(side[:, 0] != side[:, 1], count.min(axis=1) > 0, cluster[first])
