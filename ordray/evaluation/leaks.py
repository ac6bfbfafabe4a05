"""Keeping pairs whose prompts look the same to the model in one split, and counting the leaks that remain."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.cache.tokens import TokenizedCorpora
from ordray.data.splits import joined_groups
from ordray.data.types import Pairs
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import TRAINED

_FEW_GROUPS = 10


def groups_by_tokens(pairs: Pairs, tokens: TokenizedCorpora) -> np.ndarray:
    """Return each pair's group, after merging groups whose prompts, or whole pairs, have the same tokens.

    A group is a set of pairs that always share a split, so merging keeps what the model cannot tell apart out of both
    training and test. Groups that the user gave are not merged. If too few groups would remain, return the original
    ones.
    """
    mergeable = ~pairs.own_group  # the data names no group for these
    # `pairs` is the first of the corpora in `tokens`. Its `sides` are the indices of each pair's two token sequences.
    sides = np.sort(tokens.sides[0], axis=1)  # sorted, so that it does not matter which is A
    prompt = tokens.sequences.prompt[sides[:, 0]]
    end_of_cut_prompt = tokens.changes.prompt_end[: len(pairs)]  # a hash of what truncation kept; 0 if it cut nothing
    whole_pair = sides[:, 0] * len(tokens.sequences) + sides[:, 1]  # one number for the two indices
    # Each rule is a mask and a key: among the masked pairs, those with equal keys join their groups.
    rules = [
        (mergeable & pairs.has_prompt, prompt),
        (mergeable & (end_of_cut_prompt != 0), end_of_cut_prompt),
        (mergeable, whole_pair),
    ]
    joined = joined_groups(pairs.group, rules)

    count = len(set(joined))
    if count < 3:  # too few for training, validation and test
        return pairs.group
    if count < min(_FEW_GROUPS, len(set(pairs.group)) / 2):  # truncation left too little to tell prompts apart
        return pairs.group
    return joined


def count_leaks(trained: np.ndarray, held_out: np.ndarray) -> int:
    """Count the held-out pairs with a side that was trained on. Both arrays hold sequence indices, shape (pairs, 2)."""
    return int(np.isin(held_out, trained).any(axis=1).sum())


class TrainedOn(NamedTuple):
    """The hashes of the pairs that a model was trained on, and of each one's prompt: 0 where that is not recorded."""

    pair: np.ndarray
    prompt: np.ndarray


def trained_on(source: ModelSource) -> TrainedOn:
    """Return what a model was trained on; empty if it records nothing."""
    if "kind" not in source.metadata or not storage.exists(f"{source.location}/{TRAINED}"):
        return TrainedOn(np.empty(0, np.uint64), np.empty(0, np.uint64))
    table = storage.read_table(f"{source.location}/{TRAINED}")
    pair = table["pair"].to_numpy()
    if "prompt" not in table.column_names:
        return TrainedOn(pair, np.zeros_like(pair))
    return TrainedOn(pair, table["prompt"].to_numpy())


def seen_in_training(source: ModelSource, pairs: Pairs) -> np.ndarray:
    """Return a mask of the pairs whose prompt the model was trained on, as far as it records that."""
    record = trained_on(source)
    prompts_of_trained_pairs = pairs.prompt_key[np.isin(pairs.content, record.pair)]
    return np.isin(pairs.prompt_key, np.concatenate([record.prompt, prompts_of_trained_pairs]))


def record_training(export: str, source: ModelSource, pairs: Pairs, rows: np.ndarray) -> None:
    """Store in an export the hashes of its training pairs at `rows`, with those of the model that it started from."""
    earlier = trained_on(source)
    pair, first = np.unique(np.concatenate([pairs.content[rows], earlier.pair]), return_index=True)
    prompt = np.concatenate([pairs.prompt_key[rows], earlier.prompt])[first]
    storage.write_table(f"{export}/{TRAINED}", pa.table({"pair": pair, "prompt": prompt}))
