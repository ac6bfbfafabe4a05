"""A sweep, and the demo, on the terminal."""

from rich.table import Table

from ordray.config.schema import MetricName
from ordray.documents import from_json
from ordray.evaluation.sweep_results import Exported, Summary
from ordray.metrics.paired import OverSeeds
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.views.run import differences_table, show_run
from ordray.reporting.words.numbers import METRIC_NAMES, interval_text, settings_text
from ordray.reporting.words.sweep import effect_rows

_ALWAYS_SHOWN: tuple[MetricName, ...] = ("cross_entropy", "accuracy")


def show_sweep(result: Result) -> Lines:
    """Yield each arm's test metrics, its paired difference from the baseline arm, and the sweep's conclusion.

    An arm is one of the sweep's configurations, and a source is one of several data sets that it trains on.
    """
    summary = from_json(Summary, result)
    for effect in summary.source_effects or []:
        # `more` and `less` name two arms, which gave the source more weight and less.
        yield differences_table(f"Did {effect.source} help? {effect.more} minus {effect.less}", effect_rows(effect))
    if summary.exported:
        yield from _exported(summary.exported)
    yield _arms_table(summary)
    if summary.arms[0].sources:
        yield _sources_table(summary, sources=list(summary.arms[0].sources))
    if summary.differences():
        yield _paired_table(summary)

    for arm in summary.arms:
        if arm.settings:
            yield f"{arm.name}: {settings_text(arm.settings)}"
    for warning in summary.warnings:
        yield f"Warning: {warning}"
    if summary.trials["stopped"]:
        yield f"{summary.trials['stopped']} trials were stopped early and count in no mean."
    for failure in summary.failures:
        yield f"Failed: {failure.trial}: {failure.cause}"
    yield f"\n{summary.verdict}"


def show_demo(result: Result) -> Lines:
    yield from show_sweep(result)
    yield f"\nThe whole model, fine-tuned on {result['best']} labels:"
    yield from show_run(result["fine_tuned"])


def _exported(exported: Exported) -> Lines:
    qualities = {"model": exported.test} | exported.baselines
    rows = [[name, *map(quality.value, METRIC_NAMES)] for name, quality in qualities.items()]
    yield table(f"The exported model, {exported.trial}, on its test pairs", ["", *METRIC_NAMES.values()], rows)
    yield differences_table("That model minus each baseline", exported.differences)


def _arms_table(summary: Summary) -> Table:
    """Return a table of test results, with a row for each arm of a sweep and for each baseline.

    The sweep's own metric comes first, with its interval. An arm's row ends in its score on each of `evaluate.sets`.
    """
    other_metrics = [metric for metric in _ALWAYS_SHOWN if metric != summary.metric]

    def metric_cells(test: dict[MetricName, OverSeeds]) -> list[object]:
        return [interval_text(test[summary.metric]), *(test[metric].mean for metric in other_metrics)]

    rows = []
    for arm in summary.arms:
        set_scores = [score.mean for score in arm.sets.values()]
        rows.append([arm.name, len(arm.seeds), *metric_cells(arm.test), *set_scores])
    for baseline in summary.baselines:
        rows.append([baseline.name, "", *metric_cells(baseline.test)])

    titles = [f"{METRIC_NAMES[summary.metric]} [95%]", *(METRIC_NAMES[metric] for metric in other_metrics)]
    return table("On test pairs, as means over seeds", ["", "seeds", *titles, *summary.arms[0].sets], rows)


def _sources_table(summary: Summary, sources: list[str]) -> Table:
    rows = []
    for arm in summary.arms:
        assert arm.sources is not None
        rows.append([arm.name, *(interval_text(arm.sources[source][summary.metric]) for source in sources)])
    return table(f"On each source's test pairs: {METRIC_NAMES[summary.metric]} [95%]", ["", *sources], rows)


def _paired_table(summary: Summary) -> Table:
    rows = [
        [arm, interval_text(difference, signed=True), difference.p, difference.verdict]
        for arm, difference in summary.differences().items()
    ]
    return table(f"Paired against {summary.baseline}", ["", "difference [95%]", "p (Holm)", ""], rows)
