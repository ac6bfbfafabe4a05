"""The uncertainty of a mean over seeds, when test groups are a sample too and the seeds share some of them."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

_LEAST_P = 1e-12


@dataclass(frozen=True)
class Estimate:
    mean: float
    sources: tuple[tuple[float, float], ...]
    """A variance and its degrees of freedom, for the groups and for the seeds."""

    def half_width(self, alpha: float) -> float:
        """Each source gets its own t quantile (Banerjee's rule), so few seeds cost width only if the seeds differ."""
        width = np.sqrt(sum(variance * stdtrit(freedom, alpha / 2) ** 2 for variance, freedom in self.sources))
        return float(width)

    def p_value(self) -> float:
        """The alpha at which the interval reaches zero."""
        if abs(self.mean) <= self.half_width(1):
            return 1.0
        if self.half_width(_LEAST_P) <= abs(self.mean):
            return _LEAST_P
        return float(np.exp(brentq(lambda log: self.half_width(np.exp(log)) - abs(self.mean), np.log(_LEAST_P), 0)))


def estimate(total: np.ndarray, weight: np.ndarray) -> Estimate:
    """Two-way cluster-robust variances of `total.sum()`, from tables of [seed, group] with at least two groups.

    `weight` is each cell's part of the whole, and sums to 1; `total` is the cell's metric times that weight.
    """
    mean = float(total.sum())
    residual = total - mean * weight
    size = weight.sum(axis=0)

    def by_group(table: np.ndarray) -> float:
        # A large group pulls the mean toward itself, which hides a part of its residual.
        return float((table.sum(axis=0) ** 2 / (1 - size)).sum())

    effective_groups = 1 / float((size**2).sum())
    sources = [(by_group(residual), max(effective_groups - 1, 1))]
    if (seeds := len(total)) > 1:
        seed_effect = seeds * weight * residual.sum(axis=1, keepdims=True)
        by_seed = (residual.sum(axis=1) ** 2).sum() * seeds / (seeds - 1)
        # Part of the spread between seeds is already counted by group. Two seeds are too few to tell which part.
        counted = ((residual - seed_effect) ** 2).sum() + by_group(seed_effect) if seeds > 2 else 0
        sources.append((float(max(by_seed - counted, 0)), seeds - 1))
    return Estimate(mean, tuple(sources))
