"""Metrics of how well margins predict held-out targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict, cast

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


class MetricValues(TypedDict):
    """The value of each metric; None where no pair counts toward it."""

    accuracy: float | None
    cross_entropy: float | None
    calibrated_cross_entropy: float | None
    brier: float | None
    ece: float | None


class Quality(MetricValues):
    pairs: int
    """Number of pairs that have a target."""


class Bin(TypedDict):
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
        total, count, for_a, for_b = (
            np.bincount(votes.pair, weights, n_pairs).astype(float)
            for weights in (votes.value, None, votes.value > 0.5, votes.value < 0.5)
        )
        share = np.divide(total, count, out=np.full(n_pairs, np.nan), where=count > 0)
        return cls(share, for_a, for_b, np.ones(n_pairs))

    @classmethod
    def of_shares(cls, share: np.ndarray) -> "Targets":
        share = np.asarray(share, float)
        return cls(share, (share > 0.5).astype(float), (share < 0.5).astype(float), np.ones(len(share)))

    @classmethod
    def of_parts(cls, parts: list[tuple[np.ndarray, "Targets"]], weight: np.ndarray) -> "Targets":
        """Merge (row indices, targets) parts into targets for all rows. Rows in no part get a NaN share."""
        share, for_a, for_b = np.full(len(weight), np.nan), np.zeros(len(weight)), np.zeros(len(weight))
        for rows, part in parts:
            share[rows], for_a[rows], for_b[rows] = part.share, part.for_a, part.for_b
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


def format_metric(value: float | None, signed: bool = False) -> str:
    """Format a metric with four decimals, or as a dash if it is None."""
    return "–" if value is None else format(value, "+.4f" if signed else ".4f")


def fit_calibration(margin: np.ndarray, targets: Targets, most: float = np.inf) -> float:
    """Return the factor, from 0 to `most`, by which to multiply the margins for the least cross-entropy.

    Where the margins order every pair rightly and every target is certain, no finite factor is best. Without
    `most`, the targets are softened by Laplace's rule: n right out of n is taken as a chance of (n + 1) / (n + 2).
    """
    size, share = _preferred_side(margin, targets)
    useful = np.flatnonzero((size > 0) & ~np.isnan(share))
    if not len(useful):
        return 0.0
    useful = useful[np.lexsort((targets.weight[useful], share[useful], size[useful]))]
    unit = size[useful[-1]]
    size, against, weight = size[useful] / unit, 1 - share[useful], targets.weight[useful]
    if most == np.inf and not (size * against).any():
        against = np.full(len(size), 1 / (len(size) + 2))

    def slope(factor: float) -> float:
        return (weight * size * (against - expit(-factor * size))).sum()

    if slope(0) >= 0:
        return 0.0
    if most < np.inf and slope(most * unit) <= 0:
        return most
    low, high = 0.0, 1.0
    while slope(high) < 0:
        low, high = high, 2 * high
    return float(brentq(slope, low, high) / unit)


def terms(margin: np.ndarray, targets: Targets, calibration: float) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each metric's numerator and weight for each pair. The metric is sum(numerator) / sum(weight)."""
    abs_margin, share = _preferred_side(margin, targets)
    known = ~np.isnan(share)
    error = expit(abs_margin) - share
    bins = _ece_bins(abs_margin[known])
    gap_sign = np.zeros(len(abs_margin))
    gap_sign[known] = np.sign(np.bincount(bins, (targets.weight * error)[known]))[bins]
    numerators = {
        "cross_entropy": _cross_entropy(abs_margin, share),
        "calibrated_cross_entropy": _cross_entropy(calibration * abs_margin, share),
        "brier": (expit(margin, dtype=float) - targets.share) ** 2,
        "ece": gap_sign * error,
    }
    for_a = (1 + np.sign(margin)) / 2
    accuracy = for_a * targets.for_a + (1 - for_a) * targets.for_b, targets.for_a + targets.for_b
    unweighted = {"accuracy": accuracy} | {
        metric: (np.where(known, numerator, 0.0), known) for metric, numerator in numerators.items()
    }
    return {metric: (targets.weight * top, targets.weight * count) for metric, (top, count) in unweighted.items()}


def metric_values(margin: np.ndarray, targets: Targets, calibration: float) -> MetricValues:
    """Compute every metric. `calibration` multiplies the margins for the calibrated cross-entropy only."""
    values = {
        metric: float(np.sort(numerator).sum() / weight.sum()) if weight.any() else None
        for metric, (numerator, weight) in terms(margin, targets, calibration).items()
    }
    return cast(MetricValues, values)


def measure(margin: np.ndarray, targets: Targets, calibration: float) -> Quality:
    """Return every metric, and the number of pairs that have a target."""
    return {"pairs": int((~np.isnan(targets.share)).sum()), **metric_values(margin, targets, calibration)}


def reliability(margin: np.ndarray, targets: Targets) -> list[Bin]:
    """Return the predicted and observed share for the response that the model prefers, in each of ECE's bins."""
    size, share = _preferred_side(np.asarray(margin, float), targets)
    size, share, weight = (values[~np.isnan(share)] for values in (size, share, targets.weight))
    bins = _ece_bins(size)
    return [
        {
            "predicted": float(np.average(expit(size[in_bin]), weights=weight[in_bin])),
            "observed": float(np.average(share[in_bin], weights=weight[in_bin])),
            "pairs": int(in_bin.sum()),
        }
        for in_bin in (bins == index for index in np.unique(bins))
    ]


def _preferred_side(margin: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Return |margin| and the target share of the response that the model prefers; 0.5 if it prefers neither."""
    margin, share = np.asarray(margin, float), targets.share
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
