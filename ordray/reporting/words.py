"""The names, number formats and sentences that both the terminal and report.html use."""

import json
import shlex
from collections.abc import Iterator, Mapping

from ordray.evaluation.audit.raters import FEWEST_PAIRS, Rater
from ordray.evaluation.results import Generations, Metrics, RunMetrics, Selection
from ordray.evaluation.sweep_results import SourceEffect
from ordray.metrics.length import COIN, LengthBias
from ordray.metrics.paired import Difference
from ordray.metrics.quality import METRICS, format_metric
from ordray.metrics.uncertainty import Figure

METRIC_NAMES = {name: metric.title for name, metric in METRICS.items()}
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


def counts_text(counts: dict[str, int], rows: int | None = None) -> str:
    """Return a line that says how many rows were read, how many pairs were used, and why the rest were not.

    `rows` counts the files' own rows, each of which may list several pairs or responses.
    """
    unit, used = ("pairs", counts["used"]) if "used" in counts else ("responses", counts["responses"])
    rest = {name: count for name, count in counts.items() if count and name not in ("read", "used", "responses")}
    reasons = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in rest.items())
    listed = "" if rows in (None, counts["read"]) else f" (as {counts['read']:,} {unit})"
    verb = "used" if unit == "pairs" else "scored"
    suffix = f"; the rest: {reasons}" if reasons else ""
    return f"{rows or counts['read']:,} rows read{listed}, {used:,} {unit} {verb}{suffix}"


def run_verdict(metrics: Metrics) -> str:
    """Return a run's one-sentence conclusion: its test accuracy against the length baselines and a coin."""
    test = metrics["test"]
    if test["accuracy"] is None:
        cross_entropy = format_metric(test["cross_entropy"])
        return f"All {test['pairs']:,} test pairs are ties; the model's cross-entropy is {cross_entropy}."
    by_length = max((row["accuracy"] or 0 for name, row in metrics["baselines"].items() if name != COIN), default=0.5)
    return (
        f"On {test['pairs']:,} test pairs the model's accuracy is {test['accuracy']:.1%}, against "
        f"{by_length:.1%} for length alone and 50% for a coin."
    )


def length_text(length: LengthBias) -> str:
    """Return the sentences on length bias: accuracy by which response won, and correlations with length."""
    longer, shorter = length["longer_won"], length["shorter_won"]
    return (
        f"Accuracy is {percent(longer['accuracy'])} on the {longer['pairs']:,} pairs that the longer response won, and "
        f"{percent(shorter['accuracy'])} on the {shorter['pairs']:,} that the shorter won. "
        f"The correlation with length is {format_metric(length['correlation'])} for the model's margins, "
        f"and {format_metric(length['target_correlation'])} for the targets."
    )


def learned_lines(metrics: RunMetrics) -> Iterator[str]:
    """Yield a sentence on each thing that the objective learned beside the model, such as thresholds."""
    learned = metrics.get("learned", {})
    if "thresholds" in learned:
        margins = ", ".join(map(format_metric, learned["thresholds"]))
        yield f"The thresholds between the levels are at margins of {margins}."
    if "raters" in learned:
        against = sum(rater["if_a_wins"][0] > rater["if_a_wins"][-1] for rater in learned["raters"])
        yield f"{against:,} of {len(learned['raters']):,} raters are modelled as voting against the better response."
    if "head_penalty" in learned:
        yield f"The head was solved for under a penalty of {learned['head_penalty']:,.4g}."
    if "length_weight" in learned:
        weight = format_metric(learned["length_weight"], signed=True)
        yield f"The weight of length is {weight} for each unit of the log ratio."
    if debiased := metrics.get("without_length"):
        yield (
            f"Without length, the scores have a test accuracy of {percent(debiased['accuracy'])} and a calibrated "
            f"cross-entropy of {format_metric(debiased['calibrated_cross_entropy'])}."
        )


def rater_text(rater: Mapping[str, object]) -> str:
    """Return the rater's name, followed by "(model-labelled)" if the rater is a model."""
    return f"{rater['rater']}{' (model-labelled)' if rater.get('model_labelled') else ''}"


def rater_verdict(rater: Rater) -> str:
    """Return a rater's verdict to show. One who could not be checked may lack others' votes, rather than their own."""
    lacks_overlap = rater["verdict"] == "too few votes" and rater["compared"] < min(FEWEST_PAIRS, rater["votes"] / 2)
    return "too little overlap" if lacks_overlap else rater["verdict"]


def selection_lines(result: Selection) -> Iterator[str]:
    """Yield a sentence on best-of-n, or on RM-Bench, where the data gives them."""
    if "best_of_n" in result:
        yield f"The top score goes to a best answer in {percent(result['best_of_n'])} of the rankings."
    if "rm_bench" in result:
        yield "RM-Bench: easy {easy:.1%}, normal {normal:.1%}, hard {hard:.1%}, total {total:.1%}.".format(
            **result["rm_bench"]
        )


def effect_rows(effect: SourceEffect) -> dict[str, Difference]:
    """Return a source's effect on each set of test pairs, by a name for that set."""
    each = {f"on {name}": difference for name, difference in effect["sources"].items()}
    return {"on the other sources": effect["others"], "on all pairs": effect["overall"]} | each


def win_rate_text(stats: Generations) -> str:
    """Return the sentences on how often the oracle prefers the policy's answers to its reference's."""
    return (
        f"By {stats['oracle']}, the policy beats its reference on {figure_text(stats['win_rate'])} of "
        f"{stats['prompts']:,} held-out prompts; {stats['same']:,} answers are the same, and count half. Its answers "
        f"have {stats['tokens']['policy']:.0f} tokens on average, against {stats['tokens']['reference']:.0f}."
    )


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def figure_text(figure: Figure, as_percent: bool = True) -> str:
    """Format a statistic as "value [low, high]", without the interval if it has none."""
    value, low, high = map(percent if as_percent else format_metric, (figure["value"], figure["low"], figure["high"]))
    interval = "" if figure["low"] is None else f" [{low}, {high}]"
    return "cannot be known" if figure["value"] is None else value + interval


def exclusion(raters: list[str]) -> str:
    """Return the command-line setting that excludes these raters, quoted for a shell."""
    return shlex.quote(f"labels.exclude_raters={json.dumps(raters, ensure_ascii=False)}")


def settings_text(settings: Mapping[str, object]) -> str:
    """Format settings as `key=value`, as they would be typed on the command line."""
    texts = {
        key: f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')
        for key, value in settings.items()
    }
    return " ".join(f"{key}={text}" for key, text in texts.items())
