"""What an audit's findings come to: how well the raters agree, which way they lean, and what to do first."""

from dataclasses import dataclass
from enum import Enum, auto

from ordray.evaluation.audit.batches import Batch
from ordray.evaluation.audit.judges import ModelRater
from ordray.evaluation.audit.results import Coverage, Findings, Suspects
from ordray.metrics.figure import Figure

_ONE_SIDED = 0.8
"""The share of decisive votes for one kind of response from which a detectable bias is the main finding."""
_WIDE_GAP = 0.15
"""The gap between two batches' shares of votes for one kind of response from which they are said to differ."""


class Agreement(Enum):
    NO_OVERLAP = auto()
    """No pair has several raters."""
    NO_VARIATION = auto()
    """The votes that share a pair are all the same, which leaves alpha undefined."""
    TOO_FEW_PAIRS = auto()
    NOT_SHOWN = auto()
    LITTLE = auto()
    IN_PART = auto()
    WELL = auto()


@dataclass(frozen=True)
class Lean:
    """A detectable preference for one kind of response."""

    response: str
    """`first`, `second`, `longer` or `shorter`."""
    share: float
    """The fraction of the decisive votes that it gets."""


@dataclass(frozen=True)
class Gap:
    """The lowest and the highest share of a batch's decisive votes that one kind of response gets."""

    response: str
    """`first` or `longer`."""
    lowest: float
    highest: float


class Outcome(Enum):
    """What an audit may come to, the weightiest first."""

    BAD_BATCH = auto()
    BATCHES_CONTRADICT = auto()
    """Some batches are at odds, and nothing shows which is right."""
    ONE_SIDED_BATCH = auto()
    BATCHES_LEAN_APART = auto()
    HEAD_NO_BETTER_THAN_COIN = auto()
    SUSPECTS_LISTED = auto()
    NO_SUSPECTS = auto()
    BIASED_JUDGE = auto()
    BIASED_VOTES = auto()
    DOUBTFUL_RATERS = auto()
    TOO_LITTLE_OVERLAP = auto()
    NO_AGREEMENT = auto()
    FIT_TO_TRAIN_ON = auto()


@dataclass(frozen=True)
class AuditDecision:
    outcome: Outcome
    bias: Lean | None = None
    """The bias of a biased judge, of biased votes or of a one-sided batch."""
    judge: str | None = None
    """The name of a biased judge."""
    batches: tuple[Batch, ...] = ()
    """The batches that the outcome is about."""
    gap: Gap | None = None


def decide(findings: Findings, suspects: Suspects | None) -> AuditDecision:
    """Return an audit's most important finding about the votes.

    `suspects` is None unless the user asked for a list of the labels that a cross-validated linear head contradicts.
    """
    about_batches = _decide_on_batches(findings.batches)
    if about_batches:
        return about_batches
    if suspects is not None:
        if suspects.against_coin.verdict != "better":
            return AuditDecision(Outcome.HEAD_NO_BETTER_THAN_COIN)
        if not suspects.listed:
            return AuditDecision(Outcome.NO_SUSPECTS)
        return AuditDecision(Outcome.SUSPECTS_LISTED)
    for judge in findings.model_raters:
        bias = _strong_bias(judge)
        if bias:
            return AuditDecision(Outcome.BIASED_JUDGE, bias=bias, judge=judge.rater)
    bias = _strong_bias(findings)
    if bias:
        return AuditDecision(Outcome.BIASED_VOTES, bias=bias)
    if findings.exclude_raters:  # those whom the audit advises excluding
        return AuditDecision(Outcome.DOUBTFUL_RATERS)
    one_vote_per_pair = findings.counts.votes == findings.counts.pairs
    if one_vote_per_pair or findings.alpha.low is None:  # Krippendorff's alpha then has no interval
        return AuditDecision(Outcome.TOO_LITTLE_OVERLAP)
    if findings.alpha.low <= 0:
        return AuditDecision(Outcome.NO_AGREEMENT)
    return AuditDecision(Outcome.FIT_TO_TRAIN_ON)


def _decide_on_batches(batches: list[Batch]) -> AuditDecision | None:
    """Return what is wrong between the files or sources that the votes came in, if anything is."""
    for verdict, outcome in (("bad", Outcome.BAD_BATCH), ("differs", Outcome.BATCHES_CONTRADICT)):
        found = tuple(batch for batch in batches if batch.verdict == verdict)
        if found:
            return AuditDecision(outcome, batches=found)

    # Batches on other subjects may well lean differently, so that matters only where nothing shows that they agree.
    unconfirmed = [batch for batch in batches if batch.verdict != "agrees"]
    if not unconfirmed:
        return None
    position_gap = _gap([batch.first_side for batch in batches], "first")
    for batch in unconfirmed:
        lean = position_lean(batch)
        if position_gap and lean and lean.share >= _ONE_SIDED:
            return AuditDecision(Outcome.ONE_SIDED_BATCH, bias=lean, batches=(batch,))
    gap = _gap([batch.longer_side for batch in batches], "longer") or position_gap
    if gap:
        return AuditDecision(Outcome.BATCHES_LEAN_APART, gap=gap)
    return None


def _gap(shares: list[Figure], response: str) -> Gap | None:
    """Return the widest gap between two of the `shares` whose intervals do not meet, if it is wide."""
    known = [(share.value or 0.0, share.low, share.high) for share in shares if share.low is not None and share.high]
    if not known:
        return None
    lowest, _, its_high = min(known, key=lambda share: share[2])
    highest, its_low, _ = max(known, key=lambda share: share[1])
    if its_high < its_low and highest - lowest >= _WIDE_GAP:
        return Gap(response, lowest, highest)
    return None


def grade_agreement(alpha: Figure, coverage: Coverage) -> Agreement:
    """Return how well the raters agree, by Krippendorff's alpha, or why that is not known."""
    if not coverage.pairs_with_several_raters:
        return Agreement.NO_OVERLAP
    if alpha.value is None:
        return Agreement.NO_VARIATION
    if alpha.low is None:
        return Agreement.TOO_FEW_PAIRS
    if alpha.low <= 0:
        return Agreement.NOT_SHOWN
    if alpha.value >= 0.8:
        return Agreement.WELL
    if alpha.value >= 0.4:
        return Agreement.IN_PART
    return Agreement.LITTLE


def position_lean(voters: Findings | ModelRater | Batch) -> Lean | None:
    return _lean(voters.first_side, "first", opposite="second")


def length_lean(voters: Findings | ModelRater) -> Lean | None:
    return _lean(voters.longer_side, "longer", opposite="shorter")


def _lean(share: Figure, response: str, opposite: str) -> Lean | None:
    """Return the lean, given the `share` of votes for this kind of `response`, or None if its interval holds 50%."""
    if share.value is None or share.low is None or share.high is None or share.low <= 0.5 <= share.high:
        return None
    if share.value < 0.5:
        return Lean(opposite, 1 - share.value)
    return Lean(response, share.value)


def _strong_bias(voters: Findings | ModelRater) -> Lean | None:
    """Return a lean toward a length, or else toward a position, that is strong enough to be the main finding."""
    for lean in (length_lean(voters), position_lean(voters)):
        if lean and lean.share >= _ONE_SIDED:
            return lean
    return None
