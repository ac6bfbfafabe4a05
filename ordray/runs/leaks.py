"""Keeping pairs whose prompts look the same to the model in one split, and counting the leaks that remain."""

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.cache.tokens import TokenizedCorpora
from ordray.models.source import ModelSource
from ordray.models.stored import TRAINED
from ordray.pairs.splits import joined_groups
from ordray.pairs.types import Pairs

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


def trained_on(source: ModelSource) -> np.ndarray:
    """Return the content hashes of the pairs that a model was trained on; empty if it records none."""
    has_record = "kind" in source.metadata and storage.exists(f"{source.location}/{TRAINED}")
    return (
        storage.read_table(f"{source.location}/{TRAINED}")["pair"].to_numpy() if has_record else np.empty(0, np.uint64)
    )


def record_training(export: str, source: ModelSource, content: np.ndarray) -> None:
    """Store in an export the content hashes of its training pairs, with those of the model that it started from."""
    storage.write_table(f"{export}/{TRAINED}", pa.table({"pair": np.union1d(trained_on(source), content)}))
