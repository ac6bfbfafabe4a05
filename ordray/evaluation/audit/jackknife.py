"""Intervals by the leave-one-cluster-out jackknife. Each holds for these raters, on more pairs of this kind."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from ordray.data.types import Pairs
from ordray.metrics.figure import Figure
from ordray.metrics.paired import ALPHA

_MIN_CLUSTERS = 8


def unknown() -> Figure:
    """Return a figure with no value and no interval."""
    return Figure(value=None, low=None, high=None)


def clusters_of(pairs: Pairs) -> np.ndarray:
    """Return each pair's cluster, which intervals treat as independent: its group or, with few groups, itself."""
    names, group = np.unique(pairs.group, return_inverse=True)
    if len(names) < _MIN_CLUSTERS:
        return np.arange(len(pairs))
    return group


def ratio(part: np.ndarray, whole: np.ndarray, cluster: np.ndarray, alpha: float = ALPHA) -> Figure:
    """Return sum(part) / sum(whole) over the entries where `whole` is above 0, with its jackknife interval."""
    counted = whole > 0
    return jackknife(np.divide, cluster[counted], [part[counted], whole[counted]], alpha=alpha)


def jackknife(
    statistic: Callable[..., np.ndarray],
    cluster: np.ndarray,
    terms: list[np.ndarray],
    lowest: float = 0,
    alpha: float = ALPHA,
) -> Figure:
    """Return `statistic` of the terms' sums, with a leave-one-cluster-out jackknife interval at the level `alpha`.

    `cluster` and each term have an entry for each observation, and `statistic` takes one argument for each term.
    The interval is clipped to [`lowest`, 1], unless the value itself is lower, and is absent with too few clusters.
    """
    _, cluster_index = np.unique(cluster, return_inverse=True)
    sums = np.array([np.bincount(cluster_index, weights=term) for term in terms], float)  # (terms, clusters)
    totals = sums.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*totals))
        without_each = statistic(*(totals[:, None] - sums))
    if not np.isfinite(value):
        return unknown()
    n_clusters = len(without_each)
    if n_clusters < _MIN_CLUSTERS or not np.isfinite(without_each).all():
        return Figure(value=value, low=None, high=None)

    standard_error = np.sqrt((n_clusters - 1) * without_each.var())
    half_width = float(stdtrit(n_clusters - 1, 1 - alpha / 2) * standard_error)
    if half_width <= 1e-9:  # all clusters agree, so use the rule of three
        half_width = 3 / n_clusters
    return Figure(value=value, low=max(value - half_width, min(lowest, value)), high=min(value + half_width, 1.0))
