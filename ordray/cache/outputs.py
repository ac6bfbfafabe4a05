"""Frozen models' outputs by sequence key. The Parquet files are only ever added, so many jobs can use them at once."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.cache_layout import SCORES
from ordray.errors import RunError
from ordray.logs import log
from ordray.models.files.source import ModelSource

_READ_THREADS = 16


@dataclass(frozen=True)
class FrozenOutputs:
    values: np.ndarray
    """The output for each sequence, shape (sequences,), or (sequences, size) for features."""
    arithmetic: frozenset[str]
    """Each combination of device, attention kernel and dtype that computed some of the values."""


@dataclass(frozen=True)
class OutputCache:
    """The cache folder for one kind of output of one model in one precision."""

    folder: str

    @classmethod
    def of(cls, cache: str, source: ModelSource, output: str, precision: str) -> "OutputCache":
        """Return the folder within `cache` for this model, which a hub's name and revision, or its hash, identify."""
        identity: list[object]
        if source.on_hub:
            identity = [[source.location, source.revision]]
        else:
            identity = [source.revision]
        if source.layers:
            identity.append(source.layers)
        return cls(f"{cache}/{SCORES}/{output}-{precision}-{hashing.digest(*identity)}")

    def add(self, keys: np.ndarray, values: np.ndarray, arithmetic: str) -> None:
        """Write a file with each sequence key's output, and the scorer's `arithmetic` (device, kernel, dtype)."""
        column = pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
        columns = {"key": keys, "value": column, "arithmetic": pa.repeat(arithmetic, len(keys))}
        # Named by its keys, so a chunk that is computed again after a fault replaces itself.
        name = f"{hashing.key_of(keys.tobytes()):016x}.parquet"
        storage.write_table(f"{self.folder}/{name}", pa.table(columns))

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the keys that have no cached output."""
        cached = [part["key"].to_numpy() for part in self._parts(keys)]
        if not cached:
            return np.ones(len(keys), bool)
        return ~np.isin(keys, np.concatenate(cached))

    def get(self, keys: np.ndarray) -> FrozenOutputs:
        """Return the model's cached output for each of the sorted `keys`, which are hashes of token sequences.

        An output is a score or a row of features. With them comes their `arithmetic`: the devices, kernels and dtypes
        that computed them. Raise RunError if any is not cached.
        """
        values = None  # its width is known once a file has been read
        filled = np.zeros(len(keys), bool)
        arithmetic = set()
        for part in self._parts(keys):  # the table of one Parquet file
            file_keys = part["key"].to_numpy()
            file_values = part["value"].combine_chunks().flatten().to_numpy().reshape(len(file_keys), -1)
            if values is None:
                values = np.empty((len(keys), file_values.shape[1]), np.float32)

            # Take the file's rows whose key is asked for, unless an earlier file had it too.
            places = np.searchsorted(keys, file_keys).clip(max=len(keys) - 1)  # where each would stand in `keys`
            is_asked_for = keys[places] == file_keys
            is_new = is_asked_for & ~filled[places]
            if is_new.any():
                values[places[is_new]] = file_values[is_new]
                filled[places[is_new]] = True
                arithmetic.add(_arithmetic_of(part))

        if values is None or not filled.all():
            raise RunError(f"{self.folder} lacks scores. Make sure that every node sees this cache, and run again.")
        if values.shape[1] == 1:  # scores, not features
            values = values[:, 0]
        return FrozenOutputs(values, frozenset(arithmetic))

    def _parts(self, keys: np.ndarray) -> Iterator[pa.Table]:
        """Yield the table of each file that holds any of the keys, fetching a few files at a time."""
        read_part = functools.partial(_read_part, np.sort(keys))
        paths = [f"{self.folder}/{name}" for name in storage.files(self.folder)]
        with ThreadPoolExecutor(_READ_THREADS) as pool:
            for first in range(0, len(paths), _READ_THREADS):
                parts = pool.map(read_part, paths[first : first + _READ_THREADS])
                yield from (part for part in parts if part is not None and self._is_trusted(part))

    def _is_trusted(self, part: pa.Table) -> bool:
        """Return False for bf16 scores that do not say how they were computed: if rounded, they have false ties."""
        holds_bf16_scores = self.folder.rpartition("/")[2].startswith("score-bf16-")
        return "arithmetic" in part.column_names or not holds_bf16_scores


def _arithmetic_of(part: pa.Table) -> str:
    """Return the device, kernel and dtype that computed a file's values, if it says so."""
    if "arithmetic" not in part.column_names:
        return "unknown"
    return part["arithmetic"][0].as_py()


def _read_part(keys: np.ndarray, path: str) -> pa.Table | None:
    """Return the file's table, or None if it holds none of the sorted keys. Delete a damaged file and return None."""
    with contextlib.suppress(OSError):  # on failure, reading the whole file below tells a failed fetch from damage
        file_keys = storage.read_table(path, ["key"])["key"].to_numpy()
        if not len(keys) or not hashing.is_among(file_keys, keys).any():
            return None
    content = storage.read_bytes(path)
    try:
        return storage.parse_table(pa.BufferReader(content), path)
    except OSError:
        log.warning("Removing %s, which is damaged; it is computed again", path)
        storage.remove(path)
        return None
