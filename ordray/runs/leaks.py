"""Keeping what the model sees as one prompt in one split, and counting what is on two sides all the same."""

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.cache.tokens import TokenizedCorpora
from ordray.models.source import ModelSource
from ordray.models.stored import TRAINED
from ordray.pairs.schema import Pairs
from ordray.pairs.splits import joined_groups

_FEW_GROUPS = 10


def groups_as_seen(pairs: Pairs, tokens: TokenizedCorpora) -> np.ndarray:
    """Each pair's group, with those joined whose prompts have the same tokens. The user's own groups stay."""
    sides, free = np.sort(tokens.sides[0], axis=1), ~pairs.own_group
    cut_end = tokens.changes.prompt_end[: len(pairs)]
    alike = [
        (free & pairs.has_prompt, tokens.sequences.prompt[sides[:, 0]]),
        (free & (cut_end != 0), cut_end),
        (free, sides[:, 0] * len(tokens.sequences) + sides[:, 1]),
    ]
    joined = joined_groups(pairs.group, alike)
    count = len(set(joined))
    is_too_few = count < 3 or count < min(_FEW_GROUPS, len(set(pairs.group)) / 2)  # prompts are cut to next to nothing
    return pairs.group if is_too_few else joined


def count_leaks(trained: np.ndarray, held_out: np.ndarray) -> int:
    """The held-out pairs with a side that was trained on. Both arrays are (pairs, 2) of sequences."""
    return int(np.isin(held_out, trained).any(axis=1).sum())


def trained_on(source: ModelSource) -> np.ndarray:
    """The content hashes of the pairs that went into a model, as far as it records them."""
    has_record = "kind" in source.metadata and storage.exists(f"{source.location}/{TRAINED}")
    return (
        storage.read_table(f"{source.location}/{TRAINED}")["pair"].to_numpy() if has_record else np.empty(0, np.uint64)
    )


def record_training(export: str, source: ModelSource, content: np.ndarray) -> None:
    storage.write_table(f"{export}/{TRAINED}", pa.table({"pair": np.union1d(trained_on(source), content)}))
