"""Metrics that come closer to a reward model's use than a pair's accuracy does: best-of-n, and RM-Bench."""

from typing import TypedDict

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_STYLES = 3


class RmBench(TypedDict):
    easy: float
    normal: float
    hard: float
    total: float


def best_of_n(responses: np.ndarray, scores: np.ndarray, share: np.ndarray, fewest: int = 2) -> float | None:
    """Return how often a ranking's top-scored response is a best one: one that no other is preferred to.

    `responses` and `scores` have shape (pairs, 2), and hold a key and a score for each side; `share` is each pair's
    target. A ranking is the responses that pairs link, if they are at least `fewest`. Equal top scores share credit.
    """
    keys, sides = np.unique(responses, return_inverse=True)
    sides, size = sides.reshape(-1, 2), len(keys)
    count, ranking = connected_components(coo_array((np.ones(len(sides)), tuple(sides.T)), (size, size)), False)
    score, top = np.full(size, -np.inf), np.full(count, -np.inf)
    np.maximum.at(score, sides, scores)  # a response's scores differ if its pairs were cut differently
    np.maximum.at(top, ranking, score)
    is_top = score == top[ranking]
    is_best = ~np.isin(np.arange(size), np.concatenate([sides[share < 0.5, 0], sides[share > 0.5, 1]]))
    credit = np.bincount(ranking, is_top & is_best) / np.bincount(ranking, is_top)
    counted = np.bincount(ranking) >= fewest
    return float(credit[counted].mean()) if counted.any() else None


def rm_bench(ids: np.ndarray, domains: np.ndarray, is_right: np.ndarray) -> RmBench | None:
    """Return RM-Bench's accuracies, each a mean over its domains; None unless every domain has all nine style pairs.

    An id ends in the styles of the right and the wrong answer, plainest first. A pair is hard if the right answer is
    the plainer one. `is_right` says that the right answer scored strictly higher.
    """
    styles = np.array([name.rsplit("/", 2)[1:] for name in ids], int)
    names, domain = np.unique([name.partition("-")[0] for name in domains], return_inverse=True)  # safety has two
    right, seen = np.zeros((2, len(names), _STYLES, _STYLES))
    np.add.at(right, (domain, *styles.T), is_right)
    np.add.at(seen, (domain, *styles.T), 1)
    if not seen.all():
        return None
    accuracy = (right / seen).mean(axis=0)
    parts = np.tril(accuracy, -1), np.diag(accuracy), np.triu(accuracy, 1)
    easy, normal, hard = (float(part.sum() / _STYLES) for part in parts)
    return RmBench(easy=easy, normal=normal, hard=hard, total=(easy + normal + hard) / 3)
