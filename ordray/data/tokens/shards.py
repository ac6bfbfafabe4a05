"""Distinct token sequences, stored once as Arrow shards that each node maps into memory."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.data.tokens.tokenizer import PairTokenizer, Tokens

_SHARD_SCHEMA = pa.schema([("ids", pa.large_list(pa.int32()))], {"format_version": str(storage.FORMAT_VERSION)})
_INDEX_COLUMNS = {"key": np.uint64, "prompt": np.uint64, "length": np.int32, "start": np.int32, "row": np.int32}
_PAIRS_AT_ONCE = 256


class Changes(NamedTuple):
    """Effects of tokenization on the pairs: one array, shape (pairs,), for each `Tokenized` field of the same name."""

    cut: np.ndarray
    lost: np.ndarray
    typed_marks: np.ndarray
    prompt_end: np.ndarray


_CHANGE_TYPES = dict.fromkeys(Changes._fields, pa.bool_()) | {"prompt_end": pa.uint64()}


@dataclass(frozen=True)
class Sequences:
    """Index of the distinct sequences: arrays with one entry per sequence, sorted by key. The tokens stay on disk."""

    key: np.ndarray
    """Hash of the sequence's tokens and of where its response starts."""
    prompt: np.ndarray
    """A hash of the prompt's tokens."""
    length: np.ndarray
    start: np.ndarray
    """Position of the response's first token."""
    row: np.ndarray
    """Row of the sequence within its shard."""
    shard: np.ndarray
    """Index into `shards` of the file that holds the sequence."""
    shards: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.key)

    def tokens(self, indices: Iterable[int]) -> list[Tokens]:
        """Return the sequences at these indices, as views of the memory-mapped shards."""
        sequences = []
        for index in indices:
            offsets, values = _memory_mapped(self.shards[self.shard[index]])
            row = self.row[index]
            sequences.append(Tokens(values[offsets[row] : offsets[row + 1]], int(self.start[index])))
        return sequences


def write_shard(path: str, texts: pa.Table, tokenizer: PairTokenizer) -> None:
    """Write the pairs' distinct sequences and, last, an index with two rows for each pair: side A, then side B."""
    rows: dict[int, int] = {}
    distinct: list[np.ndarray] = []
    index: list[tuple[int, ...]] = []
    changes: dict[str, list[int]] = {name: [] for name in Changes._fields}
    for batch in texts.to_batches(_PAIRS_AT_ONCE):
        columns = batch.to_pydict()
        responses = list(zip(columns["response_a"], columns["response_b"], strict=True))
        for encoded in tokenizer.encode(columns["prompt"], responses):
            for ids, start in encoded.sides:
                key = hashing.key_of(ids.tobytes() + start.to_bytes(4, "little"))
                if rows.setdefault(key, len(rows)) == len(distinct):
                    distinct.append(ids)
                index.append((key, hashing.key_of(ids[:start].tobytes()), len(ids), start, rows[key]))
                for name, flags in changes.items():
                    flags.append(getattr(encoded, name))
    ids_column = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, distinct)]), np.concatenate(distinct))
    with storage.open_output(path) as stream, pa.ipc.new_file(stream, _SHARD_SCHEMA) as writer:
        writer.write_batch(pa.record_batch([ids_column], _SHARD_SCHEMA))
    columns = zip(_INDEX_COLUMNS.items(), zip(*index, strict=True), strict=True)
    table = {name: np.array(values, dtype) for (name, dtype), values in columns}
    storage.write_table(
        _index_path(path),
        pa.table(table | {name: pa.array(values, _CHANGE_TYPES[name]) for name, values in changes.items()}),
    )


def is_whole(path: str) -> bool:
    """Return whether the shard and its index both exist and neither is truncated."""
    try:
        storage.read_table(_index_path(path), ["row"])
        with storage.open_input(path) as stream:
            pa.ipc.open_file(stream)
    except (OSError, pa.ArrowInvalid):
        return False
    return True


def read_shards(paths: list[str]) -> tuple[Sequences, np.ndarray, Changes]:
    """Return the distinct sequences, each pair's indices into them, shape (pairs, 2), and each pair's `Changes`."""
    indexes = [storage.read_table(_index_path(path)) for path in paths]
    table = pa.concat_tables(indexes)
    _, first, sides = np.unique(table["key"].to_numpy(), return_index=True, return_inverse=True)
    shard = np.repeat(np.arange(len(paths), dtype=np.int32), [len(index) for index in indexes])
    columns = {name: table[name].to_numpy()[first] for name in _INDEX_COLUMNS}
    return (
        Sequences(**columns, shard=shard[first], shards=tuple(paths)),
        sides.reshape(-1, 2),
        Changes(*(table[name].to_numpy()[::2] for name in Changes._fields)),
    )


def _index_path(path: str) -> str:
    return path.removesuffix(".arrow") + ".parquet"


@functools.lru_cache(maxsize=512)
def _memory_mapped(path: str) -> tuple[np.ndarray, np.ndarray]:
    """Map a shard into memory, and return its row offsets and its flat array of token ids."""
    ids = pa.ipc.open_file(pa.memory_map(storage.on_this_node(path))).get_batch(0).column(0)
    return ids.offsets.to_numpy(), ids.values.to_numpy()
