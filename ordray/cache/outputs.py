"""Frozen models' outputs by sequence, as Parquet files that are only ever added: any number of jobs can share them."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.errors import RunError
from ordray.models.source import ModelSource

log = logging.getLogger("ordray")

_AT_ONCE = 16

UNRECORDED = "unrecorded"
"""The arithmetic of what the first release cached."""


@dataclass(frozen=True)
class FrozenOutputs:
    values: np.ndarray
    """(sequences,), or for features (sequences, size)."""
    arithmetic: frozenset[str]
    """Of the scorers that made them."""


@dataclass(frozen=True)
class OutputCache:
    """One kind of output of one model in one precision."""

    folder: str

    @classmethod
    def of(cls, cache: str, source: ModelSource, output: str, precision: str) -> "OutputCache":
        model = [source.location, source.revision] if source.on_hub else source.revision
        return cls(f"{cache}/scores/{output}-{precision}-{hashing.digest(model)}")

    def add(self, keys: np.ndarray, values: np.ndarray, arithmetic: str) -> None:
        column = pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
        columns = {"key": keys, "value": column, "arithmetic": pa.repeat(arithmetic, len(keys))}
        # Named by its keys, so a chunk that is computed again after a fault replaces itself.
        name = f"{hashing.key_of(keys.tobytes()):016x}.parquet"
        storage.write_table(f"{self.folder}/{name}", pa.table(columns))

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        return ~np.isin(keys, np.concatenate([keys[:0], *(part["key"].to_numpy() for part in self._parts(keys))]))

    def get(self, keys: np.ndarray) -> FrozenOutputs:
        """The value, or row of values, of each of these sorted keys."""
        values, found, arithmetic = None, np.zeros(len(keys), bool), set()
        for part in self._parts(keys):
            held = part["key"].to_numpy()
            rows = part["value"].combine_chunks().flatten().to_numpy().reshape(len(held), -1)
            values = np.empty((len(keys), rows.shape[1]), np.float32) if values is None else values
            places = np.searchsorted(keys, held) % len(keys)
            new = (keys[places] == held) & ~found[places]
            values[places[new]], found[places[new]] = rows[new], True
            if new.any():
                arithmetic.add(part["arithmetic"][0].as_py() if "arithmetic" in part.column_names else UNRECORDED)
        if values is None or not found.all():
            raise RunError(f"{self.folder} lacks scores. Make sure that every node sees this cache, and run again.")
        return FrozenOutputs(values[:, 0] if values.shape[1] == 1 else values, frozenset(arithmetic))

    def _parts(self, keys: np.ndarray) -> Iterator[pa.Table]:
        """The files that hold any of the keys, fetched a few at a time."""
        ordered, paths = np.sort(keys), [f"{self.folder}/{name}" for name in storage.files(self.folder)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for first in range(0, len(paths), _AT_ONCE):
                found = pool.map(functools.partial(_part, ordered), paths[first : first + _AT_ONCE])
                yield from (part for part in found if part is not None)


def _part(keys: np.ndarray, path: str) -> pa.Table | None:
    """None if the file holds none of these sorted keys, or is damaged."""
    with contextlib.suppress(OSError):  # the whole file then tells a failed fetch from damage
        held = storage.read_table(path, ["key"])["key"].to_numpy()
        if not len(keys) or not (keys[np.searchsorted(keys, held) % len(keys)] == held).any():
            return None
    content = storage.read_bytes(path)
    try:
        return storage.parse_table(pa.BufferReader(content), path)
    except OSError:
        log.warning("Removing %s, which is damaged; it is computed again", path)
        storage.remove(path)
        return None
