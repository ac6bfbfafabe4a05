"""The command to run after `ordray audit`."""

import numpy as np

from ordray.config import Config, override
from ordray.config.command_line import command
from ordray.data.types import Pairs, VoteFile, Votes
from ordray.evaluation.audit.batches import Batch, batch_of
from ordray.evaluation.audit.decision import AuditDecision, Outcome
from ordray.evaluation.audit.results import Findings
from ordray.labels.rivals import overruled_files
from ordray.metrics.paired import FEWEST_GROUPS
from ordray.reporting.next_steps.carried import Settings, same_data, same_features
from ordray.reporting.next_steps.commands import new_output, shipped_sweep

SUSPECTS = 50
_FEWEST_FOR_A_MAJORITY = 3
_FOR_A_HEAD_TO_SETTLE = (Outcome.BATCHES_CONTRADICT, Outcome.BATCHES_LEAN_APART)
_TO_LOOK_INTO = (*_FOR_A_HEAD_TO_SETTLE, Outcome.ONE_SIDED_BATCH, Outcome.BIASED_VOTES, Outcome.NO_AGREEMENT)


def after_audit(decision: AuditDecision, findings: Findings, config: Config, pairs: Pairs) -> str:
    """Return the command that audits again, shows how the votes are read, or uses them without doubtful raters."""
    if decision.outcome is Outcome.BAD_BATCH:
        # The audit comes again before training, since honest raters look doubtful beside a bad batch.
        settings = _without(decision.batches, config, pairs) | same_features(config)
        if config.audit.suspects:
            settings["audit.suspects"] = config.audit.suspects
        return command(["audit"], settings | new_output(config, "rest"))

    head_could_tell = pairs.has_texts and not config.audit.suspects and len(findings.batches) >= _FEWEST_FOR_A_MAJORITY
    if decision.outcome in _FOR_A_HEAD_TO_SETTLE and head_could_tell:
        return audit_with_a_head(config)

    leaves_no_rater = 0 < findings.counts.raters <= len(findings.exclude_raters)
    if decision.outcome in _TO_LOOK_INTO or leaves_no_rater:
        return command(["inspect"], same_data(config) | same_features(config))

    config = _on_the_audited_votes(config, findings, pairs)
    if pairs.has_texts and len(set(pairs.group)) >= FEWEST_GROUPS:
        return shipped_sweep("quickstart", config)
    return command(["label"], same_data(config) | new_output(config, "labels"))


def audit_with_a_head(config: Config) -> str:
    """Return the command that lists the labels that a linear head doubts most."""
    settings = same_data(config) | same_features(config) | {"audit.suspects": SUSPECTS}
    return command(["audit"], settings | new_output(config, "suspects"))


def _on_the_audited_votes(config: Config, findings: Findings, pairs: Pairs) -> Config:
    """Return the config without the doubtful raters. Where scores rival the audited votes, it chooses the votes."""
    excluded = config.labels.exclude_raters + findings.exclude_raters
    source = config.labels.source
    if excluded and config.oracle.model:
        source = "votes"
    elif source == "auto" and not config.oracle.model and overruled_files(pairs):
        source = "given"
    return override(config, {"labels.exclude_raters": excluded, "labels.source": source})


def _without(bad: tuple[Batch, ...], config: Config, pairs: Pairs) -> Settings:
    """Return the settings that read the same data without the `bad` batches."""
    kind = bad[0].kind
    names = {batch.name for batch in bad}
    everything = Votes.join([votes for votes in (pairs.votes, pairs.given) if votes])
    is_kept = np.array([batch_of(file, kind) not in names for file in everything.files])
    # A setting may not name a rater who has left with their file.
    rest = everything.where(is_kept[everything.file] & (everything.rater >= 0))
    raters_left = {rest.raters[index] for index in np.unique(rest.rater)}
    excluded = [rater for rater in config.labels.exclude_raters if rater in raters_left]
    settings = same_data(override(config, {"labels.exclude_raters": excluded}))
    if kind == "source":
        return {key: value for key, value in settings.items() if not _is_of_source(key, names)}
    source = next(file.source for file in everything.files if file.name in names)
    files = [file for file in everything.files if file.source == source]
    if not config.data.path and not source:  # the votes are all the data
        files = [file._replace(key="votes") for file in files]
    return settings | _without_files(names, files)


def _is_of_source(key: str, sources: set[str]) -> bool:
    return any(f"{key}.".startswith(f"data.sources.{source}.") for source in sources)


def _without_files(bad: set[str], files: list[VoteFile]) -> Settings:
    """Return the settings that list all the `files` of one source but the `bad` ones."""
    prefix = f"data.sources.{files[0].source}" if files[0].source else "data"
    settings: Settings = {}
    for key in dict.fromkeys(file.key for file in files):
        settings[f"{prefix}.{key}"] = [file.name for file in files if file.key == key and file.name not in bad]
    drops_pairs = any(file.key == "path" and file.name in bad for file in files)
    if drops_pairs and f"{prefix}.votes" in settings:  # some of those votes are on pairs that are gone
        settings[f"{prefix}.bad_rows"] = "skip"
    return settings
