"""An audit, and the raters of any command, on the terminal and on the page."""

import json
import shlex
from collections import Counter

from rich.table import Table

from ordray.documents import from_json
from ordray.evaluation.audit.batches import Batch
from ordray.evaluation.audit.options import Option
from ordray.evaluation.audit.raters import Rater, RaterTables, is_doubtful
from ordray.evaluation.audit.results import Audit, Suspects
from ordray.evaluation.audit.systems import System
from ordray.metrics.figure import Figure, Mean
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.numbers import figure_text, interval_text, percent
from ordray.training.progress import RaterAnswers

_MAX_ROWS = 10
FIGURES = {
    "alpha": "Agreement (Krippendorff's alpha)",
    "ceiling": "Best possible accuracy",
    "first_side": "Votes for the first response",
    "longer_side": "Votes for the longer response",
}
"""The title of each statistic about the votes as a whole."""
MODEL_RATER_TITLES = {
    "with_people": "Agrees with a person",
    "among_people": "Two people agree, on the same pairs",
    "first_side": FIGURES["first_side"],
    "longer_side": FIGURES["longer_side"],
    "changes_mind": "Changes its mind when the sides swap",
}
"""The title of each statistic about a rater that is a model."""
BATCH_TITLES = {
    "first_side": "For the first response",
    "longer_side": "For the longer response",
    "with_others": "Agrees with the others",
    "among_others": "The others agree",
    "with_head": "Agrees with their head",
}
"""The title of each statistic about a file or source."""


def show_audit(result: Result) -> Lines:
    """Yield an audit of preference votes for the terminal, as tables and lines.

    Statistics of all the votes come first, then those of each rater that is a model. "Systems" wrote the responses, and
    "suspects" are pairs whose labels may be wrong.
    """
    audit = from_json(Audit, result)
    findings = audit.findings
    figures = []
    for name, title in FIGURES.items():
        is_share = name != "alpha"  # Krippendorff's alpha is a coefficient
        figures.append([title, figure_text(getattr(findings, name), as_percent=is_share)])
    yield table(f"{findings.counts.votes:,} votes on {findings.counts.pairs:,} pairs", ["", "[95%]"], figures)
    for model in findings.model_raters:
        figures = [[title, figure_text(getattr(model, name))] for name, title in MODEL_RATER_TITLES.items()]
        yield table(f"{model.rater}, model-labelled, on {model.pairs:,} pairs", ["", "[95%]"], figures)
    if findings.batches:
        yield _batches_table(findings.batches)
    if findings.systems:
        yield _systems_table(findings.systems)
    if audit.suspects:
        yield _suspects_table(audit.suspects)
    yield from show_raters(result)
    if findings.exclude_raters:
        yield f"To train without the doubtful raters, add: {exclusion(findings.exclude_raters)}"
    yield from audit.notes
    yield f"\n{audit.verdict}"


def _batches_table(batches: list[Batch]) -> Table:
    """Return a table of the files or sources; of the worst, if they are many. The page has the intervals."""
    titles = _batch_titles(batches)
    worst_first = sorted(batches, key=lambda batch: (batch.verdict != "bad", batch.verdict != "differs"))
    rows = []
    for batch in worst_first[:_MAX_ROWS]:
        shares = [percent(getattr(batch, name).value) for name in titles]
        rows.append([batch.name, batch.votes, batch.shared, *shares, batch.verdict])
    header = ["", "votes", "shared pairs", *map(str.lower, titles.values()), "verdict"]
    return table(f"The votes of {len(batches):,} {batches[0].kind}s", header, rows)


def _batch_titles(batches: list[Batch]) -> dict[str, str]:
    """Return the titles of the statistics that the batches have."""
    return {name: title for name, title in BATCH_TITLES.items() if any(getattr(batch, name) for batch in batches)}


def _systems_table(systems: list[System]) -> Table:
    rows = []
    for system in systems[:_MAX_ROWS]:
        strength = Figure(value=system.value, low=system.low, high=system.high)
        rows.append([system.name, system.votes, figure_text(strength, as_percent=False)])
    return table("The strongest systems", ["", "votes", "log strength [95%]"], rows)


def _suspects_table(suspects: Suspects) -> Table:
    title = f"The most doubted labels, model-labelled by a head with an accuracy of {percent(suspects.accuracy)}"
    rows = [[pair.id, pair.label, pair.predicted, pair.votes] for pair in suspects.shown[:_MAX_ROWS]]
    return table(title, ["id", "label", "predicted", "votes"], rows)


def show_raters(result: Result) -> Lines:
    """Yield the raters' count by verdict, the doubtful ones, and how others voted for each answer option."""
    tables = from_json(RaterTables, result)
    if tables.raters:
        verdicts = Counter(map(rater_verdict, tables.raters))
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
        yield f"{len(tables.raters):,} raters: {counts}"
    doubtful = [rater for rater in tables.raters if is_doubtful(rater.verdict)]
    if doubtful:
        yield _doubtful_table(doubtful)
    if tables.options:
        yield _options_table(tables.options)


def _doubtful_table(raters: list[Rater]) -> Table:
    busiest = sorted(raters, key=lambda rater: -rater.votes)[:_MAX_ROWS]
    columns = ["votes", "agreement", "low", "high", "side_bias", "tie_rate", "verdict"]
    rows = []
    for rater in busiest:
        rows.append([rater_text(rater), *(getattr(rater, column) for column in columns)])
    return table("Doubtful raters with the most votes", ["rater", *columns], rows)


def _options_table(options: list[Option]) -> Table:
    rows = []
    for option in options:
        others = Mean(mean=option.others_prefer_a, low=option.low, high=option.high)
        rows.append([f"{option.value:g}", option.votes, interval_text(others)])
    return table("Does an option mean its value?", ["value", "votes", "other raters who prefer A [95%]"], rows)


def rater_text(rater: Rater | RaterAnswers) -> str:
    """Return the rater's name, followed by "(model-labelled)" if the rater is a model."""
    if rater.model_labelled:
        return f"{rater.rater} (model-labelled)"
    return rater.rater


def rater_verdict(rater: Rater) -> str:
    """Return a rater's verdict to show. One who could not be checked may lack others' votes, rather than their own."""
    if rater.lacks_overlap:
        return "too little overlap"
    return rater.verdict


def exclusion(raters: list[str]) -> str:
    """Return the command-line setting that excludes these raters, quoted for a shell."""
    return shlex.quote(f"labels.exclude_raters={json.dumps(raters, ensure_ascii=False)}")


def page_variables(document: Result) -> dict[str, object]:
    """Return what audit.html needs, from the content of audit.json."""
    audit = from_json(Audit, document)
    return {
        "audit": audit,
        "findings": audit.findings,
        "decided": audit,
        "verdict": audit.verdict,
        "strengths": [Mean(mean=system.value, low=system.low, high=system.high) for system in audit.findings.systems],
        "batch_titles": _batch_titles(audit.findings.batches),
        "FIGURES": FIGURES,
        "MODEL_RATER_TITLES": MODEL_RATER_TITLES,
    }


FILTERS = {"figure": figure_text, "exclusion": exclusion, "rater": rater_text}
"""The Jinja filters of audit.html, check.html and raters.html."""
