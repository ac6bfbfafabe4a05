"""`ordray compare` on the terminal."""

from rich.table import Table

from ordray.documents import from_json
from ordray.evaluation.comparison import SHOWN_METRICS, Comparison, Disagreement, OnSubset
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.numbers import METRIC_NAMES, interval_text

_MAX_PAIRS = 3


def show_comparison(result: Result) -> Lines:
    """Yield what each model is, its metrics, its differences from the first, and where they disagree most."""
    comparison = from_json(Comparison, result)
    models = comparison.models

    for model in models:
        yield f"{model.name} is {model.about}."
    for line in comparison.passed_over:
        yield f"Passed over: {line}"
    rows = [_row(model.name, model.overall) for model in models]
    for subset in models[0].subsets:
        rows += [_row(f"subset {subset}: {model.name}", model.subsets[subset]) for model in models]
    difference_titles = [f"{METRIC_NAMES[metric]} less the first's [95%]" for metric in SHOWN_METRICS]
    header = ["", "pairs", *METRIC_NAMES.values(), *difference_titles]
    yield table(f"On {comparison.pairs:,} shared test pairs", header, rows)

    for pair in comparison.disagreements[:_MAX_PAIRS]:
        yield _disagreement_table(pair, names=[model.name for model in models])
    for warning in comparison.warnings:
        yield f"Warning: {warning}"
    yield comparison.note


def _row(name: str, result: OnSubset) -> list[object]:
    cells: list[object] = [name, result.pairs, *(result.test[metric].mean for metric in METRIC_NAMES)]
    if result.difference:
        for metric in SHOWN_METRICS:
            difference = result.difference[metric]
            cells.append(f"{interval_text(difference, signed=True)} {difference.verdict}")
    return cells


def _disagreement_table(pair: Disagreement, names: list[str]) -> Table:
    shares = ", ".join(f"{name} {share:.0%}" for name, share in zip(names, pair.predicted, strict=True))
    texts = {"prompt": pair.prompt, "response_a": pair.response_a, "response_b": pair.response_b}
    rows = [[part, text] for part, text in texts.items() if text is not None]
    return table(f"They disagree on {pair.id}", ["share for A", f"target {pair.target:.0%}, {shares}"], rows)
