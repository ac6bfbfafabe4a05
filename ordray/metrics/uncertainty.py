"""The uncertainty of a mean over seeds, when test groups are a sample too and the seeds share some of them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

_MIN_P = 1e-12


class Variance(NamedTuple):
    size: float
    freedom: float
    """Degrees of freedom of the estimated variance, `size`."""

    def squared_width(self, alpha: float) -> float:
        """Return the squared half-width of the t interval that this variance alone gives at level `alpha`."""
        return float(self.size * stdtrit(self.freedom, alpha / 2) ** 2) if self.size else 0.0


@dataclass(frozen=True)
class Estimate:
    mean: float
    by_group: Variance
    """Variance clustered by test group. It misses a seed's luck in training."""
    by_seed: Variance
    """Variance clustered by seed. It misses the luck of the groups that the seeds have in common, which is `shared`."""
    shared: Variance
    unseen: Variance
    """Variance that allows for rare outcomes, which a small sample tends to lack."""

    def half_width(self, alpha: float) -> float:
        """Return the half-width of the interval at the significance level `alpha`.

        Each variance gets its own t quantile (Banerjee's rule), so few seeds widen it only if the seeds differ.
        The variance by seeds and groups together is a difference of estimates, so that by groups alone is its floor.
        """
        two_way = self.by_seed.squared_width(alpha) + self.shared.squared_width(alpha)
        return float(np.sqrt(max(two_way, self.by_group.squared_width(alpha)) + self.unseen.squared_width(alpha)))

    def p_value(self) -> float:
        """Return the alpha at which the interval just reaches zero."""
        if abs(self.mean) <= self.half_width(1):
            return 1.0
        if self.half_width(_MIN_P) <= abs(self.mean):
            return _MIN_P
        return float(np.exp(brentq(lambda log: self.half_width(np.exp(log)) - abs(self.mean), np.log(_MIN_P), 0)))

    def limited_by(self, alpha: float) -> Literal["seeds", "data"]:
        """Return whether more seeds or more test data would narrow the interval most."""
        data_width = self.shared.squared_width(alpha) + self.unseen.squared_width(alpha)
        return "seeds" if self.by_seed.squared_width(alpha) > data_width else "data"


def estimate(total: np.ndarray, weight: np.ndarray, unseen: float = 0.0) -> Estimate:
    """Estimate `total.sum()` with two-way cluster-robust variances, from (seeds, groups) tables of 2 or more groups.

    `weight` is each cell's fraction of the whole, and sums to 1; `total` is the cell's metric times that weight.
    `unseen` is an extra variance for rare outcomes.
    """
    mean, seeds = float(total.sum()), len(total)
    residual = total - mean * weight
    group_weight = weight.sum(axis=0)
    freedom = max(1 / float((group_weight**2).sum()) - 1, 1)
    # A large group pulls the mean toward itself, which hides a part of its residual.
    by_group = float((residual.sum(axis=0) ** 2 / (1 - group_weight)).sum())
    within_cells = float(((residual**2).sum(axis=0) / (1 - group_weight)).sum())
    by_seed = float((residual.sum(axis=1) ** 2).sum()) if seeds > 1 else 0.0
    shared = max(by_group - within_cells, 0) if seeds > 1 else by_group
    correction = seeds / max(seeds - 1, 1)
    return Estimate(
        mean,
        Variance(by_group, freedom),
        Variance(by_seed * correction, seeds - 1),
        Variance(shared * correction, freedom),
        Variance(unseen, freedom),
    )


def wilson(fraction: np.ndarray, count: np.ndarray, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the Wilson interval of a proportion that was observed in `count` trials."""
    shrink = ndtri(1 - alpha / 2) ** 2 / count
    centre = fraction + shrink / 2
    half_width = np.sqrt(shrink * fraction * (1 - fraction) + shrink**2 / 4)
    return np.maximum((centre - half_width) / (1 + shrink), 0), np.minimum((centre + half_width) / (1 + shrink), 1)


class Interval(TypedDict):
    """The bounds of a 95% confidence interval; None where there is too little data for one."""

    low: float | None
    high: float | None


class Figure(Interval):
    value: float | None
