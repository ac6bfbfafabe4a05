"""The texts as one model reads them, in a shard of tokens for each shard of texts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ordray import hashing
from ordray.cache.texts import Corpus, Shard
from ordray.models.source import ModelSource
from ordray.tokens.shards import Sequences, is_whole, read_shards, write_shard

log = logging.getLogger("ordray")


@dataclass(frozen=True)
class TokenizedCorpora:
    sequences: Sequences
    sides: list[np.ndarray]
    """For each corpus, (pairs, 2): each pair's indices into `sequences`."""
    cut: list[np.ndarray]
    """For each corpus, whether each pair lost tokens to `max_length`."""


@dataclass(frozen=True)
class MissingShard:
    """Any node can write it."""

    path: str
    texts: Shard
    source: ModelSource
    max_length: int | None

    @property
    def pairs(self) -> int:
        return int(self.texts.used.sum())

    def write(self) -> None:
        write_shard(self.path, self.texts.read(), self.source.pair_tokenizer(self.max_length))


def write_here(shards: list[MissingShard]) -> None:
    for shard in shards:
        shard.write()


def tokenize(
    corpora: Sequence[Corpus],
    source: ModelSource,
    max_length: int | None,
    cache: str,
    write: Callable[[list[MissingShard]], None] = write_here,
) -> TokenizedCorpora:
    folder = f"{cache}/tokens/{source.tokens_key(max_length)}"
    shards = [shard for corpus in corpora for shard in corpus.shards]
    paths = [f"{folder}/{_name(shard)}.arrow" for shard in shards]
    distinct = dict(zip(paths, shards, strict=True))
    write([MissingShard(path, texts, source, max_length) for path, texts in distinct.items() if not is_whole(path)])
    sequences, sides, cut = read_shards(paths)
    if cut.any():
        count, limit = f"{cut.sum():,} of {len(cut):,}", source.limit(max_length)
        log.info("%s pairs are cut to %d tokens for %s", count, limit, source.name)
    ends = np.cumsum([len(corpus.pairs) for corpus in corpora])[:-1]
    return TokenizedCorpora(sequences, np.split(sides, ends), np.split(cut, ends))


def _name(shard: Shard) -> str:
    return hashing.digest(shard.path.rsplit("/", 1)[1], hashing.key_of(shard.used.tobytes()))
