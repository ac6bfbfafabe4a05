"""The names, number formats and sentences that both the terminal and report.html use."""

from collections.abc import Iterator

from ordray.evaluation.results import Generations, Metrics, RunMetrics, Selection
from ordray.evaluation.sweep_results import SourceEffect
from ordray.metrics.figure import Figure
from ordray.metrics.length import COIN, LengthBias
from ordray.metrics.paired import Difference
from ordray.metrics.quality import format_metric
from ordray.reporting.words.numbers import figure_text, percent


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
        f"By {stats['oracle']}, the policy beats its reference on {figure_text(Figure(**stats['win_rate']))} of "
        f"{stats['prompts']:,} held-out prompts; {stats['same']:,} answers are the same, and count half. Its answers "
        f"have {stats['tokens']['policy']:.0f} tokens on average, against {stats['tokens']['reference']:.0f}."
    )
