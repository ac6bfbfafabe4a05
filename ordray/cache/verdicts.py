"""One judge's answers by question, as Parquet files that any number of jobs can add to."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from ordray import hashing, storage

_AT_ONCE = 16


class VerdictCache:
    def __init__(self, cache: str, judge: object) -> None:
        self.folder = f"{cache}/verdicts/{hashing.digest(judge)}"
        self.held: dict[int, float] = {}
        """The mean level of each answer; NaN if it held no verdict."""

    def load(self) -> list[str]:
        """The files that were read."""
        paths = [f"{self.folder}/{name}" for name in storage.files(self.folder)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            parts = dict(zip(paths, pool.map(_read, paths), strict=True))
        for part in parts.values():
            self.held |= part
        return [path for path, part in parts.items() if part]

    def add(self, levels: Mapping[int, float]) -> str:
        keys = np.array(sorted(levels), np.uint64)
        path = f"{self.folder}/{hashing.key_of(keys.tobytes()):016x}.parquet"
        if levels:
            storage.write_table(path, pa.table({"key": keys, "level": [float(levels[key]) for key in keys.tolist()]}))
            self.held |= levels
        return path

    def merge(self) -> None:
        """Verdicts are written as they come, a few to a file. This reads them all, and leaves one file."""
        if len(paths := self.load()) > 1:
            for path in set(paths) - {self.add(self.held)}:
                storage.remove(path)


def _read(path: str) -> dict[int, float]:
    """Nothing of a file that another job has just merged, or that is damaged."""
    with contextlib.suppress(FileNotFoundError):
        content = storage.read_bytes(path)
        with contextlib.suppress(OSError):
            return dict(zip(*storage.parse_table(pa.BufferReader(content), path).to_pydict().values(), strict=True))
    return {}
