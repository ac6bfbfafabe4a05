"""The sentences of audit.json: the decision, the verdict on the votes, and notes on what cannot be known."""

from collections.abc import Iterator

from ordray.config import Config
from ordray.data.types import Pairs
from ordray.evaluation.audit.decision import (
    Agreement,
    AuditDecision,
    Outcome,
    grade_agreement,
    length_lean,
    position_lean,
)
from ordray.evaluation.audit.results import Audit, Coverage, Findings, Suspects
from ordray.evaluation.audit.systems import MOST_SYSTEMS
from ordray.reporting.next_steps.after_audit import after_audit
from ordray.reporting.words import batches

_DECISIONS = {
    Outcome.HEAD_NO_BETTER_THAN_COIN: (
        "No label is listed as doubtful, as the head does not detectably beat a coin on this data."
    ),
    Outcome.SUSPECTS_LISTED: (
        "Read the {suspects.listed:,} pairs in suspects.csv again: a fallible model doubts their labels."
    ),
    Outcome.NO_SUSPECTS: "No label is doubtful: a head that beats a coin on this data contradicts none of them.",
    Outcome.BIASED_JUDGE: (
        "Do not trust the judge {judge} as it is: it picks the {bias.response} response {bias.share:.0%} of the time."
    ),
    Outcome.BIASED_VOTES: (
        "Look into these votes before you train on them: they go to the {bias.response} response {bias.share:.0%} of "
        "the time."
    ),
    Outcome.DOUBTFUL_RATERS: "Train without {doubtful:,} of the {raters:,} raters, whose votes are doubtful.",
    Outcome.TOO_LITTLE_OVERLAP: (
        "Have more pairs judged by several raters: there is too little overlap to tell whether they agree."
    ),
    Outcome.NO_AGREEMENT: "Look into these votes before you train on them: the raters cannot be shown to agree at all.",
    Outcome.FIT_TO_TRAIN_ON: "These votes can be trained on: the raters agree more than chance would have them.",
}
_AGREEMENTS = {
    Agreement.NO_OVERLAP: (
        "With one rater a pair, it cannot be known whether the raters agree, or how accurate a model could be."
    ),
    Agreement.NO_VARIATION: (
        "The votes that share a pair are all the same, so the raters' agreement cannot be measured."
    ),
    Agreement.TOO_FEW_PAIRS: "Too few pairs have several raters to say whether they agree.",
    Agreement.NOT_SHOWN: "The raters cannot be shown to agree at all (alpha {alpha:.2f}).",
    Agreement.LITTLE: "The raters agree little (alpha {alpha:.2f}).",
    Agreement.IN_PART: "The raters agree in part (alpha {alpha:.2f}).",
    Agreement.WELL: "The raters agree well (alpha {alpha:.2f}).",
}


def word_audit(
    decision: AuditDecision,
    findings: Findings,
    coverage: Coverage,
    suspects: Suspects | None,
    config: Config,
    pairs: Pairs,
) -> Audit:
    """Return the contents of audit.json: the findings, and the sentences that go with them."""
    if decision.outcome in _DECISIONS:
        sentence = _DECISIONS[decision.outcome].format(
            suspects=suspects,
            judge=decision.judge,
            bias=decision.bias,
            doubtful=len(findings.exclude_raters),
            raters=findings.counts.raters,
        )
    else:
        sentence = batches.decision_text(decision, findings.batches)
    return Audit(
        decision=sentence,
        next=after_audit(decision, findings, config, pairs),
        verdict=" ".join(_verdict(findings, coverage)),
        findings=findings,
        notes=[
            *_notes_on_votes(findings, coverage),
            *batches.notes(findings.batches),
            *_notes_on_systems(coverage),
            *_notes_on_raters(findings, config),
        ],
        suspects=suspects,
    )


def _verdict(findings: Findings, coverage: Coverage) -> Iterator[str]:
    """Yield the sentences that sum up the audit."""
    agreement = grade_agreement(findings.alpha, coverage)
    yield _AGREEMENTS[agreement].format(alpha=findings.alpha.value)
    if findings.ceiling.value is not None:
        yield f"The best possible model would match about {findings.ceiling.value:.0%} of their decisive votes."
    for bias in (position_lean(findings), length_lean(findings)):
        if bias:  # its `response` is "first", "second", "longer" or "shorter"
            yield f"The {bias.response} response gets {bias.share:.0%} of the decisive votes."
    doubtful = len(findings.exclude_raters)
    if doubtful:
        verb = "is" if doubtful == 1 else "are"
        yield f"{doubtful:,} of {findings.counts.raters:,} raters {verb} doubtful."
    for model in findings.model_raters:
        if model.with_people.value is None:
            continue
        sentence = f"The model {model.rater} agrees with a person {model.with_people.value:.0%} of the time"
        if model.among_people.value is not None:
            sentence += f", and two people agree {model.among_people.value:.0%}"
        yield f"{sentence}."


def _notes_on_votes(findings: Findings, coverage: Coverage) -> Iterator[str]:
    """Yield a sentence for each figure that this data cannot give, or gives for only some of the votes."""
    shared = coverage.pairs_with_several_raters
    voted = findings.counts.pairs
    if not shared:
        yield (
            "Alpha, the best possible accuracy, the raters' verdicts and disputed pairs cannot be known from one rater "
            "a pair. Have a few hundred pairs judged by three raters each."
        )
    elif shared < voted:
        yield f"Alpha and the best possible accuracy rest on the {shared:,} of {voted:,} pairs with several raters."
    if coverage.has_model_raters:
        yield "Every vote is model-labelled." if coverage.audits_models else "The figures are of people's votes alone."
    if coverage.pairs_in_files_without_votes:
        yield f"The figures leave out the {coverage.pairs_in_files_without_votes:,} pairs of files without votes."
    if not coverage.names_raters:
        yield "The votes name no raters, so none can be checked. If a column does, set data.columns.rater."
    if not coverage.has_shown_order:
        yield "The file does not say which response was shown first, so a bias toward it cannot be known."
    if not coverage.has_texts:
        yield "There are no texts, so a bias toward the longer response cannot be known."


def _notes_on_systems(coverage: Coverage) -> Iterator[str]:
    if not coverage.names_systems:
        yield "For a table of the systems that wrote the responses, set data.columns.model_a and data.columns.model_b."
    if coverage.n_systems > MOST_SYSTEMS:
        yield f"There are {coverage.n_systems:,} systems, and a table may have {MOST_SYSTEMS:,}."
    if coverage.systems_need_prior:
        yield (
            "Some systems never lost to the rest, or never met them, so a prior holds the systems' strengths together."
        )


def _notes_on_raters(findings: Findings, config: Config) -> Iterator[str]:
    if config.labels.exclude_raters:
        yield f"The figures leave out the {len(config.labels.exclude_raters):,} raters of labels.exclude_raters."
    elif findings.exclude_raters:
        yield "Doubtful raters lower the figures. An audit with labels.exclude_raters leaves them out."
