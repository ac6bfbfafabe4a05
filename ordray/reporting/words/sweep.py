"""A sweep's verdict and warnings in words."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ordray.config.schema import MetricName, Sweep
from ordray.evaluation import run_warnings
from ordray.evaluation.results import RunMetrics
from ordray.evaluation.sweep_decision import (
    Accuracies,
    AgainstArm,
    AgainstBaselines,
    OneSeed,
    SameResults,
    against_arms,
    against_baselines,
)
from ordray.evaluation.sweep_results import Arm, Effect, SourceEffect, Summary
from ordray.evaluation.sweep_warnings import AtEdge, FailedArms, SweepWarning, UnequalSizes, about_arms
from ordray.metrics.paired import Difference, Verdict
from ordray.reporting.words.numbers import METRIC_NAMES, format_p, interval_text
from ordray.reporting.words.run_warnings import warning_text

_MOST_ARMS_NAMED = 7
_OF_ALL_ARMS = {
    "better": "{} loses to all the other arms",
    "worse": "{} beats all the other arms",
    "no detectable difference": "no arm can be told from {}",
}
_ADVICE_BY_LIMIT = {
    "seeds": "more seeds would help most",
    "data": "more data would help, but more seeds would add little",
}


def headline(summary: Summary, intended_baseline: str) -> str:
    """Return the sentences of a sweep's verdict: is the best model any good, and is its arm's lead real?

    The best arm, or configuration, is compared first with a coin and with length alone, then with the other arms.
    `intended_baseline` is the config's first arm, which may have failed.
    """
    sentences = []
    standing = against_baselines(summary)
    if standing and len(summary.best_arm.seeds) > 1:
        sentences.append(_standing_sentence(standing))
        if standing.accuracies:
            sentences.append(f"It {_accuracy_clause(standing.accuracies)}.")
    elif standing and standing.accuracies:  # one seed supports no verdict
        sentences.append(f"The best model {_accuracy_clause(standing.accuracies)}; a coin gets 50%.")

    sentences += arm_sentences(summary, intended_baseline)
    for name in summary.arms[0].sets:
        clause = verdicts_clause(summary.set_differences(name), summary.baseline)
        if clause:
            sentences.append(f"On {name}, {clause}.")
    return " ".join(sentences)


def rest_of_verdict(verdict: str, said: str) -> str:
    """Return the verdict without the sentences that have been `said` already."""
    known = split_sentences(said)
    return " ".join(sentence for sentence in split_sentences(verdict) if sentence not in known)


def split_sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) ", text)


def arm_sentences(summary: Summary, intended_baseline: str) -> Iterator[str]:
    """Say how the arm that is best on validation stands to the others on test."""
    among_arms = against_arms(summary)
    match among_arms:
        case OneSeed(has_rivals):
            opening = f"{summary.best} is best on validation, but one seed" if has_rivals else "One seed"
            yield f"{opening} cannot tell an arm from its luck, so nothing is claimed: raise sweep.seeds to 5."
        case SameResults():
            yield _warning_text(among_arms)
        case AgainstArm():
            yield from lead_sentences(f"{summary.best} is best on validation", among_arms, summary.metric)
        case None:
            pass
    if all(arm.name != intended_baseline for arm in summary.arms):
        yield f"The baseline arm, {intended_baseline}, failed, so {summary.baseline} stands in for it."


def verdicts_clause(differences: dict[str, Difference], baseline: str) -> str:
    """Group arms by their verdicts against the baseline arm, as in `b and c beat a, and d cannot be told from it`."""
    verbs: dict[Verdict, tuple[str, str]] = {
        "better": ("beats", "beat"),
        "worse": ("loses to", "lose to"),
        "no detectable difference": ("cannot be told from", "cannot be told from"),
    }
    clauses: list[str] = []
    for verdict, (of_one, of_several) in verbs.items():
        arms = [arm for arm, difference in differences.items() if difference.verdict == verdict]
        rival = "it" if clauses else baseline
        if len(arms) == len(differences) > 1:
            return _OF_ALL_ARMS[verdict].format(baseline)
        if len(arms) > _MOST_ARMS_NAMED:
            clauses.append(f"{len(arms)} arms {of_several} {rival}")
        elif len(arms) > 1:
            clauses.append(f"{', '.join(arms[:-1])} and {arms[-1]} {of_several} {rival}")
        elif arms:
            clauses.append(f"{arms[0]} {of_one} {rival}")
    return ", and ".join(clauses)


def _standing_sentence(standing: AgainstBaselines) -> str:
    """Say how the best model stands to a coin and to length alone; in one clause if it stands alike to both."""
    if standing.to_coin == standing.to_length:
        conjunction = "and" if standing.to_coin in ("better", "worse") else "or"
        clause = _stands_to(standing.to_coin, f"a coin {conjunction} length alone")
    else:
        conjunction = "but" if "better" in (standing.to_coin, standing.to_length) else "and"
        to_coin = _stands_to(standing.to_coin, "a coin")
        to_length = _stands_to(standing.to_length, "length alone")
        clause = f"{to_coin} {conjunction} {to_length}"
    return f"The best model {clause}, in {METRIC_NAMES[standing.metric]}."


def _stands_to(verdict: Verdict, baseline: str) -> str:
    match verdict:  # with no default, so that the type checker reports a verdict that has no case
        case "better":
            return f"beats {baseline}"
        case "worse":
            return f"loses to {baseline}"
        case "no detectable difference":
            return f"is not detectably better than {baseline}"
        case "too few groups":
            return f"has too few test groups to be compared with {baseline}"
        case "too few seeds":
            return f"has too few seeds to be compared with {baseline}"


def _accuracy_clause(accuracies: Accuracies) -> str:
    relation = "detectably below" if accuracies.is_detectably_below else "against"
    return f"has a test accuracy of {accuracies.model:.1%}, {relation} {accuracies.by_length:.1%} for length alone"


def lead_sentences(opening: str, against: AgainstArm, metric: MetricName) -> Iterator[str]:
    """Say whether the winner on validation beats its rival on test and, if that is open, what would help.

    `opening` is the clause that names the winner.
    """
    difference = against.difference
    if difference.mean is None:
        yield f"{opening}, but shares no seed or decisive test pair with {against.rival}."
        return

    evidence = f"test {METRIC_NAMES[metric]} differs by {interval_text(difference, signed=True)}"
    if difference.p is not None:
        evidence += f", {format_p(difference.p)}"
    yield f"{opening}, {_on_test(difference.verdict, against.rival)}: {evidence}."

    if difference.verdict == "too few groups":
        yield "More data, with more prompts, would help."
    if difference.verdict == "no detectable difference" and difference.detectable and difference.limited_by:
        advice = _ADVICE_BY_LIMIT[difference.limited_by]
        yield f"A difference of {difference.detectable:.4f} could have been seen; {advice}."


def _on_test(verdict: Verdict, rival: str) -> str:
    match verdict:
        case "better":
            return f"and its lead over {rival} is real"
        case "worse":
            return f"but on test it is worse than {rival}"
        case "no detectable difference":
            return f"but on test there is no detectable difference from {rival}"
        case "too few groups":
            return f"but there are too few groups to tell it from {rival}"
        case "too few seeds":
            return f"but it shares only one seed with {rival}, too few for a claim"


def effect_rows(effect: SourceEffect) -> dict[str, Difference]:
    """Return a source's effect on each set of test pairs, by a name for that set."""
    each = {f"on {name}": difference for name, difference in effect.sources.items()}
    return {"on the other sources": effect.others, "on all pairs": effect.overall} | each


def sweep_warnings(sweep: Sweep, arms: list[Arm], best: Arm, effects: dict[str, Effect]) -> list[str]:
    """Return the warnings about the comparison of the arms, and then those of their runs."""
    return [*map(_warning_text, about_arms(sweep, arms, best, effects)), *_warnings_of_runs(arms)]


def _warning_text(warning: SweepWarning) -> str:
    match warning:
        case FailedArms(arms):
            return f"No trial finished in: {', '.join(arms)}. The same command tries them again."
        case AtEdge(arm=arm, key=key, value=value, edge=edge):
            return (
                f"The best {key} for {arm}, {value:g}, is at the {edge} edge of those tried. Widen sweep.space.{key}."
            )
        case UnequalSizes(smallest=smallest, largest=largest):
            return (
                f"The arms have unequal training sizes, from {smallest.training_pairs:,} pairs in {smallest.name} to "
                f"{largest.training_pairs:,} in {largest.name}. To rule that out as the cause, set labels.train_size."
            )
        case SameResults(arms, first):
            return f"{', '.join(arms)} gave the same results as {first}: the settings are equivalent on this data."


def _warnings_of_runs(arms: list[Arm]) -> Iterator[str]:
    """Yield one warning of each kind that the arms have. It names the arms, unless all have it word for word."""
    by_kind: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for arm in arms:
        for warning in arm.warnings:
            by_kind[_kind(warning)].append((arm.name, warning))

    for occurrences in by_kind.values():
        names, texts = zip(*occurrences, strict=True)
        if len(names) == len(arms) and len(set(texts)) == 1:
            yield texts[0]
        elif len(names) == 1:
            yield f"{names[0]}: {texts[0]}"
        else:
            yield f"{names[0]}: {texts[0]} Also in {', '.join(names[1:])}."


def arm_warnings(runs: list[RunMetrics]) -> list[str]:
    """Return one warning of each kind from an arm's runs, with the numbers of the first run that has it."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        found_now = map(warning_text, run_warnings.about_metrics(run))  # an earlier release may have stored fewer
        for warning in dict.fromkeys([*run.warnings, *found_now]):
            by_kind[_kind(warning)].append(warning)

    warnings = []
    for texts in by_kind.values():
        if len(texts) < len(runs):
            warnings.append(f"{texts[0]} (In {len(texts)} of {len(runs)} seeds.)")
        else:
            warnings.append(texts[0])
    return warnings


def _kind(warning: str) -> str:
    """Strip a stored warning of its numbers and seed count, so that warnings of the same kind compare equal."""
    return re.sub(r"\d[\d,.]*| \(In \d+ of \d+ seeds\.\)", "", warning)
