"""Simulated logistic regressions, in which the true share of every row is known and labels can be compared exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import cholesky, toeplitz
from scipy.special import entr, expit

from ordray.labels.scales import nearest_labels, sample_labels

FEATURES = 32
CORRELATION = 0.9
ROWS = 1024
FRESH_ROWS = 8192


@dataclass(frozen=True)
class Problem:
    weights: np.ndarray
    rows: np.ndarray
    fresh_rows: np.ndarray
    """Held-out feature rows, from the same distribution as the training `rows`."""
    keys: np.ndarray
    """Key of each training row, which seeds the sampling of its label."""

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Problem":
        """Draw a problem with weights from N(0, 1), whose features i and j have covariance 0.9^|i - j|."""
        mixing = cholesky(toeplitz(CORRELATION ** np.arange(FEATURES)))
        rows = random.normal(size=(ROWS, FEATURES)) @ mixing
        fresh_rows = random.normal(size=(FRESH_ROWS, FEATURES)) @ mixing
        weights = random.normal(size=FEATURES)
        keys = random.integers(2**63, size=ROWS)
        return cls(weights, rows, fresh_rows, keys)

    @property
    def share(self) -> np.ndarray:
        """True share of each training row."""
        return expit(self.rows @ self.weights)

    def error(self, labels: np.ndarray) -> float:
        """Return the KL divergence, on held-out rows, from the true shares to a model fitted on the labels."""
        share = expit(self.fresh_rows @ self.weights)
        margin = self.fresh_rows @ fit_logistic(self.rows, labels)
        cross_entropy = np.logaddexp(0, margin) - share * margin
        divergence = cross_entropy - entr(share) - entr(1 - share)
        return float(divergence.mean())


Arms = Callable[[Problem], dict[str, np.ndarray]]


def carpenter_arms(problem: Problem) -> dict[str, np.ndarray]:
    """Return six sets of labels for the true shares, by name, from the hardest to the softest."""
    sample = partial(sample_labels, problem.share, keys=problem.keys)
    return {
        "best guess": nearest_labels(problem.share, "binary"),
        "binary": sample("binary"),
        "3-level": sample("3-level"),
        "4 samples": sample("binary", draws=4),
        "5-level": sample("5-level"),
        "soft": problem.share,
    }


def distillation_arms(problem: Problem) -> dict[str, np.ndarray]:
    """Return four sets of labels for a student. The teacher is fitted on the sampled labels of the same rows."""
    sampled = sample_labels(problem.share, "binary", keys=problem.keys)
    teacher_shares = expit(problem.rows @ fit_logistic(problem.rows, sampled))
    return {
        "true shares": problem.share,
        "sampled labels": sampled,
        "teacher's shares": teacher_shares,
        "sampled from teacher": sample_labels(teacher_shares, "binary", keys=problem.keys, seed=1),
    }


def fit_logistic(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a logistic regression by Newton's method, and return the most probable weights under a N(0, 1) prior."""
    weights = np.zeros(rows.shape[1])
    for _ in range(100):
        share = expit(rows @ weights)
        curvature = (rows.T * share * (1 - share)) @ rows + np.eye(len(weights))
        gradient = rows.T @ (share - labels) + weights
        step = np.linalg.solve(curvature, gradient)
        weights -= step
        if np.abs(step).max() < 1e-9:
            return weights
    raise ArithmeticError("Newton's method did not converge")
