"""Resolution of a path to DataSources. A file's format is detected from its content, not from its name."""

import dataclasses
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

from ordray import storage
from ordray.config.data import Data
from ordray.data.files import csv, json, parquet, xlsx
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.text import text_file
from ordray.data.options import DataFilter
from ordray.data.types import split_index
from ordray.errors import UserError, redact, suggestion

_DATA_FILE = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet|pq|arrow|feather|xlsx|xlsm)(\.(gz|bz2|zst))?$", re.I)
_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*){1,2}(@[\w./-]+)?")
_HELD_OUT = re.compile(r"(^|/)(test|validation|valid|val|dev)(_prefs)?([./]|-\d)", re.I)
_USUAL_SPLITS = ("train_prefs", "train", "filtered")


def sources(path: str, data: Data, hints: Hints, scratch: ExitStack, without: Sequence[str] = ()) -> list[DataSource]:
    """Return a DataSource for each file that `path` names: a file, folder, glob, URL or hub data set.

    A folder or glob leaves out the files in `without`. Downloads last until `scratch` is closed.
    """
    if path.startswith(("http://", "https://")):
        return [_open_file(_download(path, scratch), redact(path), hints)]
    with storage.explaining_failure(path):
        if storage.info(path).is_file:
            return [_open_file(path, redact(path), hints)]
        if storage.exists(path):
            root, names = _folder_files(path.rstrip("/"), data.hub_split)
        elif glob.has_magic(path):
            root, names = _glob_files(path)
        elif _is_hub_name(path):
            return [source(path, data.hub_config, data.hub_split)]
        else:
            raise UserError(f"Cannot read {redact(path)}: no such file or folder. {_missing_path_hint(path)}")
        if glob.has_magic(path.rpartition("/")[2]) or not glob.has_magic(path):  # `*/labels.parquet` is not filtered
            names = hints.data_among(root, names)
        names = [name for name in names if storage.absolute(root + name) not in map(storage.absolute, without)]
        if not names:
            raise UserError(f"{redact(path)} has no JSONL, JSON, Parquet, CSV, TSV or xlsx file. Check the path.")
        splits = list(map(_split_from_name, names))
        return [
            dataclasses.replace(_open_file(root + name, redact(root + name), hints), split=0 if all(splits) else split)
            for name, split in zip(names, splits, strict=True)
        ]


def listed_sources(
    paths: list[str], data: Data, hints: Hints, scratch: ExitStack, without: Sequence[str] = ()
) -> list[DataSource]:
    """Return the DataSources of all `paths`. Raise UserError if a file is listed twice.

    As in a folder, a file that is named like a held-out split is assigned to it, unless all the files are.
    """
    opened = [source for path in paths for source in sources(path, data, hints, scratch, without)]
    names = [source.name if storage.is_remote(source.name) else storage.absolute(source.name) for source in opened]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{repeated[0]} is listed twice, so that its votes would count twice. List it once.")
    splits = [source.split or _split_from_name(source.name.rpartition("/")[2]) for source in opened]
    if len(paths) == 1 or all(splits):
        return opened
    return [dataclasses.replace(source, split=split) for source, split in zip(opened, splits, strict=True)]


def _split_from_name(name: str) -> int:
    """Return the index into SPLITS that a file name such as `test.jsonl` implies, or 0 (train)."""
    return split_index(match[2]) if (match := _HELD_OUT.search(name)) else 0


def find_votes_file(path: str, data_among: DataFilter) -> str | None:
    """Return the path of the one `votes.*` file in the folder `path`, if it holds other data too; else None."""
    if path.startswith(("http://", "https://")):
        return None
    with storage.explaining_failure(path):
        names = _data_files(path) if storage.exists(path) and not storage.info(path).is_file else []
        names = data_among(f"{path.rstrip('/')}/", names)
    votes = [name for name in names if name.lower().startswith("votes.")]
    return f"{path.rstrip('/')}/{votes[0]}" if len(votes) == 1 and len(names) > 1 else None


def _open_file(path: str, name: str, hints: Hints) -> DataSource:
    """Open one file with the reader for its format. Raise UserError if it is empty or is plainly not data."""
    with storage.open_input(path) as stream:
        magic = stream.read(8)
    if magic.startswith(b"PAR1"):
        return parquet.source(path, name, "parquet")
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return parquet.source(path, name, "arrow")
    if magic.startswith(b"PK\x03\x04"):
        return xlsx.source(path, name, hints)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{name} is an old or password-protected Excel file. Save it as plain xlsx or CSV.")
    file = text_file(path, name, hints.encoding)
    if not file.head.strip():
        raise UserError(f"{name} is empty. Check the path, or export the file again.")
    if file.head.startswith("version https://git-lfs"):
        raise UserError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if file.head.lstrip().lower().startswith(("<!doctype html", "<html")):
        raise UserError(f"{name} is a web page, not data. Use the address of the raw file, or download it first.")
    return (json if json.looks_like_json(file) else csv).source(file, hints)


def _folder_files(path: str, split: str | None) -> tuple[str, list[str]]:
    """Return the folder that holds the data (of `split`, if given), ending in a slash, and its data files."""
    if storage.exists(index := f"{path}/dataset_dict.json"):
        path = f"{path}/{choose_split(storage.read_json(index).get('splits', []), split, path)}"
    elif split is not None and not storage.exists(f"{path}/state.json"):
        named = re.compile(rf"(^|/){re.escape(split)}([./]|-\d)")
        if names := list(filter(named.search, _data_files(path))):
            return f"{path}/", names
        raise UserError(f"{path} has no file named after the split {split}. Change or remove data.hub_split.")
    return f"{path}/", _data_files(path)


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
    if not storage.is_remote(path) and os.path.isdir(parent := storage.absolute(folder or ".")):
        for similar in difflib.get_close_matches(name, os.listdir(parent), n=1):
            return f"Did you mean {os.path.join(folder, similar)}?"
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


def source(name: str, config: str | None, split: str | None) -> DataSource:
    """Load one split of the hub data set `owner/name[/folder][@revision]` as a DataSource."""
    import datasets

    try:
        path, _, revision = name.partition("@")
        owner, repository, *folder = path.split("/")
        options = {"data_dir": "".join(folder) or None, "revision": revision or None}
        splits = datasets.load_dataset(f"{owner}/{repository}", config, **options)
    except Exception as error:  # the hub's client, its HTTP library and each file format raise their own kinds
        reason = redact(" ".join(str(error).split()))[:400].rstrip(".")
        raise UserError(
            f"There is no such file as {name}, and it cannot be loaded from the hub: {reason}. "
            "Check data.path and data.hub_config; a private data set needs HF_TOKEN."
        ) from None
    split = choose_split(splits, split, name)
    table = splits[split].with_format("arrow")
    return DataSource(f"{name} ({split})", "hub", lambda: parquet.rows(table.iter(parquet.BATCH_ROWS)))


def choose_split(splits: Iterable[str], requested: str | None, name: str) -> str:
    """Return the requested split, else the only one, else the usual training split. Raise UserError if none is."""
    splits = list(map(str, splits))
    if requested is not None:
        if requested not in splits:
            raise UserError(f"{name} has no split {requested} (data.hub_split). {suggestion(requested, splits)}")
        return requested
    if defaults := splits if len(splits) == 1 else [split for split in _USUAL_SPLITS if split in splits]:
        return defaults[0]
    raise UserError(f"{name} has several splits ({', '.join(splits)}). Choose one with data.hub_split.")
