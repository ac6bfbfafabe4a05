"""A sweep, and the demo, on the terminal."""

from rich.table import Table

from ordray.config.schema import MetricName
from ordray.documents import from_json
from ordray.evaluation.sweep_decision import main_baselines
from ordray.evaluation.sweep_results import ArmPick, Summary
from ordray.metrics.paired import Difference, OverSeeds
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.views.run import differences_table, show_run
from ordray.reporting.words.numbers import METRIC_NAMES, format_metric, interval_text, percent, settings_text
from ordray.reporting.words.standing import cost_text
from ordray.reporting.words.sweep import effect_rows, rest_of_verdict

_ALWAYS_SHOWN: tuple[MetricName, ...] = ("calibrated_cross_entropy", "accuracy")


def show_sweep(result: Result) -> Lines:
    """Yield each arm's test metrics, its paired differences from the baseline arm, and the effect of each setting.

    An arm is one of the sweep's configurations, and a source is one of several data sets that it trains on.
    """
    summary = from_json(Summary, result)
    for effect in summary.source_effects or []:
        # `more` and `less` name two arms, which gave the source more weight and less.
        yield differences_table(f"Did {effect.source} help? {effect.more} minus {effect.less}", effect_rows(effect))
    yield _arms_table(summary)
    if summary.arms[0].sources:
        yield _sources_table(summary, sources=list(summary.arms[0].sources))
    yield from _paired_table(f"Paired against {summary.baseline}", summary.differences())
    for name in summary.arms[0].sets:
        yield from _paired_table(f"On {name}, paired against {summary.baseline}", summary.set_differences(name))
    for name, by_arm in summary.curves().items():
        yield _best_of_n_table(name or "test", by_arm, summary.baseline)
    yield from _effects_table(summary)

    for arm in summary.arms:
        if arm.settings:
            yield f"{arm.name}: {settings_text(arm.settings)}"
    for warning in summary.warnings:
        yield f"Warning: {warning}"
    if summary.trials["stopped"]:
        yield f"{summary.trials['stopped']} trials were stopped early and count in no mean."
    for failure in summary.failures:
        yield f"Failed: {failure.trial}: {failure.cause}"
    if summary.cost:
        yield f"Training took {cost_text(summary.cost)} in all, over {summary.trials['finished']:,} trials."
    verdict = rest_of_verdict(summary.verdict, said=summary.decision or "")
    if verdict:
        yield f"\n{verdict}"


def show_demo(result: Result) -> Lines:
    yield from show_sweep(result)
    yield f"\nThe whole model, fine-tuned on {result['best']} labels:"
    yield from show_run(result["fine_tuned"])


def _arms_table(summary: Summary) -> Table:
    """Return a table of test results, with a row for each arm of a sweep and for the main baselines.

    The sweep's own metric comes first, with its interval. An arm's row ends in its score on each of `evaluate.sets`.
    """
    other_metrics = [metric for metric in _ALWAYS_SHOWN if metric != summary.metric]

    def metric_cells(test: dict[MetricName, OverSeeds]) -> list[object]:
        return [interval_text(test[summary.metric]), *(test[metric].mean for metric in other_metrics)]

    rows = []
    for arm in summary.arms:
        set_scores = [score.mean for score in arm.sets.values()]
        rows.append([arm.name, len(arm.seeds), *metric_cells(arm.test), *set_scores])
    for baseline in main_baselines(summary):
        rows.append([baseline.name, "", *metric_cells(baseline.test)])

    titles = [f"{METRIC_NAMES[summary.metric]} [95%]", *(METRIC_NAMES[metric] for metric in other_metrics)]
    return table("On test pairs, as means over seeds", ["", "seeds", *titles, *summary.arms[0].sets], rows)


def _sources_table(summary: Summary, sources: list[str]) -> Table:
    rows = []
    for arm in summary.arms:
        assert arm.sources is not None
        rows.append([arm.name, *(interval_text(arm.sources[source][summary.metric]) for source in sources)])
    return table(f"On each source's test pairs: {METRIC_NAMES[summary.metric]} [95%]", ["", *sources], rows)


def _paired_table(title: str, differences: dict[str, Difference]) -> Lines:
    rows = [[arm, interval_text(gap, signed=True), gap.p, gap.verdict] for arm, gap in differences.items()]
    if rows:
        yield table(title, ["", "difference [95%]", "p (Holm)", ""], rows)


def _best_of_n_table(name: str, by_arm: dict[str, list[ArmPick]], baseline: str) -> Table:
    """Return each arm's pick at each n above 1, with its verdicts against the longest answer and the baseline arm."""
    rows = []
    for arm, picks in by_arm.items():
        for pick in picks:
            point = pick.point
            if point.over_longest:
                rows.append([arm, point.n, point.model.value, _gap(point.over_longest), _gap(pick.difference)])
    header = ["", "n", "gold value of the pick", "minus the longest", f"minus {baseline}"]
    return table(f"Best of n, on {name}", header, rows)


def _gap(difference: Difference | None) -> str:
    if difference is None:
        return ""
    return f"{format_metric(difference.mean, signed=True)}, {difference.verdict}"


def _effects_table(summary: Summary) -> Lines:
    rows = []
    for key, effect in (summary.effects or {}).items():
        importance = percent(effect.importance)
        for level in effect.levels:
            rows.append([settings_text({key: level.value}), interval_text(level), importance])
            importance = ""  # it is the key's, so only its first level shows it
    if rows:
        header = ["", f"{METRIC_NAMES[summary.metric]} [95%]", "importance of the key"]
        yield table("Effect of each setting, on validation", header, rows)
