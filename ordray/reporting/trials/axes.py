"""Laying out a setting's values along an axis."""

import math
from typing import NamedTuple

from ordray.config.schema import Dimension

_MAX_TICKS = 5
_LOG_SPAN = 10
"""The ratio of a grid's largest value to its smallest from which the grid goes on a log axis."""


class SettingAxis(NamedTuple):
    position: dict[str, float]
    """The place of each value of the setting, by its text."""
    log: bool
    ticks: dict[float, str] | None
    """None for automatic ticks."""


def setting_axis(values: list[str], dimension: Dimension) -> SettingAxis:
    """Lay out a setting's values: numbers by their size, and anything else in its order.

    `dimension` says how the sweep chose them: from a grid, or at random from a range.
    """
    if not all(map(_is_number, values)):
        position = {value: float(index) for index, value in enumerate(dict.fromkeys(values))}
        return SettingAxis(position, log=False, ticks={x: value for value, x in position.items()})

    position = {value: float(value) for value in values}
    low = min(position.values(), default=0)
    high = max(position.values(), default=0)
    is_wide = high >= _LOG_SPAN * low
    suits_log_scale = bool(dimension.loguniform or (dimension.grid and is_wide))
    log = low > 0 and suits_log_scale
    lacks_automatic_ticks = log and not is_wide  # they fall on powers of ten, which a narrow range may not hold

    ticks = {x: short_text(value) for value, x in position.items()}
    if len(ticks) <= _MAX_TICKS and (dimension.grid or lacks_automatic_ticks):
        return SettingAxis(position, log, ticks)
    if lacks_automatic_ticks:
        return SettingAxis(position, log, ticks={low: ticks[low], high: ticks[high]})  # too many to mark all
    return SettingAxis(position, log, ticks=None)


def short_text(value: str) -> str:
    """Round a setting's value to four digits, if it is a number that is not whole."""
    if _is_number(value) and not value.isdigit():
        return f"{float(value):.4g}"
    return value


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
