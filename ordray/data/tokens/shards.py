"""Distinct token sequences, stored once as Arrow shards that each node maps into memory."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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
        "first_piece": pa.uint64(),  # in the row of a text's later piece, the key of its first; else null
        # The fields of `Changes`
        "cut": pa.bool_(),
        "response_cut": pa.bool_(),
        "lost": pa.bool_(),
        "typed_marks": pa.bool_(),
        "prompt_end": pa.uint64(),
    }
)
_PAIRS_AT_ONCE = 256


class Changes(NamedTuple):
    """Effects of tokenization on the pairs: one array, shape (pairs,), for each `Tokenized` field of the same name."""

    cut: np.ndarray
    response_cut: np.ndarray
    lost: np.ndarray
    typed_marks: np.ndarray
    prompt_end: np.ndarray


@dataclass(frozen=True)
class Sequences:
    """Index of the distinct sequences: arrays with one entry per sequence, sorted by key. The tokens stay on disk.

    A text that is longer than the model's positions is several sequences, its pieces. The first stands for the text.
    """

    key: np.ndarray
    """Hash of the sequence's tokens and of where its response starts. A first piece's covers the whole text."""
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
    pieces: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    """For each piece but the first of any text, the index of that first piece and its own; shape (pieces, 2)."""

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

    def with_pieces(self, indices: np.ndarray) -> np.ndarray:
        """Return the sorted, distinct indices of all the sequences that the texts at `indices` are read in."""
        first, later = self.pieces.T
        return np.union1d(indices, later[np.isin(first, indices)])

    def text_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores`, one for each sequence, with the lowest of a text's pieces' in place of its first one's."""
        first, later = self.pieces.T
        lowest = scores.copy()
        with np.errstate(invalid="ignore"):  # a text that was not scored has NaN
            np.minimum.at(lowest, first, scores[later])
        return lowest


def write_shard(path: str, texts: pa.Table, tokenizer: PairTokenizer) -> None:
    """Tokenize a table of pairs, and write each distinct sequence (a prompt and one response) once, as an Arrow file.

    Beside it goes an index with two rows for each pair, side A and then side B, which point to their sequence's `row`.
    Each is followed by a row for any later piece. The index is written last, so a file that has one is complete.
    """
    distinct: list[np.ndarray] = []
    row_of_key: dict[int, int] = {}
    index = []

    def add(sequence: Tokens, key: int, **columns: object) -> None:
        ids, start = sequence
        if key not in row_of_key:
            row_of_key[key] = len(distinct)
            distinct.append(ids)
        prompt = hashing.key_of(ids[:start].tobytes())
        index.append(
            {"key": key, "prompt": prompt, "length": len(ids), "start": start, "row": row_of_key[key]} | columns
        )

    for pair in _tokenized_pairs(texts, tokenizer):
        changes = {name: getattr(pair, name) for name in Changes._fields}
        for side in pair.sides:
            first, *later = tokenizer.pieces(side)
            key = _key(first, *later)
            add(first, key, **changes)
            for piece in later:
                add(piece, _key(piece), first_piece=key)

    offsets = np.cumsum([0, *map(len, distinct)])
    ids_column = pa.LargeListArray.from_arrays(offsets, np.concatenate(distinct))
    with storage.open_output(path) as stream, pa.ipc.new_file(stream, _SHARD_SCHEMA) as writer:
        writer.write_batch(pa.record_batch([ids_column], _SHARD_SCHEMA))
    storage.write_table(_index_path(path), pa.Table.from_pylist(index, _INDEX_SCHEMA))


def _key(*pieces: Tokens) -> int:
    return hashing.key_of(b"".join(ids.tobytes() + start.to_bytes(4, "little") for ids, start in pieces))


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
    table = pa.concat_tables(indexes)
    shard = np.repeat(np.arange(len(paths), dtype=np.int32), [len(index) for index in indexes])

    # A sequence that is in several rows, or in several shards, is read from the first.
    keys, first, sequence_of_row = np.unique(table["key"].to_numpy(), return_index=True, return_inverse=True)
    is_side = table["first_piece"].is_null().to_numpy()  # two such rows for each pair: side A, then side B
    first_pieces = np.searchsorted(keys, table["first_piece"].drop_null().to_numpy())
    sequences = Sequences(
        key=keys,
        prompt=table["prompt"].to_numpy()[first],
        length=table["length"].to_numpy()[first],
        start=table["start"].to_numpy()[first],
        row=table["row"].to_numpy()[first],
        shard=shard[first],
        shards=tuple(paths),
        pieces=np.stack([first_pieces, sequence_of_row[~is_side]], axis=1),
    )
    side_rows = table.filter(is_side)
    changes = Changes(*(side_rows[name].to_numpy()[::2] for name in Changes._fields))  # the same for both sides
    return sequences, sequence_of_row[is_side].reshape(-1, 2), changes


def _index_path(path: str) -> str:
    return path.removesuffix(".arrow") + ".parquet"


@functools.lru_cache(maxsize=512)
def _memory_mapped(path: str) -> tuple[np.ndarray, np.ndarray]:
    """Map a shard into memory, and return its row offsets and its flat array of token ids."""
    ids = pa.ipc.open_file(pa.memory_map(storage.on_this_node(path))).get_batch(0).column(0)
    return ids.offsets.to_numpy(), ids.values.to_numpy()
