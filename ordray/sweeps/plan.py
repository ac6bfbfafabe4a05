"""The trials of a sweep: arms × settings × seeds."""

import functools
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ordray import hashing
from ordray.config import flatten, keys, override
from ordray.config.loading import flatten_arm
from ordray.config.resolved import LocatedConfig
from ordray.config.schema import Dimension, Sweep
from ordray.config.section import Trait
from ordray.errors import UserError, suggestion
from ordray.logs import log
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared
from ordray.runs.training_set import check_training_config, check_training_set, held_out_set, training_set
from ordray.sweeps import race

MAX_TRIALS = 20_000
Settings = dict[str, object]
"""Config values by dotted key."""


@dataclass(frozen=True)
class Trial:
    arm: str
    arm_settings: Settings
    point: Settings
    """The values taken from `sweep.space`."""
    seed: int
    train_size: int | None

    @functools.cached_property
    def name(self) -> str:
        """Return a name that is readable, safe as a folder name, and the same in every job."""
        point = [f"{key.rpartition('.')[2]}={_short(value)}" for key, value in self.point.items()]
        readable = "_".join([self.arm, *point])
        safe = re.sub(r"[^\w.=+-]+", "-", readable, flags=re.ASCII)[:100].lstrip(".")
        digest = hashing.digest(self.arm, self.point, self.train_size)[:6]
        return f"{safe}_seed={self.seed}_{digest}"

    @property
    def settings(self) -> Settings:
        """Return the overrides that turn the sweep's config into this trial's config."""
        return self.arm_settings | self.point | {"seed": self.seed, "labels.train_size": self.train_size}

    @property
    def row(self) -> Settings:
        """Return the cells that identify this trial in a table, by column name."""
        return {"trial": self.name, "arm": self.arm, "seed": self.seed, **self.point}

    def __repr__(self) -> str:
        return self.name


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Plan:
    """The trials that a sweep's config describes. Construction raises UserError if the search is invalid."""

    config: LocatedConfig
    train_sizes: dict[int, int] = field(default_factory=dict)
    """Number of training pairs for each seed. Empty unless `labels.tied_ratio` needs a size common to all arms."""

    def __post_init__(self) -> None:
        """Raise UserError if the kind of search cannot cover `sweep.space`, or there would be too many trials."""
        sweep = self.config.sweep
        for key, dimension in sweep.space.items():
            if sweep.search == "grid" and dimension.grid is None:
                raise UserError(
                    f"sweep.space.{key} is a range, which has no grid. Set sweep.search to race, random or optuna."
                )
            if keys.has(key, Trait.GRID_ONLY) and dimension.grid is None:
                raise UserError(f"sweep.space.{key} needs a grid: each value is prepared before the sweep.")
        if sweep.search != "grid" and not sweep.space:
            raise UserError(f"sweep.search={sweep.search} needs a sweep.space to search.")
        if sweep.search == "race" and sweep.early_stopping:
            raise UserError(
                "sweep.early_stopping depends on timing, and sweep.search=race drops poor settings by itself. "
                "Set only one of them."
            )
        count = self.size
        if sweep.search == "optuna":  # each corner of the space is checked before the sweep
            count = max(count, self._corner_count)
        if count > MAX_TRIALS:
            raise UserError(
                f"The sweep has {count:,} trials or settings; the limit is {MAX_TRIALS:,}. "
                "Use fewer seeds, arms or values, or sweep.search=random."
            )

    @property
    def arms(self) -> list[str]:
        return list(self.config.sweep.named_arms)

    @property
    def seeds(self) -> list[int]:
        seeds = self.config.sweep.seeds
        return list(range(seeds)) if isinstance(seeds, int) else seeds

    @functools.cached_property
    def size(self) -> int:
        """The number of trials. A random or Optuna search runs fewer if it draws a point twice."""
        sweep = self.config.sweep
        seeds = sweep.seeds if isinstance(sweep.seeds, int) else len(sweep.seeds)
        points = self._corner_count if self._takes_whole_grid else sweep.samples
        if sweep.search == "race" and points <= MAX_TRIALS:
            return len(self.arms) * race.size(len(self._points), seeds)
        return len(self.arms) * seeds * points

    @property
    def _takes_whole_grid(self) -> bool:
        """Return whether the search tries every combination. A race does, unless it has a range or few `samples`."""
        sweep = self.config.sweep
        if sweep.search != "race":
            return sweep.search == "grid"
        is_grid = all(dimension.grid for dimension in sweep.space.values())
        asks_for_fewer = sweep.samples != Sweep().samples and sweep.samples < self._corner_count
        return is_grid and not asks_for_fewer

    @property
    def _corner_count(self) -> int:
        """Return the number of combinations of the grid values and range bounds in `sweep.space`."""
        return math.prod(len(extremes(dimension)) for dimension in self.config.sweep.space.values())

    def settings(self) -> list[LocatedConfig]:
        """Return the config of each arm and point, at the first seed. For Optuna, use the space's corners."""
        return [self.trial_config(trial) for trial in self.first_trials]

    @functools.cached_property
    def first_trials(self) -> list[Trial]:
        """The trial of each arm and point at the first seed. For Optuna, the points are the space's corners."""
        trials = [self.trial(arm, point, self.seeds[0]) for arm, point in itertools.product(self.arms, self._points)]
        return list({trial.name: trial for trial in trials}.values())  # a grid may spell one value in two ways

    def all_trials(self) -> list[Trial]:
        """Return every trial of a grid or random search, seed by seed."""
        combinations = itertools.product(self.seeds, self.arms, self._points)
        return [self.trial(arm, point, seed) for seed, arm, point in combinations]

    def description(self, trial: Trial) -> Settings:
        """Return what dashboards show of a trial: its name, arm and seed, and its value of every key that is swept."""
        identity: Settings = {"name": trial.name, "arm": trial.arm, "seed": trial.seed}
        return identity | self._base_settings | trial.arm_settings | trial.point

    def described(self, description: dict[str, Any]) -> Trial:
        """Return the trial that has this `description`."""
        point = {key: description[key] for key in self.config.sweep.space}
        return self.trial(description["arm"], point, description["seed"])

    @functools.cached_property
    def _base_settings(self) -> Settings:
        """The base config's value of each key that some arm sets."""
        base = flatten(self.config)
        return {key: base[key] for trial in self.first_trials for key in trial.arm_settings}

    def trial_config(self, trial: Trial) -> LocatedConfig:
        return override(self.config, trial.settings)

    def trial(self, arm: str, point: Settings, seed: int) -> Trial:
        """Build a trial whose values have the types of their config keys. Raise UserError if its config is invalid.

        An arm is a named set of overrides, and `point` has one value for each key of `sweep.space`.
        """
        arm_settings = flatten_arm(self.config.sweep.named_arms[arm])
        point = {key: _rounded_if_count(key, value) for key, value in point.items()}
        try:
            config = self._checked_config(arm_settings, point, seed)
        except UserError as error:
            where = f"In the arm {arm}: " if self.config.sweep.arms else ""
            raise UserError(f"{where}{error}") from None
        typed = flatten(config)
        return Trial(
            arm=arm,
            arm_settings={key: typed[key] for key in arm_settings},
            point={key: typed[key] for key in point},
            seed=seed,
            train_size=config.labels.train_size,
        )

    def _checked_config(self, arm_settings: Settings, point: Settings, seed: int) -> LocatedConfig:
        """Return the sweep's config with one trial's settings. Raise UserError if they cannot be swept or trained."""
        in_both = arm_settings.keys() & point.keys()
        if in_both:
            raise UserError(f"{in_both.pop()} is also in sweep.space. Set it in one place.")
        swept = arm_settings | point
        overrides = dict(swept)
        if self.train_sizes:
            overrides["labels.train_size"] = self.train_sizes[seed]
        overrides["seed"] = seed
        config = override(self.config, overrides)
        _require_sweepable(swept)
        _require_no_new_source(config, self.config)
        check_training_config(config)
        return config

    @functools.cached_property
    def _points(self) -> list[Settings]:
        """The points of `sweep.space`: the distinct ones of some seeded draws, or all combinations of `extremes`."""
        sweep = self.config.sweep
        if self._takes_whole_grid or sweep.search == "optuna":
            corners = itertools.product(*map(extremes, sweep.space.values()))
            return [dict(zip(sweep.space, values, strict=True)) for values in corners]

        points: list[Settings] = [{} for _ in range(sweep.samples)]
        for key, dimension in sweep.space.items():
            quantiles = hashing.uniform(np.arange(sweep.samples), self.config.seed, f"space/{key}")
            for point, quantile in zip(points, quantiles, strict=True):
                point[key] = _rounded_if_count(key, _value_at_quantile(dimension, quantile))
        return list({repr(point): point for point in points}.values())


def extremes(dimension: Dimension) -> list[Any]:
    """Return all values of a grid, or the two bounds of a range."""
    return list(dimension.grid or dimension.uniform or dimension.loguniform or ())


def _value_at_quantile(dimension: Dimension, quantile: float) -> object:
    """Map a quantile in [0, 1) to a value of the grid, uniform range or log-uniform range."""
    if dimension.grid:
        return dimension.grid[int(quantile * len(dimension.grid))]
    low, high = extremes(dimension)
    if dimension.uniform:
        return float(low + quantile * (high - low))
    return float(low * (high / low) ** quantile)


def _rounded_if_count(key: str, value: object) -> object:
    """Round a value that was drawn from a range, if its key takes whole numbers."""
    if keys.is_count(key) and isinstance(value, float):
        return round(value)
    return value


def _require_sweepable(swept: Iterable[str]) -> None:
    """Raise UserError if a key must be the same in all trials, or does not name a single setting."""
    for key in swept:
        if keys.has(key, Trait.SHARED) and not keys.has(key, Trait.GRID_ONLY):
            raise UserError(f"{key} must be the same in every trial, for a fair comparison. Set it outside `sweep`.")
        if not keys.is_setting(key):
            raise UserError(f"{key} is not a single setting. Sweep dotted keys, such as loss.name, or use arms.")


def _require_no_new_source(config: LocatedConfig, base: LocatedConfig) -> None:
    """Raise UserError if a trial's config has an entry of `data.sources` that the sweep's own lacks."""
    known = base.data.sources.keys()
    unknown = config.data.sources.keys() - known
    if unknown:
        name = unknown.pop()
        advice = suggestion(name, known) if known else "Add it there."
        raise UserError(f"data.sources has no {name}. {advice}")


def check_training_sets(inputs: Inputs, seeds: list[int]) -> None:
    """Raise UserError if a split or a training set cannot be built, as far as that shows without a cluster."""
    for seed in seeds:
        inputs.splitter.split(seed)  # raises if the pairs cannot be split
    for config in _distinct_labellings(inputs):
        check_training_set(inputs, config)


def common_train_sizes(prepared: Prepared, seeds: list[int]) -> dict[int, int]:
    """Return, for each seed, the largest training size that every `labels.tied_ratio` in the sweep can fill.

    A tied ratio is the fraction of training labels that are ties; arms that differ in it must train on equally many
    pairs to be compared.

    The result is empty if no trial sets a tied ratio, or if one sets `labels.train_size`. The held-out and training
    sets are built even then, so that unusable labels raise an error before any trial starts.
    """
    configs = _distinct_labellings(prepared.inputs)
    has_ratio = any(config.labels.tied_ratio is not None for config in configs)
    has_size = any(config.labels.train_size for config in configs)
    sizes = {}
    for seed in seeds:
        held_out_set(prepared, seed)  # raises if a split is empty
        # Whether a ratio or a size can be met depends on the seed. Otherwise it is enough to check the first.
        if has_ratio or has_size or seed == seeds[0]:
            seeded = [override(config, {"seed": seed}) for config in configs]
            sizes[seed] = min(len(training_set(prepared, config).rows) for config in seeded)
    if has_size or not has_ratio:
        return {}
    least = min(sizes.values())
    most = max(sizes.values())
    log.info("A seed's trials all train on the most pairs that every tied ratio can fill: %d to %d", least, most)
    return sizes


def _distinct_labellings(inputs: Inputs) -> list[LocatedConfig]:
    """Return one config for each distinct combination of the settings that determine a training set."""
    distinct = {}
    for run in inputs.runs:
        settings = (run.labels, run.oracle, run.loss.name, run.loss.length_control, run.judge, run.model.name, run.data)
        distinct[repr(settings)] = run
    return list(distinct.values())
