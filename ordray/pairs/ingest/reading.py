"""Reading a `data` section into `Pairs`: each file by itself, then joined. No text is held."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from os.path import isdir
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing
from ordray.config.data import Data, Reading, listed
from ordray.errors import UserError, suggestion
from ordray.pairs.formats.source import BadRow
from ordray.pairs.ingest import mixture, records
from ordray.pairs.ingest.account import describe, layout_name
from ordray.pairs.ingest.clues import ReadOptions as ReadOptions
from ordray.pairs.ingest.files import File, open_files
from ordray.pairs.ingest.fingerprint import fingerprint
from ordray.pairs.ingest.intake import Intake, alike_but_for_unused_text, with_an_id_a_vote
from ordray.pairs.ingest.pooling import Pool
from ordray.pairs.schema import Pairs, Votes

KeepTexts = Callable[[pa.Table], None]

DEFAULT_OPTIONS = ReadOptions()

_READING_KEY = re.compile(rf"(?<![\w./-])data\.(?=({'|'.join(Reading.model_fields)})\b)")
_FOR_EVERY_FILE = "A setting holds for every file of data.path. To read files in different ways, use data.sources."


def read_pairs(data: Data, keep_texts: KeepTexts | None = None, options: ReadOptions = DEFAULT_OPTIONS) -> Pairs:
    """The pairs, with their labels and votes.

    `keep_texts` is handed tables of schema `TEXTS`, which together hold each pair once, in order. It may also see
    pairs that `max_pairs` then leaves out.
    """
    if not data.sources:
        try:
            return _read_source(data, keep_texts, options)
        except UserError as error:
            paths = listed(data.path)
            if _READING_KEY.search(str(error)) and any(len(paths) > 1 or "*" in path or isdir(path) for path in paths):
                raise UserError(f"{error}\n{_FOR_EVERY_FILE}") from None
            raise
    if data.path or data.votes:
        raise UserError("data.sources takes the place of data.path and data.votes. Give those within each source.")
    sources = {}
    for name in data.sources:
        keep = keep_texts and functools.partial(_keep_as_of_source, keep_texts, name)
        try:
            sources[name] = _read_source(data.of_source(name), keep, options)
        except UserError as error:
            message = _READING_KEY.sub(f"data.sources.{name}.", str(error))
            raise UserError(f"In data.sources.{name}: {message}") from None
    every = np.concatenate([pairs.key for pairs in sources.values()])
    return mixture.mix(sources, _kept(every, every, data.max_pairs))


def read_responses(data: Data, options: ReadOptions) -> Iterator[records.Response]:
    """Those of a file of generations, in order. `read_pairs` has already told of its bad rows."""
    with contextlib.ExitStack() as scratch:
        for file in open_files(data, replace(options, lists="each"), scratch)[0]:
            for row in file.readable_rows():
                with contextlib.suppress(BadRow):
                    yield from records.read_responses(row, file.schema)


def _keep_as_of_source(keep_texts: KeepTexts, name: str, texts: pa.Table) -> None:
    keep_texts(texts.set_column(0, "id", pc.binary_join_element_wise(name, texts["id"], "/")))


def _read_source(data: Data, keep_texts: KeepTexts | None, options: ReadOptions) -> Pairs:
    intake = Intake(Pool(keep_texts), data.bad_rows == "skip", options.check)
    with contextlib.ExitStack() as scratch:
        files, vote_files = open_files(data, options, scratch)
        may_drop_ids = "id" not in data.columns and all(file.schema.is_judge_output for file in vote_files)
        without_ids = with_an_id_a_vote(files) if may_drop_ids else []
        by_texts = [file for file in files if file in without_ids or "id" not in file.schema.roles]
        by_texts = [file for file in by_texts if file.schema.layout and not file.schema.layout.lists_generations]
        alike = alike_but_for_unused_text([file for file in by_texts if file.schema.unused_text])
        for file in files:
            if file.schema.layout is None:
                intake.take_votes(file, new_pairs=True)
            else:
                intake.take_pairs(file, file not in without_ids, alike)
        for file in vote_files:
            intake.take_votes(file, new_pairs=False)
    for kind in ("pairs", "votes"):
        if intake.rows[kind] and intake.rows[kind] == intake.rows[f"bad_{kind}"]:
            raise UserError(f"Every row of {kind} is bad. The first is {intake.bad_rows[0]} Mend the file.")
    if not intake.pool.index:
        raise UserError(f"{data.name} has no prompt with two responses, so it makes no pairs. Check data.columns.")
    intake.pool.flush()
    pairs = _assemble(intake, files, data)
    return replace(pairs, reading=describe(pairs, intake, files, vote_files, without_ids))


def _assemble(intake: Intake, files: list[File], data: Data) -> Pairs:
    pool, layouts = intake.pool, [file.schema.layout for file in files if file.schema.layout]
    arrays: dict[str, Any] = pool.arrays()
    together = {layout.kept_together for layout in layouts}
    unit = together.pop() if len(together) == 1 and data.max_pairs else None
    kept = _kept(arrays["key"], hashing.keys_of(map(unit, arrays["group"])) if unit else arrays["key"], data.max_pairs)
    if not kept.all():
        arrays = {name: values[kept] for name, values in arrays.items()}
    given, votes = pool.given.votes(kept), _with_models(pool.votes.votes(kept), data.model_raters, intake)
    arrays["part"] = _parts(arrays.pop("files"), given, np.isfinite(arrays["score_a"] - arrays["score_b"]), votes)
    unpooled = {"bad_row": intake.rows["bad_pairs"], "one_response": intake.rows["one_response"]}
    reasons = unpooled | {"pooled": pool.listings - len(kept), "max_pairs": int((~kept).sum())}
    return Pairs(
        **arrays,
        given=given,
        votes=votes,
        has_texts=bool(layouts),
        is_ranking=any("responses" in layout.sides for layout in layouts)
        or any(file.source.stamp.get("made_of") == "rankings" for file in files),
        has_model_labels=intake.has_model_labels,
        fingerprint=fingerprint(arrays, given, votes, pool.sides_as_listed),
        layout=layout_name(files),
        counts={"read": pool.listings + sum(unpooled.values())} | {name: n for name, n in reasons.items() if n},
    )


def _parts(files: np.ndarray, given: Votes | None, is_scored: np.ndarray, votes: Votes | None) -> np.ndarray:
    """For each pair, the best kind of label that its files have. Empty if that is the same for all that have any."""
    distinct, file = np.unique(files, return_inverse=True)
    by_voter = [] if votes is None else [votes.pair[votes.by_model], votes.pair[~votes.by_model]]
    kinds = np.zeros(len(distinct), np.int64)
    for kind, rows in enumerate([files[:0].astype(int) if given is None else given.pair, is_scored, *by_voter], 1):
        kinds[file[rows]] = kind
    return kinds[file] if len(set(kinds.tolist()) - {0}) > 1 else kinds[:0]


def _with_models(votes: Votes | None, named: list[str], intake: Intake) -> Votes | None:
    known = intake.pool.votes.raters
    for name in set(named) - set(known):
        hint = suggestion(name, known)[:200] if known else "The data names no raters."
        raise UserError(f"data.model_raters names {name}, who cast no vote. {hint}")
    scales = {name: json.loads(levels) for name, levels in intake.judges.items() if levels}
    return votes and replace(votes, models=frozenset({*named, *intake.judges} & set(votes.raters)), scales=scales)


def _kept(keys: np.ndarray, units: np.ndarray, max_pairs: int | None) -> np.ndarray:
    """Marks the pairs with the smallest draws. Those of one unit share a draw."""
    if max_pairs is None or max_pairs >= len(keys):
        return np.ones(len(keys), bool)
    draws = hashing.uniform(units, 0, "max_pairs")
    order = np.lexsort((keys, draws))
    kept = draws < draws[order[max_pairs]]
    if not kept.any():
        kept[order[:max_pairs]] = True
    return kept
