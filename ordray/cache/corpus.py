"""Reading data into the cache, so that the driver holds only a shard of texts at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing, storage
from ordray.cache.contents import note_use
from ordray.cache_layout import TEXTS
from ordray.config.data import Data
from ordray.data.options import DEFAULT_OPTIONS, ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.schema.layouts import expansion
from ordray.data.turns import plain, shortened
from ordray.data.types import Pairs, Turns
from ordray.errors import UserError
from ordray.logs import log


class Excerpt(TypedDict):
    prompt: str
    response_a: str
    response_b: str


@dataclass(frozen=True)
class Shard:
    """A Parquet file of texts, named by its content."""

    path: str
    used: np.ndarray
    """Boolean mask of the file's rows that are among the corpus's pairs; `data.max_pairs` may leave rows out."""

    def read(self) -> pa.Table:
        return storage.read_table(self.path).filter(self.used)


@dataclass(frozen=True)
class Corpus:
    """Pairs, and the shards that hold their texts in the same order."""

    pairs: Pairs
    shards: tuple[Shard, ...]
    options: ReadOptions = DEFAULT_OPTIONS

    def texts(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """Yield the texts of the pairs at the sorted indices `rows`, one table for each shard that has any."""
        begin = 0
        for shard in self.shards:
            end = begin + int(shard.used.sum())
            shard_rows = rows[(rows >= begin) & (rows < end)]
            if len(shard_rows):
                yield shard.read().take(shard_rows - begin)
            begin = end

    def turns(self, rows: Sequence[int] | np.ndarray) -> list[dict[str, Turns]]:
        """Return the `prompt`, `response_a` and `response_b` of a few pairs, in the order of `rows`."""
        distinct, order = np.unique(np.array(rows, int), return_inverse=True)
        pairs = [pair for texts in self.texts(distinct) for pair in texts.drop_columns("id").to_pylist()]
        return [pairs[index] for index in order]

    def excerpts(self, rows: Sequence[int] | np.ndarray, characters: int = 600) -> list[Excerpt]:
        """Return the texts of the pairs at `rows` for people to read, each shortened to about `characters`."""

        def excerpt(turns: Turns) -> str:
            return shortened(plain(turns), characters)

        return [
            Excerpt(
                prompt=excerpt(pair["prompt"]),
                response_a=excerpt(pair["response_a"]),
                response_b=excerpt(pair["response_b"]),
            )
            for pair in self.turns(rows)
        ]


def read_corpus(data: Data, cache: str, need_texts: bool = True, options: ReadOptions = DEFAULT_OPTIONS) -> Corpus:
    """Read the pairs, write their texts to the cache, and log what was read and what was left out.

    Texts go to disk in Parquet files, the shards, as they are read; only the pairs' ids and labels stay in memory.
    Raise UserError if `need_texts` is set and the data has only votes.
    """
    written: list[tuple[str, np.ndarray]] = []  # each shard's path, and the hashes of its pairs' ids

    def store_shard(texts: pa.Table) -> None:
        written.append((store_texts(texts, cache), hashing.keys_of(texts["id"].to_pylist())))

    pairs = read_pairs(data, store_shard, options)
    if written:
        note_use(cache, TEXTS)
    if need_texts and not pairs.has_texts:
        raise UserError(f"{data.name} has votes but no texts, so only `ordray label` and `ordray audit` can use it.")
    _log_reading(pairs)

    # Shards are written while the data is read, so they may hold pairs that were left out in the end.
    if data.sources:
        kept_keys = np.sort(hashing.keys_of(pairs.id))  # `pairs.key` hashes the id within a source, not the whole id
    else:
        kept_keys = np.sort(pairs.key)  # the same hashes, already computed
    shards = [Shard(path, used=hashing.is_among(keys, kept_keys)) for path, keys in written]
    used_shards = tuple(shard for shard in shards if shard.used.any())
    stored_options = replace(options, check=None)  # the callback that vets each pair has done its work
    return Corpus(pairs, used_shards, stored_options)


def _log_reading(pairs: Pairs) -> None:
    """Log how many pairs were read and left out, and whatever about the reading the user should check."""
    count = f"{len(pairs):,}"
    # `counts` has the number `read`, and then the number left out for each reason.
    left_out = [f"{number:,} {reason}" for reason, number in pairs.counts.items() if reason != "read" and number]
    if pairs.layout == expansion.GENERATIONS:  # a file of single responses to score, not of pairs
        log.info("Read %s distinct responses", count)
    elif left_out:
        log.info("Read %s pairs (%s layout); left out: %s", count, pairs.layout, ", ".join(left_out))
    else:
        log.info("Read %s pairs (%s layout)", count, pairs.layout)

    for warning in pairs.reading["warnings"]:
        log.warning("%s", warning)


def store_texts(texts: pa.Table, cache: str) -> str:
    """Write a shard of texts to the cache, unless it is there already. Returns its path."""
    path = f"{cache}/{TEXTS}/{_content_hash(texts)}.parquet"
    if not (storage.exists(path) and _is_readable(path)):
        storage.write_table(path, texts)
    return path


def _content_hash(texts: pa.Table) -> str:
    """Return a hash of a table's values, whatever its chunks in memory, to name its file by.

    A column holds strings or lists of turns. Lengths are hashed too, so that "ab", "c" differs from "a", "bc".
    """
    content = hashlib.sha256()

    def add_strings(values: pa.ChunkedArray) -> None:
        if values.null_count:  # only `more`, a turn's tool calls and reasoning, can be null
            if values.null_count == len(values):  # a field that no turn uses leaves the hash as it is
                return
            values = values.fill_null("")
        content.update(pc.binary_length(values).to_numpy().tobytes())
        content.update(b"".join(values.cast(pa.binary()).to_pylist()))

    for column in texts.columns:
        if column.type == pa.string():
            add_strings(column)
        else:  # the number of turns in each row, and then each field of the turns
            content.update(pc.list_value_length(column).to_numpy().tobytes())
            for field in pc.list_flatten(column).flatten():
                add_strings(field)
    return content.hexdigest()[:24]


def _is_readable(path: str) -> bool:
    """Return whether the Parquet file's `id` column can be read, which fails if the file is cut short."""
    try:
        storage.read_table(path, ["id"])
    except OSError:
        return False
    return True
