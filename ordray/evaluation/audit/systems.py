"""A Bradley-Terry table of the systems that wrote the responses."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtrit

from ordray.data.types import Pairs, Votes
from ordray.metrics.uncertainty import Interval

MOST_SYSTEMS = 2000

_PRIOR_PRECISION = 0.25
_NEWTON_STEPS = 100


class System(Interval):
    name: str
    value: float
    """Log strength, centred on the mean of all systems: a lead of d wins a fraction sigmoid(d) of the votes."""
    votes: int


def system_table(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> tuple[list[System], list[str]]:
    """Return the systems' Bradley-Terry strengths, the strongest first, and notes. A tie is half a win for each."""
    names, sides = np.unique(np.stack([pairs.model_a, pairs.model_b]).astype(str), return_inverse=True)
    a, b = sides.reshape(2, -1)[:, votes.pair]
    rows = (a != b) & (names[a] != "") & (names[b] != "")
    present, (a, b) = np.unique([a[rows], b[rows]], return_inverse=True)
    size = len(present)
    value = votes.value[rows]
    if not size or size > MOST_SYSTEMS:
        return [], [f"There are {size:,} systems, and a table may have {MOST_SYSTEMS:,}."] if size else []

    wins = coo_array((np.r_[value, 1 - value], (np.r_[a, b], np.r_[b, a])), (size, size)).toarray()
    has_maximum = connected_components(wins, connection="strong")[0] == 1
    strength, covariance = _fit_bradley_terry(wins, 0 if has_maximum else _PRIOR_PRECISION)

    # Votes on one prompt are not independent, which the model's own covariance takes them to be.
    group = np.unique(cluster[votes.pair[rows]], return_inverse=True)[1]
    residual = value - expit(strength[a] - strength[b])
    groups = group.max() + 1
    scores = coo_array((np.r_[residual, -residual], (np.r_[group, group], np.r_[a, b])), (groups, size)).tocsr()
    robust = covariance @ (scores.T @ scores).toarray() @ covariance * groups / max(groups - 1, 1)
    half_width = stdtrit(max(groups - 1, 1), 0.975) * np.sqrt(np.maximum(robust.diagonal(), covariance.diagonal()))
    counts = np.bincount(np.r_[a, b], minlength=size)
    table: list[System] = [
        {
            "name": str(names[present[index]]),
            "value": float(strength[index]),
            "low": float(strength[index] - half_width[index]),
            "high": float(strength[index] + half_width[index]),
            "votes": int(counts[index]),
        }
        for index in np.argsort(-strength, kind="stable")
    ]
    note = "Some systems never lost to the rest, or never met them, so a prior holds the systems' strengths together."
    return table, [] if has_maximum else [note]


def _fit_bradley_terry(wins: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """Return log strengths that sum to 0, and their covariance, by Newton's method.

    `wins[i, j]` is how often i beat j. `precision` is that of a zero-mean normal prior; 0 means no prior.
    """
    size = len(wins)
    games = wins + wins.T
    strength = np.zeros(size)
    centring = np.eye(size) - 1 / size
    for _ in range(_NEWTON_STEPS):
        win_rate = expit(strength[:, None] - strength)
        variance = games * win_rate * (1 - win_rate)
        # The last term fixes the strengths' sum, which the votes leave free.
        information = np.diag(variance.sum(axis=1) + precision) - variance + 1 / size
        step = np.linalg.solve(information, (wins - games * win_rate).sum(axis=1) - precision * strength)
        strength += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-10:
            break
    return centring @ strength, centring @ np.linalg.inv(information) @ centring
