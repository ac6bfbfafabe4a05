"""Opening the files of a `data` section, and recognising the schema of each."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ordray import storage
from ordray.config.data import Data, listed
from ordray.data.example import crowd
from ordray.data.files import finding
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.options import ReadOptions
from ordray.data.records.gathering import gathered
from ordray.data.rows import Row, Rows
from ordray.data.schema.columns.clues import SAMPLE_ROWS, Sample
from ordray.data.schema.columns.label_rules import LabelReader, LabelRules
from ordray.data.schema.columns.roles import Columns
from ordray.data.schema.exports import answers
from ordray.data.schema.file_schema import FileSchema, has_judge_columns
from ordray.data.schema.recognition import recognise, recognise_votes, tool_of
from ordray.errors import BadRow, UserError


class File:
    """An opened file with its schema, and what reading it has seen so far: its labels and its row count."""

    def __init__(self, source: DataSource, schema: FileSchema) -> None:
        self.source, self.schema, self.label_reader = source, schema, LabelReader(schema.labels)
        self.row_count = 0

    def rows(self) -> Rows:
        """Return the numbered rows, with nested values lifted and the rows of one ranking gathered into one row."""
        keys = self.schema.ranking_columns
        return gathered(self._rows, self.schema.roles, keys) if keys else self._rows()

    def readable_rows(self) -> Iterator[Row]:
        """Return the rows without their numbers, leaving out any that could not be parsed."""
        return (row for _, row in self.rows() if isinstance(row, dict))

    def _rows(self) -> Rows:
        """Yield the numbered rows with nested values lifted, and set `row_count` after the last."""
        count = 0
        for count, (number, row) in enumerate(self.source.rows(), 1):  # noqa: B007
            yield number, self.schema.columns.lifted(row, self.schema.fields) if isinstance(row, dict) else row
        self.row_count = count


def open_files(data: Data, options: ReadOptions, scratch: ExitStack) -> tuple[list[File], list[File]]:
    """Return the files that list the pairs, and the files of votes on those pairs.

    If `data` names only files of votes, they are returned as the first list. `scratch` owns any temporary files.
    """
    paths, votes = listed(data.path), listed(data.votes)
    if not paths and not votes:
        raise UserError("There is no data to read. Set data.path to a file, folder, hub data set, or `example`.")
    hints = Hints(
        Columns(data.vote_columns, "data.vote_columns", data.rater_columns).is_column,
        data.encoding,
        data.vote_sheet,
        "data.vote_sheet",
        options.data_among,
        separator=data.separator,
    )

    def sampled_votes(paths: list[str]) -> list[tuple[DataSource, Sample]]:
        opened = finding.listed_sources(paths, data.model_copy(update={"hub_split": None}), hints, scratch)
        return [(source, _sample(source, options)) for source in opened]

    vote_samples = sampled_votes(votes)
    if all(has_judge_columns(sample.rows[0]) for _, sample in vote_samples):  # judges add to a folder's own votes file
        found_beside = (finding.find_votes_file(path, options.data_among) for path in paths if path != "example")
        beside = [path for path in found_beside if path and storage.absolute(path) not in map(storage.absolute, votes)]
        vote_samples, votes = sampled_votes(beside) + vote_samples, beside + votes
    by_people = not all(has_judge_columns(sample.rows[0]) for _, sample in vote_samples)

    if data.path == "example":
        sources = [DataSource("example", "built-in", lambda: enumerate(crowd.rows(), 1))]
    else:
        is_column = Columns(data.columns, "data.columns", () if by_people else data.rater_columns).is_column
        extra = {"sheet": data.sheet, "sheet_key": "data.sheet", "has_header": data.header, "rows": data.rows}
        sources = finding.listed_sources(paths, data, replace(hints, is_column=is_column, **extra), scratch, votes)  # type: ignore[arg-type]
    settings = data.model_copy(update={"votes": votes if by_people else []})
    files = [File(source, _schema(source, settings, options)) for source in sources]
    if len({file.schema.layout is None for file in files}) > 1:
        name = next(file.source.name for file in files if file.schema.layout is None)
        raise UserError(f"{name} has votes and no responses, unlike the other files. Give it as data.votes.")

    labels = LabelRules.of(data).with_sides_of([file.schema.labels for file in files])
    vote_files = [File(source, recognise_votes(sample, data, options, labels)) for source, sample in vote_samples]
    return (files, vote_files) if paths else (vote_files, [])


def _schema(source: DataSource, data: Data, options: ReadOptions) -> FileSchema:
    """Recognise a file's schema from its first rows.

    If each rater or response has its own column, later JSON rows may add columns, so the whole file is scanned.
    """
    schema = recognise(sample := _sample(source, options), data, options)
    has_many_columns = schema.rater_columns or (schema.layout and "responses" in schema.layout.reads)
    if not (has_many_columns and source.format.startswith("json")):
        return schema
    names, later = set(schema.names), []
    for _, row in itertools.islice(source.rows(), SAMPLE_ROWS, None):
        if isinstance(row, dict) and not row.keys() <= names:
            names |= row.keys()
            later.append(row)
    return recognise(replace(sample, rows=sample.rows + later), data, options) if later else schema


def _sample(source: DataSource, options: ReadOptions) -> Sample:
    """Read a file's first rows into a `Sample`. Raise UserError if none of them can be read."""
    head = list(itertools.islice(source.rows(), SAMPLE_ROWS))
    if not (rows := [row for _, row in head if isinstance(row, dict) and row]):
        if head and isinstance(fault := head[0][1], BadRow):
            raise UserError(f"{source.place(head[0][0])}: {fault}. Mend the file; none of its first rows can be read.")
        raise UserError(f"{source.name} has no rows. Check the path, or export the file again.")
    answered: list[Row] = []
    if tool := tool_of(rows):
        valid = (row for _, row in source.rows() if isinstance(row, dict))
        answered = list(itertools.islice((row for row in valid if answers.in_row(tool, tool.fields(row))), SAMPLE_ROWS))
    return Sample(source.name, source.format, source.stamp, rows, answered)
