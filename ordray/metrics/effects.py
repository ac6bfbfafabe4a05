"""Which of a search's keys matter: each key's effect on a metric, and its share of the variance between settings.

A setting is one value for each key. The settings' means are fitted as a sum of one function for each key, a smooth
curve through the key's levels. On a whole grid that is the analysis of variance, with its main effects.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import fdtrc

from ordray.metrics.figure import Mean
from ordray.metrics.paired import ALPHA
from ordray.metrics.uncertainty import Variance

_LEVELS_OF_A_RANGE = (5, 4, 3)
"""The numbers of levels that a range may get. With fewer than three, a best value in its middle would be missed."""
_SPARE_SETTINGS = 3
"""By how many a sample of settings must outnumber the fit's parameters. Any key can explain what has none to spare."""
_FREEDOM_OF_NOISE = 3
"""With fewer degrees of freedom an exact estimate of the seeds' noise is of less use than an upper bound."""


@dataclass(frozen=True)
class Searched:
    """The settings that one arm tried."""

    values: np.ndarray
    """The metric, shape (settings, seeds); NaN where a setting lacks a seed."""
    positions: np.ndarray
    """Where each setting lies along each key, shape (settings, keys)."""

    def on_shared_seeds(self) -> "Searched":
        """Keep the seeds that all settings have, after leaving out any setting that lacks the commonest seed."""
        is_known = ~np.isnan(self.values)
        kept = is_known[:, is_known.sum(axis=0).argmax()]
        return Searched(self.values[kept][:, is_known[kept].all(axis=0)], self.positions[kept])


@dataclass(frozen=True)
class KeyEffect:
    importance: float | None
    """None if the settings differ by no more than seeds do."""
    levels: dict[float, Mean]
    """The metric by position, averaged over the other keys. An interval is of its distance from the overall mean."""


def key_effects(arms: Sequence[Searched], ranges: Collection[int]) -> list[KeyEffect] | None:
    """Return each key's effect within the arms; None if too few settings were tried to tell the keys apart.

    `ranges` has the indices of the keys that were drawn from a range. Every value of another key is a level.
    """
    shared = [arm.on_shared_seeds() for arm in arms]
    positions = np.concatenate([arm.positions for arm in shared])
    settings = len(np.unique(positions, axis=0))
    levels = _levels(positions, ranges, settings)
    is_whole_grid = settings == np.prod([len(of_key) for of_key in levels], dtype=float)
    spare = settings - _parameters(levels)
    if spare < _SPARE_SETTINGS and not is_whole_grid:
        return None
    fit = _fit(shared, levels)
    if fit is None:
        return None

    noises = [_seed_noise(arm.values) for arm in arms]
    if is_whole_grid:
        error = _error_of_a_mean(shared, noises)
    else:  # what the fit misses, such as interactions, does not average out of a sample
        error = Variance(float(np.mean(fit.residual**2)) * settings / spare, spare)
    # Arms share their luck where they share a setting and a seed, so such repeats count as one.
    error = Variance(error.size * len(positions) / settings, error.freedom)

    explained = [float(np.sum(part**2)) for part in fit.parts]
    total = sum(explained) + float(np.sum(fit.residual**2))
    p_values = [_p_of_equal_settings(arm.values, noise) for arm, noise in zip(shared, noises, strict=True)]
    settings_differ = min(p_values) < ALPHA / len(arms)

    effects = []
    for key, of_key in enumerate(levels):
        means = [fit.mean_at(contrast, error) for contrast in fit.contrasts[key]]
        importance = explained[key] / total if settings_differ else None
        effects.append(KeyEffect(importance, levels=dict(zip(of_key.tolist(), means, strict=True))))
    return effects


def _levels(positions: np.ndarray, ranges: Collection[int], settings: int) -> list[np.ndarray]:
    """Return each key's levels. A range gets values that were tried, as many as leave two settings to a parameter."""
    for count in _LEVELS_OF_A_RANGE:
        levels = [np.unique(of_key) for of_key in positions.T]
        for key in ranges:
            levels[key] = np.unique(np.quantile(levels[key], np.linspace(0, 1, count), method="nearest"))
        if 2 * _parameters(levels) <= settings:
            break
    return levels


def _parameters(levels: list[np.ndarray]) -> int:
    return 1 + sum(len(of_key) - 1 for of_key in levels)


class _Fit(NamedTuple):
    """A least-squares fit. Its coefficients are the effects of all keys' levels, but for each key's first."""

    mean: float
    coefficients: np.ndarray
    covariance: np.ndarray
    """That of the coefficients, if each setting's mean had an error of variance 1."""
    contrasts: list[np.ndarray]
    """For each key, shape (levels, coefficients): what turns the coefficients into a level's distance from `mean`."""
    parts: list[np.ndarray]
    """For each key, its part of each setting's distance from the mean of its arm."""
    residual: np.ndarray

    def mean_at(self, contrast: np.ndarray, error: Variance) -> Mean:
        mean = self.mean + float(contrast @ self.coefficients)
        if not error.freedom:
            return Mean(mean=mean, low=None, high=None)
        half_width = float(np.sqrt(error.squared_width(ALPHA) * (contrast @ self.covariance @ contrast)))
        return Mean(mean=mean, low=mean - half_width, high=mean + half_width)


def _fit(arms: list[Searched], levels: list[np.ndarray]) -> _Fit | None:
    """Fit the settings' means about their arm's mean. Return None if some keys only ever changed together."""
    means = [arm.values.mean(axis=1) for arm in arms]
    weights = [_weights(arm.positions, levels) for arm in arms]
    target = np.concatenate([of_arm - of_arm.mean() for of_arm in means])
    design = np.concatenate([of_arm - of_arm.mean(axis=0) for of_arm in weights])
    coefficients, _, rank, _ = np.linalg.lstsq(design, target, rcond=1e-10)
    if rank < design.shape[1]:
        return None

    key_of_column = np.repeat(np.arange(len(levels)), [len(of_key) - 1 for of_key in levels])
    mean_weights = np.concatenate(weights).mean(axis=0)
    contrasts = []
    parts = []
    for key, of_key in enumerate(levels):
        is_own = key_of_column == key
        at_levels = _weights(np.repeat(of_key[:, None], len(levels), axis=1), levels)
        contrasts.append((at_levels - mean_weights) * is_own)
        parts.append(design[:, is_own] @ coefficients[is_own])
    return _Fit(
        mean=float(np.concatenate(means).mean()),
        coefficients=coefficients,
        covariance=np.linalg.inv(design.T @ design),
        contrasts=contrasts,
        parts=parts,
        residual=target - design @ coefficients,
    )


def _weights(positions: np.ndarray, levels: list[np.ndarray]) -> np.ndarray:
    """Return each setting's weight on each level but a key's first: a spline that is 1 there, and 0 at the others."""
    columns = [np.empty((len(positions), 0))]
    for key, of_key in enumerate(levels):
        if len(of_key) > 1:
            columns.append(CubicSpline(of_key, np.eye(len(of_key))[:, 1:])(positions[:, key]))
    return np.hstack(columns)


def _seed_noise(values: np.ndarray) -> Variance:
    """Return the variance that seeds give to a trial, less the luck that a seed brings to all settings alike.

    It is measured within blocks of seeds that the same settings ran: a whole grid, or one round of a race. Across
    rounds it would look too small, since a race keeps the settings that were lucky.
    """
    patterns, block_of_seed = np.unique(~np.isnan(values.T), axis=0, return_inverse=True)
    exact = []
    upper_bounds = []
    for index, has_run in enumerate(patterns):
        block = values[has_run][:, block_of_seed.ravel() == index]
        settings, seeds = block.shape
        if not has_run.all() and len(np.unique(block)) == 1:
            continue  # all stuck at one value, as a calibration of 0 makes them, which shows nothing of the noise
        if settings > 1 and seeds > 1:
            residual = block - block.mean(axis=0) - block.mean(axis=1, keepdims=True) + block.mean()
            freedom = (settings - 1) * (seeds - 1)
            exact.append(Variance(float(np.sum(residual**2)) / freedom, freedom))
        elif settings > 1 and not has_run.all():  # one seed of the settings that were kept, with their true differences
            upper_bounds.append(Variance(float(block.var(ddof=1)), settings - 1))
    if len(patterns) == 1 or _pooled(exact).freedom >= _FREEDOM_OF_NOISE:
        return _pooled(exact)

    longest = max((row[~np.isnan(row)] for row in values), key=len)  # one setting's seeds, with their common luck
    if len(longest) > 1:
        upper_bounds.append(Variance(float(longest.var(ddof=1)), len(longest) - 1))
    return _pooled(exact + upper_bounds)


def _pooled(variances: list[Variance]) -> Variance:
    freedom = sum(variance.freedom for variance in variances)
    return Variance(sum(variance.size * variance.freedom for variance in variances) / max(freedom, 1), freedom)


def _error_of_a_mean(arms: list[Searched], noises: list[Variance]) -> Variance:
    """Return the variance that seeds give to a setting's mean, averaged over the arms."""
    sizes = [noise.size / arm.values.shape[1] for arm, noise in zip(arms, noises, strict=True)]
    return Variance(float(np.mean(sizes)), min(noise.freedom for noise in noises))


def _p_of_equal_settings(values: np.ndarray, noise: Variance) -> float:
    """Return the p-value of the F-test that settings differ by noise alone. `values` has no empty cell."""
    settings, seeds = values.shape
    means = values.mean(axis=1)
    if not noise.freedom or np.allclose(means, means[0], rtol=1e-9, atol=0):  # rounding error is no difference
        return 1.0
    if not noise.size:
        return 0.0
    return float(fdtrc(settings - 1, noise.freedom, seeds * means.var(ddof=1) / noise.size))
