"""Metrics of how well margins predict held-out targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ordray.config.schema import MetricName
from ordray.data.types import Votes

BINS = 10


class Metric(NamedTuple):
    title: str
    higher_is_better: bool = False

    def as_loss(self, value: float) -> float:
        """Return the value, negated if necessary so that lower is better."""
        return -value if self.higher_is_better else value


METRICS: dict[MetricName, Metric] = {
    "accuracy": Metric("accuracy", higher_is_better=True),
    "cross_entropy": Metric("cross-entropy"),
    "calibrated_cross_entropy": Metric("calibrated cross-entropy"),
    "brier": Metric("Brier"),
    "ece": Metric("ECE"),
}


MetricValues = dict[MetricName, float | None]
"""The value of each metric; None where no pair counts toward it."""


@dataclass(frozen=True, kw_only=True)
class Quality:
    """Every metric on a set of pairs. A metric is None where no pair counts toward it."""

    pairs: int
    """Number of pairs that have a target."""
    accuracy: float | None
    cross_entropy: float | None
    calibrated_cross_entropy: float | None
    brier: float | None
    ece: float | None

    def value(self, metric: MetricName) -> float | None:
        return getattr(self, metric)


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    pairs: int
    accuracy: float | None


@dataclass(frozen=True, kw_only=True)
class Bin:
    """A point of a reliability diagram: the share for the response that the model prefers."""

    predicted: float
    observed: float
    pairs: int


@dataclass(frozen=True)
class Targets:
    """The held-out answers that margins are measured against, in arrays with an entry for each pair."""

    share: np.ndarray
    """The share of people who prefer A. A pair with NaN counts in no metric."""
    for_a: np.ndarray
    """Decisive votes for A; without votes, 1 if the share is above 0.5."""
    for_b: np.ndarray
    weight: np.ndarray
    """Weight of each pair in the metrics."""

    @classmethod
    def of_votes(cls, votes: Votes, n_pairs: int) -> "Targets":
        votes = votes.where(np.argsort(votes.value))  # a sum in sorted order is the same for any order of the rows
        total = np.bincount(votes.pair, votes.value, n_pairs).astype(float)
        count = np.bincount(votes.pair, minlength=n_pairs).astype(float)
        for_a = np.bincount(votes.pair, votes.value > 0.5, n_pairs).astype(float)
        for_b = np.bincount(votes.pair, votes.value < 0.5, n_pairs).astype(float)
        share = np.divide(total, count, out=np.full(n_pairs, np.nan), where=count > 0)
        return cls(share, for_a, for_b, np.ones(n_pairs))

    @classmethod
    def of_shares(cls, share: np.ndarray) -> "Targets":
        share = np.asarray(share, float)
        return cls(share, (share > 0.5).astype(float), (share < 0.5).astype(float), np.ones(len(share)))

    @classmethod
    def of_parts(cls, parts: list[tuple[np.ndarray, "Targets"]], weight: np.ndarray) -> "Targets":
        """Merge (row indices, targets) parts into targets for all rows. Rows in no part get a NaN share."""
        share = np.full(len(weight), np.nan)
        for_a = np.zeros(len(weight))
        for_b = np.zeros(len(weight))
        for rows, part in parts:
            share[rows] = part.share
            for_a[rows] = part.for_a
            for_b[rows] = part.for_b
        return cls(share, for_a, for_b, weight)

    def reversed(self) -> "Targets":
        """Return the targets with A and B swapped."""
        return Targets(1 - self.share, self.for_b, self.for_a, self.weight)

    def weighted(self, weight: np.ndarray) -> "Targets":
        return replace(self, weight=weight)

    def __len__(self) -> int:
        return len(self.share)

    def __getitem__(self, indices: np.ndarray | slice) -> "Targets":
        return Targets(self.share[indices], self.for_a[indices], self.for_b[indices], self.weight[indices])


def fit_calibration(margin: np.ndarray, targets: Targets, most: float = np.inf) -> float:
    """Return the factor, from 0 to `most`, by which to multiply the margins for the least cross-entropy.

    A margin is A's score minus B's, and a target the fraction of people who prefer A.
    """
    abs_margin, share = _preferred_side(margin, targets)  # `share` is the fraction who agree with the model
    useful = np.flatnonzero((abs_margin > 0) & ~np.isnan(share))
    if not len(useful):
        return 0.0
    # Sort by margin, then by the rest, so that the rounding of the sums below does not depend on the pairs' order.
    useful = useful[np.lexsort((targets.weight[useful], share[useful], abs_margin[useful]))]
    largest_margin = abs_margin[useful[-1]]
    scaled_margin = abs_margin[useful] / largest_margin
    weight = targets.weight[useful]
    disagreeing = 1 - share[useful]
    is_never_wrong = not (scaled_margin * disagreeing).any()
    if is_never_wrong and most == np.inf:
        # No finite factor would be best. By Laplace's rule, take n right out of n as an error rate of 1 / (n + 2).
        disagreeing = np.full(len(scaled_margin), 1 / (len(scaled_margin) + 2))

    def slope(factor: float) -> float:
        """Return the derivative of the cross-entropy, which rises with the factor and is 0 at the best one."""
        return (weight * scaled_margin * (disagreeing - expit(-factor * scaled_margin))).sum()

    if slope(0) >= 0:
        return 0.0
    if most < np.inf and slope(most * largest_margin) <= 0:
        return most
    low = 0.0
    high = 1.0
    while slope(high) < 0:  # double the bracket until it holds the root
        low = high
        high *= 2
    return float(brentq(slope, low, high) / largest_margin)


class Fraction(NamedTuple):
    """A metric's parts for each pair. The metric is sum(total) / sum(weight)."""

    total: np.ndarray
    weight: np.ndarray


def terms(margin: np.ndarray, targets: Targets, calibration: float) -> dict[MetricName, Fraction]:
    """Return each pair's contribution to each metric. Accuracy counts decisive votes; the others count pairs.

    A margin is A's score minus B's. `share` below is the share of people who agree with the side that the model
    prefers.
    """
    abs_margin, share = _preferred_side(margin, targets)
    has_target = ~np.isnan(share)

    def mean_over_pairs(values: np.ndarray) -> Fraction:
        return Fraction(targets.weight * np.where(has_target, values, 0.0), targets.weight * has_target)

    picks_a = (1 + np.sign(margin)) / 2  # a margin of 0 earns half of each vote
    right_votes = picks_a * targets.for_a + (1 - picks_a) * targets.for_b
    decisive_votes = targets.for_a + targets.for_b

    # ECE sums |a bin's total error|, which is the sum of each pair's error times the sign of its bin's total.
    error = expit(abs_margin) - share
    bins = _ece_bins(abs_margin[has_target])
    bin_error = np.bincount(bins, (targets.weight * error)[has_target])
    bin_sign = np.zeros(len(abs_margin))
    bin_sign[has_target] = np.sign(bin_error)[bins]

    return {
        "accuracy": Fraction(targets.weight * right_votes, targets.weight * decisive_votes),
        "cross_entropy": mean_over_pairs(_cross_entropy(abs_margin, share)),
        "calibrated_cross_entropy": mean_over_pairs(_cross_entropy(calibration * abs_margin, share)),
        "brier": mean_over_pairs((expit(margin, dtype=float) - targets.share) ** 2),
        "ece": mean_over_pairs(bin_sign * error),
    }


def metric_values(margin: np.ndarray, targets: Targets, calibration: float) -> MetricValues:
    """Compute every metric. `calibration` multiplies the margins for the calibrated cross-entropy only."""
    values: MetricValues = dict.fromkeys(METRICS)
    for metric, (total, weight) in terms(margin, targets, calibration).items():
        if weight.any():
            values[metric] = float(np.sort(total).sum() / weight.sum())
    return values


def measure(margin: np.ndarray, targets: Targets, calibration: float) -> Quality:
    """Return every metric, and the number of pairs that have a target."""
    has_target = ~np.isnan(targets.share)
    return Quality(pairs=int(has_target.sum()), **metric_values(margin, targets, calibration))


def accuracy(margin: np.ndarray, targets: Targets) -> Accuracy:
    quality = measure(margin, targets, calibration=1)
    return Accuracy(pairs=quality.pairs, accuracy=quality.accuracy)


def reliability(margin: np.ndarray, targets: Targets) -> list[Bin]:
    """Return the predicted and observed share for the response that the model prefers, in each of ECE's bins."""
    has_target = ~np.isnan(targets.share)
    abs_margin, share = _preferred_side(margin, targets)
    abs_margin = abs_margin[has_target]
    share = share[has_target]
    weight = targets.weight[has_target]

    bin_of_pair = _ece_bins(abs_margin)
    bins = []
    for index in np.unique(bin_of_pair):
        rows = bin_of_pair == index
        predicted = np.average(expit(abs_margin[rows]), weights=weight[rows])
        observed = np.average(share[rows], weights=weight[rows])
        bins.append(Bin(predicted=float(predicted), observed=float(observed), pairs=int(rows.sum())))
    return bins


def _preferred_side(margin: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Return |margin| and the target share of the response that the model prefers; 0.5 if it prefers neither."""
    margin = np.asarray(margin, float)
    share = targets.share
    if margin.shape != share.shape:
        raise ValueError(f"margins of shape {margin.shape} against targets of shape {share.shape}")
    return np.abs(margin), np.select([np.isnan(share), margin > 0, margin < 0], [np.nan, share, 1 - share], 0.5)


def _cross_entropy(abs_margin: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, -abs_margin) + (1 - share) * abs_margin


def _ece_bins(abs_margin: np.ndarray) -> np.ndarray:
    """Return each margin's bin index. Bins have equal mass, except that equal margins stay together."""
    ordered = np.sort(abs_margin)
    twice_rank = np.searchsorted(ordered, abs_margin, "left") + np.searchsorted(ordered, abs_margin, "right")
    return twice_rank * BINS // max(2 * len(abs_margin), 1)
