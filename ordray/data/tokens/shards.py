"""Distinct token sequences, stored once as Arrow shards that each node maps into memory."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.data.tokens.tokenizer import PairTokenizer, Tokenized, Tokens

_SHARD_SCHEMA = pa.schema([("ids", pa.large_list(pa.int32()))], {"format_version": str(storage.FORMAT_VERSION)})
_INDEX_SCHEMA = pa.schema(
    {
        # The fields of `Sequences`
        "key": pa.uint64(),
        "prompt": pa.uint64(),
        "length": pa.int32(),
        "start": pa.int32(),
        "row": pa.int32(),
        # The fields of `Changes`
        "cut": pa.bool_(),
        "lost": pa.bool_(),
        "typed_marks": pa.bool_(),
        "prompt_end": pa.uint64(),
    }
)
_PAIRS_AT_ONCE = 256


class Changes(NamedTuple):
    """Effects of tokenization on the pairs: one array, shape (pairs,), for each `Tokenized` field of the same name."""

    cut: np.ndarray
    lost: np.ndarray
    typed_marks: np.ndarray
    prompt_end: np.ndarray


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
    """Tokenize a table of pairs, and write each distinct sequence (a prompt and one response) once, as an Arrow file.

    Beside it goes an index with two rows for each pair, side A and then side B, which point to their sequence's `row`.
    The index is written last, so a file that has one is complete.
    """
    distinct: list[np.ndarray] = []
    row_of_key: dict[int, int] = {}
    index = []
    for pair in _tokenized_pairs(texts, tokenizer):
        for ids, start in pair.sides:  # the response begins at `start`
            key = hashing.key_of(ids.tobytes() + start.to_bytes(4, "little"))
            if key not in row_of_key:
                row_of_key[key] = len(distinct)
                distinct.append(ids)
            index.append(
                {
                    "key": key,
                    "prompt": hashing.key_of(ids[:start].tobytes()),
                    "length": len(ids),
                    "start": start,
                    "row": row_of_key[key],
                    "cut": pair.cut,  # truncated to the maximum length
                    "lost": pair.lost,  # the chat template left text out
                    "typed_marks": pair.typed_marks,  # the text spells a special token
                    "prompt_end": pair.prompt_end,  # a hash of the end of a truncated prompt, else 0
                }
            )

    offsets = np.cumsum([0, *map(len, distinct)])
    ids_column = pa.LargeListArray.from_arrays(offsets, np.concatenate(distinct))
    with storage.open_output(path) as stream, pa.ipc.new_file(stream, _SHARD_SCHEMA) as writer:
        writer.write_batch(pa.record_batch([ids_column], _SHARD_SCHEMA))
    storage.write_table(_index_path(path), pa.Table.from_pylist(index, _INDEX_SCHEMA))


def _tokenized_pairs(texts: pa.Table, tokenizer: PairTokenizer) -> Iterator[Tokenized]:
    for batch in texts.to_batches(_PAIRS_AT_ONCE):
        columns = batch.to_pydict()
        responses = list(zip(columns["response_a"], columns["response_b"], strict=True))
        yield from tokenizer.encode(columns["prompt"], responses)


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
    """Read the indexes of files of tokens (shards), but not the tokens themselves.

    Return the distinct sequences of all shards; each pair's two indices into them, shape (pairs, 2); and what
    tokenizing did to each pair, such as cutting it.
    """
    indexes = [storage.read_table(_index_path(path)) for path in paths]
    table = pa.concat_tables(indexes)  # two rows for each pair: side A, then side B
    shard = np.repeat(np.arange(len(paths), dtype=np.int32), [len(index) for index in indexes])

    # A sequence that is in several rows, or in several shards, is read from the first.
    keys, first, sides = np.unique(table["key"].to_numpy(), return_index=True, return_inverse=True)
    sequences = Sequences(
        key=keys,
        prompt=table["prompt"].to_numpy()[first],
        length=table["length"].to_numpy()[first],
        start=table["start"].to_numpy()[first],
        row=table["row"].to_numpy()[first],
        shard=shard[first],
        shards=tuple(paths),
    )
    changes = Changes(*(table[name].to_numpy()[::2] for name in Changes._fields))  # both rows of a pair have the same
    return sequences, sides.reshape(-1, 2), changes


def _index_path(path: str) -> str:
    return path.removesuffix(".arrow") + ".parquet"


@functools.lru_cache(maxsize=512)
def _memory_mapped(path: str) -> tuple[np.ndarray, np.ndarray]:
    """Map a shard into memory, and return its row offsets and its flat array of token ids."""
    ids = pa.ipc.open_file(pa.memory_map(storage.on_this_node(path))).get_batch(0).column(0)
    return ids.offsets.to_numpy(), ids.values.to_numpy()
