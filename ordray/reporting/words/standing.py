"""Where an unfinished sweep stands, and what a sweep has cost, in words."""

from ordray.evaluation.sweep_results import Cost, Leader, Unfinished
from ordray.reporting.words.numbers import METRIC_NAMES, format_metric, settings_text

_ARMS_IN_A_LINE = 3


def leaders_text(standing: Unfinished) -> str:
    """Return a line for the log: the leading arms with their settings and metric, and the time left if it is known."""
    if not standing.arms:
        return "No trial has a result yet"
    leaders = ", ".join(map(_leader_text, standing.arms[:_ARMS_IN_A_LINE]))
    line = f"Leading in validation {METRIC_NAMES[standing.metric]}: {leaders}"
    if standing.seconds_left:
        line += f"; about {duration_text(standing.seconds_left)} left"
    return line


def _leader_text(leader: Leader) -> str:
    text = f"{leader.name} {format_metric(leader.validation)}"
    if leader.settings:
        text += f" ({settings_text(leader.settings)})"
    return text


def progress_text(standing: Unfinished) -> str:
    """Return the heading of an unfinished sweep's page."""
    planned = sum(standing.trials.values())
    ended = planned - standing.trials["waiting"]
    return f"This sweep has not finished: {ended:,} of {planned:,} trials have ended."


def cost_text(cost: Cost) -> str:
    """Format the time and the tokens of training. A head on frozen features may have read none."""
    if cost.tokens < 1e5:
        return duration_text(cost.seconds)
    return f"{duration_text(cost.seconds)}, {cost.tokens / 1e6:,.1f}M tokens"


def duration_text(seconds: float) -> str:
    """Format a time in the unit that suits it, as in `40 s`, `12 min` or `3.5 h`."""
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
