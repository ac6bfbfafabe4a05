"""A file's bytes as text, whatever its compression and encoding."""

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa

from ordray import charset, storage
from ordray.errors import UserError
from ordray.pairs.formats.source import MAX_EXPANSION, MAX_ROW

_HEAD = 1 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class TextFile:
    path: str
    name: str
    encoding: str
    head: str
    """The first megabyte or so."""
    notes: tuple[str, ...]

    @contextlib.contextmanager
    def open(self, keeps_line_ends: bool = False) -> Iterator[TextIO]:
        """The text; by default with every kind of line end as `\\n`."""
        with _open_bytes(self.path, self.name) as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, newline="" if keeps_line_ends else None)
            except UnicodeError as error:
                raise UserError(_undecodable(self, error)) from None

    def has_converted_line_ends(self) -> bool:
        """Whether every line ends in CRLF or every one in CR, as after a conversion that did not spare the cells."""
        with self.open() as stream:
            while stream.read(_HEAD) and stream.newlines in (None, "\r\n", "\r"):
                pass
            return stream.newlines in ("\r\n", "\r")

    def lines(self, keeps_line_ends: bool = False) -> Iterator[str]:
        with self.open(keeps_line_ends) as stream:
            number = 0
            while line := stream.readline(MAX_ROW + 1):
                number += 1
                if len(line) > MAX_ROW:
                    raise too_long(self.name, number)
                yield line


def text_file(path: str, name: str, encoding: str | None) -> TextFile:
    with _open_bytes(path, name) as stream:
        head = stream.read(_HEAD)
    chosen = storage.marked_encoding(head) or encoding or _detected_encoding(path, name)
    try:
        text = io.TextIOWrapper(io.BytesIO(head), chosen, errors="replace").read()
    except LookupError:
        raise UserError(f"data.encoding cannot be {chosen!r}. Use a name such as utf-8, cp1251 or shift_jis.") from None
    if len(re.findall(r"[\0-\x08]", text[:1000])) > 8:
        raise UserError(f"{name} is not a table that ordray reads. Save it as JSONL, JSON, Parquet, CSV or xlsx.")
    guessed = chosen == "cp1252" and not encoding
    note = f"{name} is not UTF-8 and was read as Windows-1252. If its accents look wrong, set data.encoding."
    return TextFile(path, name, chosen, text, (note,) if guessed else ())


def too_long(name: str, line: int, limit: int = MAX_ROW) -> UserError:
    return UserError(f"{name}, line {line}: the row is over the limit of {limit:,} characters. Shorten or remove it.")


def _detected_encoding(path: str, name: str) -> str:
    with _open_bytes(path, name) as stream:
        if encoding := charset.detect(stream):
            return encoding
    raise UserError(f"{name} is neither UTF-8 nor Windows-1252. Save it as UTF-8, or set data.encoding.")


def _undecodable(file: TextFile, error: UnicodeError) -> str:
    place = file.name
    with _open_bytes(file.path, file.name) as stream:
        text = io.TextIOWrapper(stream, file.encoding, errors="replace")
        with contextlib.suppress(UnicodeError):  # a missing mark fails in any mode, and has no line
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW), ""), 1):
                if "\ufffd" in line:
                    place = f"{file.name}, line {number}"
                    break
    reason = getattr(error, "reason", error)
    return f"{place}: the text is not valid {file.encoding} ({reason}). Save the file as UTF-8, or set data.encoding."


@contextlib.contextmanager
def _open_bytes(path: str, name: str) -> Iterator[io.BufferedReader]:
    with storage.open_input(path) as packed:
        magic = packed.read(8)
        packed.seek(0)
        compression = next((kind for start, kind in _COMPRESSIONS.items() if magic.startswith(start)), None)
        yield io.BufferedReader(_Unpacked(packed, compression, name), _HEAD)


class _Unpacked(io.RawIOBase):
    """A file's content, refused once it outgrows the file beyond reason."""

    def __init__(self, packed: pa.NativeFile, compression: str | None, name: str) -> None:
        self._stream = pa.CompressedInputStream(packed, compression) if compression else packed
        self._packed, self._name, self._size = packed, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(buffer)
        except OSError as error:
            raise UserError(f"{self._name} is damaged or cut short ({error}). Fetch or export it again.") from None
        self._size += count
        if self._size > max(MAX_ROW, MAX_EXPANSION * self._packed.tell()):
            raise UserError(
                f"{self._name} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                "If that is right, unpack it first."
            )
        return count
