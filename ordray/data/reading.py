"""Reading a `data` section into `Pairs`. No text is kept in memory.

A row goes through four folders, and never back: `files/` turns bytes into rows, `schema/` decides from the first rows
how all are read, `records/` reads each row by that schema, and `pairs/` pools the records of the same pair.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from os.path import isdir

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray.config.data import Data, Reading, listed
from ordray.data.options import DEFAULT_OPTIONS, ReadOptions
from ordray.data.pairs import mixture
from ordray.data.pairs.account import describe
from ordray.data.pairs.assembly import assemble, max_pairs_mask
from ordray.data.pairs.intake import Intake
from ordray.data.pairs.pool import KeepTexts, Pool
from ordray.data.records.file import File
from ordray.data.records.identity import choose_naming
from ordray.data.records.idle_keys import keys_in_use, refuse_idle_keys
from ordray.data.records.opening import open_files
from ordray.data.records.responses import Response, responses_in
from ordray.data.schema.columns.label_rules import require_distinct_grades, unknown_direction
from ordray.data.types import Pairs
from ordray.errors import BadRow, UserError

_DATA_SETTING_PREFIX = re.compile(rf"(?<![\w./-])data\.(?=({'|'.join(Reading.model_fields)})\b)")
"""Matches the `data.` of a setting that each source has for itself, such as `data.columns`."""
_MANY_FILES_HINT = "A setting holds for every file of data.path. To read files in different ways, use data.sources."


def read_pairs(data: Data, keep_texts: KeepTexts | None = None, options: ReadOptions = DEFAULT_OPTIONS) -> Pairs:
    """Read the pairs that `data` names, with their labels and votes.

    `keep_texts` is handed tables of schema `TEXTS`, which together hold each pair once, in order. It may also see pairs
    that `max_pairs` then leaves out.
    """
    if data.sources:
        return _read_mixture(data, keep_texts, options)
    try:
        pairs, in_use = _read_source(data, keep_texts, options)
    except UserError as error:
        names_a_setting = _DATA_SETTING_PREFIX.search(str(error))
        if names_a_setting and _may_be_many_files(listed(data.path)):
            raise UserError(f"{error}\n{_MANY_FILES_HINT}") from None
        raise
    refuse_idle_keys(data, in_use)
    return pairs


def read_responses(data: Data, options: ReadOptions) -> Iterator[Response]:
    """Yield the responses in files of generations, in order. Bad rows, which `read_pairs` reports, are skipped."""
    with contextlib.ExitStack() as scratch:
        for file in open_files(data, replace(options, lists="each"), scratch).files:
            for number, row in file.rows():
                if isinstance(row, dict):
                    with contextlib.suppress(BadRow):
                        yield from responses_in(row, file.reader, file.source.place(number))


def _may_be_many_files(paths: list[str]) -> bool:
    return len(paths) > 1 or any("*" in path or isdir(path) for path in paths)


def _read_mixture(data: Data, keep_texts: KeepTexts | None, options: ReadOptions) -> Pairs:
    """Read each of `data.sources` with its own settings, and join them.

    `keep_texts` is a callback that stores the pairs' texts, a table at a time. An error that names a setting such as
    `data.columns` is reworded to name the source's own.
    """
    if data.path or data.votes:
        raise UserError("data.sources takes the place of data.path and data.votes. Give those within each source.")
    sources = {}
    in_use_anywhere = set()
    for name in data.sources:
        keep_source_texts = None
        if keep_texts:
            keep_source_texts = functools.partial(_keep_with_prefix, keep_texts, name)
        try:
            section = data.source_section(name)
            sources[name], in_use = _read_source(section, keep_source_texts, options)
            inherited = Reading.model_fields.keys() - data.sources[name].model_fields_set
            refuse_idle_keys(section, in_use | inherited)  # a key that it inherits may be meant for another source
        except UserError as error:
            message = _DATA_SETTING_PREFIX.sub(f"data.sources.{name}.", str(error))
            raise UserError(f"In data.sources.{name}: {message}") from None
        in_use_anywhere |= in_use
    refuse_idle_keys(data, in_use_anywhere)
    kept = max_pairs_mask(np.concatenate([pairs.unit for pairs in sources.values()]), data.max_pairs)
    return mixture.mix(sources, kept)


def _keep_with_prefix(keep_texts: KeepTexts, name: str, texts: pa.Table) -> None:
    """Pass the texts on to `keep_texts` with the source's name prefixed to their ids."""
    keep_texts(texts.set_column(0, "id", pc.binary_join_element_wise(name, texts["id"], "/")))


def _read_source(data: Data, keep_texts: KeepTexts | None, options: ReadOptions) -> tuple[Pairs, set[str]]:
    """Read the files of one source, or of a `data` section without sources. Return its pairs and `keys_in_use`.

    The `Intake` reads each file's rows into a `Pool`, which merges the rows of one pair. The pool holds no texts: it
    hands them to the callback `keep_texts` in batches.
    """
    with contextlib.ExitStack() as scratch:
        files, vote_files = open_files(data, options, scratch)
        # Decide what tells pairs apart. An id column that numbers votes, not pairs, is ignored in favour of the texts,
        # unless the user chose that column or a file of people's votes refers to it.
        may_ignore_ids = "id" not in data.columns and all(file.schema.is_judge_output for file in vote_files)
        naming = choose_naming(files, may_ignore_ids=may_ignore_ids)
        intake = Intake(Pool(keep_texts), naming, options.check, skip_bad_rows=data.bad_rows == "skip")
        for file in files:
            if file.schema.layout is None:  # the file has only votes, so each new id in it is a pair without texts
                intake.take_votes(file, new_pairs=True)
            else:
                intake.take_pairs(file)
        for file in vote_files:
            intake.take_votes(file, new_pairs=False)

    _require_unguessed_labels(files + vote_files)
    _require_some_pairs(intake, data)
    _require_prompt_settled(files, data)
    intake.pool.flush()
    pairs = assemble(intake, files, data)
    return replace(pairs, reading=describe(pairs, intake, files, vote_files)), keys_in_use(data, files, vote_files)


def _require_unguessed_labels(files: list[File]) -> None:
    """Raise UserError if the meaning of any file's labels was a guess. Files with the same columns share a scale."""
    by_columns: dict[frozenset[tuple[str, str]], list[File]] = {}
    for file in files:
        by_columns.setdefault(frozenset(file.schema.used.items()), []).append(file)
    for alike in by_columns.values():
        _require_distinct_grades(alike)
        _require_known_direction(alike)


def _require_distinct_grades(alike: list[File]) -> None:
    """Raise UserError if two grades, such as "better" and "much better", were read as one label in these files."""
    scale: dict[str, float] = {}
    for file in alike:
        scale |= file.reader.labels.scale
    name = alike[0].source.name
    if len(alike) > 1:
        name += ", with the files like it,"
    require_distinct_grades(scale, alike[0].schema.labels, name)


def _require_known_direction(alike: list[File]) -> None:
    """Raise UserError if a column of these files has no numbers but 0 and 1, and nothing says which stands for A."""
    with_fractions = {role for file in alike for role in file.reader.labels.roles_with_fractions}
    if with_fractions:  # known answers are written as the labels are
        with_fractions.add("gold")
    for file in alike:
        schema = file.schema
        guessed = file.reader.labels.roles_with_zero_or_one - with_fractions - schema.one_is_a_in
        if guessed:
            role = max(guessed)  # a vote or a label, before a known answer
            column = schema.roles.get(role) or ", ".join(schema.rater_columns) or "its answers"
            raise unknown_direction(file.source.name, column)


def _require_prompt_settled(files: list[File], data: Data) -> None:
    """Raise UserError if no row of a file has a prompt, while a column that is not read holds text that may be one."""
    if "prompt" in data.columns:
        return
    for file in files:
        if file.schema.possible_prompts and not file.reader.has_read_a_prompt:
            raise UserError(
                f"{file.source.name} has no prompt, apart from any system text, history or context, and the model "
                f"would not see the text in {', '.join(file.schema.possible_prompts)}. Set data.columns.prompt=NAME, "
                f"or to do without that text, data.columns.prompt={file.schema.roles.get('prompt', 'null')}."
            )


def _require_some_pairs(intake: Intake, data: Data) -> None:
    """Raise UserError if every row of pairs or of votes was bad, or if the good rows make no pair."""
    for kind in ("pairs", "votes"):
        if intake.rows[kind] and intake.rows[kind] == intake.rows[f"bad_{kind}"]:
            raise UserError(f"Every row of {kind} is bad. The first is {intake.bad_rows[0]} Mend the file.")
    if not intake.pool.index:
        raise UserError(f"{data.name} has no prompt with two responses, so it makes no pairs. Check data.columns.")
