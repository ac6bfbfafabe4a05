"""What a sweep shows: whether the best model is any good, which arm won, and what to do about the labels."""

import enum
from dataclasses import dataclass, replace

from ordray.config.schema import MetricName
from ordray.evaluation.decision import Finding, Loses, NoLead, decide
from ordray.evaluation.results import RunMetrics
from ordray.evaluation.sweep_results import Arm, Baseline, LabelCurve, SourceEffect, Summary
from ordray.metrics.length import COIN
from ordray.metrics.paired import Difference, Verdict
from ordray.metrics.quality import METRICS


@dataclass(frozen=True, kw_only=True)
class Accuracies:
    """The test accuracy of the best arm, and of the most accurate baseline by length."""

    model: float
    by_length: float
    is_detectably_below: bool


@dataclass(frozen=True, kw_only=True)
class AgainstBaselines:
    """How the best arm stands on test, in `metric`, to a coin and to the strongest baseline by length."""

    metric: MetricName
    to_coin: Verdict
    to_length: Verdict
    accuracies: Accuracies | None


@dataclass(frozen=True)
class OneSeed:
    """One seed cannot tell an arm from its luck, so nothing is claimed."""

    has_rivals: bool


@dataclass(frozen=True)
class SameResults:
    """These arms' test results equal the first arm's."""

    arms: list[str]
    first: str


@dataclass(frozen=True)
class AgainstArm:
    rival: str
    difference: Difference
    """The best arm's test metric minus the rival's."""


def against_baselines(summary: Summary) -> AgainstBaselines | None:
    """Compare the best arm with a coin flip and with length alone. Return None if they could not be measured.

    An arm is one of the sweep's configurations, and the best is the one that won on validation.
    """
    metric = _metric_of_use(summary)
    measured = {baseline.name: baseline for baseline in summary.baselines if baseline.test[metric].mean is not None}
    if len(measured) < 2:  # it takes the coin and at least one baseline by length
        return None
    coin = measured.pop(COIN)
    by_length = list(measured.values())
    # A baseline's `difference` is its metric minus the best arm's. Reversed, it gives the verdict on the arm.
    return AgainstBaselines(
        metric=metric,
        to_coin=coin.difference[metric].reversed().verdict,
        to_length=_strongest(by_length, metric).difference[metric].reversed().verdict,
        accuracies=_accuracies(summary.best_arm, _strongest(by_length, "accuracy")),
    )


def main_baselines(summary: Summary) -> list[Baseline]:
    """Return the baselines that are worth a first look: the strongest by length, and the coin."""
    metric = _metric_of_use(summary)
    by_length = [baseline for baseline in summary.baselines if baseline.name != COIN]
    coin = [baseline for baseline in summary.baselines if baseline.name == COIN]
    return [_strongest(by_length, metric), *coin]


def decide_on_export(summary: Summary, exported: RunMetrics) -> Finding:
    """Return the finding about a sweep's exported model, which rests on the same evidence as the sweep's verdict.

    That is its arm's lead over the baselines across all seeds. Its own test pairs decide only if it is the only seed,
    or if it is behind a baseline on them, as its card then says.
    """
    own = decide(exported)
    metric = _metric_of_use(summary)
    leads = {baseline.name: baseline.difference[metric].reversed() for baseline in main_baselines(summary)}
    if isinstance(own, Loses | NoLead) or any(lead.seeds < 2 for lead in leads.values()):
        return own
    as_losses = {name: replace(lead, mean=METRICS[metric].as_loss(lead.mean or 0)) for name, lead in leads.items()}
    return decide(replace(exported, held_out=replace(exported.held_out, differences=as_losses)))


def _metric_of_use(summary: Summary) -> MetricName:
    if summary.metric == "ece":  # a coin is perfectly calibrated, so ECE cannot say whether a model is of use
        return "calibrated_cross_entropy"
    return summary.metric


def _strongest(baselines: list[Baseline], metric: MetricName) -> Baseline:
    """Return the baseline with the best mean test value of the metric."""
    return min(baselines, key=lambda baseline: METRICS[metric].as_loss(baseline.test[metric].mean or 0))


def _accuracies(best: Arm, by_length: Baseline) -> Accuracies | None:
    model_accuracy = best.test["accuracy"].mean
    length_accuracy = by_length.test["accuracy"].mean
    if model_accuracy is None or length_accuracy is None:
        return None
    is_below = len(best.seeds) > 1 and by_length.difference["accuracy"].verdict == "better"
    return Accuracies(model=model_accuracy, by_length=length_accuracy, is_detectably_below=is_below)


def against_arms(summary: Summary) -> OneSeed | SameResults | AgainstArm | None:
    """Compare the best arm on test with the first arm or, if the first is the best, with its strongest rival.

    An arm is one of the sweep's configurations. The best won on validation, and `summary.baseline` names the first.
    Return None if the sweep has several seeds but only one arm.
    """
    best = summary.best_arm
    first, *others = summary.arms
    if len(best.seeds) == 1:
        return OneSeed(has_rivals=bool(others))
    if not others:
        return None
    if all(arm.test == first.test for arm in others):
        return SameResults([arm.name for arm in others], first.name)

    from_first = summary.differences()  # each later arm's test metric minus the first's, by name
    if best.name != summary.baseline:
        return AgainstArm(summary.baseline, from_first[best.name])
    rival = min(from_first, key=lambda name: _rival_rank(from_first[name], summary.metric))
    return AgainstArm(rival, from_first[rival].reversed())


def order_on_test(summary: Summary) -> list[str]:
    """Return the arms from the best on test to the worst, by their paired differences. Empty if any lacks a verdict."""
    differences = summary.differences()
    if any(difference.p is None for difference in differences.values()):
        return []
    losses = {summary.baseline: 0.0}
    for arm, difference in differences.items():
        losses[arm] = METRICS[summary.metric].as_loss(difference.mean or 0)
    return sorted(losses, key=losses.__getitem__)


def _rival_rank(difference: Difference, metric: MetricName) -> tuple[bool, bool, float]:
    """Return a sort key that puts detectably better arms first, then arms that could be tested, then the best mean."""
    return difference.verdict != "better", difference.p is None, METRICS[metric].as_loss(difference.mean or 0)


class SourceAdvice(enum.Enum):
    JUDGE_BY_CHECK = enum.auto()
    LOWER_WEIGHT = enum.auto()
    LEAVE_OUT = enum.auto()
    KEEP = enum.auto()
    CANNOT_TELL = enum.auto()


@dataclass(frozen=True)
class SourceDecision:
    advice: SourceAdvice
    effect: SourceEffect


class MoreLabels(enum.Enum):
    HELP = enum.auto()
    HARM = enum.auto()
    CANNOT_TELL = enum.auto()


@dataclass(frozen=True)
class LabelsDecision:
    more_labels: MoreLabels
    curve: LabelCurve


def decide_on_labels(summary: Summary) -> SourceDecision | LabelsDecision | None:
    """Answer the question about the labels that the sweep's arms ask. Return None if they ask none."""
    if summary.source_effects:
        effect = min(summary.source_effects, key=_urgency)
        return SourceDecision(_source_advice(effect), effect)
    if summary.label_curve:
        answers = {"better": MoreLabels.HELP, "worse": MoreLabels.HARM}
        answer = answers.get(summary.label_curve.last_step.verdict, MoreLabels.CANNOT_TELL)
        return LabelsDecision(answer, summary.label_curve)
    return None


def _urgency(effect: SourceEffect) -> tuple[bool, int]:
    """Return a sort key that puts harmful sources first, then helpful ones, and sources of edits last of all."""
    rank = {"worse": 0, "better": 1}
    return effect.by_rule, rank.get(effect.others.verdict, 2)


def _source_advice(effect: SourceEffect) -> SourceAdvice:
    if effect.by_rule:
        return SourceAdvice.JUDGE_BY_CHECK
    if effect.others.verdict == "better":
        return SourceAdvice.KEEP
    if effect.others.verdict != "worse":
        return SourceAdvice.CANNOT_TELL
    if effect.weight:
        return SourceAdvice.LOWER_WEIGHT
    return SourceAdvice.LEAVE_OUT
