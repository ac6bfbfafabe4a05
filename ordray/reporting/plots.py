"""Choosing the numbers that go into each chart of report.html."""

from collections import defaultdict
from statistics import fmean
from typing import Literal

import numpy as np

from ordray.config.schema import Dimension, MetricName
from ordray.evaluation.results import Details, RunMetrics
from ordray.evaluation.sweep_results import Summary
from ordray.metrics.paired import Mean
from ordray.reporting.charts import Chart, LineStyle, Series, style
from ordray.reporting.folder_contents import Results
from ordray.reporting.words.numbers import METRIC_NAMES

CurveKey = Literal[MetricName, "train_loss"]

_LOG_SPAN = 10
"""The ratio of a grid's largest value to its smallest from which the grid goes on a log axis."""


def styles(results: Results) -> dict[str, LineStyle]:
    """Return the line style of each arm, so that an arm looks the same in every chart."""
    return {arm: style(index) for index, arm in enumerate(results.runs)}


def curves(results: Results) -> list[Chart]:
    """Return the charts of metrics against the step: a line per arm for a sweep, or loss and accuracy for one run."""
    if results.summary:
        metric = results.summary["metric"]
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


def _curve(name: str, line_style: LineStyle, runs: list[RunMetrics], key: CurveKey) -> Series:
    """Return the mean over seeds of the curve `key`, with a band from the lowest seed to the highest.

    Seeds can differ in their number of steps, so they are aligned by the fraction of training done.
    """
    all_points = ([(point["step"], point[key]) for point in run.get("curve", ())] for run in runs)
    known = ([(step, value) for step, value in points if value is not None] for points in all_points)
    seeds = [np.transpose(points) for points in known if points]
    if not seeds:
        return Series(name, line_style)
    fractions = [steps / max(steps[-1], 1) for steps, _ in seeds]
    grid = max(fractions, key=len)
    values = np.array([np.interp(grid, fraction, seed[1]) for fraction, seed in zip(fractions, seeds, strict=True)])
    x = grid * fmean(steps[-1] for steps, _ in seeds)
    band = list(zip(x, values.min(axis=0), values.max(axis=0), strict=True)) if len(seeds) > 1 else []
    return Series(name, line_style, list(zip(x, values.mean(axis=0), strict=True)), band)


def reliability(results: Results) -> Chart:
    """Return the best arm's reliability diagram: observed against predicted share, raw and calibrated."""
    line_styles = {"raw": LineStyle("#8c959f", ()), "calibrated": LineStyle(styles(results)[results.best].colour, ())}
    series = [
        Series(name, line_styles[name], [(row["predicted"], row["observed"]) for row in bins])
        for name, bins in results.details["reliability"].items()
    ]
    return Chart("predicted share", "observed share", series, diagonal=True)


def options(details: Details) -> Chart | None:
    """Return the chart of each vote option's value against the share of other raters who prefer A; None if empty."""
    rows = details["options"]
    line = [(row["value"], row["others_prefer_a"]) for row in rows if row["others_prefer_a"] is not None]
    band = [
        (row["value"], row["low"], row["high"]) for row in rows if row["low"] is not None and row["high"] is not None
    ]
    series = [Series("other raters", style(0), line, band)]
    return Chart("value of the option", "others who prefer A", series, diagonal=True) if line else None


def label_curves(summary: Summary) -> list[Chart]:
    """Return the charts of test results against `labels.train_share`, beside the length model and the ceiling."""
    if not (curve := summary.get("label_curve")):
        return []
    tests = {entry["name"]: entry["test"] for entry in (*summary["arms"], *summary["baselines"])}
    shares, ceiling = curve["shares"], curve["ceiling"]

    def series(name: str, index: int, means: list[Mean]) -> Series:
        points = list(zip(shares.values(), means, strict=True))
        line = [(x, y["mean"]) for x, y in points if y["mean"] is not None]
        band = [(x, y["low"], y["high"]) for x, y in points if y["low"] is not None and y["high"] is not None]
        return Series(name, style(index), line, band)

    charts, ticks = [], {share: f"{share:.3g}" for share in shares.values()}
    metrics: tuple[MetricName, ...] = ("accuracy", "calibrated_cross_entropy")
    for metric in metrics:
        by_length = Mean(mean=tests["length model"][metric]["mean"], low=None, high=None)
        lines = [series("model", 0, [tests[arm][metric] for arm in shares])]
        lines.append(series("length model", 1, [by_length] * len(shares)))
        if metric == "accuracy" and ceiling["value"] is not None:
            best = Mean(mean=ceiling["value"], low=ceiling["low"], high=ceiling["high"])
            lines.append(series("raters' ceiling", 2, [best] * len(shares)))
        charts.append(Chart("share of the training groups", METRIC_NAMES[metric], lines, True, ticks))
    return charts


def effects(results: Results) -> list[Chart]:
    """Return a chart of the validation metric against each swept setting. A lone run has none."""
    if not results.summary:
        return []
    metric = results.summary["metric"]
    finished = [row for row in results.trials if row["status"] == "finished" and row[f"validation.{metric}"]]
    space = results.config.sweep.space
    charts = (_effect(key, dimension, finished, metric, styles(results)) for key, dimension in space.items())
    return [chart for chart in charts if any(series.dots for series in chart.series)]


def _effect(
    key: str, dimension: Dimension, trials: list[dict[str, str]], metric: MetricName, arms: dict[str, LineStyle]
) -> Chart:
    """Return the chart of the validation metric against the setting `key`: a dot per trial, and means for a grid."""
    blank = "null" if None in (dimension.grid or ()) else ""
    tried = [(row["arm"], row.get(key) or blank, float(row[f"validation.{metric}"])) for row in trials]
    tried = [trial for trial in tried if trial[1]]
    names = list(dict.fromkeys(name for _, name, _ in tried))
    numeric = all(map(_is_number, names))
    x_of = {name: float(name) if numeric else index for index, name in enumerate(names)}
    series = []
    for arm, line_style in arms.items():
        dots = [(x_of[name], value) for trial_arm, name, value in tried if trial_arm == arm]
        series.append(Series(arm, line_style, _means(dots) if dimension.grid else (), dots=dots))
    low, high = min(x_of.values(), default=0), max(x_of.values(), default=0)
    log = numeric and low > 0 and bool(dimension.loguniform or (dimension.grid and high >= _LOG_SPAN * low))
    ticks = {x: f"{x:.4g}" if numeric else name for name, x in x_of.items()}
    has_ticks = not numeric or (dimension.grid and len(ticks) <= 5) or (log and high < _LOG_SPAN * low)
    if numeric and has_ticks and len(ticks) > 5:  # too narrow a range to hold powers of ten
        ticks = {x: ticks[x] for x in (low, high)}
    return Chart(key, METRIC_NAMES[metric], series, log, ticks if has_ticks else None)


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
