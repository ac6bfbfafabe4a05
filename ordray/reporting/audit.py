"""An audit, and the raters of any command, in words: on the terminal and on the page."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ordray.documents import from_json
from ordray.evaluation.audit.raters import FEWEST_PAIRS, Rater, is_doubtful
from ordray.metrics.figure import Figure, Mean
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.numbers import figure_text, interval_text, percent

_MAX_RATERS = 10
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


def _figure(document: Any, as_percent: bool = True) -> str:
    return figure_text(from_json(Figure, document), as_percent)


def show_audit(result: Result) -> Lines:
    rows = ([title, _figure(result[name], as_percent=name != "alpha")] for name, title in FIGURES.items())
    yield table("{votes:,} votes on {pairs:,} pairs".format(**result["counts"]), ["", "[95%]"], rows)
    for model in result["model_raters"]:
        rows = ([title, _figure(model[name])] for name, title in MODEL_RATER_TITLES.items())
        yield table(f"{model['rater']}, model-labelled, on {model['pairs']:,} pairs", ["", "[95%]"], rows)
    if systems := result["systems"]:
        rows = ([row["name"], row["votes"], _figure(row, as_percent=False)] for row in systems[:_MAX_RATERS])
        yield table("The strongest systems", ["", "votes", "log strength [95%]"], rows)
    if suspects := result.get("suspects"):
        rows = (
            [pair["id"], pair["label"], pair["predicted"], pair["votes"]] for pair in suspects["shown"][:_MAX_RATERS]
        )
        title = f"The most doubted labels, model-labelled by a head with an accuracy of {percent(suspects['accuracy'])}"
        yield table(title, ["id", "label", "predicted", "votes"], rows)
    yield from show_raters(result)
    if doubtful := result["exclude_raters"]:
        yield f"To train without the doubtful raters, add: {exclusion(doubtful)}"
    yield from result["notes"]
    yield f"\n{result['verdict']}"


def show_raters(result: Result) -> Lines:
    """Yield the raters' count by verdict, the doubtful ones, and how others voted for each answer option."""
    if raters := result["raters"]:
        verdicts = Counter(map(rater_verdict, raters))
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
        yield f"{len(raters):,} raters: {counts}"
        doubtful = [rater for rater in raters if is_doubtful(rater["verdict"])]
        doubtful.sort(key=lambda rater: -rater["votes"])
        if doubtful:
            header = ["rater", "votes", "agreement", "low", "high", "side_bias", "tie_rate", "verdict"]
            yield table(
                "Doubtful raters with the most votes",
                header,
                ([rater_text(rater), *(rater[name] for name in header[1:])] for rater in doubtful[:_MAX_RATERS]),
            )
    if options := result["options"]:
        rows = (
            [
                f"{row['value']:g}",
                row["votes"],
                interval_text(Mean(mean=row["others_prefer_a"], low=row["low"], high=row["high"])),
            ]
            for row in options
        )
        yield table("Does an option mean its value?", ["value", "votes", "other raters who prefer A [95%]"], rows)


def rater_text(rater: Mapping[str, object]) -> str:
    """Return the rater's name, followed by "(model-labelled)" if the rater is a model."""
    return f"{rater['rater']}{' (model-labelled)' if rater.get('model_labelled') else ''}"


def rater_verdict(rater: Rater) -> str:
    """Return a rater's verdict to show. One who could not be checked may lack others' votes, rather than their own."""
    lacks_overlap = rater["verdict"] == "too few votes" and rater["compared"] < min(FEWEST_PAIRS, rater["votes"] / 2)
    return "too little overlap" if lacks_overlap else rater["verdict"]


def exclusion(raters: list[str]) -> str:
    """Return the command-line setting that excludes these raters, quoted for a shell."""
    return shlex.quote(f"labels.exclude_raters={json.dumps(raters, ensure_ascii=False)}")


def page_variables(audit: Result) -> dict[str, object]:
    """Return what audit.html needs, from the content of audit.json."""
    return {
        "audit": audit,
        "decided": audit,
        "verdict": audit["verdict"],
        "systems": [system | {"mean": system["value"]} for system in audit["systems"]],
        "FIGURES": FIGURES,
        "MODEL_RATER_TITLES": MODEL_RATER_TITLES,
    }


FILTERS = {"figure": _figure, "exclusion": exclusion, "rater": rater_text}
"""The Jinja filters of audit.html, check.html and raters.html."""
