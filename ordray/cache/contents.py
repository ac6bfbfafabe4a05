"""Listing and removing the entries of a cache or of a node's mirror, and recording that a job uses them."""

import contextlib
import datetime
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict

import pyarrow.fs as pafs

from ordray import storage
from ordray.cache_layout import ENTRY, MIRROR, make_private
from ordray.environment import heartbeat
from ordray.errors import RunError

_HEARTBEAT_SECONDS = 30
_STALE_AFTER = datetime.timedelta(minutes=5)
_JOB_MARKER_PREFIX = ".job-"


class Entry(TypedDict):
    """A part of a cache that can be removed alone. `name` is its path within the cache `folder`."""

    name: str
    folder: str
    bytes: int
    last_used: str
    in_use: bool


def entries(folder: str) -> list[Entry]:
    """Return the entries of a cache folder, largest first, each with its size, last use and whether a job needs it.

    An entry is a group of files that can be removed alone, such as one tokenizer's tokens.
    """
    files = storage.files(folder)
    files_by_entry: dict[str, list[pafs.FileInfo]] = defaultdict(list)
    for name, file in files.items():
        match = ENTRY.match(name)  # a path starts with its entry's name, unless ordray did not write the file
        if match:
            files_by_entry[match[0]].append(file)

    # A running job keeps touching a marker file in the cache.
    cutoff = datetime.datetime.now(datetime.UTC) - _STALE_AFTER
    has_job = any(name.startswith(_JOB_MARKER_PREFIX) and file.mtime > cutoff for name, file in files.items())

    listing: list[Entry] = []
    for name, entry_files in files_by_entry.items():
        last_used = max(file.mtime for file in entry_files)
        use_marker = files.get(storage.last_used_file(name))  # an empty file that is touched on each use
        if use_marker is not None:
            last_used = max(last_used, use_marker.mtime)
        if name.startswith(MIRROR):  # this machine's copy of remote files
            # Jobs leave no marker here. Deleting a file that is already open does no harm, so only recent use counts.
            is_in_use = last_used > cutoff
        else:
            is_in_use = has_job
        listing.append(
            Entry(
                name=name,
                folder=folder,
                bytes=sum(file.size for file in entry_files),
                last_used=last_used.isoformat(timespec="seconds"),
                in_use=is_in_use,
            )
        )
    return sorted(listing, key=lambda entry: -entry["bytes"])


def remove(entry: Entry) -> None:
    """Delete the entry's files, and the marker file that records its last use."""

    def belongs_to_entry(file: str) -> bool:
        match = ENTRY.match(file)
        return bool(match and match[0] == entry["name"]) or file == storage.last_used_file(entry["name"])

    storage.remove_files(entry["folder"], belongs_to_entry)


def note_use(cache: str, folder: str) -> None:
    """Record that the entry `folder` was used just now. `folder` is a full path, or is relative to `cache`."""
    name = folder.removeprefix(f"{cache}/")
    with contextlib.suppress(RunError):  # a cache may be read-only
        storage.write_bytes(storage.last_used_file(f"{cache}/{name}"), b"")


@contextlib.contextmanager
def in_use(cache: str) -> Iterator[None]:
    """Make the cache private, and keep `ordray cache` from removing anything in it during the block.

    A marker file is refreshed for that. Who may read an object store is for its own policy to say.
    """
    if not storage.is_remote(cache):
        make_private(cache)
    marker_file = f"{cache}/{_JOB_MARKER_PREFIX}{uuid.uuid4().hex}"

    def touch() -> None:
        with contextlib.suppress(RunError):
            storage.write_bytes(marker_file, b"")

    touch()
    try:
        with heartbeat(_HEARTBEAT_SECONDS, touch):
            yield
    finally:
        with contextlib.suppress(OSError):
            storage.remove(marker_file)
