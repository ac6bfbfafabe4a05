"""Opening the files of a `data` section: each is sampled, and gets its schema from that sample."""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from ordray import storage
from ordray.config.data import Data, listed
from ordray.data.example import crowd
from ordray.data.files import finding
from ordray.data.files.data_source import DataSource, Hints
from ordray.data.files.formats import open_source
from ordray.data.options import ReadOptions
from ordray.data.records.file import File
from ordray.data.records.identity import repeats_an_id
from ordray.data.rows import Row
from ordray.data.schema.catalogue import tool_of
from ordray.data.schema.columns.clues import SAMPLE_ROWS, Sample
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.roles import Columns, has_judge_columns
from ordray.data.schema.columns.tool import Tool
from ordray.data.schema.recognition import recognise, recognise_votes
from ordray.errors import BadRow, UserError


class Opened(NamedTuple):
    files: list[File]
    """The files that list the pairs. If `data` names only files of votes, it is those."""
    vote_files: list[File]
    """The files of votes on those pairs."""


class _Sampled(NamedTuple):
    source: DataSource
    sample: Sample


def open_files(data: Data, options: ReadOptions, scratch: ExitStack) -> Opened:
    """Return the files of pairs and of votes that `data` names, each with the schema that its first rows show.

    Votes are by people or by judges, which are models run by `ordray judge`. `scratch` owns any temporary files.
    """
    paths = listed(data.path)
    vote_paths = listed(data.votes)
    if not paths and not vote_paths:
        raise UserError("There is no data to read. Set data.path to a file, folder, hub data set, or `example`.")

    # If `data.votes` is empty or names only judges' files, a `votes.*` file in the pairs' folder is read as well.
    vote_samples = _sample_votes(vote_paths, data, options, scratch)
    if _are_all_by_judges(vote_samples):
        paths_beside = _votes_beside(paths, options, without=vote_paths)
        vote_samples = _sample_votes(paths_beside, data, options, scratch) + vote_samples
        vote_paths = paths_beside + vote_paths

    # With `data.votes` set, the pairs must have an id column. Judges' votes need none, so alone they do not set it.
    votes_needing_ids = [] if _are_all_by_judges(vote_samples) else vote_paths
    data_for_pairs = data.model_copy(update={"votes": votes_needing_ids})
    files = _open_pair_files(data_for_pairs, options, scratch, without=vote_paths)

    without_texts = [file for file in files if file.schema.layout is None]
    if 0 < len(without_texts) < len(files):
        name = without_texts[0].source.name
        raise UserError(f"{name} has votes and no responses, unlike the other files. Give it as data.votes.")

    # A vote may call the sides by the names that the files of pairs give them.
    label_rules = LabelRules.of(data).with_sides_of([file.schema.labels for file in files])
    vote_files = [File(source, recognise_votes(sample, data, options, label_rules)) for source, sample in vote_samples]
    if not paths:  # the votes are all the data, so their ids make the pairs
        return Opened(files=vote_files, vote_files=[])
    return Opened(files, vote_files)


def _are_all_by_judges(votes: list[_Sampled]) -> bool:
    return all(has_judge_columns(sample.rows[0]) for _, sample in votes)


def _votes_beside(paths: list[str], options: ReadOptions, without: list[str]) -> list[str]:
    """Return the `votes.*` file of each folder among `paths`, unless it is one of `without`."""
    found = (finding.find_votes_file(path, options.data_among) for path in paths if path != "example")
    return [path for path in found if path and storage.absolute(path) not in map(storage.absolute, without)]


def _sample_votes(paths: list[str], data: Data, options: ReadOptions, scratch: ExitStack) -> list[_Sampled]:
    """Open each file of votes once, for its first rows.

    `data.hub_split` is the split of the pairs, so it does not apply here. `scratch` owns any downloads.
    """
    columns = Columns(data.vote_columns, key="data.vote_columns", raters=data.rater_columns)
    hints = Hints(
        is_column=columns.is_column,  # finds the header row, which may be below a title
        encoding=data.encoding,
        sheet=data.vote_sheet,
        sheet_key="data.vote_sheet",  # the setting that error messages name
        separator=data.separator,
    )
    without_split = data.model_copy(update={"hub_split": None})
    sampled = []
    pick_data_files = options.data_among  # from among a folder's files
    for found in finding.find_files(paths, without_split, pick_data_files, scratch):
        with open_source(found, hints) as source:
            sampled.append(_Sampled(source, _sample(source)))
    finding.require_listed_once(source for source, _ in sampled)
    return sampled


def _open_pair_files(data: Data, options: ReadOptions, scratch: ExitStack, without: list[str]) -> list[File]:
    """Open each file of `data.path` once, for its schema. A folder or glob leaves out the files in `without`."""
    if data.path == "example":
        example = DataSource(name="example", format="built-in", rows=lambda: enumerate(crowd.rows(), start=1))
        return [_with_schema(example, data, options)]

    rater_columns = () if data.votes else data.rater_columns  # if there is a file of votes, they are its columns
    columns = Columns(data.columns, key="data.columns", raters=rater_columns)
    hints = Hints(
        is_column=columns.is_column,  # finds the header row, which may be below a title
        encoding=data.encoding,
        sheet=data.sheet,
        has_header=data.header,
        separator=data.separator,
        rows=data.rows,  # where the list of rows is in a JSON object
    )
    files = []
    pick_data_files = options.data_among  # from among a folder's files
    for found in finding.find_files(listed(data.path), data, pick_data_files, scratch, without):
        with open_source(found, hints) as source:
            files.append(_with_schema(source, data, options))
    finding.require_listed_once(file.source for file in files)
    return files


def _with_schema(source: DataSource, data: Data, options: ReadOptions) -> File:
    """Return the source with the schema that its first rows show.

    If each rater or response has its own column, later JSON rows may add columns, so the whole file is scanned.
    """
    sample = _sample(source)
    schema = recognise(sample, data, options)
    has_many_columns = schema.rater_columns or (schema.layout and "responses" in schema.layout.reads)
    if has_many_columns and source.format.startswith("json"):
        later = _later_rows_with_new_columns(source, schema.names)
        if later:
            schema = recognise(replace(sample, rows=sample.rows + later), data, options)
    file = File(source, schema)
    file.sample_repeats_an_id = repeats_an_id(file, sample.rows)
    return file


def _later_rows_with_new_columns(source: DataSource, names: Iterable[str]) -> list[Row]:
    """Return the rows after the sample that are the first to have some column which is not among `names`."""
    seen = set(names)
    later = []
    for _, row in itertools.islice(source.rows(), SAMPLE_ROWS, None):
        if isinstance(row, dict) and not row.keys() <= seen:
            seen |= row.keys()
            later.append(row)
    return later


def _sample(source: DataSource) -> Sample:
    """Read a file's first rows into a `Sample`. Raise UserError if none of them can be read."""
    head = list(itertools.islice(source.rows(), SAMPLE_ROWS))
    rows = [row for _, row in head if isinstance(row, dict) and row]
    if rows:
        return Sample(source.name, source.format, source.stamp, rows, _answered_rows(source, tool_of(rows)))
    if head:
        number, first = head[0]
        if isinstance(first, BadRow):
            raise UserError(f"{source.place(number)}: {first}. Mend the file; none of its first rows can be read.")
    raise UserError(f"{source.name} has no rows. Check the path, or export the file again.")


def _answered_rows(source: DataSource, tool: Tool | None) -> list[Row]:
    """Return the first rows that a rater has answered, which in a tool's export may come after many others."""
    if tool is None:
        return []
    answered = (row for _, row in source.rows() if isinstance(row, dict) and tool.readable_answers(tool.fields(row)))
    return list(itertools.islice(answered, SAMPLE_ROWS))
