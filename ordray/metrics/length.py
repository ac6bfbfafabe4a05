"""Baselines that predict from response length alone, and measures of a model's length bias."""

from dataclasses import dataclass

import numpy as np

from ordray.metrics.quality import Accuracy, Targets, accuracy, fit_calibration

COIN = "coin flip"


@dataclass(frozen=True, kw_only=True)
class LengthBias:
    longer_won: Accuracy
    shorter_won: Accuracy
    correlation: float | None
    """Correlation of the margins with the log ratio of the responses' lengths."""
    target_correlation: float | None
    """Correlation of the targets with that log ratio, which is the least that a faithful model would have."""


def log_ratio(length_a: np.ndarray, length_b: np.ndarray) -> np.ndarray:
    """Return log((1 + length_a) / (1 + length_b)), which is finite for empty responses."""
    return np.log1p(length_a) - np.log1p(length_b)


def fit_length_model(ratio: np.ndarray, targets: Targets) -> float:
    """Return the weight of a logistic regression on the log length ratio; below 0 if shorter responses tend to win."""
    return fit_calibration(ratio, targets) - fit_calibration(-ratio, targets)


def baseline_margins(ratio: np.ndarray, weight: float) -> dict[str, np.ndarray]:
    """Return the margins of four baselines that read no text. `weight` comes from `fit_length_model`."""
    longer = np.sign(ratio)
    return {
        COIN: np.zeros(len(ratio)),
        "longer wins": longer,
        "shorter wins": 0.0 - longer,
        "length model": weight * ratio,
    }


def length_bias(ratio: np.ndarray, margin: np.ndarray, targets: Targets) -> LengthBias:
    """Return the accuracy where the longer and the shorter response won, and correlations with the log length ratio."""
    preference = targets.share - 0.5
    longer_won = ratio * preference > 0
    shorter_won = ratio * preference < 0
    return LengthBias(
        longer_won=accuracy(margin[longer_won], targets[longer_won]),
        shorter_won=accuracy(margin[shorter_won], targets[shorter_won]),
        correlation=_correlation(ratio, margin, targets.weight),
        target_correlation=_correlation(ratio, preference, targets.weight),
    )


def _correlation(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float | None:
    """Return the weighted correlation about zero, or None if x or y is all zero.

    It is not centred on the means, so that it does not matter which response is A.
    """
    scale = np.sqrt((weight * x**2).sum() * (weight * y**2).sum())
    if scale > 0:
        return float((weight * x * y).sum() / scale)
    return None
