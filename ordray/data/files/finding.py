"""Finding the data that a path names: a file, a folder, a glob, a URL or a hub data set."""

import difflib
import glob
import http.client
import os
import re
import shutil
import tempfile
import urllib.request
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ordray import storage
from ordray.config.data import Data
from ordray.data.files import hub
from ordray.data.files.data_source import DataSource
from ordray.data.options import DataFilter
from ordray.data.types import split_index
from ordray.errors import UserError, redact

_DATA_FILE = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet|pq|arrow|feather|xlsx|xlsm)(\.(gz|bz2|zst))?$", re.I)
_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*){1,2}(@[\w./-]+)?")
_HELD_OUT = re.compile(r"(^|/)(test|validation|valid|val|dev)(_prefs)?([./]|-\d)", re.I)


@dataclass(frozen=True)
class Found:
    """A file that is yet to be opened, or a data set that was loaded from the hub."""

    path: str
    name: str
    """The name to show in messages, with secrets redacted."""
    listed_as: str
    """The user's path that led to it, which may be a folder or a glob."""
    split: int = 0
    """The split that its name implies, as an index into SPLITS."""
    from_hub: DataSource | None = None


def find_files(
    paths: list[str], data: Data, data_among: DataFilter, scratch: ExitStack, without: Sequence[str] = ()
) -> list[Found]:
    """Return the files that `paths` name, downloading any URL to a file that lasts until `scratch` is closed.

    In a folder or glob, the function `data_among` picks the data files, and the paths in `without` are left out. A file
    named like `test.jsonl` goes to that held-out split, unless all are named so: nothing would be left to train on.
    """
    files = []
    for path in paths:
        if path.startswith(("http://", "https://")):
            files.append(Found(_download(path, scratch), name=redact(path), listed_as=path))
            continue
        with storage.explaining_failure(path):
            files += _files_at(path, data, data_among, without)
    # So far, names were only compared within each path. Now compare them across paths. Split 0 is train.
    splits = [file.split or _split_from_name(file.name.rpartition("/")[2]) for file in files]
    all_are_held_out = all(splits)
    if len(paths) == 1 or all_are_held_out:
        return files
    return [replace(file, split=split) for file, split in zip(files, splits, strict=True)]


def _files_at(path: str, data: Data, data_among: DataFilter, without: Sequence[str]) -> list[Found]:
    """Return the data in one file, folder, glob or hub data set. Raise UserError if there is none.

    Of a folder's or a glob's files, `data_among` picks those that are data, and those in `without` are left out. One
    that is named like `test.jsonl` gets that split, where 0 is train.
    """
    if storage.info(path).is_file:
        return [Found(path, name=redact(path), listed_as=path)]
    if storage.exists(path):
        root, names = _folder_files(path.rstrip("/"), data.hub_split)
    elif glob.has_magic(path):
        root, names = _glob_files(path)
    elif _is_hub_name(path):
        loaded = hub.source(path, data.hub_config, data.hub_split)
        return [Found(path, name=loaded.name, listed_as=path, from_hub=loaded)]
    else:
        raise UserError(f"Cannot read {redact(path)}: no such file or folder. {_missing_path_hint(path)}")

    spells_out_file_name = glob.has_magic(path) and not glob.has_magic(path.rpartition("/")[2])  # */labels.parquet
    if not spells_out_file_name:
        names = data_among(root, names)
    left_out = set(map(storage.absolute, without))
    names = [name for name in names if storage.absolute(root + name) not in left_out]
    if not names:
        raise UserError(f"{redact(path)} has no JSONL, JSON, Parquet, CSV, TSV or xlsx file. Check the path.")

    splits = list(map(_split_from_name, names))
    if all(splits):  # holding out every file would leave nothing to train on
        splits = [0] * len(names)
    return [
        Found(root + name, name=redact(root + name), listed_as=path, split=split)
        for name, split in zip(names, splits, strict=True)
    ]


def require_listed_once(sources: Iterable[DataSource]) -> None:
    """Raise UserError if two of the sources are the same file."""
    names = [source.name if storage.is_remote(source.name) else storage.absolute(source.name) for source in sources]
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{name} is listed twice, so that its votes would count twice. List it once.")


def _split_from_name(name: str) -> int:
    """Return the index into SPLITS that a file name such as `test.jsonl` implies, or 0 (train)."""
    match = _HELD_OUT.search(name)
    return split_index(match[2]) if match else 0


def find_votes_file(path: str, data_among: DataFilter) -> str | None:
    """Return the path of the one `votes.*` file in the folder `path`, if it holds other data too; else None."""
    if path.startswith(("http://", "https://")):
        return None
    folder = f"{path.rstrip('/')}/"
    with storage.explaining_failure(path):
        if not storage.exists(path) or storage.info(path).is_file:
            return None
        names = data_among(folder, _data_files(path))
    votes = [name for name in names if name.lower().startswith("votes.")]
    if len(votes) == 1 and len(names) > 1:
        return folder + votes[0]
    return None


def _folder_files(path: str, split: str | None) -> tuple[str, list[str]]:
    """Return the folder that holds the data (of `split`, if given), ending in a slash, and its data files."""
    index = f"{path}/dataset_dict.json"
    if storage.exists(index):  # saved by the `datasets` library, with a folder for each split
        folder = f"{path}/{hub.choose_split(storage.read_json(index).get('splits', []), split, path)}"
        return f"{folder}/", _data_files(folder)
    if split is None or storage.exists(f"{path}/state.json"):  # the latter marks one split that `datasets` saved
        return f"{path}/", _data_files(path)
    named_after_split = re.compile(rf"(^|/){re.escape(split)}([./]|-\d)")
    names = list(filter(named_after_split.search, _data_files(path)))
    if not names:
        raise UserError(f"{path} has no file named after the split {split}. Change or remove data.hub_split.")
    return f"{path}/", names


def _data_files(folder: str) -> list[str]:
    return [name for name in storage.files(folder) if _DATA_FILE.search(name) and not _is_clutter(name)]


def _is_clutter(name: str) -> bool:
    """Return whether a path is hidden, a temporary file, or a cache or metadata file of the `datasets` library."""
    parts = name.split("/")
    is_cache = parts[-1].startswith("cache-") and name.endswith(".arrow")
    return is_cache or parts[-1] in _METADATA or any(part.startswith((".", "_", "~$")) for part in parts)


def _glob_files(pattern: str) -> tuple[str, list[str]]:
    """Return the folder before a glob's first wildcard, and the sorted files under it that match."""
    root = pattern[: re.split(r"[*?[]", pattern)[0].rfind("/") + 1]
    if re.search(r"[^/]\*\*|\*\*[^/]", pattern):
        raise UserError(f"In {redact(pattern)}, ** must stand alone between slashes, as in data/**/*.jsonl.")
    return root, [name for name in storage.glob(root or ".", pattern.removeprefix(root)) if not _is_clutter(name)]


def _is_hub_name(path: str) -> bool:
    """Return whether the path is `owner/name[/folder][@revision]`, and not like a file or under a local folder."""
    like_file = _DATA_FILE.search(path) or re.search(r"^[^@]*\.[a-z]{2,7}$", path)
    return bool(_HUB_NAME.fullmatch(path)) and not like_file and not os.path.isdir(path.split("/")[0])


def _missing_path_hint(path: str) -> str:
    """Return advice for a path that does not exist, naming a similar local file if there is one."""
    folder, name = os.path.split(path)
    if not storage.is_remote(path):
        parent = storage.absolute(folder or ".")
        neighbours = os.listdir(parent) if os.path.isdir(parent) else []
        similar = difflib.get_close_matches(name, neighbours, n=1)
        if similar:
            return f"Did you mean {os.path.join(folder, similar[0])}?"
    return "Check the path; a hub data set is written OWNER/NAME."


def _download(url: str, scratch: ExitStack) -> str:
    """Download `url` to a temporary file that lasts until `scratch` is closed, and return its path."""
    path = os.path.join(scratch.enter_context(tempfile.TemporaryDirectory(prefix="ordray-")), "download")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, open(path, "wb") as file:
            shutil.copyfileobj(response, file)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = "it is not a valid address" if isinstance(error, http.client.InvalidURL) else error
        raise UserError(redact(f"Cannot download {url} ({reason}). Check the address, or download it first.")) from None
    return path
