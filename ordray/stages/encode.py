"""Turning texts into token shards in the cache, once, with Ray Data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordray import chance
from ordray.models.source import ModelSource
from ordray.pairs.sequences import Sequences, is_whole, read_shards, write_shard
from ordray.stages import pipelines
from ordray.stages.texts import Corpus, Shard

log = logging.getLogger("ordray")

_PAIRS_WITHOUT_WORKERS = 20_000


@dataclass(frozen=True)
class Encoding:
    """Several corpora as one model reads them."""

    sequences: Sequences
    sides: list[np.ndarray]
    """For each corpus, each pair's two indices into `sequences`."""
    cut: list[np.ndarray]
    """For each corpus, whether each pair lost tokens to `max_length`."""


def encode(corpora: Sequence[Corpus], source: ModelSource, max_length: int | None, cache: str) -> Encoding:
    folder = f"{cache}/tokens/{source.encoder_key(max_length)}"
    shards = [shard for corpus in corpora for shard in corpus.shards]
    paths = [f"{folder}/{_name(shard)}.arrow" for shard in shards]
    missing = {path: shard for path, shard in zip(paths, shards, strict=True) if not is_whole(path)}

    def encode_shard(item: dict[str, Any]) -> dict[str, int]:
        texts = missing[item["path"]].read()
        write_shard(item["path"], texts, source.encoder(max_length))
        return {"done": len(texts)}

    items = [{"path": path} for path in missing]
    total = sum(int(shard.used.sum()) for shard in missing.values())
    if total > _PAIRS_WITHOUT_WORKERS:
        pipelines.finish(pipelines.start(items).map(encode_shard), "Pairs encoded", total)
    else:  # done before a worker would have started
        for item in items:
            encode_shard(item)
    sequences, sides, cut = read_shards(paths)
    if cut.any():
        log.info(
            "%s of %s pairs are cut to %d tokens for %s",
            f"{cut.sum():,}",
            f"{len(cut):,}",
            source.limit(max_length),
            source.name,
        )
    ends = np.cumsum([len(corpus.pairs) for corpus in corpora])[:-1]
    return Encoding(sequences, np.split(sides, ends), np.split(cut, ends))


def _name(shard: Shard) -> str:
    return chance.digest(shard.path.rsplit("/", 1)[1], chance.key_of(shard.used.tobytes()))
