"""Reading data into the cache, so that the driver holds no texts."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing, storage
from ordray.cache.contents import note_use
from ordray.config.data import Data
from ordray.errors import UserError
from ordray.pairs.ingest.rankings import generations
from ordray.pairs.ingest.reading import DEFAULT_OPTIONS, ReadOptions, read_pairs
from ordray.pairs.schema import Pairs

log = logging.getLogger("ordray")


@dataclass(frozen=True)
class Shard:
    """A Parquet file of texts, named by its content."""

    path: str
    used: np.ndarray
    """For each row, whether it is one of the pairs; `data.max_pairs` may have left it out."""

    def read(self) -> pa.Table:
        return storage.read_table(self.path).filter(self.used)


@dataclass(frozen=True)
class Corpus:
    """Pairs, and the shards that hold their texts in the same order."""

    pairs: Pairs
    shards: tuple[Shard, ...]
    options: ReadOptions = DEFAULT_OPTIONS

    @property
    def first_release(self) -> bool:
        """It is tokenised and split as that release did, for a folder which it began."""
        return self.options.text_rules == 1

    def texts(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """The texts of the pairs at these sorted rows, a shard at a time."""
        begin = 0
        for shard in self.shards:
            end = begin + int(shard.used.sum())
            if len(here := rows[(rows >= begin) & (rows < end)]):
                yield shard.read().take(here - begin)
            begin = end


def read_corpus(data: Data, cache: str, need_texts: bool = True, options: ReadOptions = DEFAULT_OPTIONS) -> Corpus:
    written: list[tuple[str, np.ndarray]] = []

    def keep(texts: pa.Table) -> None:
        path = f"{cache}/texts/{_content_hash(texts)}.parquet"
        if not (storage.exists(path) and _is_whole(path)):
            storage.write_table(path, texts)
        written.append((path, hashing.keys_of(texts["id"].to_pylist())))

    pairs = read_pairs(data, keep, options)
    if written:
        note_use(cache, "texts")
    if need_texts and not pairs.has_texts:
        raise UserError(f"{data.name} has votes but no texts, so only `ordray label` can use it.")
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in pairs.counts.items() if reason != "read" and count)
    if pairs.layout == generations.NAME:
        log.info("Read %s distinct responses", f"{len(pairs):,}")
    else:
        log.info("Read %s pairs (%s layout)%s", f"{len(pairs):,}", pairs.layout, left_out and f"; left out: {left_out}")
    if pairs.reading.get("zero_one"):
        example = {name: str(value)[:60] for name, value in (pairs.reading["example"] or {}).items()}
        log.warning("%s%s", pairs.reading["labels"], f" For example: {example}" if example else "")
    for warning in pairs.reading["warnings"]:
        log.warning("%s", warning)
    keys = np.sort(hashing.keys_of(pairs.id) if data.sources else pairs.key)
    shards = [Shard(path, keys[np.searchsorted(keys, found) % len(keys)] == found) for path, found in written]
    return Corpus(pairs, tuple(shard for shard in shards if shard.used.any()), replace(options, check=None))


def _content_hash(texts: pa.Table) -> str:
    content = hashlib.sha256()
    for column in texts.columns:
        strings = [column] if column.type == pa.string() else pc.list_flatten(column).flatten()
        if column.type != pa.string():
            content.update(pc.list_value_length(column).to_numpy().tobytes())
        for values in strings:
            if values.null_count:  # `more`; a shard without any keeps the name that the first release gave it
                if values.null_count == len(values):
                    continue
                values = values.fill_null("")
            content.update(pc.binary_length(values).to_numpy().tobytes())
            content.update(b"".join(values.cast(pa.binary()).to_pylist()))
    return content.hexdigest()[:24]


def _is_whole(path: str) -> bool:
    try:
        storage.read_table(path, ["id"])
    except OSError:
        return False
    return True
