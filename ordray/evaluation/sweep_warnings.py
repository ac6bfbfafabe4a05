"""Finding what makes a sweep's comparison of arms unfair or incomplete."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ordray.config.schema import Dimension, Sweep
from ordray.evaluation.sweep_decision import SameResults
from ordray.evaluation.sweep_results import Arm, Effect

_MAX_SIZE_RATIO = 1.05
_SIZE_KEY = re.compile(r"labels\.(train_size|people_pairs|train_share)|data\.sources\..+\.weight")
_EDGE_FRACTION = 0.1
_IDLE_IMPORTANCE = 0.02

Edge = Literal["lower", "upper"]


@dataclass(frozen=True)
class FailedArms:
    """No trial of these arms finished."""

    arms: list[str]


@dataclass(frozen=True, kw_only=True)
class AtEdge:
    """An arm's best value of a setting is at an edge of those that were tried."""

    arm: str
    key: str
    value: float
    edge: Edge


@dataclass(frozen=True, kw_only=True)
class UnequalSizes:
    smallest: Arm
    largest: Arm


SweepWarning = FailedArms | AtEdge | UnequalSizes | SameResults


def about_arms(sweep: Sweep, arms: list[Arm], best: Arm, effects: dict[str, Effect]) -> Iterator[SweepWarning]:
    """Yield warnings of failed arms, best values at an edge, unequal training sizes and equal results.

    An arm is one of the sweep's configurations. `arms` holds those that finished, and the first is the baseline.
    """
    first, *others = arms

    finished = {arm.name for arm in arms}
    failed = [name for name in sweep.named_arms if name not in finished]
    if failed:
        yield FailedArms(failed)

    space = {key: dimension for key, dimension in sweep.space.items() if not _is_idle(effects.get(key))}
    yield from _at_edges(space, best)
    if best.name != first.name:  # if the first arm is badly tuned, the best arm's lead looks real when it is not
        yield from _at_edges(space, first)

    smallest = min(arms, key=lambda arm: arm.training_pairs)
    largest = max(arms, key=lambda arm: arm.training_pairs)
    is_intended = any(map(_SIZE_KEY.fullmatch, [*smallest.settings, *largest.settings]))  # either sets its size
    if largest.training_pairs > _MAX_SIZE_RATIO * smallest.training_pairs and not is_intended:
        yield UnequalSizes(smallest=smallest, largest=largest)

    # Equal results suggest that an arm's settings had no effect. An arm that sets `labels.train_share` is exempt: it
    # may keep all pairs on purpose, and then rightly equals an arm that drops ties if the data has none.
    same = [arm.name for arm in others if arm.test == first.test and "labels.train_share" not in arm.settings]
    if same:
        yield SameResults(same, first.name)


def _is_idle(effect: Effect | None) -> bool:
    """Return whether a key is known to matter so little that its best value is luck, wherever it lies."""
    return effect is not None and effect.importance is not None and effect.importance < _IDLE_IMPORTANCE


def _at_edges(space: dict[str, Dimension], arm: Arm) -> Iterator[AtEdge]:
    for key, dimension in space.items():
        value = arm.settings.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if value == 0 or (value == 1 and isinstance(value, int)):  # no setting lies below 0, and no count below 1
            continue
        edge = _edge(dimension, value)
        if edge:
            yield AtEdge(arm=arm.name, key=key, value=value, edge=edge)


def _edge(dimension: Dimension, value: float) -> Edge | None:
    """Return the edge at which `value` lies: a grid's first or last number, or the outer tenth of a range."""
    tried: Any = dimension.grid or dimension.uniform or dimension.loguniform
    try:
        low = min(map(float, tried))
        high = max(map(float, tried))
    except (TypeError, ValueError):  # they are not numbers
        return None
    if low == high:
        return None

    if dimension.loguniform:
        position = (math.log(value) - math.log(low)) / (math.log(high) - math.log(low))
    else:
        position = (value - low) / (high - low)
    tolerance = 0 if dimension.grid else _EDGE_FRACTION
    if position <= tolerance and low != 0:  # no setting lies below 0
        return "lower"
    if position >= 1 - tolerance:
        return "upper"
    return None
