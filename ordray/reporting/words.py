"""The names, numbers and verdicts that the terminal and the page share."""

import json
from collections.abc import Mapping

from ordray.metrics.comparison import Interval
from ordray.metrics.quality import METRICS, number
from ordray.runs.results import Metrics
from ordray.sweeps.results import Summary

METRIC_NAMES = {name: metric.title for name, metric in METRICS.items()}


def interval(result: Interval, signed: bool = False) -> str:
    """A mean with its 95% interval."""
    bounds = "" if result["low"] is None else f" [{number(result['low'], signed)}, {number(result['high'], signed)}]"
    return number(result["mean"], signed) + bounds


def sweep_verdict(summary: Summary) -> str:
    """One sentence: which arm won on validation, and whether its lead on test is real."""
    metric, best, baseline = summary["metric"], summary["best"], summary["baseline"]
    name, arms = METRIC_NAMES[metric], {arm["name"]: arm for arm in summary["arms"]}
    if len(arms) == 1:
        beaten = [each["name"] for each in summary["baselines"] if each["difference"][metric]["verdict"] == "worse"]
        ending = f"detectably better than {', '.join(beaten)}" if beaten else "not detectably better than any baseline"
        return f"The chosen settings reach a test {name} of {interval(arms[best]['test'][metric])}, {ending}."
    differences = {arm: each["difference"][metric] for arm, each in arms.items() if each["difference"]}
    if best == baseline:
        verdicts = {arm: difference["verdict"] for arm, difference in differences.items()}
        groups = {verdict: [arm for arm in verdicts if verdicts[arm] == verdict] for verdict in verdicts.values()}
        endings = {
            "worse": "it is better than {}",
            "better": "it is worse than {}",
            "no detectable difference": "there is no detectable difference from {}",
            "too few groups": "there are too few groups to tell it from {}",
        }
        found = "; ".join(endings[verdict].format(", ".join(names)) for verdict, names in groups.items())
        return f"{best} is best on validation; in test {name} {found}."
    difference = differences[best]
    ending = {
        "better": f"and its lead over {baseline} is real",
        "worse": f"but on test it is worse than {baseline}",
        "no detectable difference": f"but on test there is no detectable difference from {baseline}",
        "too few groups": f"but there are too few groups to tell it from {baseline}",
    }[difference["verdict"]]
    return f"{best} is best on validation, {ending}: test {name} differs by {interval(difference, signed=True)}."


def run_verdict(metrics: Metrics) -> str:
    test = metrics["test"]
    if test["accuracy"] is None:
        return (
            f"All {test['pairs']:,} test pairs are ties; the model's cross-entropy is {number(test['cross_entropy'])}."
        )
    rival = max(metrics["baselines"], key=lambda name: metrics["baselines"][name]["accuracy"] or 0)
    return (
        f"On {test['pairs']:,} test pairs the model's accuracy is {test['accuracy']:.1%}, against "
        f"{metrics['baselines'][rival]['accuracy']:.1%} for the best baseline ({rival})."
    )


def settings_text(settings: Mapping[str, object]) -> str:
    """As they would be typed on the command line."""
    texts = {
        key: f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')
        for key, value in settings.items()
    }
    return " ".join(f"{key}={text}" for key, text in texts.items())
