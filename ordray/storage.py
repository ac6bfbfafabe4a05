"""Files on a local disk or an object store, behind plain string paths. Every write is atomic."""

import codecs
import contextlib
import functools
import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from filelock import FileLock

from ordray import s3
from ordray.cache_layout import MIRROR, TABLES, TEXTS, entry_within, make_private
from ordray.errors import DamagedFile, RunError, TransientError, UserError, redact

FORMAT_VERSION = 1
_UNFINISHED = ".unfinished"
_SCRATCH_SUFFIX = re.compile(rf"\.[0-9a-f]{{32}}{_UNFINISHED}$")
"""What a file's name ends in while it is being written."""
_COPY_BYTES = 16 << 20
_GCS_PROBE_SECONDS = 15
_BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def is_remote(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def absolute(path: str) -> str:
    """Return the path in a form that means the same in a process with another working folder."""
    if is_remote(path):
        return path.rstrip("/")
    return os.path.abspath(os.path.expanduser(path.removeprefix("file://")))


def locate(path: str) -> tuple[pafs.FileSystem, str]:
    """Return the path's Arrow file system, and the path within that file system."""
    if not is_remote(path):
        return pafs.LocalFileSystem(), absolute(path)
    scheme, rest = path.rstrip("/").split("://", 1)
    bucket = rest.split("/")[0]
    return _bucket_filesystem(f"{scheme}://{bucket}"), rest


@functools.cache
def _bucket_filesystem(uri: str) -> pafs.FileSystem:
    """Return the file system of a `scheme://bucket` URI, with retries for S3. Raise UserError if there is none."""
    try:
        filesystem, _ = pafs.FileSystem.from_uri(uri)
        if isinstance(filesystem, pafs.S3FileSystem):
            return s3.Bucket(filesystem)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot open {uri}: {error}. Use a local path, s3://BUCKET/... or gs://BUCKET/...") from None
    if filesystem.type_name == "gcs":
        _require_answer_from_gcs(uri)
    return filesystem


def _require_answer_from_gcs(uri: str) -> None:
    """Ask once, with few retries. Without credentials, Arrow would keep retrying each request for 15 minutes."""
    impatient, bucket = pafs.FileSystem.from_uri(f"{uri}?retry_limit_seconds={_GCS_PROBE_SECONDS}")
    try:
        impatient.get_file_info(bucket)
    except PermissionError:
        return  # it has answered, and a role may allow a bucket's objects but not the bucket
    except OSError as error:
        raise UserError(
            f"Cannot reach {uri}: {error}. Check the network and your credentials: run `gcloud auth "
            "application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS, on every node."
        ) from None


@contextlib.contextmanager
def explaining_failure(path: str) -> Iterator[None]:
    """Turn an OSError in the block into a UserError that says that `path` cannot be read."""
    try:
        yield
    except OSError as error:
        raise UserError(redact(f"Cannot read {path}: {error}. Check the path and your access to it.")) from None


def _file_info(path: str, query: str | pafs.FileSelector) -> Any:
    """Return Arrow's `get_file_info(query)` on the file system of `path`.

    A local failure becomes a UserError. A remote one may be transient, so it stays an OSError that can be retried.
    """
    filesystem, _ = locate(path)
    if is_remote(path):
        return filesystem.get_file_info(query)
    with explaining_failure(path):
        return filesystem.get_file_info(query)


def info(path: str) -> pafs.FileInfo:
    _, inner = locate(path)
    return _file_info(path, inner)


def exists(path: str) -> bool:
    return info(path).type != pafs.FileType.NotFound


def files(folder: str) -> dict[str, pafs.FileInfo]:
    """Return every file under the folder by relative name, sorted, except those that are not completely written."""
    return {name: entry for name, entry in _all_files(folder).items() if not name.endswith(_UNFINISHED)}


def _all_files(folder: str) -> dict[str, pafs.FileInfo]:
    """Return every file under the folder by relative name, sorted, including unfinished ones."""
    _, inner = locate(folder)
    entries = _file_info(folder, pafs.FileSelector(inner, recursive=True, allow_not_found=True))
    by_name = {entry.path[len(inner) :].lstrip("/"): entry for entry in entries if entry.is_file}
    return dict(sorted(by_name.items()))


def glob(folder: str, pattern: str) -> list[str]:
    """Return the relative names of the files under the folder that match, sorted. An unreadable folder is an error."""
    from fsspec.implementations.arrow import ArrowFSWrapper

    filesystem, inner = locate(folder)
    tree = ArrowFSWrapper(pafs.SubTreeFileSystem(inner, filesystem), skip_instance_cache=True)
    tree.walk = functools.partial(tree.walk, on_error="raise")  # given to `glob`, it would not reach subfolders
    return [name for name, entry in tree.glob(pattern, detail=True).items() if entry["type"] == "file"]


def open_input(path: str) -> pa.NativeFile:
    """Open the file for reading, as a seekable stream of its bytes without decompression."""
    filesystem, inner = locate(path)
    if isinstance(filesystem, s3.Bucket):
        return s3.download(filesystem, inner)
    return filesystem.open_input_file(inner)


@contextlib.contextmanager
def open_output(path: str) -> Iterator[pa.NativeFile]:
    """Yield a stream for writing. The file appears complete when the block ends, or not at all."""
    filesystem, inner = locate(path)
    write_atomically = s3.upload if isinstance(filesystem, s3.Bucket) else _write_then_rename
    try:
        with write_atomically(filesystem, inner) as stream:
            yield stream
    except OSError as error:
        cause = str(error)
        if error.errno and not is_remote(path):  # without Arrow's wording around it
            cause = os.strerror(error.errno)
        message = f"Cannot write {path}: {cause}. Free some space or fix the permissions, then run again."
        if isinstance(error, ConnectionError):
            raise TransientError(message) from error
        raise RunError(message) from error


@contextlib.contextmanager
def _write_then_rename(filesystem: pafs.FileSystem, path: str) -> Iterator[pa.NativeFile]:
    """Yield a stream to a scratch file, which is renamed to `path` if the block succeeds and deleted if it fails."""
    scratch = f"{path}.{uuid.uuid4().hex}{_UNFINISHED}"
    try:
        if isinstance(filesystem, pafs.LocalFileSystem):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if entry_within(path):  # a cache holds texts, so its files are private from their first byte
                Path(scratch).touch(mode=0o600)
        with filesystem.open_output_stream(scratch, compression=None) as stream:
            yield stream
        filesystem.move(scratch, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.delete_file(scratch)
        raise


def read_bytes(path: str) -> bytes:
    with open_input(path) as stream:
        return stream.read()


def write_bytes(path: str, content: bytes) -> None:
    with open_output(path) as stream:
        stream.write(content)


def encoding_from_bom(head: bytes) -> str | None:
    """Return the encoding named by the byte-order mark at the start of `head`, or None if there is none."""
    return next((encoding for bom, encoding in _BOM_ENCODINGS.items() if head.startswith(bom)), None)


def require_known_format(version: int | str | bytes, path: str) -> None:
    """Raise UserError if the file's format version is newer than this ordray can read."""
    if int(version) > FORMAT_VERSION:
        raise UserError(f"{path} was written by a later ordray (format {int(version)}). Upgrade ordray.")


def read_json(path: str) -> Any:
    """Read a document that `write_json` wrote, in this version of ordray or an earlier one."""
    try:
        document = json.loads(read_bytes(path))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and run the command that wrote it again.") from None
    require_known_format(document.get("format_version", 0), path)
    return document


def write_json(path: str, document: Mapping[str, object]) -> None:
    """Write the document as JSON, with the key `format_version` added. Raise ValueError for NaN or infinity."""
    text = json.dumps({"format_version": FORMAT_VERSION, **document}, indent=2, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_table(path: str, columns: list[str] | None = None) -> pa.Table:
    with open_input(path) as stream:
        return parse_table(stream, path, columns)


def parse_table(stream: pa.NativeFile, path: str, columns: list[str] | None = None) -> pa.Table:
    """Parse a Parquet stream that `write_table` wrote. Raise DamagedFile, naming `path`, if it is corrupt."""
    try:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        metadata = file.schema_arrow.metadata or {}
        require_known_format(metadata.get(b"format_version", 0), path)
        return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowInvalid) as error:
        raise DamagedFile(
            f"{path} is damaged or cut short ({error}). Copy it again, or repeat its command with another output."
        ) from None


def read_stamp(path: str, key: str) -> str:
    """Return a value that `table_writer` put in a file's metadata, or "" if it is absent or the file is damaged."""
    with open_input(path) as stream, contextlib.suppress(pa.ArrowInvalid):
        metadata = pq.read_schema(stream).metadata or {}
        return metadata.get(key.encode(), b"").decode()
    return ""


def write_table(path: str, table: pa.Table) -> None:
    with table_writer(path, table.schema) as writer:
        writer.write_table(table)


@contextlib.contextmanager
def table_writer(path: str, schema: pa.Schema, **stamp: str) -> Iterator[pq.ParquetWriter]:
    """Yield an atomic Parquet writer with page checksums. `stamp` and the format version go in the file's metadata."""
    schema = schema.with_metadata({**stamp, "format_version": str(FORMAT_VERSION)})
    with open_output(path) as stream, pq.ParquetWriter(stream, schema, write_page_checksum=True) as writer:
        yield writer


def copy(source: str, target: str) -> None:
    with open_input(source) as reader, open_output(target) as writer:
        for chunk in iter(lambda: reader.read(_COPY_BYTES), b""):
            writer.write(chunk)


def remove(path: str) -> None:
    """Delete a file, if it is there."""
    filesystem, inner = locate(path)
    with contextlib.suppress(FileNotFoundError):
        filesystem.delete_file(inner)


def remove_files(folder: str, chosen: Callable[[str], object]) -> None:
    """Delete the files, finished or not, for whose relative name `chosen` is true; then the folders this empties."""
    names = [name for name in _all_files(folder) if chosen(_SCRATCH_SUFFIX.sub("", name))]
    for name in names:
        remove(f"{folder}/{name}")
    parents = {parent for name in names for parent in PurePosixPath(name).parents}
    for parent in sorted(parents, reverse=True):  # a folder comes after those within it
        _remove_if_empty("/".join([folder, *parent.parts]))


def _remove_if_empty(folder: str) -> None:
    filesystem, inner = locate(folder)
    with contextlib.suppress(OSError):
        if not is_remote(folder):
            os.rmdir(inner)
        elif not filesystem.get_file_info(pafs.FileSelector(inner)):
            filesystem.delete_dir(inner)


def user_cache() -> Path:
    """Return ordray's cache folder on this machine's own disk, by default `~/.cache/ordray`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ordray"


def mirror() -> Path:
    """Return the folder for this machine's own copies of remote files and converted models, which is private."""
    make_private(str(user_cache()))
    return user_cache() / MIRROR


def last_used_file(path: str) -> str:
    """Return the path of the empty marker file whose modification time is the last use of a cache or mirror entry."""
    if path.endswith((TEXTS, TABLES)):
        return f"{path}/.used"
    return f"{path}.used"


def on_this_node(path: str) -> str:
    """Return a local path for a file or folder. A remote one is copied to this node's disk, once for each version.

    The copy is called a mirror. A lock lets one of the node's processes make it while the others wait.
    """
    if not is_remote(path):
        return path
    if info(path).is_file:
        remote_files = {"": info(path)}  # `local / ""` is `local`, which is then a file and not a folder
    else:
        remote_files = files(path)

    # The mirror is named by the files' sizes and times, so changed files get a new one.
    versions = [(name, entry.size, entry.mtime_ns) for name, entry in remote_files.items()]
    version_hash = hashlib.sha256(json.dumps([path, versions]).encode()).hexdigest()[:16]
    local = mirror() / version_hash
    with FileLock(f"{local}.lock"):
        for name, entry in remote_files.items():
            local_file = str(local / name)
            if info(local_file).size != entry.size:  # not copied yet
                copy(f"{path}/{name}", local_file)
    write_bytes(last_used_file(str(local)), b"")  # its time tells `ordray cache` when the mirror was last used
    return str(local)
