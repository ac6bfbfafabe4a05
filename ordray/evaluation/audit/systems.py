"""A Bradley-Terry table of the systems that wrote the responses."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtrit

from ordray.data.types import Pairs, Votes

MOST_SYSTEMS = 2000

_PRIOR_PRECISION = 0.25
_NEWTON_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    value: float
    """Log strength, centred on the mean of all systems: a lead of d wins a fraction sigmoid(d) of the votes."""
    low: float
    high: float
    votes: int


@dataclass(frozen=True, kw_only=True)
class SystemTable:
    rows: list[System]
    """The strongest first. There are none if the systems are more than MOST_SYSTEMS."""
    n_systems: int
    needs_prior: bool = False
    """Whether some systems never lost to the rest, or never met them, so that the likelihood has no maximum."""


@dataclass(frozen=True, kw_only=True)
class _Games:
    """The votes between two different, named systems, in arrays with an entry for each."""

    names: np.ndarray
    """The systems' names, which `a` and `b` index."""
    a: np.ndarray
    b: np.ndarray
    value: np.ndarray
    """1 if system `a` won, and 0 if `b` did."""
    cluster: np.ndarray
    """Clusters are numbered from 0, without gaps."""


def system_table(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> SystemTable:
    """Return the Bradley-Terry strengths of the systems that wrote the responses, with 95% intervals.

    Each vote is a game between two systems, and a tie is half a win for each.
    """
    games = _games(votes, pairs, cluster)
    size = len(games.names)
    if not size or size > MOST_SYSTEMS:
        return SystemTable(rows=[], n_systems=size)

    # Each vote gives `value` of a win to a over b, and the rest to b over a.
    winner = np.concatenate([games.a, games.b])
    loser = np.concatenate([games.b, games.a])
    amount = np.concatenate([games.value, 1 - games.value])
    wins = coo_array((amount, (winner, loser)), shape=(size, size)).toarray()
    # If some systems never lost to the rest, or never met them, the likelihood alone has no maximum.
    n_components, _ = connected_components(wins, connection="strong")
    needs_prior = n_components > 1
    strength, covariance = _fit_bradley_terry(wins, precision=_PRIOR_PRECISION if needs_prior else 0)

    half_width = _half_widths(games, strength, covariance)
    n_votes = np.bincount(winner, minlength=size)  # `winner` lists both systems of every game
    rows = [
        System(
            name=str(games.names[index]),
            value=float(strength[index]),
            low=float(strength[index] - half_width[index]),
            high=float(strength[index] + half_width[index]),
            votes=int(n_votes[index]),
        )
        for index in np.argsort(-strength, kind="stable")
    ]
    return SystemTable(rows=rows, n_systems=size, needs_prior=needs_prior)


def _games(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> _Games:
    """Return the votes between two different, named systems. Only the systems that they involve are numbered."""
    names, index = np.unique(np.stack([pairs.model_a, pairs.model_b]).astype(str), return_inverse=True)
    a, b = index.reshape(2, -1)[:, votes.pair]
    is_game = (a != b) & (names[a] != "") & (names[b] != "")
    present, (a, b) = np.unique([a[is_game], b[is_game]], return_inverse=True)
    _, game_cluster = np.unique(cluster[votes.pair[is_game]], return_inverse=True)
    return _Games(names=names[present], a=a, b=b, value=votes.value[is_game], cluster=game_cluster)


def _half_widths(games: _Games, strength: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return half of each strength's 95% interval, by the larger of the model's and the cluster-robust variance.

    Votes on one prompt are not independent, which the model's own `covariance` takes them to be.
    """
    n_clusters = games.cluster.max() + 1
    freedom = max(n_clusters - 1, 1)
    residual = games.value - expit(strength[games.a] - strength[games.b])
    # The gradient of each cluster's log-likelihood: a vote adds its residual for system a, and subtracts it for b.
    cells = (np.tile(games.cluster, 2), np.concatenate([games.a, games.b]))
    gradients = coo_array((np.concatenate([residual, -residual]), cells), shape=(n_clusters, len(strength))).tocsr()
    sandwich = covariance @ (gradients.T @ gradients).toarray() @ covariance * n_clusters / freedom
    return stdtrit(freedom, 0.975) * np.sqrt(np.maximum(sandwich.diagonal(), covariance.diagonal()))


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
        # Shifting all strengths alike changes no win rate. Adding 1 / size keeps the matrix invertible despite that.
        information = np.diag(variance.sum(axis=1) + precision) - variance + 1 / size
        gradient = (wins - games * win_rate).sum(axis=1) - precision * strength
        step = np.linalg.solve(information, gradient)
        strength += step / max(np.abs(step).max(), 1)  # no strength moves by more than 1, lest it overshoot
        if np.abs(step).max() < 1e-10:
            break
    return centring @ strength, centring @ np.linalg.inv(information) @ centring
