"""Keeping one folder's training on one set of tokens and splits, and saying how to start anew where it cannot be."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ordray import hashing, storage
from ordray.cache.tokens import TokenizedCorpora
from ordray.config import Config, override
from ordray.config.command_line import command
from ordray.data.splits import Splitter
from ordray.data.types import Pairs
from ordray.errors import UserError, redact
from ordray.models.files.stored import read_metadata
from ordray.outputs import migrate
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record
from ordray.outputs.record import Record
from ordray.reporting.next_steps.carried import changes_to_stored, from_its_weights
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Tokenizing
from ordray.training.recovery import checkpoint_files

TRAINING_COMMANDS = ("train", "sweep")


def record_tokens_and_splits(inputs: Inputs, tokens: Mapping[Tokenizing, TokenizedCorpora], groups: np.ndarray) -> None:
    """Add hashes of the tokens and of the train/validation/test split to the output's run.json, if the job trains.

    `groups` has each pair's group; the pairs of a group are always in the same split. Raise UserError if the output's
    earlier work had other tokens or splits.
    """
    config = inputs.config
    pairs = inputs.pairs
    folder = Folder(config.output)
    record = read_record(folder)
    if record is None or record["command"] not in TRAINING_COMMANDS:
        return
    if not inputs.runs:  # this job trains nothing, though an earlier one in the folder did
        return

    splitter = Splitter(replace(pairs, group=groups), config.data)
    splits = _fingerprint(pairs, hashing.keys_of(groups), splitter.split(config.seed))
    fingerprints = _token_fingerprints(inputs, tokens)

    changes = _recorded_changes(record, fingerprints, splits)
    # A record from an earlier release has no fingerprints, so its work is compared in other ways.
    today = migrate.TodaysWork(
        config=config,
        runs=inputs.runs,
        models=inputs.models,
        has_oracle=bool(inputs.oracles),
        pairs=pairs,
        splitter=splitter,
        has_joined_groups=inputs.has_joined_groups,
        sets=[corpus.pairs for corpus in inputs.sets.values()],
        tokens=list(tokens.values()),
        policy_tokens=[tokenized for tokenizing, tokenized in tokens.items() if tokenizing.kind == "dpo"],
    )
    changes += migrate.unrecorded_changes(folder, record, today)
    if changes:
        raise UserError(
            f"{folder} cannot go on as it began: {'; '.join(changes)}. Its results and model stay as they are. "
            + how_to_start_anew(folder, config, record["command"])
        )

    templates = {redact(name): inputs.models[name].trained_as(kind).chat_template for name, kind, _ in tokens}
    record["templates"] = record["templates"] | templates
    record["tokens"] = record["tokens"] | fingerprints
    record["splits"] = splits
    storage.write_json(folder / File.RECORD, record)


def _recorded_changes(record: Record, token_fingerprints: dict[str, str], splits: str) -> list[str]:
    """Describe each fingerprint that differs from the record's. One that the record lacks is no change."""
    changes = []
    for name, fingerprint in token_fingerprints.items():
        if name in record["tokens"] and record["tokens"][name] != fingerprint:
            changes.append(f"the tokens of {name} differ")
    if record["splits"] is not None and record["splits"] != splits:
        changes.append("the splits differ")
    return changes


def how_to_start_anew(folder: Folder, config: Config, begun_by: str) -> str:
    """Return a sentence with the command that does the config's work in a new output, from the folder's weights."""
    settings = changes_to_stored(folder, config) | {"output": folder.unused_beside("anew")}
    weights = _weights(folder, config)
    if weights is None:
        return f"To start anew, run `{command([begun_by, folder / File.CONFIG], settings)}`"
    if folder.has(File.SUMMARY):  # a sweep's model is its best arm's, so the new run takes that arm's settings
        summary = storage.read_json(folder / File.SUMMARY)
        if summary.get("finished", True):
            settings |= next(arm["settings"] for arm in summary["arms"] if arm["name"] == summary["best"])
    settings |= from_its_weights(override(config, settings))
    settings.pop("model.name", None)
    return f"To start anew from its weights, run `{command(['train', weights, folder / File.CONFIG], settings)}`"


def _weights(folder: Folder, config: Config) -> str | None:
    """Return the `model.name` of the folder's model, or else of its newest checkpoint; None if it has neither."""
    if read_metadata(folder / File.MODEL):
        return folder.path
    if config.model.tuning == "head":  # such a checkpoint is no model
        return None
    return next(iter(checkpoint_files.finished(folder / File.CHECKPOINTS)), None)


def _token_fingerprints(inputs: Inputs, tokens: Mapping[Tokenizing, TokenizedCorpora]) -> dict[str, str]:
    """Return a hash of each data set's tokens for each model, under a name such as `data.path for gpt2`."""
    fingerprints = {}
    for (model, kind, max_length), tokenized in tokens.items():
        reader = redact(model)
        if kind == "dpo":
            reader += " as a policy"
        if max_length is not None:
            reader += f" at {max_length} tokens"
        # An oracle reads only the first corpus.
        for (key, corpus), sides in zip(inputs.corpora.items(), tokenized.sides, strict=False):
            side_keys = np.sort(tokenized.sequences.key[sides], axis=1)  # sorted, so it does not matter which is A
            fingerprints[f"{key} for {reader}"] = _fingerprint(corpus.pairs, side_keys[:, 0], side_keys[:, 1])
    return fingerprints


def _fingerprint(pairs: Pairs, *columns: np.ndarray) -> str:
    """Return a hash of integers that belong to the pairs, one in each column, whatever the order of the pairs."""
    table = np.stack([column.astype(np.uint64) for column in (pairs.key, *columns)])
    in_fixed_order = table[:, np.lexsort(table)]
    return f"{hashing.key_of(in_fixed_order.tobytes()):016x}"
