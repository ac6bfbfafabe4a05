"""A metric's mean over seeds, and paired differences between arms or models, with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri

from ordray.config.schema import MetricName
from ordray.metrics.quality import METRICS, Targets, terms
from ordray.metrics.uncertainty import Estimate, estimate, expected_maximum

ALPHA = 0.05
FEWEST_GROUPS = 8

_REVERSED_PAIRS = 2
"""Number of pairs with the opposite outcome that the interval of a difference must allow for.

An over-confident model gains a little on most pairs and loses much on a few. A small sample often has none of the few,
and then looks both better and steady.
"""
_DETECTABLE_PER_HALF_WIDTH = 1 + ndtri(0.8) / ndtri(1 - ALPHA / 2)
"""Ratio of the difference that is detected with 80% power to the half-width of the interval."""

Name = TypeVar("Name")
Verdict = Literal["better", "worse", "no detectable difference", "too few groups", "too few seeds"]


@dataclass(frozen=True, kw_only=True)
class OverSeeds:
    """A metric's mean and standard deviation over seeds, and the 95% interval of that mean."""

    mean: float | None
    std: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One side's metric minus a rival's, with its 95% interval. `verdict` says how that side stands to the rival."""

    mean: float | None
    low: float | None
    high: float | None
    p: float | None
    seeds: int
    groups: int
    verdict: Verdict
    detectable: float | None = None
    """Size of a true difference that would be detected about four times in five."""
    limited_by: Literal["seeds", "data"] | None = None

    def reversed(self) -> "Difference":
        """Return the same comparison from the other side."""
        opposite: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}
        return replace(
            self,
            mean=_negated(self.mean),
            low=_negated(self.high),
            high=_negated(self.low),
            verdict=opposite.get(self.verdict, self.verdict),
        )


def _negated(value: float | None) -> float | None:
    if value is None:
        return None
    return 0.0 - value  # never -0.0


Differences = dict[MetricName, Difference]


@dataclass(frozen=True)
class Terms:
    """One metric of one arm, in arrays with an entry for each test pair of each seed."""

    seed: np.ndarray
    pair: np.ndarray
    group: np.ndarray
    """Id of the pair's group. Like `pair`, it is an integer that means the same in every seed and arm."""
    total: np.ndarray
    weight: np.ndarray
    """Denominator of each entry: a seed's metric is sum(total) / sum(weight)."""
    swing: np.ndarray
    """Change in `total` if the pair's target were reversed."""
    best_of: int = 1
    """Among how many settings the arm was chosen, by its validation results on these same seeds."""

    @classmethod
    def of(
        cls, seed: int, pair: np.ndarray, group: np.ndarray, margin: np.ndarray, targets: Targets, calibration: float
    ) -> dict[MetricName, "Terms"]:
        """Return each metric's terms for one seed's margins on its test pairs."""
        actual = terms(margin, targets, calibration)
        opposite = terms(margin, targets.reversed(), calibration)
        seeds = np.full(len(pair), seed)
        return {
            metric: cls(seeds, pair, group, total, weight, swing=opposite[metric].total - total)
            for metric, (total, weight) in actual.items()
        }

    @classmethod
    def join(cls, parts: Sequence["Terms"], best_of: int = 1) -> "Terms":
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(**columns, best_of=best_of)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "best_of"}

    def where(self, keep: np.ndarray) -> "Terms":
        return Terms(**{name: column[keep] for name, column in self.columns.items()}, best_of=self.best_of)


def summarise(arm: Terms) -> OverSeeds:
    """Return a metric's mean and standard deviation over seeds, and the 95% interval of the mean.

    `arm` holds one configuration's metric for each seed and test pair. The interval allows for luck in the seeds and in
    the test groups (pairs that share a prompt). A figure is None if there are too few seeds or groups for it.
    """
    # Each cell of `total` is one seed and group's part of the overall mean, so the cells sum to that mean.
    total, weight = _seed_group_tables(arm.where(arm.weight > 0))
    seeds, groups = total.shape
    mean = std = low = high = None
    if seeds > 0:
        mean = float(total.sum())
    if seeds > 1:
        by_seed = total.sum(axis=1) * seeds
        std = float(by_seed.std(ddof=1))
    if groups > 1:
        low, high = _bounds(estimate(total, weight), ALPHA)
    return OverSeeds(mean=mean, std=std, low=low, high=high)


def compare(
    rivals: Mapping[Name, tuple[Terms, Terms]], lower_is_better: bool, fewest_seeds: int = 2
) -> dict[Name, Difference]:
    """Test each (first, second) of `rivals` for the difference second - first, on their common seeds and pairs.

    Seeds and test groups (pairs that share a prompt) are treated as random samples. `p` is adjusted by Holm's method.
    Each interval uses the significance level that Holm's method gave its test, so it holds zero exactly when `p` is
    above 0.05. With too few groups or seeds there is no interval and no `p`.
    """
    results: dict[Name, Difference] = {}
    estimates: dict[Name, Estimate] = {}
    for name, (first, second) in rivals.items():
        paired = _paired_difference(first, second)
        total, weight = _seed_group_tables(paired)  # the cells of `total` sum to the mean difference
        seeds, groups = total.shape
        results[name] = Difference(
            mean=float(total.sum()) if seeds else None,
            low=None,
            high=None,
            p=None,
            seeds=seeds,
            groups=groups,
            verdict="too few seeds" if 0 < seeds < fewest_seeds else "too few groups",  # unless it is tested below
        )
        if groups >= FEWEST_GROUPS and seeds >= fewest_seeds:
            # A small sample may lack the rare pairs on which a model loses much, so add the variance that a few
            # pairs with the opposite label would bring.
            unseen_variance = _REVERSED_PAIRS * _reversal_shift(paired) ** 2
            # The best of many settings is also the luckiest on these seeds, unless its rival was picked from as many.
            winners_luck = abs(expected_maximum(second.best_of) - expected_maximum(first.best_of))
            estimates[name] = estimate(total, weight, unseen=unseen_variance, winners_luck=winners_luck)

    for name, step in _holm_steps(estimates).items():
        low, high = _bounds(estimates[name], step.alpha)
        results[name] = replace(
            results[name],
            low=low,
            high=high,
            p=step.p,
            verdict=_verdict(estimates[name].mean, step.p, lower_is_better),
            detectable=_DETECTABLE_PER_HALF_WIDTH * (high - low) / 2,
            limited_by=estimates[name].limited_by(step.alpha),
        )
    return results


class _HolmStep(NamedTuple):
    p: float
    """The adjusted p-value."""
    alpha: float
    """The significance level at which the test was decided."""


def _holm_steps(estimates: dict[Name, Estimate]) -> dict[Name, _HolmStep]:
    """Apply Holm's method: test from the smallest p-value up, sharing ALPHA among the tests not yet rejected."""
    raw_p = {name: difference.p_value() for name, difference in estimates.items()}
    steps = {}
    adjusted_p = 0.0
    not_rejected = len(raw_p)
    for rank, name in enumerate(sorted(raw_p, key=raw_p.__getitem__)):
        scaled_p = (len(raw_p) - rank) * raw_p[name]
        adjusted_p = min(max(adjusted_p, scaled_p), 1.0)
        steps[name] = _HolmStep(p=adjusted_p, alpha=ALPHA / not_rejected)
        if adjusted_p < ALPHA:
            not_rejected -= 1
    return steps


def _verdict(mean: float, p: float, lower_is_better: bool) -> Verdict:
    if p < ALPHA:
        is_lower = mean < 0
        return "better" if is_lower == lower_is_better else "worse"
    return "no detectable difference"


def compare_all(
    rivals: Mapping[Name, tuple[dict[MetricName, Terms], dict[MetricName, Terms]]], fewest_seeds: int = 2
) -> dict[Name, Differences]:
    """Run `compare` for every metric, and return the differences by name and then by metric."""
    results: dict[Name, Differences] = {name: {} for name in rivals}
    for metric, spec in METRICS.items():
        in_metric = {name: (first[metric], second[metric]) for name, (first, second) in rivals.items()}
        for name, difference in compare(in_metric, not spec.higher_is_better, fewest_seeds).items():
            results[name][metric] = difference
    return results


def _paired_difference(first: Terms, second: Terms) -> Terms:
    """Return the terms of second - first, on the (seed, pair) entries that both have and whose weight is above 0."""
    if not (np.array_equal(first.seed, second.seed) and np.array_equal(first.pair, second.pair)):
        keys = [np.rec.fromarrays([arm.seed, arm.pair]) for arm in (first, second)]
        _, in_first, in_second = np.intersect1d(keys[0], keys[1], return_indices=True)
        first = first.where(in_first)
        second = second.where(in_second)
    same = np.isclose(first.total, second.total, rtol=1e-12, atol=0)  # rounding error, however steady, is no difference
    total = np.where(same, 0, second.total - first.total)
    swing = second.swing - first.swing
    return Terms(first.seed, first.pair, first.group, total, first.weight, swing).where(first.weight > 0)


def _reversal_shift(paired: Terms) -> float:
    """Return how far the mean difference would move if a typical pair's target were reversed."""
    return float(np.sqrt(np.mean(paired.swing**2)) / paired.weight.mean() / len(np.unique(paired.pair)))


def _seed_group_tables(arm: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Return totals and weights, shape (seeds, groups), scaled so that seeds weigh the same and weights sum to 1."""
    seeds, row = np.unique(arm.seed, return_inverse=True)
    groups, column = np.unique(arm.group, return_inverse=True)
    cell = row * len(groups) + column
    cells = len(seeds) * len(groups)
    total = np.bincount(cell, arm.total, cells).reshape(len(seeds), len(groups))
    weight = np.bincount(cell, arm.weight, cells).reshape(len(seeds), len(groups))
    scale = len(seeds) * weight.sum(axis=1, keepdims=True)
    return total / scale, weight / scale


def _bounds(mean: Estimate, alpha: float) -> tuple[float, float]:
    """Return the lower and upper bound of the interval at the significance level `alpha`."""
    half_width = mean.half_width(alpha)
    return mean.mean - half_width, mean.mean + half_width
