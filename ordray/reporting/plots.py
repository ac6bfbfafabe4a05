"""Choosing the numbers that go into each chart of report.html."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from ordray.config.schema import MetricName
from ordray.evaluation.results import Details, Metrics, RunMetrics
from ordray.evaluation.selection import Selection
from ordray.evaluation.sweep_results import LabelCurve, Summary
from ordray.metrics.figure import HasMean, Mean
from ordray.metrics.selection import BestOfN
from ordray.reporting.charts import Chart, LineStyle, Series, grey, style
from ordray.reporting.folder_contents import Results
from ordray.reporting.words.numbers import METRIC_NAMES

CurveKey = Literal[MetricName, "train_loss"]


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
            charts.append(Chart("step", METRIC_NAMES[key], lines, is_count=True))
    else:
        runs = results.runs["model"]
        losses = [_curve("validation", style(0), runs, "cross_entropy"), _curve("train", style(1), runs, "train_loss")]
        charts = [
            Chart("step", "train loss, validation cross-entropy", losses, is_count=True),
            Chart("step", "accuracy", [_curve("validation", style(0), runs, "accuracy")], is_count=True),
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
    line_styles = {"raw": grey(0), "calibrated": LineStyle(styles(results)[results.best].colour, ())}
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
    series = with_intervals("other raters", style(0), points)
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
        with_intervals("model", style(0), [(share, arms[arm]) for arm, share in curve.shares.items()]),
        with_intervals("length model", style(1), [(share, by_length) for share in shares]),
    ]
    if metric == "accuracy" and curve.ceiling.value is not None:
        ceiling = Mean(mean=curve.ceiling.value, low=curve.ceiling.low, high=curve.ceiling.high)
        series.append(with_intervals("raters' ceiling", style(2), [(share, ceiling) for share in shares]))
    ticks = {share: f"{share:.3g}" for share in shares}
    return Chart("share of the training groups", METRIC_NAMES[metric], series, log=True, ticks=ticks)


def with_intervals(name: str, line_style: LineStyle, points: Sequence[tuple[float, HasMean]]) -> Series:
    """Return a line through the means that are known, in a band through their intervals."""
    line = [(x, y.mean) for x, y in points if y.mean is not None]
    band = [(x, y.low, y.high) for x, y in points if y.low is not None and y.high is not None]
    return Series(name, line_style, line, band)


class SelectionCurve(NamedTuple):
    """The best-of-n curve on one set."""

    set: str
    """The set's name, which is empty for the test split."""
    chart: Chart
    points: list[BestOfN]
    """The curve of the run, or of a sweep's best arm."""


def selections(results: Results) -> list[SelectionCurve]:
    """Return the best-of-n curves, wherever answers are ranked or rated."""
    measured: dict[str, Selection] = {}
    if results.shown:
        measured = {"": results.shown.selection} | {name: each.selection for name, each in results.shown.sets.items()}
    golds = {name: selection.ranked.gold for name, selection in measured.items() if selection.ranked}

    curves = []
    for name, by_arm in _curves_by_set(results, measured).items():
        if results.best not in by_arm:
            continue
        points = by_arm[results.best]
        chart = _selection_chart(results, by_arm, gold=golds.get(name, "gold value"))
        curves.append(SelectionCurve(name, chart, points))
    return curves


def _curves_by_set(results: Results, measured: dict[str, Selection]) -> dict[str, dict[str, list[BestOfN]]]:
    if not results.summary:
        return {name: {"model": each.selection} for name, each in measured.items() if each.selection}
    return {
        name: {arm: [pick.point for pick in picks] for arm, picks in by_arm.items()}
        for name, by_arm in results.summary.curves().items()
    }


def _selection_chart(results: Results, by_arm: dict[str, list[BestOfN]], gold: str) -> Chart:
    """Return a line for each arm, the best with its interval, beside picking the best, the longest or at random."""
    series = []
    for arm, points in by_arm.items():
        means = [(each.n, Mean(mean=each.model.value, low=each.model.low, high=each.model.high)) for each in points]
        of_arm = with_intervals(arm, styles(results)[arm], means)
        series.append(of_arm if arm == results.best else replace(of_arm, band=()))

    points = by_arm[results.best]
    for index, (rule, name) in enumerate({"best": "the best", "longest": "the longest", "random": "random"}.items()):
        series.append(Series(name, grey(index), [(each.n, getattr(each, rule).value) for each in points]))
    ticks = {float(each.n): str(each.n) for each in points}
    return Chart("answers to pick from, n", f"mean {gold} of the pick", series, log=True, ticks=ticks)
