"""One judge's replies by question, as Parquet files that any number of jobs can add to."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from ordray import hashing, storage

_READ_THREADS = 16
_SCHEMA = pa.schema({"key": pa.uint64(), "reply": pa.large_string()})


class VerdictCache:
    """One judge's cache folder, and the replies that have been loaded from it or added to it."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.replies: dict[int, str] = {}
        """The JSON of each reply, by question key."""

    def load(self) -> list[str]:
        """Read the folder's files into `self.replies`, and return the paths of those that could be read."""
        paths = [f"{self.folder}/{name}" for name in storage.files(self.folder)]
        with ThreadPoolExecutor(_READ_THREADS) as pool:
            parts = dict(zip(paths, pool.map(_read_replies, paths), strict=True))
        for part in parts.values():
            self.replies |= part
        return [path for path, part in parts.items() if part]

    def add(self, replies: Mapping[int, str]) -> str:
        """Write the replies, if there are any, to one file that is named by their keys. Return its path."""
        keys = sorted(replies)
        path = f"{self.folder}/{hashing.key_of(np.array(keys, np.uint64).tobytes()):016x}.parquet"
        if replies:
            storage.write_table(path, pa.table([keys, [replies[key] for key in keys]], schema=_SCHEMA))
            self.replies |= replies
        return path

    def merge(self) -> None:
        """Load all the folder's files and replace them with one. Replies are written as they arrive, a file each."""
        paths = self.load()
        if len(paths) <= 1:
            return
        merged = self.add(self.replies)
        for path in set(paths) - {merged}:
            storage.remove(path)


def _read_replies(path: str) -> dict[int, str]:
    """Return one file's replies by key; empty if the file is damaged, or another job has just merged it away."""
    try:
        content = storage.read_bytes(path)
    except FileNotFoundError:
        return {}
    try:
        table = storage.parse_table(pa.BufferReader(content), path)
    except OSError:
        return {}
    return dict(zip(table["key"].to_pylist(), table["reply"].to_pylist(), strict=True))
