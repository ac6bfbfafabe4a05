"""The two Ray Data maps that need no model: tokenising, and drawing labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import ray.data

from ordray.cache.texts import Corpus
from ordray.cache.tokens import MissingShard, TokenizedCorpora, tokenize, write_here
from ordray.cluster import data
from ordray.cluster.shared_files import for_any_node
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.feedback.labelling import draw, is_drawn
from ordray.models.source import ModelSource
from ordray.pairs.schema import Pairs

_BLOCK_ROWS = 65_536
_PAIRS_WITHOUT_WORKERS = 20_000


def tokenize_on_cluster(corpora: Sequence[Corpus], source: ModelSource, config: LocatedConfig) -> TokenizedCorpora:
    def write(shards: list[MissingShard]) -> None:
        if sum(shard.pairs for shard in shards) <= _PAIRS_WITHOUT_WORKERS:  # done before a worker would have started
            write_here(shards)
        else:
            shared = for_any_node(source, config.cache)
            _write_in_workers([replace(shard, source=shared) for shard in shards])

    return tokenize(corpora, source, config.data.max_length, config.cache, write)


def _write_in_workers(shards: list[MissingShard]) -> None:
    def write_one(item: dict[str, int]) -> dict[str, int]:
        shards[item["index"]].write()
        return {"done": shards[item["index"]].pairs}

    items = data.of_items([{"index": index} for index in range(len(shards))])
    data.finish(items.map(write_one), "Pairs encoded", sum(shard.pairs for shard in shards))


def draw_on_cluster(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """What `labelling.draw_labels` gives."""
    settings, seed = config.labels, config.seed
    if not is_drawn(settings):
        return shares[:, None]

    def label_block(block: data.Block) -> data.Block:
        return {"row": block["row"], "labels": draw(block, settings, seed, epochs)}

    table = pa.table({"share": shares, "key": pairs.key, "flipped": pairs.flipped, "row": np.arange(len(pairs))})
    dataset = ray.data.from_arrow([table.slice(begin, _BLOCK_ROWS) for begin in range(0, len(table), _BLOCK_ROWS)])
    labels = np.empty((len(pairs), epochs if settings.resample else 1))
    # It asks for no CPU, as the trials of a sweep may hold them all.
    for block in data.blocks(data.quiet(dataset).map_batches(label_block, batch_size=None, num_cpus=0)):
        labels[block["row"]] = block["labels"]
    return labels
