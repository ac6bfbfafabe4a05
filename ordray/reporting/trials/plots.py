"""Choosing the numbers for the charts of a search: each key's effect, and the best value against trials spent."""

from collections import defaultdict
from statistics import fmean

from ordray.evaluation.sweep_results import Effect
from ordray.metrics.quality import METRICS
from ordray.reporting.charts import Chart, Series, style
from ordray.reporting.plots import with_intervals
from ordray.reporting.trials.axes import setting_axis
from ordray.reporting.trials.search import Search, value_text
from ordray.reporting.words.numbers import METRIC_NAMES

_LOG_TRIALS = 200
"""The number of trials above which they go on a log axis, since most records fall among the first."""


def level_charts(search: Search, effects: dict[str, Effect]) -> list[Chart]:
    """Return a chart of each key's levels, the most important first. They share a y axis, so an idle key looks flat."""
    levels = [level for effect in effects.values() for level in effect.levels]
    heights = [height for level in levels for height in (level.mean, level.low, level.high) if height is not None]
    if not heights:
        return []
    charts = []
    for key in sorted(effects, key=lambda key: -(effects[key].importance or 0)):
        by_text = {value_text(level.value): level for level in effects[key].levels}
        axis = setting_axis(list(by_text), search.space[key])
        series = with_intervals(key, style(0), [(axis.position[text], level) for text, level in by_text.items()])
        y_range = (min(heights), max(heights))
        charts.append(Chart(key, METRIC_NAMES[search.metric], [series], axis.log, axis.ticks, y_range=y_range))
    return charts


def trial_charts(search: Search) -> list[Chart]:
    """Return a chart of the metric against each key: a dot for each trial, and for a grid each arm's means."""
    if not search.measured:
        return []
    charts = []
    for key, dimension in search.space.items():
        axis = setting_axis([trial.point[key] for trial, _ in search.measured], dimension)
        dots = defaultdict(list)
        for trial, value in search.measured:
            dots[trial.arm].append((axis.position[trial.point[key]], value))
        series = []
        for arm, line_style in search.styles.items():
            line = _means(dots[arm]) if dimension.grid else []
            series.append(Series(arm, line_style, line, dots=dots[arm]))
        charts.append(Chart(key, METRIC_NAMES[search.metric], series, axis.log, axis.ticks))
    return charts


def _means(dots: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the mean y at each distinct x, sorted by x."""
    values = defaultdict(list)
    for x, value in dots:
        values[x].append(value)
    return [(x, fmean(values[x])) for x in sorted(values)]


def best_so_far(search: Search) -> Chart | None:
    """Return the chart of each arm's best trial against the trials that the sweep has spent, in the order planned."""
    if not search.space or len(search.measured) < 2:
        return None
    as_loss = METRICS[search.metric].as_loss
    spent = [trial for trial in search.trials if trial.status != "waiting"]
    series = []
    for arm, line_style in search.styles.items():
        records: list[tuple[float, float]] = []
        for count, trial in enumerate(spent, start=1):
            if trial.arm != arm or trial.value is None:
                continue
            if not records or as_loss(trial.value) < as_loss(records[-1][1]):
                records.append((count, trial.value))
        if records:
            series.append(Series(arm, line_style, steps=[*records, (len(spent), records[-1][1])]))
    y_label = f"best {METRIC_NAMES[search.metric]}"
    return Chart("trials spent", y_label, series, log=len(spent) > _LOG_TRIALS, is_count=True)
