"""What an audit says of the files or sources that the votes came in, and the command to run next."""

from collections.abc import Iterator

import numpy as np

from ordray.config import Config
from ordray.config.command_line import command, data_settings
from ordray.data.types import Pairs, VoteFile, Votes
from ordray.evaluation.audit.batches import Batch, batch_of
from ordray.evaluation.audit.decision import AuditDecision, Outcome

_FEWEST_FOR_A_MAJORITY = 3
_SUSPECTS = 50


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


def next_command(decision: AuditDecision, batches: list[Batch], config: Config, pairs: Pairs) -> str:
    """Return the command that audits the rest without a bad batch, or that looks into how the batches differ."""
    settings = data_settings(config)
    if decision.outcome is Outcome.BAD_BATCH:
        # The audit comes again before training, since honest raters look doubtful beside a bad batch.
        return command(["audit"], _without(decision.batches, config, pairs))
    head_could_tell = pairs.has_texts and not config.audit.suspects and len(batches) >= _FEWEST_FOR_A_MAJORITY
    if head_could_tell and decision.outcome is not Outcome.ONE_SIDED_BATCH:
        settings |= {"audit.suspects": _SUSPECTS, "model.name": config.model.name}
        return command(["audit"], settings | _excluding(config.labels.exclude_raters))
    return command(["inspect"], settings)


def _without(bad: tuple[Batch, ...], config: Config, pairs: Pairs) -> dict[str, object]:
    """Return the settings that read the same data without the `bad` batches."""
    kind = bad[0].kind
    names = {batch.name for batch in bad}
    everything = Votes.join([votes for votes in (pairs.votes, pairs.given) if votes])
    is_kept = np.array([batch_of(file, kind) not in names for file in everything.files])
    # A setting may not name a rater who has left with their file.
    rest = everything.where(is_kept[everything.file] & (everything.rater >= 0))
    raters_left = {rest.raters[index] for index in np.unique(rest.rater)}
    settings = data_settings(config)
    settings |= _excluding([rater for rater in config.labels.exclude_raters if rater in raters_left])
    if kind == "source":
        return {key: value for key, value in settings.items() if not _is_of_source(key, names)}
    source = next(file.source for file in everything.files if file.name in names)
    files = [file for file in everything.files if file.source == source]
    if not config.data.path and not source:  # the votes are all the data
        files = [file._replace(key="votes") for file in files]
    return settings | _without_files(names, files)


def _is_of_source(key: str, sources: set[str]) -> bool:
    return any(f"{key}.".startswith(f"data.sources.{source}.") for source in sources)


def _without_files(bad: set[str], files: list[VoteFile]) -> dict[str, object]:
    """Return the settings that list all the `files` of one source but the `bad` ones."""
    prefix = f"data.sources.{files[0].source}" if files[0].source else "data"
    settings: dict[str, object] = {}
    for key in dict.fromkeys(file.key for file in files):
        settings[f"{prefix}.{key}"] = [file.name for file in files if file.key == key and file.name not in bad]
    drops_pairs = any(file.key == "path" and file.name in bad for file in files)
    if drops_pairs and f"{prefix}.votes" in settings:  # some of those votes are on pairs that are gone
        settings[f"{prefix}.bad_rows"] = "skip"
    return settings


def _excluding(raters: list[str]) -> dict[str, object]:
    if not raters:
        return {}
    return {"labels.exclude_raters": raters}
