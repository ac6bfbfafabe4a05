"""Telling the files that ordray wrote from a user's, which it never writes over, and from data."""

import functools
import json
import re

from ordray import storage
from ordray.errors import UserError
from ordray.pairs.schema import TEXT_RULES
from ordray.runs.folder import WRITTEN_BY, File, Folder
from ordray.runs.results import Record
from ordray.training.recovery import checkpoint_files

_RESULTS = (File.METRICS, File.SUMMARY, File.SCORES, File.LABELS, File.PREDICTIONS, File.MODEL)
_LATER = (File.AUDIT, File.RESPONSES, File.GENERATIONS, File.VOTES)
"""The first release left these names free, so a user's file may have one unless this command writes it."""
_ANY_COMMANDS = frozenset(file for files in WRITTEN_BY.values() for file in files)
_CACHED = re.compile(
    r"(^|/)((texts|tables)/[0-9a-f]{24}\.parquet$|(tokens/|verdicts/|models/|scores/[\w-]+-)[0-9a-f]{16}/)"
)


def read_record(folder: Folder) -> Record | None:
    """None if there is no run.json, or it is another tool's."""
    return storage.read_json(folder / File.RECORD) if _is_own_json(folder / File.RECORD, "command") else None


def holds_results(folder: Folder) -> bool:
    """An attempt that failed before it made anything does not hold the folder against a mended config."""
    unfinished = [*storage.files(folder / File.TRIALS), *storage.files(folder / File.CHECKPOINTS)]
    return any(map(folder.has, (*_RESULTS, *own_files(folder).intersection(_LATER)))) or any(
        name.endswith((File.METRICS, checkpoint_files.MANIFEST)) for name in unfinished
    )


def text_rules_of(folder: Folder) -> int:
    """The version of the rules for texts, tokens and splits that the folder began with, so that it never mixes two."""
    record = read_record(folder)
    return record.get("text_rules", 1) if record is not None and holds_results(folder) else TEXT_RULES


def recorded_revisions(folder: Folder) -> dict[str, str]:
    record = read_record(folder)
    return record["models"] if record is not None and holds_results(folder) else {}


def is_own_simulation(path: str) -> bool:
    return _is_own_json(path, "carpenter")


def _is_own_json(path: str, key: str) -> bool:
    """Whether the file has a format version, and a key that ordray's file of that name has."""
    if not storage.info(path).is_file:
        return False
    with storage.explaining_failure(path):
        content = storage.read_bytes(path)
    try:
        document = json.loads(content)
    except ValueError:
        return False
    return isinstance(document, dict) and isinstance(document.get("format_version"), int) and key in document


def commands_of(record: Record) -> list[str]:
    """Those that have written to its folder. The first release named one, and let these two write beside it."""
    return record.get("commands", [record["command"], "score", "label"])


def own_files(folder: Folder) -> frozenset[File]:
    record = read_record(folder)
    if record is None or "ordray" not in record.get("versions", ()):
        return frozenset()
    return frozenset(file for command in commands_of(record) for file in WRITTEN_BY.get(command, ()))


def refuse_foreign(folder: Folder, command: str) -> None:
    """A new output may hold no file that any command writes, since some of them are taken for results."""
    if storage.info(folder.path).is_file:
        raise UserError(f"output is {folder}, which is a file. Give a folder.")
    own = own_files(folder)
    for file in sorted((WRITTEN_BY[command] if own else _ANY_COMMANDS) - own):
        if folder.has(file) and (file not in _LATER or file in WRITTEN_BY[command]):
            raise would_write_over(folder, file)
    if not own and storage.info(folder / File.LOCK).size:
        raise would_write_over(folder, File.LOCK)


def would_write_over(folder: Folder, file: File) -> UserError:
    return UserError(f"{folder} holds a {file} that ordray would write over. Choose another output.")


def data_among(root: str, names: list[str]) -> list[str]:
    """The names without those in an output or a cache, unless there are no others: labels.parquet can be data."""
    own_in = functools.cache(lambda parent: own_files(Folder(f"{root}{parent}".rstrip("/") or ".")))

    def is_own(name: str) -> bool:
        parts = name.split("/")
        if parts[-1] == File.SIMULATION:
            return is_own_simulation(root + name)
        return bool(_CACHED.search(name)) or any(
            part in _ANY_COMMANDS and part in own_in("/".join(parts[:depth])) for depth, part in enumerate(parts)
        )

    return [name for name in names if not is_own(name)] or names
