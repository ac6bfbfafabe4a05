"""What an audit says of the files or sources that the votes came in."""

from collections.abc import Iterator

from ordray.evaluation.audit.batches import Batch
from ordray.evaluation.audit.decision import AuditDecision, Outcome


def decision_text(decision: AuditDecision, batches: list[Batch]) -> str:
    """Return one sentence on a decision that is about the `batches`."""
    kind = batches[0].kind
    names = " and ".join(batch.name for batch in decision.batches)
    if decision.gap:
        gap = decision.gap
        return (
            f"The {kind}s differ: the {gap.response} response gets {gap.lowest:.0%} of the votes in one and "
            f"{gap.highest:.0%} in another, so see that their labels mean the same before you train on them together."
        )
    if decision.bias:
        return (
            f"Look into {names} before you train on it: its votes go to the {decision.bias.response} response "
            f"{decision.bias.share:.0%} of the time."
        )
    worst = min(decision.batches, key=_agreement)
    rival = f"the other {kind}s on the pairs that they share"
    if worst.decided_by == "head":
        rival = f"a head fitted to the other {kind}s"
    if decision.outcome is Outcome.BATCHES_CONTRADICT:
        return (
            f"The {kind}s differ, and nothing shows which is right: one agrees with {rival} only "
            f"{_agreement(worst):.0%} of the time, so do not train on them together yet."
        )
    subject = "it" if len(decision.batches) == 1 else worst.name
    return (
        f"Do not train on {names}: {subject} agrees with {rival} only {_agreement(worst):.0%} of the time, "
        "and they agree with each other."
    )


def _agreement(batch: Batch) -> float:
    """Return the agreement that the batch's verdict rests on."""
    if batch.decided_by == "head" and batch.with_head:
        return batch.with_head.value or 0.0
    return batch.with_others.value or 0.0


def notes(batches: list[Batch]) -> Iterator[str]:
    """Yield a sentence on the batches that could not be checked against the others."""
    unchecked = [batch for batch in batches if batch.with_others.low is None and batch.with_head is None]
    if unchecked:
        yield (
            f"{len(unchecked):,} of {len(batches):,} {batches[0].kind}s share too few pairs with the others to show "
            "whether they agree. With audit.suspects, each is compared with a head fitted to the others."
        )
