"""One judge's replies by question, as Parquet files that any number of jobs can add to."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from ordray import hashing, storage

_AT_ONCE = 16
_SCHEMA = pa.schema({"key": pa.uint64(), "reply": pa.large_string()})


class VerdictCache:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.held: dict[int, Any] = {}
        """The JSON of each reply. A folder of release 2c94a5c has the level that was read from it instead."""

    def load(self) -> list[str]:
        """Read the folder's files, and give the paths of those that were whole."""
        paths = [f"{self.folder}/{name}" for name in storage.files(self.folder)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            parts = dict(zip(paths, pool.map(_read, paths), strict=True))
        for part in parts.values():
            self.held |= part
        return [path for path, part in parts.items() if part]

    def add(self, replies: Mapping[int, str]) -> str:
        keys = sorted(replies)
        path = f"{self.folder}/{hashing.key_of(np.array(keys, np.uint64).tobytes()):016x}.parquet"
        if replies:
            storage.write_table(path, pa.table([keys, [replies[key] for key in keys]], schema=_SCHEMA))
            self.held |= replies
        return path

    def merge(self) -> None:
        """Replies are written as they come, each to a file. This reads them all, and leaves one file."""
        if len(paths := self.load()) > 1:
            for path in set(paths) - {self.add(self.held)}:
                storage.remove(path)


def _read(path: str) -> dict[int, Any]:
    """Nothing of a file that another job has just merged, or that is damaged."""
    with contextlib.suppress(FileNotFoundError):
        content = storage.read_bytes(path)
        with contextlib.suppress(OSError):
            return dict(zip(*storage.parse_table(pa.BufferReader(content), path).to_pydict().values(), strict=True))
    return {}
