"""Estimating, before any text is tokenised, how long a text training will read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray.config import override
from ordray.config.resolved import LocatedConfig
from ordray.data.tokens.cutting import training_limit
from ordray.runs.inputs import Inputs

CHARS_PER_TOKEN = 4


def part_tokens(texts: pa.Table) -> np.ndarray:
    """Estimate the tokens of each pair's prompt, response A and response B; shape (pairs, 3)."""
    characters = []
    for name in ("prompt", "response_a", "response_b"):
        turns = texts[name].combine_chunks()
        sizes = pc.utf8_length(pc.struct_field(pc.list_flatten(turns), "content"))
        characters.append(np.bincount(pc.list_parent_indices(turns), weights=sizes, minlength=len(texts)))
    return np.stack(characters, axis=1) / CHARS_PER_TOKEN


def with_training_length(
    configs: Sequence[LocatedConfig], tokens: np.ndarray, positions: int | None = None
) -> list[LocatedConfig]:
    """Return the configs with the limit that training would take as `data.max_length`, where that is unset.

    `tokens` has the `part_tokens` of all pairs, and `positions` is the most that any of the models reads.
    """
    limit = training_limit(tokens[:, :1] + tokens[:, 1:])
    limit = min(limit, positions or limit)
    return [override(config, {"data.max_length": config.data.max_length or limit}) for config in configs]


def runs_to_plan(inputs: Inputs) -> tuple[LocatedConfig, ...]:
    """Return the runs, each with the `data.max_length` that its memory is to be planned for."""
    if all(run.data.max_length for run in inputs.runs):
        return inputs.runs
    tokens = np.concatenate([part_tokens(shard.read()) for shard in inputs.corpus.shards])
    positions = max(inputs.models[run.model.name].longest for run in inputs.runs)
    return tuple(with_training_length(inputs.runs, tokens, positions))
