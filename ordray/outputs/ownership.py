"""Telling ordray's files from a user's, so that it neither overwrites a user's file nor reads its own as data."""

import functools
import json

from ordray import storage
from ordray.cache_layout import entry_within
from ordray.errors import UserError
from ordray.outputs import migrate
from ordray.outputs.folder import WRITTEN_BY, File, Folder
from ordray.outputs.record import Record
from ordray.training.recovery import checkpoint_files

_RESULTS = (File.METRICS, File.SUMMARY, File.SCORES, File.LABELS, File.PREDICTIONS, File.MODEL)
_PLAIN_NAMES = (File.AUDIT, File.RESPONSES, File.GENERATIONS, File.VOTES, File.SUSPECTS, File.CHECK, File.EDITS)
"""Result files whose names a user's own data may well have. Only the command that writes one objects to it."""
_ALL_FILES = frozenset(file for files in WRITTEN_BY.values() for file in files)


def read_record(folder: Folder) -> Record | None:
    """Return the folder's run.json, or None if there is none or another tool wrote it."""
    if not _is_own_json(folder / File.RECORD, "command"):
        return None
    return migrate.record(storage.read_json(folder / File.RECORD))


def holds_results(folder: Folder) -> bool:
    """Return whether the folder has results, a finished trial or a checkpoint.

    An attempt that failed before it made any of these does not block a rerun with a corrected config.
    """
    unfinished = [*storage.files(folder / File.TRIALS), *storage.files(folder / File.CHECKPOINTS)]
    return any(map(folder.has, (*_RESULTS, *own_files(folder).intersection(_PLAIN_NAMES)))) or any(
        name.endswith((File.METRICS, checkpoint_files.MANIFEST)) for name in unfinished
    )


def record_of_results(folder: Folder) -> Record | None:
    """Return the folder's record if it holds results, to which later work there must keep."""
    record = read_record(folder)
    return record if record is not None and holds_results(folder) else None


def is_own_simulation(path: str) -> bool:
    """Return whether the file is a simulation.json that ordray wrote."""
    return _is_own_json(path, "carpenter")


def _is_own_json(path: str, key: str) -> bool:
    """Return whether ordray wrote this JSON file, judged by its having a `format_version` and the given key."""
    if not storage.info(path).is_file:
        return False
    with storage.explaining_failure(path):
        content = storage.read_bytes(path)
    try:
        document = json.loads(content)
    except ValueError:
        return False
    return isinstance(document, dict) and isinstance(document.get("format_version"), int) and key in document


def own_files(folder: Folder) -> frozenset[File]:
    """Return the names that ordray may have written in this folder, according to its run.json."""
    record = read_record(folder)
    if record is None or "ordray" not in record.get("versions", ()):
        return frozenset()
    return frozenset(file for command in record["commands"] for file in WRITTEN_BY.get(command, ()))


def refuse_foreign(folder: Folder, command: str) -> None:
    """Raise UserError if the folder has a file that ordray did not write and that the command would overwrite.

    A new output may not hold other commands' files either, since some of those would be taken for results.
    """
    if storage.info(folder.path).is_file:
        raise UserError(f"output is {folder}, which is a file. Give a folder.")
    own = own_files(folder)
    for file in sorted((WRITTEN_BY[command] if own else _ALL_FILES) - own):
        if folder.has(file) and (file not in _PLAIN_NAMES or file in WRITTEN_BY[command]):
            raise overwrite_error(folder, file)
    if not own and storage.info(folder / File.LOCK).size:
        raise overwrite_error(folder, File.LOCK)


def overwrite_error(folder: Folder, file: File) -> UserError:
    return UserError(f"{folder} holds a {file} that ordray would write over. Choose another output.")


def data_among(root: str, names: list[str]) -> list[str]:
    """Return the file names under `root` without ordray's own outputs and cache entries.

    If that leaves none, return all the names: an output such as labels.parquet can itself be data.
    """
    own_files_in = functools.cache(lambda parent: own_files(Folder(f"{root}{parent}".rstrip("/") or ".")))

    def is_own(name: str) -> bool:
        parts = name.split("/")
        if parts[-1] == File.SIMULATION:
            return is_own_simulation(root + name)
        return bool(entry_within(name)) or any(
            part in _ALL_FILES and part in own_files_in("/".join(parts[:depth])) for depth, part in enumerate(parts)
        )

    return [name for name in names if not is_own(name)] or names
