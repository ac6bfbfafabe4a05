"""Parallel coordinates: a line for each setting, through its arm, its values and its metric.

Places are fractions from the bottom of an axis. The browser lays the chart out, so that its text keeps its size.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ordray.config.schema import Dimension
from ordray.reporting.trials.axes import setting_axis, short_text
from ordray.reporting.trials.search import Search, Setting, value_text
from ordray.reporting.words.numbers import METRIC_NAMES, format_metric

_MOST_LINES = 240
_MOST_LABELS = 10


@dataclass(frozen=True)
class Coordinate:
    title: str
    labels: dict[float, str]
    places: list[float]
    """The place of each line."""


class Line(NamedTuple):
    path: str
    """An SVG path, where axis `i` stands at x = i + 0.5, and y runs from 0 at the top to 1."""
    rank: float
    """From 0 for the best setting to 1 for the worst."""
    is_winner: bool
    title: str


@dataclass(frozen=True)
class Parallel:
    axes: list[Coordinate]
    lines: list[Line]
    """In the order of drawing: the worst first, and the winner on top."""
    settings: int


def parallel(search: Search, best_arm: str, best_settings: dict[str, object]) -> Parallel | None:
    """Return the chart, or None if a single axis would stand beside the metric's."""
    ranked = search.ranked_settings()
    arms = [arm for arm in search.styles if any(setting.arm == arm for setting in ranked)]
    shows_arms = len(arms) > 1
    if len(ranked) < 2 or len(search.space) + shows_arms < 2:
        return None

    winning_point = {key: value_text(best_settings.get(key)) for key in search.space}
    winners = [setting for setting in ranked if setting.arm == best_arm and setting.point == winning_point]
    step = math.ceil(len(ranked) / _MOST_LINES)
    drawn = [setting for setting in reversed(ranked[::step]) if setting not in winners] + winners

    axes = []
    if shows_arms:
        axes.append(_named_axis("arm", arms, [setting.arm for setting in drawn]))
    for key, dimension in search.space.items():
        axes.append(_key_axis(key, dimension, [setting.point[key] for setting in drawn]))
    axes.append(_metric_axis(METRIC_NAMES[search.metric], [setting.value for setting in drawn]))

    lines = []
    for index, setting in enumerate(drawn):
        path = _path([axis.places[index] for axis in axes])
        lines.append(Line(path, 1 - index / (len(drawn) - 1), setting in winners, _title(setting)))
    return Parallel(axes, lines, settings=len(ranked))


def _named_axis(title: str, names: list[str], values: list[str]) -> Coordinate:
    """Space the names evenly, from the bottom up."""
    place = dict(zip(names, _scaled(list(range(len(names)))), strict=True))
    labelled = names[:: math.ceil(len(names) / _MOST_LABELS)]
    return Coordinate(title, {place[name]: name for name in labelled}, [place[value] for value in values])


def _key_axis(key: str, dimension: Dimension, values: list[str]) -> Coordinate:
    axis = setting_axis(values, dimension)
    in_order = sorted(axis.position, key=axis.position.__getitem__)
    if dimension.grid:
        return _named_axis(key, list(map(short_text, in_order)), list(map(short_text, values)))
    positions = [axis.position[value] for value in values]
    if axis.log:
        positions = list(map(math.log, positions))
    ends = {0.0: _end_text(in_order[0]), 1.0: _end_text(in_order[-1])}
    return Coordinate(key, ends, _scaled(positions))


def _end_text(value: str) -> str:
    """Round the end of a range to two digits, so that it fits its axis on a phone."""
    rounded = float(f"{float(value):.2g}")
    return f"{rounded:g}"


def _metric_axis(title: str, values: list[float]) -> Coordinate:
    low = min(values)
    high = max(values)
    labels = {place: format_metric(low + place * (high - low)) for place in (0, 0.25, 0.5, 0.75, 1)}
    return Coordinate(title, labels, _scaled(values))


def _scaled(values: list[float]) -> list[float]:
    """Scale the values to run from 0 to 1, or put them in the middle if all are equal."""
    low = min(values)
    span = max(values) - low
    if not span:
        return [0.5] * len(values)
    return [(value - low) / span for value in values]


def _path(places: list[float]) -> str:
    """Return a curve that crosses each axis at a right angle, which keeps lines apart where they meet."""
    heights = [round(1 - place, 3) for place in places]
    parts = [f"M.5 {heights[0]}"]
    for middle, (left, right) in enumerate(itertools.pairwise(heights), start=1):
        parts.append(f"C{middle} {left} {middle} {right} {middle + 0.5} {right}")
    return "".join(parts)


def _title(setting: Setting) -> str:
    values = " ".join(f"{key}={short_text(value)}" for key, value in setting.point.items())
    return f"{setting.arm} {values}: {format_metric(setting.value)}"
