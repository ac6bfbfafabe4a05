"""Opening a file with the reader for its format, which is detected from its content and not from its name."""

import contextlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ordray import storage
from ordray.data.files import csv, json, parquet, xlsx
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.finding import Found
from ordray.data.files.stored import StoredFile
from ordray.data.files.text import TextFile, text_file
from ordray.errors import UserError


@contextlib.contextmanager
def open_source(found: Found, hints: Hints) -> Iterator[DataSource]:
    """Yield the rows of a file or hub data set. The file stays open in the block, so a sample needs no second open."""
    if found.from_hub is not None:
        yield replace(found.from_hub, split=found.split)
        return
    file = StoredFile(found.path, found.name)
    with ExitStack() as held:
        with storage.explaining_failure(found.listed_as):
            stream = held.enter_context(file.open())
            source = _source(file, stream.read(8), hints)
        yield replace(source, split=found.split, held_open=file.open)


def _source(file: StoredFile, magic: bytes, hints: Hints) -> DataSource:
    """Hand a file to the reader that its first bytes, `magic`, call for."""
    if magic.startswith(b"PAR1"):
        return parquet.source(file, "parquet")
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return parquet.source(file, "arrow")
    if magic.startswith(b"PK\x03\x04"):
        return xlsx.source(file, hints)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{file.name} is an old or password-protected Excel file. Save it as plain xlsx or CSV.")
    return _text_source(text_file(file, hints.encoding), hints)


def _text_source(file: TextFile, hints: Hints) -> DataSource:
    """Read a text file as JSON or CSV. Raise UserError if it is empty or is plainly not data."""
    if not file.head.strip():
        raise UserError(f"{file.name} is empty. Check the path, or export the file again.")
    if file.head.startswith("version https://git-lfs"):
        raise UserError(f"{file.name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if file.head.lstrip().lower().startswith(("<!doctype html", "<html")):
        raise UserError(f"{file.name} is a web page, not data. Use the address of the raw file, or download it first.")
    if json.looks_like_json(file):
        return json.source(file, hints)
    return csv.source(file, hints)
