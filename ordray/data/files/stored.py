"""A file in storage, which is opened once for however many readers it has at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ordray import storage


class StoredFile:
    """A local or remote file. Opening it while it is open costs nothing, where it would be a request to a store."""

    def __init__(self, path: str, name: str) -> None:
        self.path = path
        self.name = name
        """The name to show in messages, with secrets redacted."""
        self._stream: Any = None
        self._readers = 0

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield the file's bytes. Readers share the stream, so each must seek before it reads; the last closes it."""
        if not self._readers:
            self._stream = storage.open_input(self.path)
        self._readers += 1
        try:
            yield self._stream
        finally:
            self._readers -= 1
            if not self._readers:
                self._stream.close()
                self._stream = None
