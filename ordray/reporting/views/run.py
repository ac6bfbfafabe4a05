"""A training run or an evaluation on the terminal."""

from rich.table import Table

from ordray.evaluation.results import Metrics, SetResult, metrics_from_json
from ordray.metrics.paired import Difference
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.views.data import show_counts
from ordray.reporting.words.numbers import METRIC_NAMES, interval_text
from ordray.reporting.words.run import (
    against_text,
    learned_lines,
    length_text,
    run_verdict,
    selection_lines,
    trained_on_lines,
)
from ordray.reporting.words.selection import CURVE_HEADER, curve_lines, curve_rows, curve_title


def show_run(result: Result) -> Lines:
    """Yield the metrics of a training run or an evaluation, beside the baselines."""
    metrics = metrics_from_json(result)
    held_out = metrics.held_out
    yield from show_counts(result)
    yield _metrics_table(metrics)
    yield differences_table("The model minus each baseline", held_out.differences)
    for name, on_set in [("test", metrics.test_set), *metrics.sets.items()]:
        yield from _breakdown(name, on_set)
    if held_out.length:
        yield length_text(held_out.length)
    yield from learned_lines(metrics)
    yield run_verdict(held_out)


def _metrics_table(metrics: Metrics) -> Table:
    """Return every metric for the model's splits, its sources, the baselines and the extra sets."""
    qualities = {f"model, {split}": quality for split, quality in metrics.held_out.splits.items()}
    if metrics.sources:
        qualities |= {f"model, test of {name}": source.test for name, source in metrics.sources.items()}
    qualities |= {f"{name}, test": quality for name, quality in metrics.held_out.baselines.items()}
    qualities |= {name: on_set.quality for name, on_set in metrics.sets.items()}
    rows = [[name, quality.pairs, *map(quality.value, METRIC_NAMES)] for name, quality in qualities.items()]
    return table(f"Against: {against_text(metrics)}", ["", "pairs", *METRIC_NAMES.values()], rows)


def differences_table(title: str, differences: dict[str, Difference]) -> Table:
    """Return paired differences in calibrated cross-entropy, by name."""
    rows = [[name, interval_text(gap, signed=True), gap.verdict] for name, gap in differences.items()]
    return table(title, ["", "calibrated cross-entropy [95%]", ""], rows)


def _breakdown(name: str, on_set: SetResult) -> Lines:
    """Yield a set's best-of-n or RM-Bench, and its scores by subset or RewardBench's own."""
    for line in (*trained_on_lines(on_set), *selection_lines(on_set.selection)):
        yield f"{name}: {line}"
    selection = on_set.selection
    if selection.selection and selection.ranked:
        yield table(f"{name}: {curve_title(selection.ranked)}", CURVE_HEADER, curve_rows(selection.selection))
        yield from curve_lines(selection.selection)
    bench = on_set.rewardbench
    if bench:
        title = f"{name}: RewardBench {bench.version}"
        if bench.partial:
            title += ", partial"
        yield table(title, ["", "score"], [*bench.subsets.items(), *bench.sections.items(), ("total", bench.total)])
    elif on_set.subsets:
        rows = [[subset, result.pairs, result.accuracy] for subset, result in on_set.subsets.items()]
        yield table(f"{name}, by subset", ["", "pairs", "accuracy"], rows)
