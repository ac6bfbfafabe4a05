"""The trials of a sweep: arms × settings × seeds."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ordray import hashing
from ordray.config import flatten, keys, override
from ordray.config.resolved import LocatedConfig
from ordray.config.rules import check_training
from ordray.config.schema import Dimension
from ordray.config.section import Trait
from ordray.errors import UserError, suggestion
from ordray.sweeps.trial import Settings, Trial

MOST_TRIALS = 20_000


@dataclass(frozen=True)
class Plan:
    """Checks a sweep's config, and lists its trials."""

    config: LocatedConfig
    train_sizes: dict[int, int] = field(default_factory=dict)
    """By seed, where tied ratios need a common one."""

    def __post_init__(self) -> None:
        sweep = self.config.sweep
        for key, dimension in sweep.space.items():
            if sweep.search == "grid" and dimension.grid is None:
                raise UserError(
                    f"sweep.space.{key} is a range, which has no grid. Set sweep.search to random or optuna."
                )
            if keys.has(key, Trait.GRID_ONLY) and dimension.grid is None:
                raise UserError(f"sweep.space.{key} needs a grid: each value is prepared before the sweep.")
        if sweep.search != "grid" and not sweep.space:
            raise UserError(f"sweep.search={sweep.search} needs a sweep.space to search.")
        if (most := max(self.size, self._corners if sweep.search == "optuna" else 0)) > MOST_TRIALS:
            raise UserError(
                f"The sweep has {most:,} trials or settings; the limit is {MOST_TRIALS:,}. "
                "Use fewer seeds, arms or values, or sweep.search=random."
            )

    @property
    def arms(self) -> list[str]:
        return list(self.config.sweep.named_arms)

    @property
    def seeds(self) -> list[int]:
        seeds = self.config.sweep.seeds
        return list(range(seeds)) if isinstance(seeds, int) else seeds

    @property
    def size(self) -> int:
        sweep = self.config.sweep
        seeds = sweep.seeds if isinstance(sweep.seeds, int) else len(sweep.seeds)
        return len(self.arms) * seeds * (self._corners if sweep.search == "grid" else sweep.samples)

    @property
    def _corners(self) -> int:
        return math.prod(len(extremes(dimension)) for dimension in self.config.sweep.space.values())

    def settings(self) -> list[LocatedConfig]:
        """At the first seed, each arm's settings; for Optuna, the corners of what it may try."""
        return [self.config_of(self.trial(arm, point, self.seeds[0])) for arm in self.arms for point in self._points()]

    def all_trials(self) -> list[Trial]:
        """Of a grid or a random search."""
        points = self._points()
        return [self.trial(arm, point, seed) for seed in self.seeds for arm in self.arms for point in points]

    def config_of(self, trial: Trial) -> LocatedConfig:
        return override(self.config, trial.settings)

    def trial(self, arm: str, point: Settings, seed: int) -> Trial:
        """With its values checked, and in the types of their keys."""
        own = _dotted(self.config.sweep.named_arms[arm])
        point = {
            key: round(value) if keys.is_count(key) and isinstance(value, float) else value
            for key, value in point.items()
        }
        size = {"labels.train_size": self.train_sizes[seed]} if self.train_sizes else {}
        try:
            if both := own.keys() & point.keys():
                raise UserError(f"{both.pop()} is also in sweep.space. Set it in one place.")
            config = override(self.config, own | point | size | {"seed": seed})
            _require_sweepable(own | point)
            for name in config.data.sources.keys() - (known := self.config.data.sources.keys()):
                raise UserError(f"data.sources has no {name}. {suggestion(name, known) if known else 'Add it there.'}")
            check_training(config)
        except UserError as error:
            raise UserError(f"In the arm {arm}: {error}" if self.config.sweep.arms else str(error)) from None
        typed = flatten(config)
        own, point = ({key: typed[key] for key in given} for given in (own, point))
        return Trial(arm, own, point, seed, config.labels.train_size)

    def _points(self) -> list[Settings]:
        sweep = self.config.sweep
        if sweep.search != "random":
            corners = itertools.product(*map(extremes, sweep.space.values()))
            return [dict(zip(sweep.space, values, strict=True)) for values in corners]
        samples = np.arange(sweep.samples)
        draws = {key: hashing.uniform(samples, self.config.seed, f"space/{key}") for key in sweep.space}
        return [{key: _at(sweep.space[key], draws[key][sample]) for key in draws} for sample in samples]


def extremes(dimension: Dimension) -> list[Any]:
    return list(dimension.grid or dimension.uniform or dimension.loguniform or ())


def _at(dimension: Dimension, quantile: float) -> object:
    if dimension.grid:
        return dimension.grid[int(quantile * len(dimension.grid))]
    low, high = extremes(dimension)
    return float(low + quantile * (high - low) if dimension.uniform else low * (high / low) ** quantile)


def _dotted(arm: Settings) -> Settings:
    """However the arm was nested."""
    dotted: Settings = {}
    for key, value in arm.items():
        if isinstance(value, dict) and ("." not in key or key.startswith("data.sources")):
            dotted |= _dotted({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            dotted[key] = value
    return dotted


def _require_sweepable(swept: Iterable[str]) -> None:
    for key in swept:
        if keys.has(key, Trait.SHARED) and not keys.has(key, Trait.GRID_ONLY):
            raise UserError(f"{key} must be the same in every trial, for a fair comparison. Set it outside `sweep`.")
        if not keys.is_setting(key):
            raise UserError(f"{key} is not a single setting. Sweep dotted keys, such as loss.name, or use arms.")
