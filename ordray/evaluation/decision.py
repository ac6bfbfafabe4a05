"""Deciding what to do with one model, from its own test results."""

import enum
from dataclasses import dataclass

from ordray.evaluation.results import EvaluationMetrics, Generations, HeldOut, Metrics
from ordray.metrics.length import LengthBias

_FOLLOWS_LENGTH = 0.3
"""By how much the scores' correlation with length must exceed the targets' to be a finding."""


@dataclass(frozen=True)
class NotATest:
    """`evaluate.trained_on=keep` left in pairs whose prompts the model trained on."""

    pairs: int


@dataclass(frozen=True)
class Loses:
    """A baseline is detectably better than the model."""

    baseline: str


@dataclass(frozen=True)
class NoSignal:
    """The model's calibration is 0: on validation it is no better than a coin."""


@dataclass(frozen=True)
class NoLead:
    """A baseline did at least as well as the model, though not detectably better."""

    baseline: str


class Evidence(enum.Enum):
    TOO_FEW_PROMPTS = enum.auto()
    COULD_BE_CHANCE = enum.auto()
    CLEAR = enum.auto()


@dataclass(frozen=True)
class Leads:
    """The model did better than every baseline."""

    evidence: Evidence
    counts_length_term: bool
    """Whether the lead includes the term of `loss.length_control`, which the model's scores leave out."""
    excess_length_bias: LengthBias | None
    """The correlations with length, if the scores follow it far more than the labels do."""


class Answers(enum.Enum):
    BETTER = enum.auto()
    WORSE = enum.auto()
    ALIKE = enum.auto()
    DEGENERATE = enum.auto()


@dataclass(frozen=True)
class PolicyWinRate:
    """How a policy's own answers compare with its reference's."""

    answers: Answers
    generations: Generations


Finding = NotATest | Loses | NoSignal | PolicyWinRate | NoLead | Leads


def decide(metrics: Metrics) -> Finding:
    """Return the gravest finding about a model.

    `differences` holds the model's test cross-entropy minus each baseline's (a coin, and length alone). `calibration`
    is the factor on the margins that suits validation best, so 0 means that they carry no signal.
    """
    if isinstance(metrics, EvaluationMetrics) and metrics.trained_on_kept:
        return NotATest(metrics.trained_on_kept)
    held_out = metrics.held_out
    for baseline, difference in held_out.differences.items():
        if difference.verdict == "worse":
            return Loses(baseline)
    if held_out.calibration == 0:
        return NoSignal()
    if metrics.generations:  # a DPO policy wrote answers, which were compared with its reference model's
        return PolicyWinRate(_answers(metrics.generations), metrics.generations)
    for baseline, difference in held_out.differences.items():
        if (difference.mean or 0) >= 0:  # of cross-entropy, so lower is better
            return NoLead(baseline)
    return Leads(
        evidence=_evidence(held_out),
        counts_length_term=held_out.without_length is not None,
        excess_length_bias=_excess_length_bias(held_out.length),
    )


def _answers(generations: Generations) -> Answers:
    if generations.policies and generations.policies["policy"].flaw:
        return Answers.DEGENERATE
    rate = generations.win_rate
    if rate.low is not None and rate.low > 0.5:
        return Answers.BETTER
    if rate.high is not None and rate.high < 0.5:
        return Answers.WORSE
    return Answers.ALIKE


def _evidence(held_out: HeldOut) -> Evidence:
    verdicts = {difference.verdict for difference in held_out.differences.values()}
    if "too few groups" in verdicts:
        return Evidence.TOO_FEW_PROMPTS
    if verdicts == {"better"}:
        return Evidence.CLEAR
    return Evidence.COULD_BE_CHANCE


def _excess_length_bias(length: LengthBias | None) -> LengthBias | None:
    if length and abs(length.correlation or 0) > abs(length.target_correlation or 0) + _FOLLOWS_LENGTH:
        return length
    return None


@dataclass(frozen=True, kw_only=True)
class LostOnTest:
    """A baseline's calibrated cross-entropy on the test pairs was lower than the model's."""

    baseline: str
    pairs: int
    model_loss: float
    baseline_loss: float


def reasons_not_to_use(held_out: HeldOut) -> list[NoSignal | LostOnTest]:
    """Return the warnings that travel with a model, in its metadata and its card."""
    if held_out.calibration == 0:
        return [NoSignal()]
    loss = held_out.test.calibrated_cross_entropy or 0
    return [
        LostOnTest(baseline=name, pairs=held_out.test.pairs, model_loss=loss, baseline_loss=loss - difference.mean)
        for name, difference in held_out.differences.items()
        if difference.mean is not None and difference.mean > 0
    ]
