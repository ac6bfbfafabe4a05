"""Choosing the numbers that go into each chart of report.html."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from ordray.config.schema import Dimension, MetricName
from ordray.evaluation.results import Details, Metrics, RunMetrics
from ordray.evaluation.sweep_results import LabelCurve, Summary
from ordray.metrics.figure import HasMean, Mean
from ordray.reporting.charts import Chart, LineStyle, Series, style
from ordray.reporting.folder_contents import Results
from ordray.reporting.words.numbers import METRIC_NAMES

CurveKey = Literal[MetricName, "train_loss"]

_MAX_TICKS = 5
_LOG_SPAN = 10
"""The ratio of a grid's largest value to its smallest from which the grid goes on a log axis."""


def styles(results: Results) -> dict[str, LineStyle]:
    """Return the line style of each arm, so that an arm looks the same in every chart."""
    return {arm: style(index) for index, arm in enumerate(results.runs)}


def curves(results: Results) -> list[Chart]:
    """Return the charts of metrics against the step: a line per arm for a sweep, or loss and accuracy for one run."""
    if results.summary:  # only a sweep has one
        metric = results.summary.metric
        second_metric: MetricName = "cross_entropy" if metric == "accuracy" else "accuracy"
        charts = []
        for key in (metric, second_metric):
            lines = [_curve(arm, line_style, results.runs[arm], key) for arm, line_style in styles(results).items()]
            charts.append(Chart("step", METRIC_NAMES[key], lines))
    else:
        runs = results.runs["model"]
        losses = [_curve("validation", style(0), runs, "cross_entropy"), _curve("train", style(1), runs, "train_loss")]
        charts = [
            Chart("step", "train loss, validation cross-entropy", losses),
            Chart("step", "accuracy", [_curve("validation", style(0), runs, "accuracy")]),
        ]
    return [chart for chart in charts if any(series.line for series in chart.series)]


def _curve(name: str, line_style: LineStyle, runs: list[Metrics], key: CurveKey) -> Series:
    """Return the mean over seeds of the curve `key`, with a band from the lowest seed to the highest.

    Seeds can differ in their number of steps, so they are aligned by the fraction of training done.
    """
    seeds = [_steps_and_values(run, key) for run in runs if isinstance(run, RunMetrics)]
    seeds = [seed for seed in seeds if len(seed.steps)]
    if not seeds:
        return Series(name, line_style)

    fractions = max((seed.fractions for seed in seeds), key=len)  # those of the seed with the most points
    values = np.array([np.interp(fractions, seed.fractions, seed.values) for seed in seeds])  # (seeds, points)
    mean_last_step = fmean(seed.steps[-1] for seed in seeds)
    steps = fractions * mean_last_step
    line = list(zip(steps, values.mean(axis=0), strict=True))
    band = []
    if len(seeds) > 1:
        band = list(zip(steps, values.min(axis=0), values.max(axis=0), strict=True))
    return Series(name, line_style, line, band)


class _SeedCurve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    @property
    def fractions(self) -> np.ndarray:
        """The fraction of training that is done at each point."""
        return self.steps / max(self.steps[-1], 1)


def _steps_and_values(run: RunMetrics, key: CurveKey) -> _SeedCurve:
    points = [point for point in run.curve if getattr(point, key) is not None]
    return _SeedCurve(np.array([point.step for point in points]), np.array([getattr(point, key) for point in points]))


def reliability(results: Results) -> Chart:
    """Return the best arm's reliability diagram: observed against predicted share, raw and calibrated."""
    line_styles = {"raw": LineStyle("#8c959f", ()), "calibrated": LineStyle(styles(results)[results.best].colour, ())}
    assert results.details.reliability is not None
    series = []
    for name, bins in results.details.reliability.items():
        series.append(Series(name, line_styles[name], line=[(each.predicted, each.observed) for each in bins]))
    return Chart("predicted share", "observed share", series, diagonal=True)


def options(details: Details) -> Chart | None:
    """Return the chart of each vote option's value against the share of other raters who prefer A; None if empty."""
    points = [
        (option.value, Mean(mean=option.others_prefer_a, low=option.low, high=option.high))
        for option in details.options
    ]
    series = _with_intervals("other raters", style(0), points)
    if not series.line:
        return None
    return Chart("value of the option", "others who prefer A", [series], diagonal=True)


def label_curves(results: Results) -> list[Chart]:
    """Return the charts of test results against `labels.train_share`, if the results are of such a sweep."""
    summary = results.summary
    if summary is None or summary.label_curve is None:
        return []
    metrics: tuple[MetricName, ...] = ("accuracy", "calibrated_cross_entropy")
    return [_label_curve(summary, summary.label_curve, metric) for metric in metrics]


def _label_curve(summary: Summary, curve: LabelCurve, metric: MetricName) -> Chart:
    """Return the chart of a test metric against the share of the labels that each arm of a sweep trained on.

    Horizontal lines mark a model that predicts from lengths alone, and the ceiling: the best accuracy that the raters'
    disagreement allows.
    """
    arms = {arm.name: arm.test[metric] for arm in summary.arms}
    baselines = {baseline.name: baseline.test[metric] for baseline in summary.baselines}
    shares = curve.shares.values()

    by_length = Mean(mean=baselines["length model"].mean, low=None, high=None)
    series = [
        _with_intervals("model", style(0), [(share, arms[arm]) for arm, share in curve.shares.items()]),
        _with_intervals("length model", style(1), [(share, by_length) for share in shares]),
    ]
    if metric == "accuracy" and curve.ceiling.value is not None:
        ceiling = Mean(mean=curve.ceiling.value, low=curve.ceiling.low, high=curve.ceiling.high)
        series.append(_with_intervals("raters' ceiling", style(2), [(share, ceiling) for share in shares]))
    ticks = {share: f"{share:.3g}" for share in shares}
    return Chart("share of the training groups", METRIC_NAMES[metric], series, log=True, ticks=ticks)


def _with_intervals(name: str, line_style: LineStyle, points: Sequence[tuple[float, HasMean]]) -> Series:
    """Return a line through the means that are known, in a band through their intervals."""
    line = [(x, y.mean) for x, y in points if y.mean is not None]
    band = [(x, y.low, y.high) for x, y in points if y.low is not None and y.high is not None]
    return Series(name, line_style, line, band)


def effects(results: Results) -> list[Chart]:
    """Return a chart of the validation metric against each swept setting. A lone run has none."""
    if not results.summary:
        return []
    metric = results.summary.metric
    finished = [row for row in results.trials if row["status"] == "finished" and row[f"validation.{metric}"]]
    space = results.config.sweep.space
    charts = (_effect_chart(key, dimension, finished, metric, styles(results)) for key, dimension in space.items())
    return [chart for chart in charts if any(series.dots for series in chart.series)]


def _effect_chart(
    key: str, dimension: Dimension, trials: list[dict[str, str]], metric: MetricName, arms: dict[str, LineStyle]
) -> Chart:
    """Return the chart of the validation metric against the setting `key`: a dot per trial, and means for a grid.

    `trials` are rows of trials.csv, `dimension` is the setting's grid or range, and `arms` has each arm's line style.
    """
    # An empty cell stands for null if the grid has that value, and otherwise for a trial without this setting.
    grid_has_null = None in (dimension.grid or ())
    if not grid_has_null:
        trials = [row for row in trials if row.get(key)]
    settings = [row.get(key) or "null" for row in trials]
    distinct_settings = list(dict.fromkeys(settings))
    axis = _setting_axis(distinct_settings, dimension)

    dots: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for row, setting in zip(trials, settings, strict=True):
        dots[row["arm"]].append((axis.position[setting], float(row[f"validation.{metric}"])))
    series = []
    for arm, line_style in arms.items():
        line = _means(dots[arm]) if dimension.grid else []
        series.append(Series(arm, line_style, line, dots=dots[arm]))
    return Chart(key, METRIC_NAMES[metric], series, log=axis.log, ticks=axis.ticks)


class _SettingAxis(NamedTuple):
    position: dict[str, float]
    """The x of each value of the setting, by its text."""
    log: bool
    ticks: dict[float, str] | None
    """None for automatic ticks."""


def _setting_axis(values: list[str], dimension: Dimension) -> _SettingAxis:
    """Lay out a setting's values along the x axis: numbers by their size, and anything else in its order.

    `dimension` says how the sweep chose them: from a grid, or at random from a range.
    """
    if not all(map(_is_number, values)):
        position = {value: float(index) for index, value in enumerate(values)}
        return _SettingAxis(position, log=False, ticks={x: value for value, x in position.items()})

    position = {value: float(value) for value in values}
    low = min(position.values(), default=0)
    high = max(position.values(), default=0)
    is_wide = high >= _LOG_SPAN * low
    suits_log_scale = bool(dimension.loguniform or (dimension.grid and is_wide))
    log = low > 0 and suits_log_scale
    lacks_automatic_ticks = log and not is_wide  # they fall on powers of ten, which a narrow range may not hold

    ticks = {x: f"{x:.4g}" for x in position.values()}
    if len(ticks) <= _MAX_TICKS and (dimension.grid or lacks_automatic_ticks):
        return _SettingAxis(position, log, ticks)
    if lacks_automatic_ticks:
        return _SettingAxis(position, log, ticks={low: ticks[low], high: ticks[high]})  # too many to mark all
    return _SettingAxis(position, log, ticks=None)


def _means(dots: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the mean y at each distinct x, sorted by x."""
    values = defaultdict(list)
    for x, value in dots:
        values[x].append(value)
    return [(x, fmean(values[x])) for x in sorted(values)]


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
