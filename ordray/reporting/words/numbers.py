"""The formats of numbers, counts and settings that the terminal, the page and the model card share."""

import json
from collections.abc import Mapping

from ordray.metrics.figure import Figure, HasMean
from ordray.metrics.quality import METRICS

METRIC_NAMES = {name: metric.title for name, metric in METRICS.items()}


def format_metric(value: float | None, signed: bool = False) -> str:
    """Format a metric with four decimals, or as a dash if it is None."""
    if value is None:
        return "–"
    if signed:
        return f"{value:+.4f}"
    return f"{value:.4f}"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return "–"
    return f"{fraction:.1%}"


def format_p(p: float) -> str:
    if p < 0.001:
        return "p < 0.001"
    return f"p = {p:.3f}"


def interval_text(result: HasMean, signed: bool = False) -> str:
    """Format a mean with its interval, if it has one, as in `0.7000 [0.6500, 0.7500]`."""
    mean = format_metric(result.mean, signed)
    if result.low is None:
        return mean
    return f"{mean} [{format_metric(result.low, signed)}, {format_metric(result.high, signed)}]"


def figure_text(figure: Figure, as_percent: bool = True) -> str:
    """Format a statistic as "value [low, high]", without the interval if it has none."""
    if figure.value is None:
        return "cannot be known"
    value, low, high = map(percent if as_percent else format_metric, (figure.value, figure.low, figure.high))
    if figure.low is None:
        return value
    return f"{value} [{low}, {high}]"


def counts_text(counts: dict[str, int], rows: int | None = None) -> str:
    """Return a line that says how many rows were read, how many pairs were used, and why the rest were not.

    `counts` has the number `read`, the number kept (`used` for pairs, else `responses`), and the number dropped for
    each reason. `rows` counts the files' own rows, each of which may list several pairs or responses.
    """
    if "used" in counts:
        unit = "pairs"
        outcome = f"{counts['used']:,} pairs used"
    else:
        unit = "responses"
        outcome = f"{counts['responses']:,} responses scored"

    read = f"{rows or counts['read']:,} rows read"
    if rows is not None and rows != counts["read"]:
        read += f" (as {counts['read']:,} {unit})"

    reasons = [
        f"{count:,} {reason.replace('_', ' ')}"
        for reason, count in counts.items()
        if count and reason not in ("read", "used", "responses")
    ]
    if not reasons:
        return f"{read}, {outcome}"
    return f"{read}, {outcome}; the rest: {', '.join(reasons)}"


def settings_text(settings: Mapping[str, object]) -> str:
    """Format settings as `key=value`, as they would be typed on the command line."""
    return " ".join(f"{key}={_setting_text(value)}" for key, value in settings.items())


def _setting_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return json.dumps(value, ensure_ascii=False).strip('"')
