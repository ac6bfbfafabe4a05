"""A metric's mean over seeds, and paired differences between arms, with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from ordray.metrics.uncertainty import Estimate, estimate

ALPHA = 0.05
FEWEST_GROUPS = 8


class Interval(TypedDict):
    mean: float | None
    low: float | None
    high: float | None


class OverSeeds(Interval):
    std: float | None


class Difference(Interval):
    p: float | None
    seeds: int
    groups: int
    verdict: Literal["better", "worse", "no detectable difference", "too few groups"]


@dataclass(frozen=True)
class Cells:
    """A metric's numerator and weight, summed for each (seed, test group)."""

    seed: np.ndarray
    group: np.ndarray
    """An integer code that means the same group in every seed and arm."""
    total: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, seed: int, groups: np.ndarray, numerator: np.ndarray, weight: np.ndarray) -> "Cells":
        """One run's cells, from arrays with an entry for each test pair."""
        group, index = np.unique(groups, return_inverse=True)
        return cls(np.full(len(group), seed), group, np.bincount(index, numerator), np.bincount(index, weight))

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        columns = ([getattr(part, name) for part in parts] for name in ("seed", "group", "total", "weight"))
        return cls(*(np.concatenate(column) if column else np.zeros(0, int) for column in columns))

    def where(self, keep: np.ndarray) -> "Cells":
        return Cells(self.seed[keep], self.group[keep], self.total[keep], self.weight[keep])


def summarise(cells: Cells) -> OverSeeds:
    """The `mean` and `std` over seeds of each seed's metric, and the mean's interval from `low` to `high`.

    `std` is None with one seed, the interval with one group, and everything if the metric has no weight.
    """
    cells = cells.where(cells.weight > 0)
    seeds, groups = np.unique(cells.seed), np.unique(cells.group)
    total, weight = _tables(cells, seeds, groups)
    by_seed = total.sum(axis=1) * len(seeds)
    low, high = _bounds(estimate(total, weight), ALPHA) if len(groups) > 1 else (None, None)
    return {
        "mean": float(total.sum()) if len(seeds) else None,
        "std": float(by_seed.std(ddof=1)) if len(seeds) > 1 else None,
        "low": low,
        "high": high,
    }


def compare(baseline: Cells, others: dict[str, Cells], lower_is_better: bool) -> dict[str, Difference]:
    """Each other arm less the baseline, on the seeds that they share.

    `p` is adjusted by Holm's method, and each interval is as wide as the step of that method that decided the arm, so
    an interval holds zero exactly when `p` is above 0.05. With too few groups there is no interval and no `p`.
    """
    results: dict[str, Difference] = {}
    estimates: dict[str, Estimate] = {}
    for name, other in others.items():
        total, weight = _difference(baseline, other)
        seeds, groups = total.shape
        mean = float(total.sum()) if seeds else None
        results[name] = Difference(
            mean=mean, low=None, high=None, p=None, seeds=seeds, groups=groups, verdict="too few groups"
        )
        if groups >= FEWEST_GROUPS:
            estimates[name] = estimate(total, weight)

    raw = {name: difference.p_value() for name, difference in estimates.items()}
    adjusted, undecided = 0.0, len(raw)
    for rank, name in enumerate(sorted(raw, key=raw.__getitem__)):
        adjusted = min(max(adjusted, (len(raw) - rank) * raw[name]), 1.0)
        low, high = _bounds(estimates[name], ALPHA / undecided)
        results[name] |= {"low": low, "high": high, "p": adjusted}
        if adjusted < ALPHA:
            results[name]["verdict"] = "better" if (estimates[name].mean < 0) == lower_is_better else "worse"
            undecided -= 1
        else:
            results[name]["verdict"] = "no detectable difference"
    return results


def _difference(baseline: Cells, other: Cells) -> tuple[np.ndarray, np.ndarray]:
    arms = [cells.where(cells.weight > 0) for cells in (baseline, other)]
    seeds = np.intersect1d(arms[0].seed, arms[1].seed)
    arms = [cells.where(np.isin(cells.seed, seeds)) for cells in arms]
    groups = np.union1d(arms[0].group, arms[1].group)
    (base_total, base_weight), (total, weight) = (_tables(cells, seeds, groups) for cells in arms)
    same = np.isclose(total, base_total, rtol=1e-12, atol=0)  # rounding error, however steady, is no difference
    return np.where(same, 0, total - base_total), (weight + base_weight) / 2


def _tables(cells: Cells, seeds: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Totals and weights as [seed, group], scaled so that every seed weighs the same and the weights sum to 1."""
    total, weight = np.zeros((2, len(seeds), len(groups)))
    place = np.searchsorted(seeds, cells.seed), np.searchsorted(groups, cells.group)
    np.add.at(total, place, cells.total)
    np.add.at(weight, place, cells.weight)
    scale = len(seeds) * weight.sum(axis=1, keepdims=True)
    return total / scale, weight / scale


def _bounds(mean: Estimate, alpha: float) -> tuple[float, float]:
    half_width = mean.half_width(alpha)
    return mean.mean - half_width, mean.mean + half_width
