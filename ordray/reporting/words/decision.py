"""Decisions in words: one plain sentence, and the command to run next."""

from dataclasses import dataclass

import numpy as np

from ordray.config import Config
from ordray.config.command_line import command
from ordray.evaluation.decision import (
    Answers,
    Evidence,
    Finding,
    Leads,
    Loses,
    NoLead,
    NoSignal,
    NotATest,
    PolicyWinRate,
)
from ordray.evaluation.results import EvaluationMetrics, Metrics
from ordray.evaluation.sweep_decision import LabelsDecision, MoreLabels, SourceAdvice, SourceDecision
from ordray.metrics.length import COIN
from ordray.reporting.next_steps import commands
from ordray.reporting.next_steps.carried import Settings, model_word, same_data, same_scores
from ordray.reporting.words.numbers import interval_text


@dataclass(frozen=True, kw_only=True)
class Decision:
    decision: str
    """One plain sentence."""
    next: str
    """The command to run next."""


def on_model(finding: Finding, metrics: Metrics, config: Config, model: str) -> Decision:
    """Return a sentence for a finding about the model at the path `model`, and the command to run next.

    That is `ordray check` for a usable model, and a sweep for any other.
    """
    truth = _truth(metrics)  # what the model was judged against, such as "your raters"
    scoring: Settings = {}  # a trained model has these settings in its folder
    if isinstance(metrics, EvaluationMetrics):
        scoring = same_scores(config)
    check = commands.check(model, config, scoring)
    sweep = _sweep_to_improve(metrics, config)
    match finding:
        case NotATest(pairs) if pairs == metrics.counts["used"]:
            sentence = "This is no test of the model: it trained on all these prompts, so give data with others."
            return Decision(decision=sentence, next=commands.report(str(config.output)))
        case NotATest(pairs):
            sentence = f"This is no test of the model: it trained on the prompts of {pairs:,} of these pairs."
            settings = scoring | same_data(config) | commands.new_output(config, "held-out")
            return Decision(decision=sentence, next=command(["evaluate", model_word(model)], settings))
        case Loses(baseline):
            sentence = f"Do not use this model: {baseline_name(baseline)} predicts {truth} better."
            return Decision(decision=sentence, next=sweep)
        case NoSignal():
            sentence = f"Do not use this model: on the validation pairs it predicts {truth} no better than a coin."
            return Decision(decision=sentence, next=sweep)
        case NoLead(baseline):
            rival = baseline_name(baseline)
            sentence = f"Do not rely on this model: on the test pairs it predicts {truth} no better than {rival}."
            return Decision(decision=sentence, next=sweep)
        case PolicyWinRate():
            return Decision(decision=_win_rate_sentence(finding), next=check)
        case Leads():
            return Decision(decision=_lead_sentence(finding, truth), next=check)


def baseline_name(baseline: str) -> str:
    return "a coin" if baseline == COIN else "length alone"


def _truth(metrics: Metrics) -> str:
    """Name what the model was judged against."""
    if "votes" in metrics.against and not metrics.model_labelled:
        return "your raters"
    if metrics.against == "oracle":
        return "the oracle"
    return "your labels"


def _sweep_to_improve(metrics: Metrics, config: Config) -> str:
    has_few_prompts = any(lead.verdict == "too few groups" for lead in metrics.held_out.differences.values())
    if isinstance(metrics, EvaluationMetrics) and has_few_prompts:  # these are all of the data, too little to split
        return commands.report(str(config.output))
    if config.model.solves_head:
        return commands.shipped_sweep("more_labels", config)
    return commands.shipped_sweep("quickstart", config)


def _win_rate_sentence(finding: PolicyWinRate) -> str:
    openings = {
        Answers.BETTER: "This policy answers better than its reference",
        Answers.WORSE: "Do not use this policy, which answers worse than its reference",
        Answers.DEGENERATE: "Do not use this policy, which is degenerate, since its answers have collapsed or loop",
        Answers.ALIKE: "This policy's answers cannot be told from its reference's",
    }
    generations = finding.generations
    return f"{openings[finding.answers]}: by {generations.oracle}, its win rate is {generations.win_rate.value:.0%}."


def _lead_sentence(lead: Leads, truth: str) -> str:
    claim = f"{truth} better than length alone"
    openings = {
        Evidence.TOO_FEW_PROMPTS: f"There are too few test prompts to tell whether this model predicts {claim}",
        Evidence.COULD_BE_CHANCE: f"This model may predict {claim}, though its lead could be chance",
        Evidence.CLEAR: f"This model predicts {claim}",
    }
    clauses = [openings[lead.evidence]]
    if lead.counts_length_term:
        clauses.append("that counts its length term, which its scores leave out")
    bias = lead.excess_length_bias
    if bias:
        figures = f"a correlation of {bias.correlation or 0:.2f} against {bias.target_correlation or 0:.2f}"
        clauses.append(f"its scores follow length far more than the labels do ({figures})")
    return f"{'; '.join(clauses)}."


def on_labels(answer: SourceDecision | LabelsDecision, config: Config) -> Decision:
    """Word a sweep's answer to whether a source helps, or whether more labels would."""
    if isinstance(answer, SourceDecision):
        return _on_source(answer, config)
    return _on_more_labels(answer, config)


def _on_source(answer: SourceDecision, config: Config) -> Decision:
    """Word a sweep's advice on one data source, from two arms that gave it a lower and a higher weight."""
    effect = answer.effect
    source = effect.source
    lower_weight = effect.weight  # 0 if that arm did not train on the source
    subject = "a higher weight on it" if lower_weight else "training on it"
    change = interval_text(effect.others, signed=True)
    evidence = f"{subject} changes the calibrated cross-entropy on the other sources' test pairs by {change}"
    check = commands.check(str(config.output), config, scoring={})
    match answer.advice:
        case SourceAdvice.JUDGE_BY_CHECK:
            sentence = f"Judge {source} by a check, as it is there to stop exploits; {evidence}."
            return Decision(decision=sentence, next=check)
        case SourceAdvice.LOWER_WEIGHT:
            retrain = commands.retrain(config, {f"data.sources.{source}.weight": lower_weight})
            return Decision(decision=f"Give {source} the lower weight, as it does harm: {evidence}.", next=retrain)
        case SourceAdvice.LEAVE_OUT:
            retrain = commands.retrain(config, _without_source(source, config))
            return Decision(decision=f"Leave {source} out, as it does harm: {evidence}.", next=retrain)
        case SourceAdvice.KEEP:
            return Decision(decision=f"Keep {source}, as it helps: {evidence}.", next=check)
        case SourceAdvice.CANNOT_TELL:
            return Decision(decision=f"This sweep cannot tell whether {source} helps: {evidence}.", next=check)


def _without_source(source: str, config: Config) -> Settings:
    """Return the settings that leave a source out. None may name a rater who has left with it."""
    settings: Settings = {f"data.sources.{source}": None}
    excluded = [rater for rater in config.labels.exclude_raters if not rater.startswith(f"{source}/")]
    if excluded != config.labels.exclude_raters:
        settings["labels.exclude_raters"] = excluded
    return settings


def _on_more_labels(answer: LabelsDecision, config: Config) -> Decision:
    """Say whether more labels help, from a sweep that trained on growing shares of them.

    The two largest shares are compared.
    """
    *_, second_largest, largest = answer.curve.shares.values()
    step = f"going from {second_largest:.0%} to {largest:.0%}"
    if np.isclose(largest, 2 * second_largest):
        step = "the last doubling"
    change = interval_text(answer.curve.last_step, signed=True)
    evidence = f"{step} of the labels changed the calibrated cross-entropy by {change}, where lower is better"

    check = commands.check(str(config.output), config, scoring={})
    match answer.more_labels:
        case MoreLabels.HELP:
            return Decision(decision=f"More labels were still helping: {evidence}.", next=check)
        case MoreLabels.HARM:
            return Decision(decision=f"More labels did harm: {evidence}.", next=check)
        case MoreLabels.CANNOT_TELL:
            return Decision(decision=f"This sweep cannot tell whether more labels would help: {evidence}.", next=check)
