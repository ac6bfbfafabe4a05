"""The uncertainty of a mean over seeds, when test groups are a sample too and the seeds share some of them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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
        if not self.size:
            return 0.0
        return float(self.size * stdtrit(self.freedom, alpha / 2) ** 2)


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
    bias: float = 0.0
    """How far `mean` may be off because one side was chosen for its luck on these seeds."""

    def half_width(self, alpha: float) -> float:
        """Return the half-width of the interval at the significance level `alpha`.

        Each variance gets its own t quantile (Banerjee's rule), so few seeds widen it only if the seeds differ.
        The variance by seeds and groups together is a difference of estimates, so that by groups alone is its floor.
        """
        two_way = self.by_seed.squared_width(alpha) + self.shared.squared_width(alpha)
        squared_width = max(two_way, self.by_group.squared_width(alpha)) + self.unseen.squared_width(alpha)
        return float(np.sqrt(squared_width)) + self.bias

    def p_value(self) -> float:
        """Return the alpha at which the interval just reaches zero."""
        if abs(self.mean) <= self.half_width(1):
            return 1.0
        if self.half_width(_MIN_P) <= abs(self.mean):
            return _MIN_P
        log_p = brentq(lambda log_alpha: self.half_width(np.exp(log_alpha)) - abs(self.mean), np.log(_MIN_P), 0)
        return float(np.exp(log_p))

    def limited_by(self, alpha: float) -> Literal["seeds", "data"]:
        """Return whether more seeds or more test data would narrow the interval most."""
        data_width = self.shared.squared_width(alpha) + self.unseen.squared_width(alpha)
        return "seeds" if self.by_seed.squared_width(alpha) > data_width else "data"


def estimate(total: np.ndarray, weight: np.ndarray, unseen: float = 0.0, winners_luck: float = 0.0) -> Estimate:
    """Return the mean of a metric, with its variances clustered by seed and by test group.

    Both tables have shape (seeds, groups), with 2 or more groups. `weight` sums to 1, and `total` is each cell's metric
    times its weight. `unseen` is an extra variance, for outcomes too rare to be in the sample. `winners_luck` is the
    bias to allow for, in standard errors over seeds.
    """
    mean = float(total.sum())
    seeds = len(total)
    residual = total - mean * weight
    group_weight = weight.sum(axis=0)
    effective_groups = 1 / float((group_weight**2).sum())  # Kish's effective sample size
    group_freedom = max(effective_groups - 1, 1)
    # A large group pulls the mean toward itself, which shrinks its residual. Dividing by 1 - its weight undoes that.
    by_group = float((residual.sum(axis=0) ** 2 / (1 - group_weight)).sum())

    if seeds > 1:
        correction = seeds / (seeds - 1)  # Bessel's
        by_seed = float((residual.sum(axis=1) ** 2).sum()) * correction
        # `by_seed` misses the luck of the groups, which all seeds share. That is `by_group` less the variance of
        # single cells, which `by_seed` has already counted.
        within_cells = float(((residual**2).sum(axis=0) / (1 - group_weight)).sum())
        shared = max(by_group - within_cells, 0) * correction
    else:
        by_seed = 0.0
        shared = by_group
    return Estimate(
        mean=mean,
        by_group=Variance(by_group, group_freedom),
        by_seed=Variance(by_seed, seeds - 1),
        shared=Variance(shared, group_freedom),
        unseen=Variance(unseen, group_freedom),
        bias=winners_luck * by_seed**0.5,
    )


def expected_maximum(draws: int) -> float:
    """Return the mean of the largest of so many standard normal draws, by Blom's approximation. It is 0 for one."""
    return float(ndtri((draws - 0.375) / (draws + 0.25)))


def wilson(fraction: np.ndarray, count: np.ndarray, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the Wilson interval of a proportion that was observed in `count` trials."""
    shrink = ndtri(1 - alpha / 2) ** 2 / count
    centre = fraction + shrink / 2
    half_width = np.sqrt(shrink * fraction * (1 - fraction) + shrink**2 / 4)
    return np.maximum((centre - half_width) / (1 + shrink), 0), np.minimum((centre + half_width) / (1 + shrink), 1)
