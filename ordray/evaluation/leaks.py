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

    Groups that the user gave are not merged. If too few groups would remain, return the original ones.
    """
    sides, mergeable = np.sort(tokens.sides[0], axis=1), ~pairs.own_group
    cut_end = tokens.changes.prompt_end[: len(pairs)]
    alike = [
        (mergeable & pairs.has_prompt, tokens.sequences.prompt[sides[:, 0]]),
        (mergeable & (cut_end != 0), cut_end),
        (mergeable, sides[:, 0] * len(tokens.sequences) + sides[:, 1]),
    ]
    joined = joined_groups(pairs.group, alike)
    count = len(set(joined))
    is_too_few = count < 3 or count < min(_FEW_GROUPS, len(set(pairs.group)) / 2)  # truncation left almost no prompt
    return pairs.group if is_too_few else joined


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
    return TrainedOn(pair, table["prompt"].to_numpy() if "prompt" in table.column_names else np.zeros_like(pair))


def seen_in_training(source: ModelSource, pairs: Pairs) -> np.ndarray:
    """Return a mask of the pairs whose prompt the model was trained on, as far as it records that."""
    record = trained_on(source)
    return np.isin(
        pairs.prompt_key, np.concatenate([record.prompt, pairs.prompt_key[np.isin(pairs.content, record.pair)]])
    )


def record_training(export: str, source: ModelSource, pairs: Pairs, rows: np.ndarray) -> None:
    """Store in an export the hashes of its training pairs at `rows`, with those of the model that it started from."""
    earlier = trained_on(source)
    pair, first = np.unique(np.concatenate([pairs.content[rows], earlier.pair]), return_index=True)
    prompt = np.concatenate([pairs.prompt_key[rows], earlier.prompt])[first]
    storage.write_table(f"{export}/{TRAINED}", pa.table({"pair": pair, "prompt": prompt}))
