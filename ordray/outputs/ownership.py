"""Telling ordray's files from a user's, so that it neither overwrites a user's file nor reads its own as data."""

import functools
import json

from ordray import storage
from ordray.cache_layout import entry_within
from ordray.errors import UserError
from ordray.evaluation.sweep_results import is_finished
from ordray.outputs import migrate
from ordray.outputs.folder import WRITTEN_BY, File, Folder
from ordray.outputs.record import Record
from ordray.training.recovery import checkpoint_files

_RESULTS = (File.METRICS, File.SCORES, File.LABELS, File.PREDICTIONS, File.MODEL)
_COMMON_NAMES = (File.AUDIT, File.RESPONSES, File.GENERATIONS, File.VOTES, File.SUSPECTS, File.CHECK, File.EDITS)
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
    results = [*_RESULTS, *own_files(folder).intersection(_COMMON_NAMES)]
    if any(folder.has(file) for file in results):
        return True
    if folder.has(File.SUMMARY) and is_finished(storage.read_json(folder / File.SUMMARY)):
        return True
    partial_work = [*storage.files(folder / File.TRIALS), *storage.files(folder / File.CHECKPOINTS)]
    return any(name.endswith((File.METRICS, checkpoint_files.MANIFEST)) for name in partial_work)


def record_of_results(folder: Folder) -> Record | None:
    """Return the folder's record if it holds results, to which later work there must keep."""
    record = read_record(folder)
    if record is None or not holds_results(folder):
        return None
    return record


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
    files: set[File] = set()
    for command in record["commands"]:
        files.update(WRITTEN_BY.get(command, ()))
    return frozenset(files)


def refuse_foreign(folder: Folder, command: str) -> None:
    """Raise UserError if the folder has a file that ordray did not write and that the command would overwrite.

    If ordray has not yet written to the folder, the names of other commands' files are refused too, since such a file
    would be taken for a result. The exceptions are names that a user's data may well have.
    """
    if storage.info(folder.path).is_file:
        raise UserError(f"output is {folder}, which is a file. Give a folder.")
    own = own_files(folder)
    is_new_output = not own
    must_be_absent = WRITTEN_BY[command] - own
    if is_new_output:
        must_be_absent |= _ALL_FILES.difference(_COMMON_NAMES)
    for file in sorted(must_be_absent):
        if folder.has(file):
            raise overwrite_error(folder, file)
    if is_new_output and storage.info(folder / File.LOCK).size:  # ordray's own lock file is empty
        raise overwrite_error(folder, File.LOCK)


def overwrite_error(folder: Folder, file: File) -> UserError:
    return UserError(f"{folder} holds a {file} that ordray would write over. Choose another output.")


def data_among(root: str, names: list[str]) -> list[str]:
    """Return the file names under `root` without ordray's own outputs and cache entries.

    If that leaves none, return all the names: an output such as labels.parquet can itself be data.
    """

    @functools.cache
    def own_files_in(subfolder: str) -> frozenset[File]:
        path = f"{root}{subfolder}".rstrip("/")
        return own_files(Folder(path or "."))

    def is_own(name: str) -> bool:
        parts = name.split("/")
        if parts[-1] == File.SIMULATION:
            return is_own_simulation(root + name)
        is_in_a_cache = bool(entry_within(name))
        if is_in_a_cache:
            return True
        # Any folder on the way may be an output, which owns a file such as metrics.json or all of a folder like model/.
        for depth, part in enumerate(parts):
            parent = "/".join(parts[:depth])
            if part in _ALL_FILES and part in own_files_in(parent):  # the first test spares most reads of a run.json
                return True
        return False

    users_names = [name for name in names if not is_own(name)]
    return users_names or names
