"""Decoding of a file's bytes as text, whatever its compression."""

import contextlib
import functools
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa

from ordray import storage
from ordray.data.files.data_source import MAX_EXPANSION
from ordray.data.files.stored import StoredFile
from ordray.data.rows import MAX_ROW
from ordray.errors import UserError

_HEAD_BYTES = 1 << 20
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
"""By the pattern that a compressed file starts with."""


@dataclass(frozen=True)
class TextFile:
    """A text file whose encoding is known. It may be compressed."""

    stored: StoredFile
    encoding: str
    head: str
    """The decoded text of the first megabyte."""

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def suffix(self) -> str:
        """Return the name's ending in lower case and without a compression's, such as `.tsv` for `a.TSV.gz`."""
        return os.path.splitext(re.sub(r"\.(gz|bz2|zst)$", "", self.name.lower()))[1]

    @contextlib.contextmanager
    def open(self, newline: str | None = None) -> Iterator[TextIO]:
        """Open the file as text. `newline` means what it does to the built-in `open`."""
        with _open_bytes(self.stored) as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, newline=newline)
            except UnicodeError:
                raise UserError(_decoding_error_message(self)) from None

    def has_converted_line_ends(self) -> bool:
        """Return whether all lines end in CRLF, or all in CR, as after a conversion that changed the cells too."""
        with self.open() as stream:
            while stream.read(_HEAD_BYTES) and stream.newlines in (None, "\r\n", "\r"):
                pass
            return stream.newlines in ("\r\n", "\r")

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """Yield the file's lines. Raise UserError at one that is longer than MAX_ROW characters."""
        with self.open(newline) as stream:
            next_line = functools.partial(stream.readline, MAX_ROW + 1)
            for number, line in enumerate(iter(next_line, ""), 1):
                if len(line) > MAX_ROW:
                    raise too_long(f"{self.name}, line {number}")
                yield line


def text_file(file: StoredFile, encoding: str | None) -> TextFile:
    """Return the file with its encoding: the byte-order mark's, else `encoding`, else UTF-8.

    Raise UserError if the file looks binary.
    """
    with _open_bytes(file) as stream:
        head = stream.read(_HEAD_BYTES)
    chosen = storage.encoding_from_bom(head) or encoding or "utf-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(head), chosen, errors="replace").read()
    except (LookupError, UnicodeError) as error:
        advice = "Use a name such as cp1252, shift_jis or utf-16-le."
        raise UserError(f"{file.name} cannot be read with data.encoding={chosen} ({error}). {advice}") from None
    control_characters = re.findall(r"[\0-\x08]", text[:1000])
    if len(control_characters) > 8:
        raise UserError(
            f"{file.name} is not a table that ordray reads. Save it as JSONL, JSON, Parquet, CSV or xlsx. "
            "If it is UTF-16 text with no byte-order mark, set data.encoding=utf-16-le or utf-16-be."
        )
    return TextFile(file, chosen, text)


def too_long(place: str) -> UserError:
    return UserError(f"{place}: the row is over the limit of {MAX_ROW:,} characters. Shorten or remove it.")


def _decoding_error_message(file: TextFile) -> str:
    """Return the message for bytes that do not decode, with the first line that has any."""
    with _open_bytes(file.stored) as stream:
        text = io.TextIOWrapper(stream, file.encoding, errors="replace")
        lines = enumerate(iter(lambda: text.readline(MAX_ROW), ""), 1)
        number = next((number for number, line in lines if "\ufffd" in line), 1)
    return (
        f"{file.name}, line {number}: the text is not valid {file.encoding}. Save the file as UTF-8, or set "
        "data.encoding; Excel's plain CSV is cp1252 in western Europe and the Americas, and cp1250 in central Europe."
    )


@contextlib.contextmanager
def _open_bytes(file: StoredFile) -> Iterator[io.BufferedReader]:
    """Open a file as bytes, decompressing it if its first bytes are those of gzip, bz2 or zstd."""
    with file.open() as stream:
        stream.seek(0)
        magic = stream.read(8)
        compression = next((kind for start, kind in _COMPRESSIONS.items() if re.match(start, magic)), None)
        yield io.BufferedReader(_Decompressed(_Cursor(stream), compression, file.name), _HEAD_BYTES)


class _Cursor(io.RawIOBase):
    """One reader's place in a shared stream. Closing it, as a decompressor does, leaves the stream open."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self.position)
        count: int = self._stream.readinto(buffer)
        self.position += count
        return count


class _Decompressed(io.RawIOBase):
    """A file's decompressed bytes. Reading fails past both MAX_ROW and MAX_EXPANSION times the compressed bytes."""

    def __init__(self, packed: _Cursor, compression: str | None, name: str) -> None:
        self._packed = packed
        self._stream: Any = packed
        if compression:
            self._stream = pa.CompressedInputStream(pa.PythonFile(packed, mode="r"), compression)
        self._name = name
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(buffer)
        except OSError as error:
            raise UserError(f"{self._name} is damaged or cut short ({error}). Fetch or export it again.") from None
        self._size += count
        if self._size > max(MAX_ROW, MAX_EXPANSION * self._packed.position):
            raise UserError(
                f"{self._name} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                "If that is right, unpack it first."
            )
        return count
