"""The trials of a sweep: arms × settings × seeds."""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordray import chance
from ordray.config import Config, flatten, override
from ordray.config.rules import check_training
from ordray.config.schema import Dimension
from ordray.errors import UserError

MOST_TRIALS = 20_000
ONLY_ARM: dict[str, dict[str, Any]] = {"default": {}}
_KEYS = frozenset(flatten(Config()))
_SHARED = ("data.", "evaluate.", "sweep.", "cluster.", "seed", "output", "cache", "trust_remote_code")


@dataclass(frozen=True)
class Trial:
    arm: str
    point: dict[str, Any]
    """The values taken from `sweep.space`."""
    config: Config

    @property
    def name(self) -> str:
        """Readable, safe as a folder's name, and the same in every job."""
        point = [f"{key.rpartition('.')[2]}={short(value)}" for key, value in self.point.items()]
        readable = re.sub(r"[^\w.=+-]+", "-", "_".join([self.arm, *point]), flags=re.ASCII)[:100].lstrip(".")
        unique = chance.digest(self.arm, self.point, self.config.labels.train_size)[:6]
        return f"{readable}_seed={self.config.seed}_{unique}"


def short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class Plan:
    """Checks a sweep's config, and lists its trials."""

    def __init__(self, config: Config) -> None:
        self.config, sweep = config, config.sweep
        self.arms = sweep.arms or ONLY_ARM
        self.train_sizes: dict[int, int] = {}
        """By seed, where tied ratios need a common one."""
        for key, dimension in sweep.space.items():
            if sweep.search == "grid" and dimension.grid is None:
                raise UserError(
                    f"sweep.space.{key} is a range, which has no grid. Set sweep.search to random or optuna."
                )
            if key == "data.max_length" and dimension.grid is None:
                raise UserError("sweep.space.data.max_length needs a grid: each value is tokenised before the sweep.")
        if sweep.search != "grid" and not sweep.space:
            raise UserError(f"sweep.search={sweep.search} needs a sweep.space to search.")
        grid = math.prod(len(extremes(dimension)) for dimension in sweep.space.values())
        seeds = sweep.seeds if isinstance(sweep.seeds, int) else len(sweep.seeds)
        self.size = len(self.arms) * seeds * (grid if sweep.search == "grid" else sweep.samples)
        if max(self.size, grid if sweep.search == "optuna" else 0) > MOST_TRIALS:
            raise UserError(
                f"The sweep has {max(self.size, grid):,} trials or settings; the limit is {MOST_TRIALS:,}. "
                "Use fewer seeds, arms or values, or sweep.search=random."
            )
        self.seeds = list(range(sweep.seeds)) if isinstance(sweep.seeds, int) else sweep.seeds

    def settings(self) -> list[Trial]:
        """A trial at the first seed for each arm and setting; for Optuna, for each corner of what it may try."""
        return [self.trial(arm, point, self.seeds[0]) for arm in self.arms for point in self._points()]

    def all_trials(self) -> list[Trial]:
        """Of a grid or a random search."""
        settings = self.settings()
        return [self.trial(first.arm, first.point, seed) for seed in self.seeds for first in settings]

    def trial(self, arm: str, point: dict[str, Any], seed: int) -> Trial:
        try:
            own = self.overrides(arm)
            if both := own.keys() & point.keys():
                raise UserError(f"{both.pop()} is also in sweep.space. Set it in one place.")
            point = {
                key: round(value) if _is_count(key) and isinstance(value, float) else value
                for key, value in point.items()
            }
            size = {"labels.train_size": self.train_sizes[seed]} if self.train_sizes else {}
            config = override(self.config, own | point | size | {"seed": seed})
            for key in own | point:
                if key.startswith(_SHARED) and key != "data.max_length":
                    raise UserError(
                        f"{key} must be the same in every trial, for a fair comparison. Set it outside `sweep`."
                    )
                if key not in _KEYS:
                    raise UserError(
                        f"{key} is not a single setting. Sweep dotted keys, such as loss.name, or use arms."
                    )
            check_training(config)
        except UserError as error:
            raise UserError(f"In the arm {arm}: {error}" if self.config.sweep.arms else str(error)) from None
        return Trial(arm, values_in(config, point), config)

    def overrides(self, arm: str) -> dict[str, Any]:
        """An arm's dotted keys, however it was nested."""
        dotted: dict[str, Any] = {}
        for key, value in self.arms[arm].items():
            nested = isinstance(value, dict) and "." not in key
            dotted |= {f"{key}.{inner}": item for inner, item in value.items()} if nested else {key: value}
        return dotted

    def _points(self) -> list[dict[str, Any]]:
        sweep = self.config.sweep
        if sweep.search != "random":
            corners = itertools.product(*map(extremes, sweep.space.values()))
            return [dict(zip(sweep.space, values, strict=True)) for values in corners]
        draws = {key: chance.uniform(np.arange(sweep.samples), self.config.seed, f"space/{key}") for key in sweep.space}
        return [{key: _at(sweep.space[key], draws[key][sample]) for key in draws} for sample in range(sweep.samples)]


def values_in(config: Config, keys: dict[str, Any]) -> dict[str, Any]:
    """The config's own typed values of these dotted keys."""
    flat = flatten(config)
    return {key: flat[key] for key in keys}


def _is_count(key: str) -> bool:
    return key.endswith(("batch_size", "epochs", "max_steps", "lora_rank", "draws", "train_size"))


def extremes(dimension: Dimension) -> list[Any]:
    return list(dimension.grid or dimension.uniform or dimension.loguniform or ())


def _at(dimension: Dimension, share: float) -> Any:
    if dimension.grid:
        return dimension.grid[int(share * len(dimension.grid))]
    low, high = extremes(dimension)
    return float(low + share * (high - low) if dimension.uniform else low * (high / low) ** share)
