"""A sweep's headline and warnings: whether the best model is any good, which arm won, and what to do next."""

import itertools
import math
import re
from collections.abc import Iterator

from ordray.config.schema import Dimension, MetricName, Sweep
from ordray.evaluation import run_warnings
from ordray.evaluation.results import RunMetrics
from ordray.evaluation.sweep_results import Arm, Baseline, Summary
from ordray.metrics.length import COIN
from ordray.metrics.paired import Difference, Verdict, interval_text
from ordray.metrics.quality import METRICS
from ordray.sweeps.plan import extremes

_ADVICE_BY_LIMIT = {
    "seeds": "more seeds would help most",
    "data": "more data would help, but more seeds would add little",
}
_MAX_SIZE_RATIO = 1.05
_SIZE_KEY = re.compile(r"labels\.(train_size|people_pairs|train_share)|data\.sources\..+\.weight")
_EDGE_FRACTION = 0.1


def headline(summary: Summary, intended_baseline: str) -> str:
    """Return the sentences of a sweep's verdict. `intended_baseline` is the config's first arm, which may fail."""
    arms = {arm["name"]: arm for arm in summary["arms"]}
    best = arms[summary["best"]]
    sentences = [_against_baselines(summary, best)]
    if intended_baseline not in arms:
        sentences.append(f"The baseline arm, {intended_baseline}, failed, so {summary['baseline']} stands in for it.")
    if len(best["seeds"]) == 1:
        chosen = f"{best['name']} is best on validation, but one" if len(arms) > 1 else "One"
        sentences.append(
            f"{chosen} seed cannot tell an arm from its luck, so nothing is claimed: raise sweep.seeds to 5."
        )
    elif len(arms) > 1:
        are_all_same = all(arm["test"] == best["test"] for arm in summary["arms"])
        sentences.append(_same_as_first(summary["arms"]) if are_all_same else _against_arms(summary, best))
    return " ".join(filter(None, sentences))


def _against_baselines(summary: Summary, best: Arm) -> str:
    """Say how the best model compares on test with a coin flip and with length alone, or return "" if unknown."""
    # A coin is perfectly calibrated, so ECE cannot say whether a model is of use.
    metric: MetricName = "calibrated_cross_entropy" if summary["metric"] == "ece" else summary["metric"]
    baselines = {entry["name"]: entry for entry in summary["baselines"] if entry["test"][metric]["mean"] is not None}
    if len(baselines) < 2:
        return ""
    coin, by_length = baselines.pop(COIN), list(baselines.values())
    accuracies = _accuracies(best, _strongest(by_length, "accuracy"))
    if len(best["seeds"]) == 1:
        return f"The best model {accuracies}; a coin gets 50%." if accuracies else ""
    coin_verdict = coin["difference"][metric]["verdict"]
    length_verdict = _strongest(by_length, metric)["difference"][metric]["verdict"]
    if coin_verdict == length_verdict:
        conjunction = "and" if coin_verdict in ("better", "worse") else "or"
        standing = _standing(coin_verdict, f"a coin {conjunction} length alone")
    else:
        conjunction = "but" if "worse" in (coin_verdict, length_verdict) else "and"
        standing = f"{_standing(coin_verdict, 'a coin')} {conjunction} {_standing(length_verdict, 'length alone')}"
    return f"The best model {standing}, in {METRICS[metric].title}." + (f" It {accuracies}." if accuracies else "")


def _standing(verdict: Verdict, baseline: str) -> str:
    """Say how the model stands against a baseline, from the baseline's verdict against the model."""
    match verdict:  # with no default, so that the type checker reports a verdict that has no case
        case "worse":
            return f"beats {baseline}"
        case "better":
            return f"loses to {baseline}"
        case "no detectable difference":
            return f"is not detectably better than {baseline}"
        case "too few groups" | "too few seeds":
            return f"has {verdict.replace('groups', 'test groups')} to be compared with {baseline}"


def _accuracies(best: Arm, length: Baseline) -> str:
    """Return a clause that compares the best arm's test accuracy with a length baseline's, or "" if one is unknown."""
    model_accuracy, length_accuracy = best["test"]["accuracy"]["mean"], length["test"]["accuracy"]["mean"]
    if model_accuracy is None or length_accuracy is None:
        return ""
    is_behind = len(best["seeds"]) > 1 and length["difference"]["accuracy"]["verdict"] == "better"
    relation = "detectably below" if is_behind else "against"
    return f"has a test accuracy of {model_accuracy:.1%}, {relation} {length_accuracy:.1%} for length alone"


def _strongest(baselines: list[Baseline], metric: MetricName) -> Baseline:
    """Return the baseline with the best mean test value of the metric."""
    return min(baselines, key=lambda baseline: METRICS[metric].as_loss(baseline["test"][metric]["mean"] or 0))


def _against_arms(summary: Summary, best: Arm) -> str:
    """Say how the best arm compares on test with the baseline arm or, if that arm won, with its strongest rival."""
    metric, baseline = summary["metric"], summary["baseline"]
    differences = {arm["name"]: arm["difference"][metric] for arm in summary["arms"] if arm["difference"]}
    if best["name"] != baseline:
        rival, difference, verdict_if_ahead = baseline, differences[best["name"]], "better"
    else:
        rival = min(differences, key=lambda name: _rival_rank(differences[name], metric))
        difference, verdict_if_ahead = _negated(differences[rival]), "worse"
    if difference["mean"] is None:
        return f"{best['name']} is best on validation, but shares no seed or decisive test pair with {rival}."
    match verdict := difference["verdict"]:
        case "better" | "worse":
            is_ahead = verdict == verdict_if_ahead
            finding = f"and its lead over {rival} is real" if is_ahead else f"but on test it is worse than {rival}"
        case "no detectable difference":
            finding = f"but on test there is no detectable difference from {rival}"
        case "too few groups":
            finding = f"but there are too few groups to tell it from {rival}"
        case "too few seeds":
            finding = f"but it shares only one seed with {rival}, too few for a claim"
    p_text = "" if (p := difference["p"]) is None else ", p < 0.001" if p < 0.001 else f", p = {p:.3f}"
    sentence = f"{best['name']} is best on validation, {finding}: test {METRICS[metric].title} differs by "
    sentence += f"{interval_text(difference, signed=True)}{p_text}."
    if difference["verdict"] == "too few groups":
        return f"{sentence} More data, with more prompts, would help."
    if difference["verdict"] == "no detectable difference" and difference.get("detectable"):
        advice = _ADVICE_BY_LIMIT[difference["limited_by"]]
        return f"{sentence} A difference of {difference['detectable']:.4f} could have been seen; {advice}."
    return sentence


def _rival_rank(difference: Difference, metric: MetricName) -> tuple[bool, bool, float]:
    """Return a sort key that puts detectably better arms first, then arms that could be tested, then the best mean."""
    return difference["verdict"] != "better", difference["p"] is None, METRICS[metric].as_loss(difference["mean"] or 0)


def _negated(difference: Difference) -> Difference:
    """Return the difference with its mean and interval negated. Its verdict is left as it was."""
    mean, low, high = (
        None if value is None else 0.0 - value for value in (difference["mean"], difference["low"], difference["high"])
    )
    return difference | {"mean": mean, "low": high, "high": low}


def arm_warnings(runs: list[RunMetrics]) -> list[str]:
    """Return one warning of each kind from an arm's runs, with the numbers of the first run that has it."""
    kinds: dict[str, list[str]] = {}
    for run in runs:
        for warning in dict.fromkeys([*run["warnings"], *run_warnings.about_metrics(run)]):
            kinds.setdefault(_without_numbers(warning), []).append(warning)
    return [
        f"{texts[0]} (In {len(texts)} of {len(runs)} seeds.)" if len(texts) < len(runs) else texts[0]
        for texts in kinds.values()
    ]


def sweep_warnings(sweep: Sweep, arms: list[Arm], best: Arm) -> Iterator[str]:
    """Yield warnings of failed arms, best values at an edge, unequal sizes and equal results, then the runs' own."""
    if failed := [name for name in sweep.named_arms if name not in [arm["name"] for arm in arms]]:
        yield f"No trial finished in: {', '.join(failed)}. The same command tries them again."
    # The baseline arm is checked too: if it is badly tuned, the best arm's lead looks real when it is not.
    checked = [best] if best["name"] == arms[0]["name"] else [best, arms[0]]
    for arm, (key, dimension) in itertools.product(checked, sweep.space.items()):
        if edge := _edge(dimension, value := arm["settings"].get(key)):
            yield (
                f"The best {key} for {arm['name']}, {value:g}, is at the {edge} edge of those tried. "
                f"Widen sweep.space.{key}."
            )
    least, most = (pick(arms, key=lambda arm: arm["training_pairs"]) for pick in (min, max))
    is_intended = any(_SIZE_KEY.fullmatch(key) for arm in (least, most) for key in arm["settings"])
    if most["training_pairs"] > _MAX_SIZE_RATIO * least["training_pairs"] and not is_intended:
        yield (
            f"The arms have unequal training sizes, from {least['training_pairs']:,} pairs in {least['name']} to "
            f"{most['training_pairs']:,} in {most['name']}. To rule that out as the cause, set labels.train_size."
        )
    # An arm that takes all the pairs on purpose equals one that drops ties wherever there are none, which is no fault.
    if same := _same_as_first([arms[0], *(arm for arm in arms[1:] if "labels.train_share" not in arm["settings"])]):
        yield same
    by_kind: dict[str, list[tuple[str, str]]] = {}
    for arm in arms:
        for warning in arm["warnings"]:
            by_kind.setdefault(_without_numbers(warning), []).append((arm["name"], warning))
    for occurrences in by_kind.values():
        (first, warning), *others = occurrences
        is_same = all(text == warning for _, text in others)
        if is_same and len(occurrences) == len(arms):
            yield warning
        else:
            yield f"{first}: {warning}" + (f" Also in {', '.join(name for name, _ in others)}." if others else "")


def _same_as_first(arms: list[Arm]) -> str:
    """Return a sentence that names the arms whose test results equal the first arm's, or "" if there are none."""
    same = ", ".join(arm["name"] for arm in arms[1:] if arm["test"] == arms[0]["test"])
    return same and f"{same} gave the same results as {arms[0]['name']}: the settings are equivalent on this data."


def _without_numbers(warning: str) -> str:
    """Strip a warning of its numbers and seed count, so that warnings of the same kind compare equal."""
    return re.sub(r"\d[\d,.]*| \(In \d+ of \d+ seeds\.\)", "", warning)


def _edge(dimension: Dimension, value: object) -> str | None:
    """Return "lower" or "upper" if `value` is at that edge of the numbers searched, else None.

    No setting lies below 0, and no count below 1, so those two values are never edges.
    """
    try:
        tried = sorted(map(float, extremes(dimension)))
    except (TypeError, ValueError):  # they are not numbers
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or value == 0
        or (value == 1 and isinstance(value, int))
        or tried[0] == tried[-1]
    ):
        return None
    low, high, chosen = map(math.log if dimension.loguniform else float, (tried[0], tried[-1], value))
    position = (chosen - low) / (high - low)
    tolerance = 0 if dimension.grid else _EDGE_FRACTION
    return "lower" if position <= tolerance else "upper" if position >= 1 - tolerance else None
