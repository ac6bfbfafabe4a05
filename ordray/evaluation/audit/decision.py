"""The largest finding of an audit, as one sentence and the command to run next."""

from collections.abc import Iterator

from ordray.config import Config
from ordray.config.command_line import Decision, command, data_settings
from ordray.evaluation.audit.findings import Audit
from ordray.metrics.uncertainty import Figure

_ONE_SIDED = 0.8
"""The share of decisive votes for one kind of response from which a detectable bias is the main finding."""


def decide(audit: Audit, config: Config, has_texts: bool) -> Decision:
    """Return the decision on the votes. The next command trains on them, without the doubtful raters."""
    settings = data_settings(config)
    if excluded := [*config.labels.exclude_raters, *audit["exclude_raters"]]:
        settings["labels.exclude_raters"] = excluded
    next_command = command(["sweep", "quickstart"] if has_texts else ["label"], settings)
    return Decision(decision=next(_findings(audit)), next=next_command)


def _findings(audit: Audit) -> Iterator[str]:
    """Yield what there is to say of the votes, the weightiest first. There is always something."""
    if suspects := audit.get("suspects"):
        if suspects["against_coin"]["verdict"] != "better":
            yield "No label is listed as doubtful, as the head does not detectably beat a coin on this data."
        yield f"Read the {suspects['listed']:,} pairs in suspects.csv again: a fallible model doubts their labels."
    for judge in audit["model_raters"]:
        for bias in _biases(judge["first_side"], judge["longer_side"]):
            yield f"Do not trust the judge {judge['rater']} as it is: it picks {bias}."
    for bias in _biases(audit["first_side"], audit["longer_side"]):
        yield f"Look into these votes before you train on them: they go to {bias}."
    if doubtful := len(audit["exclude_raters"]):
        yield f"Train without {doubtful:,} of the {audit['counts']['raters']:,} raters, whose votes are doubtful."
    alpha = audit["alpha"]
    if audit["counts"]["votes"] == audit["counts"]["pairs"] or alpha["low"] is None:
        yield "Have more pairs judged by several raters: there is too little overlap to tell whether they agree."
    elif alpha["low"] <= 0:
        yield "Look into these votes before you train on them: the raters cannot be shown to agree at all."
    yield "These votes can be trained on: the raters agree more than chance would have them."


def _biases(first_side: Figure, longer_side: Figure) -> Iterator[str]:
    """Yield a phrase for each strong and detectable leaning toward a position or a length."""
    for figure, sides in ((longer_side, ("longer", "shorter")), (first_side, ("first", "second"))):
        value = figure["value"]
        low = figure["low"]
        high = figure["high"]
        if value is None or low is None or high is None or low <= 0.5 <= high:
            continue
        if (share := max(value, 1 - value)) >= _ONE_SIDED:
            yield f"the {sides[value < 0.5]} response {share:.0%} of the time"
