"""What tells one pair from another, where a file's ids or texts alone would mislead.

Both questions need a look at all the rows before the first is pooled, since a pair's texts are handed on under its
final id. They cost a pass only over the files that raise them.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ordray.data import cells
from ordray.data.records.file import File
from ordray.data.records.record import identify
from ordray.data.rows import Row, hash_of_cells
from ordray.data.schema.file_schema import FileSchema
from ordray.errors import BadRow, UserError


@dataclass(frozen=True)
class Naming:
    """How the pairs of some files get their ids."""

    per_vote_ids: list[File]
    """The files whose ids are ignored, since they number the votes and not the pairs."""
    alike: set[int]
    """The content hashes of pairs that differ only in text that is not read, which then goes into their ids."""


def choose_naming(files: list[File], *, may_ignore_ids: bool) -> Naming:
    """Decide how the pairs in `files` are told apart."""
    per_vote_ids = _with_per_vote_ids(files) if may_ignore_ids else []
    with_unused_text = []
    for file in files:
        layout = file.schema.layout
        is_named_by_texts = file in per_vote_ids or "id" not in file.schema.roles
        if layout and not layout.lists_generations and is_named_by_texts and file.schema.unused_text:
            with_unused_text.append(file)
    return Naming(per_vote_ids, _differing_only_in_unused_text(with_unused_text))


def repeats_an_id(file: File, first_rows: list[Row]) -> bool:
    """Return whether a file that may number its votes has an id twice in its first rows, and so does not."""
    if not _may_number_votes(file.schema) or file.schema.ranking_columns:
        return False
    rows = (file.schema.columns.lifted(row, file.schema.fields) for row in first_rows)
    ids = set()
    with contextlib.suppress(BadRow, UserError):  # raised again, in its turn, when the rows are read
        for _, id_cell, _ in _hashed_pairs(file, rows):
            name = cells.name(id_cell)
            if name in ids:
                return True
            ids.add(name)
    return False


def _may_number_votes(schema: FileSchema) -> bool:
    return schema.layout is not None and schema.has_row_per_vote and "id" in schema.roles


def _with_per_vote_ids(files: list[File]) -> list[File]:
    """Return the files whose ids number their votes and not their pairs: no id repeats, while texts do.

    That may show only in several files together, as when each rater has one.
    """
    candidates = [file for file in files if _may_number_votes(file.schema)]
    if len(candidates) > 1 and _ids_are_per_vote(candidates):
        return candidates
    return [file for file in candidates if _ids_are_per_vote([file])]


def _ids_are_per_vote(files: list[File]) -> bool:
    """Return whether texts repeat in these files while no id does. Reading stops at the first repeated id."""
    if any(file.sample_repeats_an_id for file in files):
        return False
    ids = set()
    contents = set()
    for file in files:
        for _, id_cell, content in _hashed_pairs(file, file.readable_rows()):
            name = cells.name(id_cell)
            if name in ids:
                return False
            ids.add(name)
            contents.add(content)
    return len(contents) < len(ids)


def _differing_only_in_unused_text(files: list[File]) -> set[int]:
    """Return the content hashes of the pairs that these files list more than once with different unused text."""
    first_unused_text: dict[int, int] = {}
    differing = set()
    for file in files:
        for row, _, content in _hashed_pairs(file, file.readable_rows()):
            unused_text = hash_of_cells(row, file.schema.unused_text)
            if first_unused_text.setdefault(content, unused_text) != unused_text:
                differing.add(content)
    return differing


def _hashed_pairs(file: File, rows: Iterable[Row]) -> Iterator[tuple[Row, Any, int]]:
    """Yield (row, id cell, hash of the texts) for each pair that these rows of the file list."""
    for row in rows:
        with contextlib.suppress(BadRow):  # reported when the rows are pooled
            for pair in file.reader.pairs(row):
                yield row, pair.get("id"), identify(file.reader.texts(pair)).content
