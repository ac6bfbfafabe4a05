"""The sentences on a run's results that both the terminal and report.html show."""

from collections.abc import Iterator

from ordray.evaluation.results import Generations, HeldOut, Metrics, RunMetrics, SetResult
from ordray.evaluation.selection import Selection
from ordray.metrics.length import COIN, LengthBias
from ordray.reporting.words.numbers import figure_text, format_metric, percent
from ordray.reporting.words.policies import dpo_sentences
from ordray.training.progress import Learned


def run_verdict(held_out: HeldOut) -> str:
    """Return a run's one-sentence conclusion: its test accuracy against the length baselines and a coin."""
    test = held_out.test
    if test.accuracy is None:
        cross_entropy = format_metric(test.cross_entropy)
        return f"All {test.pairs:,} test pairs are ties; the model's cross-entropy is {cross_entropy}."
    by_length = [baseline.accuracy or 0 for name, baseline in held_out.baselines.items() if name != COIN]
    return (
        f"On {test.pairs:,} test pairs the model's accuracy is {test.accuracy:.1%}, against "
        f"{max(by_length, default=0.5):.1%} for length alone and 50% for a coin."
    )


def against_text(metrics: Metrics) -> str:
    """Name the origin of the targets, and say so if they come from models."""
    if metrics.model_labelled:
        return f"{metrics.against}, model-labelled"
    return metrics.against


def length_text(length: LengthBias) -> str:
    """Return the sentences on length bias: accuracy by which response won, and correlations with length."""
    longer = length.longer_won
    shorter = length.shorter_won
    return (
        f"Accuracy is {percent(longer.accuracy)} on the {longer.pairs:,} pairs that the longer response won, and "
        f"{percent(shorter.accuracy)} on the {shorter.pairs:,} that the shorter won. "
        f"The correlation with length is {format_metric(length.correlation)} for the model's margins, "
        f"and {format_metric(length.target_correlation)} for the targets."
    )


def learned_lines(metrics: Metrics) -> Iterator[str]:
    """Yield a sentence on each thing that the objective learned beside the model, such as thresholds."""
    if isinstance(metrics, RunMetrics) and metrics.learned:
        yield from _parameter_lines(metrics.learned)
    debiased = metrics.held_out.without_length
    if debiased:
        yield (
            f"Without length, the scores have a test accuracy of {percent(debiased.accuracy)} and a calibrated "
            f"cross-entropy of {format_metric(debiased.calibrated_cross_entropy)}."
        )


def _parameter_lines(learned: Learned) -> Iterator[str]:
    if learned.thresholds is not None:
        margins = ", ".join(map(format_metric, learned.thresholds))
        yield f"The thresholds between the levels are at margins of {margins}."
    if learned.raters is not None:
        against = sum(rater.if_a_wins[0] > rater.if_a_wins[-1] for rater in learned.raters)
        yield f"{against:,} of {len(learned.raters):,} raters are modelled as voting against the better response."
    if learned.head_penalty is not None:
        yield f"The head was solved for under a penalty of {learned.head_penalty:,.4g}."
    if learned.length_weight is not None:
        weight = format_metric(learned.length_weight, signed=True)
        yield f"The weight of length is {weight} for each unit of the log ratio."


def trained_on_lines(result: SetResult) -> Iterator[str]:
    """Yield a sentence on a set's pairs whose prompts are in the model's training data, if it has any."""
    if result.trained_on:
        yield f"{result.trained_on:,} pairs are left out, as their prompts are in the training data."
    if result.trained_on_kept:
        yield f"This is no test: the prompts of {result.trained_on_kept:,} pairs are in the training data."


def selection_lines(selection: Selection) -> Iterator[str]:
    """Yield a sentence on best-of-n, or on RM-Bench, where the data gives them."""
    if selection.best_of_n is not None:
        yield f"The top score goes to a best answer in {percent(selection.best_of_n)} of the rankings."
    bench = selection.rm_bench
    if bench:
        levels = f"easy {bench.easy:.1%}, normal {bench.normal:.1%}, hard {bench.hard:.1%}"
        yield f"RM-Bench: {levels}, total {bench.total:.1%}."


def win_rate_text(stats: Generations) -> str:
    """Return the sentences on how often the oracle prefers the policy's answers to its reference's."""
    wins = (
        f"By {stats.oracle}, the policy beats its reference on {figure_text(stats.win_rate)} of "
        f"{stats.prompts:,} held-out prompts; {stats.same:,} answers are the same, and count half. Its answers "
        f"have {stats.tokens['policy']:.0f} tokens on average, against {stats.tokens['reference']:.0f}."
    )
    if stats.policies is None or stats.kl is None:
        return wins
    return " ".join([wins, *dpo_sentences(stats.policies["policy"], stats.kl)])
