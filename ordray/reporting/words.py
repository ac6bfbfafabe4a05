"""The names, numbers and verdicts that the terminal and the page share."""

import json
import shlex
from collections.abc import Iterator, Mapping

from ordray.feedback.agreement import Figure
from ordray.metrics.length import COIN, LengthBias
from ordray.metrics.quality import METRICS, number
from ordray.runs.results import Generations, Metrics, RunMetrics

METRIC_NAMES = {name: metric.title for name, metric in METRICS.items()}
FIGURES = {
    "alpha": "Agreement (Krippendorff's alpha)",
    "ceiling": "Best possible accuracy",
    "first_side": "Votes for the first response",
    "longer_side": "Votes for the longer response",
}
OF_A_MODEL_RATER = {
    "with_people": "Agrees with a person",
    "among_people": "Two people agree, on the same pairs",
    "first_side": FIGURES["first_side"],
    "longer_side": FIGURES["longer_side"],
    "changes_mind": "Changes its mind when the sides swap",
}


def counts_text(counts: dict[str, int], rows: int | None = None) -> str:
    """What became of the data. `rows` are the files' own, each of which may list several pairs or responses."""
    unit, used = ("pairs", counts["used"]) if "used" in counts else ("responses", counts["responses"])
    rest = {name: count for name, count in counts.items() if count and name not in ("read", "used", "responses")}
    reasons = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in rest.items())
    listed = "" if rows in (None, counts["read"]) else f" (as {counts['read']:,} {unit})"
    done = "used" if unit == "pairs" else "scored"
    return f"{rows or counts['read']:,} rows read{listed}, {used:,} {unit} {done}" + (
        reasons and f"; the rest: {reasons}"
    )


def run_verdict(metrics: Metrics) -> str:
    test = metrics["test"]
    if test["accuracy"] is None:
        return (
            f"All {test['pairs']:,} test pairs are ties; the model's cross-entropy is {number(test['cross_entropy'])}."
        )
    by_length = max((each["accuracy"] or 0 for name, each in metrics["baselines"].items() if name != COIN), default=0.5)
    return (
        f"On {test['pairs']:,} test pairs the model's accuracy is {test['accuracy']:.1%}, against "
        f"{by_length:.1%} for length alone and 50% for a coin."
    )


def length_text(length: LengthBias) -> str:
    longer, shorter = length["longer_won"], length["shorter_won"]
    return (
        f"Accuracy is {percent(longer['accuracy'])} on the {longer['pairs']:,} pairs that the longer response won, and "
        f"{percent(shorter['accuracy'])} on the {shorter['pairs']:,} that the shorter won. "
        f"The correlation with length is {number(length['correlation'])} for the model's margins, "
        f"and {number(length['target_correlation'])} for the targets."
    )


def learned_lines(metrics: RunMetrics) -> Iterator[str]:
    learned = metrics.get("learned", {})
    if "thresholds" in learned:
        yield f"The thresholds between the levels are at margins of {', '.join(map(number, learned['thresholds']))}."
    if "raters" in learned:
        against = sum(rater["if_a_wins"][0] > rater["if_a_wins"][-1] for rater in learned["raters"])
        yield f"{against:,} of {len(learned['raters']):,} raters are modelled as voting against the better response."
    if "length_weight" in learned:
        yield f"The weight of length is {number(learned['length_weight'], signed=True)} for each unit of the log ratio."
    if alone := metrics.get("without_length"):
        yield (
            f"Without length, the scores have a test accuracy of {percent(alone['accuracy'])} and a calibrated "
            f"cross-entropy of {number(alone['calibrated_cross_entropy'])}."
        )


def rater_text(rater: Mapping[str, object]) -> str:
    return f"{rater['rater']}{' (model-labelled)' * bool(rater.get('model_labelled'))}"


def win_rate_text(found: Generations) -> str:
    return (
        f"By {found['oracle']}, the policy beats its reference on {figure_text(found['win_rate'])} of "
        f"{found['prompts']:,} held-out prompts; {found['same']:,} answers are the same, and count half. Its answers "
        f"have {found['tokens']['policy']:.0f} tokens on average, against {found['tokens']['reference']:.0f}."
    )


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def figure_text(figure: Figure, as_percent: bool = True) -> str:
    """With its interval."""
    value, low, high = map(percent if as_percent else number, (figure["value"], figure["low"], figure["high"]))
    return "cannot be known" if figure["value"] is None else value + f" [{low}, {high}]" * (figure["low"] is not None)


def exclusion(raters: list[str]) -> str:
    """The setting that leaves them out, for a shell."""
    return shlex.quote(f"labels.exclude_raters={json.dumps(raters, ensure_ascii=False)}")


def settings_text(settings: Mapping[str, object]) -> str:
    """As they would be typed on the command line."""
    texts = {
        key: f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')
        for key, value in settings.items()
    }
    return " ".join(f"{key}={text}" for key, text in texts.items())
