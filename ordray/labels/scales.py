"""Label scales, and the conversion of a share (the fraction of people who prefer A) to a label on one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

from ordray import hashing
from ordray.data.types import Votes
from ordray.errors import UserError, suggestion

Scale = str | Sequence[float]

SCALES: dict[str, tuple[float, ...] | None] = {
    "soft": None,
    "5-level": (0.0, 0.2, 0.5, 0.8, 1.0),
    "3-level": (0.0, 0.5, 1.0),
    "binary": (0.0, 1.0),
}

ROUNDING_ERROR = 1e-12
"""Tolerance within which two shares count as equal: in floating point, 1 - 0.8 is not 0.2."""
MOST_OPTIONS = 11
"""Largest number of levels of a discrete scale. Votes with more distinct values are treated as continuous."""


def scale_levels(scale: Scale) -> np.ndarray | None:
    """Return the sorted levels of a named or listed scale; None for `soft`, on which every share is a level."""
    if isinstance(scale, str):
        if scale not in SCALES:
            raise UserError(f"There is no scale named {scale}. {suggestion(scale, SCALES)}")
        if SCALES[scale] is None:
            return None
        return np.array(SCALES[scale])
    levels = np.unique(np.asarray(scale, float))
    if len(levels) < 2 or not (levels[0] >= 0 and levels[-1] <= 1):
        raise UserError(f"A scale needs at least two different levels, all from 0 to 1; got {levels.tolist()}.")
    return levels


def sample_labels(
    share: ArrayLike,
    scale: Scale,
    *,
    keys: ArrayLike | None = None,
    flipped: ArrayLike | None = None,
    seed: int = 0,
    draws: int = 1,
    epoch: int = 0,
) -> np.ndarray:
    """Round each share at random to the level of `scale` just below or above it, so that it is right on average.

    A share is the fraction of people who prefer A; NaN stays NaN. The random number depends only on the pair's key (by
    default its position), `seed` and `epoch`. With several `draws` the label is their mean.

    A `flipped` pair uses 1 minus its random number, so that swapping A and B turns the label z into 1 - z. For that to
    hold on a scale that is not symmetric about 0.5, the scale must be mirrored too.
    """
    shares = _validated_shares(share)
    levels = scale_levels(scale)
    if draws < 1:
        raise UserError(f"A label needs at least one draw; got {draws}.")
    if levels is None:  # the scale is continuous
        return shares
    _require_within_scale(shares, levels)
    if keys is None:
        keys = np.arange(shares.size).reshape(shares.shape)
    if flipped is None:
        flipped = np.zeros(shares.shape, bool)
    keys = _flatten_like(np.asarray(keys, np.uint64), shares, "keys")
    flipped = _flatten_like(np.asarray(flipped, bool), shares, "flipped")

    low, high = _neighbours(shares.ravel(), levels)
    chance_of_high = (shares.ravel() - low) / (high - low)
    times_high = np.zeros(shares.size, int)
    for draw in range(draws):
        uniform = hashing.uniform(keys, seed, f"label/{epoch}/{draw}")
        times_high += np.where(flipped, 1 - uniform <= chance_of_high, uniform < chance_of_high)
    labels = snap_near_ties(low + (high - low) * times_high / draws)
    labels = np.where(times_high == 0, low, labels)  # exactly a level, without rounding error
    labels = np.where(times_high == draws, high, labels)
    labels = np.where(np.isnan(shares.ravel()), np.nan, labels)
    return labels.reshape(shares.shape)


def nearest_labels(share: ArrayLike, scale: Scale) -> np.ndarray:
    """Round each share to the nearest level: a best guess, which is biased. A share that is NaN stays NaN.

    A share halfway between two levels goes toward 0.5. If it is 0.5 itself, as on `binary`, it stays 0.5, since either
    level would favour a side.
    """
    shares = _validated_shares(share)
    levels = scale_levels(scale)
    if levels is None:  # the scale is continuous
        return shares
    low, high = _neighbours(shares, levels)
    past_middle = shares - (low + high) / 2
    toward_tie = np.where(shares < 0.5, high, low)
    # Start from the label that a share gets if it is halfway, then overwrite those that are nearer to one level.
    labels = np.where(snap_near_ties(shares) == 0.5, 0.5, toward_tie)
    labels = np.where(past_middle > ROUNDING_ERROR, high, labels)
    labels = np.where(past_middle < -ROUNDING_ERROR, low, labels)
    return np.where(np.isnan(shares), np.nan, labels)


def oracle_share(margin: ArrayLike, temperature: float) -> np.ndarray:
    """Return the share of people who prefer A, if the oracle scores A higher by `margin`."""
    return expit(np.asarray(margin, float) / temperature)


def auto_temperature(margin: ArrayLike) -> float:
    """Return the temperature T at which half of the labels drawn from an oracle's scores are expected to be ties.

    A `margin`, A's score minus B's, gives p = sigmoid(margin / T). A label drawn from 0, 0.5 and 1 with the mean p is a
    tie with the chance 1 - |2p - 1|.
    """
    sizes = np.sort(np.abs(np.asarray(margin, float)))
    if not np.isfinite(sizes).all():
        raise UserError("Some of the oracle's scores are not finite numbers. Check oracle.model or the score columns.")
    n_zero = int((sizes == 0).sum())
    if 2 * n_zero >= len(sizes):
        raise UserError(
            f"The oracle scores both responses the same in {n_zero} of {len(sizes)} pairs, so no temperature makes "
            "only half of the labels ties. Set oracle.temperature to a number, or use another oracle."
        )

    def excess_ties(log_temperature: float) -> float:
        chance_of_no_tie = np.tanh(sizes / (2 * np.exp(log_temperature)))  # equals |2p - 1|
        return 0.5 - chance_of_no_tie.mean()

    too_cold = np.log(sizes[n_zero] / 100)  # far below the smallest margin that is not 0
    too_hot = np.log(sizes[-1] * 100)
    return float(np.exp(brentq(excess_ties, too_cold, too_hot)))


def snap_near_ties(labels: np.ndarray) -> np.ndarray:
    """Return the labels with exactly 0.5 in place of those that miss it only by rounding error."""
    return np.where(np.abs(labels - 0.5) < ROUNDING_ERROR, 0.5, labels)


def _validated_shares(share: ArrayLike) -> np.ndarray:
    """Copy the shares into a float array. Raise UserError if any is outside [0, 1]; NaN is allowed."""
    shares = np.array(share, float)
    outside = (shares < 0) | (shares > 1)
    if outside.any():
        raise UserError(f"A share must be from 0 to 1; got {shares[outside][0]:g}.")
    return shares


def _require_within_scale(shares: np.ndarray, levels: np.ndarray) -> None:
    """Raise UserError if a share lies beyond the outermost levels, where no draw has it as its expectation."""
    outside = (shares < levels[0] - ROUNDING_ERROR) | (shares > levels[-1] + ROUNDING_ERROR)
    if outside.any():
        raise UserError(
            f"The scale runs from {levels[0]:g} to {levels[-1]:g}, so a share of {shares[outside][0]:g} has no "
            f"unbiased label ({outside.sum()} such). Add 0 and 1 to labels.scale, or use labels.rounding=nearest."
        )


def _flatten_like(values: np.ndarray, shares: np.ndarray, name: str) -> np.ndarray:
    """Flatten `values`. Raise UserError, calling them `name`, unless they have the shape of `shares`."""
    if values.shape != shares.shape:
        raise UserError(f"`{name}` has shape {values.shape}, but the shares have shape {shares.shape}.")
    return values.ravel()


def _neighbours(shares: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels below and above each share; the two outermost levels for a share beyond the scale."""
    above = np.clip(np.searchsorted(levels, shares), 1, len(levels) - 1)
    return levels[above - 1], levels[above]


def as_shown(votes: Votes) -> np.ndarray:
    """Return each vote as its rater cast it: 1 says that the response shown first is better."""
    return without_float_error(np.where(votes.swapped, 1 - votes.value, votes.value))


def with_mirror_images(levels: np.ndarray) -> np.ndarray:
    """Return the sorted union of the levels and their mirror images, 1 - level."""
    return np.union1d(levels, without_float_error(1 - levels))


def without_float_error(values: np.ndarray) -> np.ndarray:
    """Round to 12 decimals, so that 1 - 0.8 and 0.2 are one value."""
    return np.round(values.astype(float), 12)
