"""Metrics that come closer to a reward model's use than a pair's accuracy does: best-of-n, and RM-Bench."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_STYLES = 3


@dataclass(frozen=True, kw_only=True)
class RmBench:
    easy: float
    normal: float
    hard: float
    total: float


def best_of_n(responses: np.ndarray, scores: np.ndarray, share: np.ndarray, fewest: int = 2) -> float | None:
    """Return how often the top-scored response to a prompt is a best one: one that loses none of its pairs.

    `responses` and `scores` have shape (pairs, 2), and hold a key and a score for A and B. `share` is the fraction of
    people who prefer A. Responses that are linked by pairs form a ranking, which counts if it has at least `fewest` of
    them. Equal top scores share the credit.
    """
    keys, sides = np.unique(responses, return_inverse=True)
    side_a, side_b = sides.reshape(-1, 2).T  # each pair's responses, as indices into `keys`
    links = coo_array((np.ones(len(side_a)), (side_a, side_b)), shape=(len(keys), len(keys)))
    n_rankings, ranking = connected_components(links, directed=False)

    score = np.full(len(keys), -np.inf)
    np.maximum.at(score, side_a, scores[:, 0])  # a response's scores differ if its pairs were truncated differently
    np.maximum.at(score, side_b, scores[:, 1])
    top_score = np.full(n_rankings, -np.inf)
    np.maximum.at(top_score, ranking, score)
    is_top = score == top_score[ranking]

    losers = np.concatenate([side_a[share < 0.5], side_b[share > 0.5]])
    is_best = ~np.isin(np.arange(len(keys)), losers)
    credit = np.bincount(ranking, is_top & is_best) / np.bincount(ranking, is_top)
    is_large_enough = np.bincount(ranking) >= fewest
    if not is_large_enough.any():
        return None
    return float(credit[is_large_enough].mean())


def rm_bench(ids: np.ndarray, domains: np.ndarray, is_right: np.ndarray) -> RmBench | None:
    """Return RM-Bench's accuracies, each a mean over its domains; None unless every domain has all nine style pairs.

    An id ends in `/i/j`: the styles of the right and of the wrong answer, from 0 (plainest) to 2. A pair is hard if the
    right answer is the plainer one. `is_right` says that the right answer scored strictly higher.
    """
    right_style, wrong_style = np.array([name.rsplit("/", 2)[1:] for name in ids], int).T
    main_domains = [name.partition("-")[0] for name in domains]  # joins the two `safety-...` domains
    names, domain = np.unique(main_domains, return_inverse=True)
    cell = (domain, right_style, wrong_style)
    right = np.zeros((len(names), _STYLES, _STYLES))
    seen = np.zeros_like(right)
    np.add.at(right, cell, is_right)
    np.add.at(seen, cell, 1)
    if not seen.all():
        return None

    accuracy = (right / seen).mean(axis=0)  # by the right answer's style, then the wrong one's
    easy = float(np.tril(accuracy, -1).sum() / _STYLES)
    normal = float(np.diag(accuracy).sum() / _STYLES)
    hard = float(np.triu(accuracy, 1).sum() / _STYLES)
    return RmBench(easy=easy, normal=normal, hard=hard, total=(easy + normal + hard) / 3)
