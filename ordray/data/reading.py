"""Reading a `data` section into `Pairs`: each file by itself, then joined. No text is kept in memory."""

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
from ordray.data.options import DEFAULT_OPTIONS, ReadOptions
from ordray.data.pairs import mixture
from ordray.data.pairs.account import describe, layout_name
from ordray.data.pairs.intake import Intake, differing_only_in_unused_text, with_per_vote_ids
from ordray.data.pairs.pool import Pool
from ordray.data.records import responses
from ordray.data.records.opening import File, open_files
from ordray.data.schema.columns.label_rules import require_distinct_grades
from ordray.data.types import Pairs, Votes
from ordray.errors import BadRow, UserError, suggestion

KeepTexts = Callable[[pa.Table], None]

_READING_KEY = re.compile(rf"(?<![\w./-])data\.(?=({'|'.join(Reading.model_fields)})\b)")
_MANY_FILES_HINT = "A setting holds for every file of data.path. To read files in different ways, use data.sources."


def read_pairs(data: Data, keep_texts: KeepTexts | None = None, options: ReadOptions = DEFAULT_OPTIONS) -> Pairs:
    """Read the pairs that `data` names, with their labels and votes.

    `keep_texts` is handed tables of schema `TEXTS`, which together hold each pair once, in order. It may also see pairs
    that `max_pairs` then leaves out.
    """
    if not data.sources:
        try:
            return _read_source(data, keep_texts, options)
        except UserError as error:
            paths = listed(data.path)
            if _READING_KEY.search(str(error)) and any(len(paths) > 1 or "*" in path or isdir(path) for path in paths):
                raise UserError(f"{error}\n{_MANY_FILES_HINT}") from None
            raise
    if data.path or data.votes:
        raise UserError("data.sources takes the place of data.path and data.votes. Give those within each source.")
    sources = {}
    for name in data.sources:
        keep = keep_texts and functools.partial(_keep_with_prefix, keep_texts, name)
        try:
            sources[name] = _read_source(data.source_section(name), keep, options)
        except UserError as error:
            message = _READING_KEY.sub(f"data.sources.{name}.", str(error))
            raise UserError(f"In data.sources.{name}: {message}") from None
    keys = np.concatenate([pairs.key for pairs in sources.values()])
    return mixture.mix(sources, _max_pairs_mask(keys, keys, data.max_pairs))


def read_responses(data: Data, options: ReadOptions) -> Iterator[responses.Response]:
    """Yield the responses in files of generations, in order. Bad rows, which `read_pairs` reports, are skipped."""
    with contextlib.ExitStack() as scratch:
        for file in open_files(data, replace(options, lists="each"), scratch)[0]:
            for row in file.readable_rows():
                with contextlib.suppress(BadRow):
                    yield from responses.read_responses(row, file.schema)


def _keep_with_prefix(keep_texts: KeepTexts, name: str, texts: pa.Table) -> None:
    """Pass the texts on to `keep_texts` with the source's name prefixed to their ids."""
    keep_texts(texts.set_column(0, "id", pc.binary_join_element_wise(name, texts["id"], "/")))


def _read_source(data: Data, keep_texts: KeepTexts | None, options: ReadOptions) -> Pairs:
    """Read the files of one source, or of a `data` section that has no sources, into `Pairs`."""
    intake = Intake(Pool(keep_texts), data.bad_rows == "skip", options.check)
    with contextlib.ExitStack() as scratch:
        files, vote_files = open_files(data, options, scratch)
        may_drop_ids = "id" not in data.columns and all(file.schema.is_judge_output for file in vote_files)
        without_ids = with_per_vote_ids(files) if may_drop_ids else []
        by_texts = [file for file in files if file in without_ids or "id" not in file.schema.roles]
        by_texts = [file for file in by_texts if file.schema.layout and not file.schema.layout.lists_generations]
        alike = differing_only_in_unused_text([file for file in by_texts if file.schema.unused_text])
        for file in files:
            if file.schema.layout is None:
                intake.take_votes(file, new_pairs=True)
            else:
                intake.take_pairs(file, file not in without_ids, alike)
        for file in vote_files:
            intake.take_votes(file, new_pairs=False)
    _require_distinct_grades(files + vote_files)
    for kind in ("pairs", "votes"):
        if intake.rows[kind] and intake.rows[kind] == intake.rows[f"bad_{kind}"]:
            raise UserError(f"Every row of {kind} is bad. The first is {intake.bad_rows[0]} Mend the file.")
    if not intake.pool.index:
        raise UserError(f"{data.name} has no prompt with two responses, so it makes no pairs. Check data.columns.")
    intake.pool.flush()
    pairs = _assemble(intake, files, data)
    return replace(pairs, reading=describe(pairs, intake, files, vote_files, without_ids))


def _require_distinct_grades(files: list[File]) -> None:
    """Raise UserError if two grades of a scale were read as one. Files with the same columns share a scale."""
    by_columns: dict[frozenset[tuple[str, str]], list[File]] = {}
    for file in files:
        by_columns.setdefault(frozenset(file.schema.used.items()), []).append(file)
    for first, *others in by_columns.values():
        scale = {word: label for file in (first, *others) for word, label in file.label_reader.scale.items()}
        name = f"{first.source.name}, with the files like it," if others else first.source.name
        require_distinct_grades(scale, first.schema.labels, name)


def _assemble(intake: Intake, files: list[File], data: Data) -> Pairs:
    """Build `Pairs` from the filled pool: apply `data.max_pairs`, and add the counts and the fingerprint."""
    pool = intake.pool
    layouts = [file.schema.layout for file in files if file.schema.layout]
    arrays: dict[str, Any] = pool.arrays()
    arrays["by_rule"] = np.isin(np.arange(len(arrays["key"])), intake.by_rule)
    together = {layout.kept_together for layout in layouts}
    unit = together.pop() if len(together) == 1 and data.max_pairs else None
    units = hashing.keys_of(map(unit, arrays["group"])) if unit else arrays["key"]
    kept = _max_pairs_mask(arrays["key"], units, data.max_pairs)
    if not kept.all():
        arrays = {name: values[kept] for name, values in arrays.items()}
    given, votes = pool.given.votes(kept), _with_model_raters(pool.votes.votes(kept), data.model_raters, intake)
    arrays["part"] = _label_kinds(arrays.pop("files"), given, np.isfinite(arrays["score_a"] - arrays["score_b"]), votes)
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


def _label_kinds(files: np.ndarray, given: Votes | None, is_scored: np.ndarray, votes: Votes | None) -> np.ndarray:
    """Return, for each pair, the best kind of label that its files have; empty if all labelled files agree.

    The kinds are 0 for none, 1 for given labels, 2 for scores, 3 for models' votes and 4 for people's votes.
    """
    distinct, file = np.unique(files, return_inverse=True)
    by_voter = [] if votes is None else [votes.pair[votes.by_model], votes.pair[~votes.by_model]]
    kinds = np.zeros(len(distinct), np.int64)
    for kind, rows in enumerate([files[:0].astype(int) if given is None else given.pair, is_scored, *by_voter], 1):
        kinds[file[rows]] = kind
    return kinds[file] if len(set(kinds.tolist()) - {0}) > 1 else kinds[:0]


def _with_model_raters(votes: Votes | None, named: list[str], intake: Intake) -> Votes | None:
    """Return the votes with the judges and the `named` raters recorded as models, and with the judges' scales."""
    known = intake.pool.votes.raters
    for name in set(named) - set(known):
        hint = suggestion(name, known)[:200] if known else "The data names no raters."
        raise UserError(f"data.model_raters names {name}, who cast no vote. {hint}")
    scales = {name: json.loads(levels) for name, levels in intake.judges.items() if levels}
    return votes and replace(votes, models=frozenset({*named, *intake.judges} & set(votes.raters)), scales=scales)


def _max_pairs_mask(keys: np.ndarray, units: np.ndarray, max_pairs: int | None) -> np.ndarray:
    """Return a mask of at most `max_pairs` pairs, those with the smallest hash-based random draws.

    Pairs with the same value in `units` have the same draw and stay together, unless no pair would then be kept.
    """
    if max_pairs is None or max_pairs >= len(keys):
        return np.ones(len(keys), bool)
    draws = hashing.uniform(units, 0, "max_pairs")
    order = np.lexsort((keys, draws))
    kept = draws < draws[order[max_pairs]]
    if not kept.any():
        kept[order[:max_pairs]] = True
    return kept


def fingerprint(arrays: dict[str, np.ndarray], given: Votes | None, votes: Votes | None, extra: int) -> str:
    """Return a hash of the pairs, their labels and votes, and `extra`, that does not depend on the row order.

    Which side of a pair is A depends on the row that came first, so everything is hashed with the sides sorted.
    """
    key, flipped = arrays["key"], arrays["flipped"]
    a, b, gold = arrays["score_a"], arrays["score_b"], arrays["gold"]
    names = [hashing.keys_of(arrays[column]) for column in ("group", "subset")]
    numbers = [np.where(flipped, b, a), np.where(flipped, a, b), np.where(flipped, 1 - gold, gold)]
    parts = [extra, _sum_of_hashes(key, arrays["content"], arrays["split"], *names, *map(_bits, numbers))]
    for judgements in (given, votes):
        if judgements is None:
            parts.append(0)
            continue
        flip = flipped[judgements.pair]
        value = _bits(np.where(flip, 1 - judgements.value, judgements.value))
        rater = hashing.keys_of([*judgements.raters, ""])[judgements.rater]
        parts.append(_sum_of_hashes(key[judgements.pair], value, rater, flip ^ judgements.swapped))
    if (arrays["weight"] != 1).any():
        parts.append(_sum_of_hashes(key, _bits(arrays["weight"])))
    if len(arrays["part"]):
        parts.append(_sum_of_hashes(key, arrays["part"]))
    return hashing.digest(*parts)


def _bits(numbers: np.ndarray) -> np.ndarray:
    """Return the floats' bits as uint64 for hashing, after rounding, since 1 - (1 - x) is not always x."""
    return np.where(np.isnan(numbers), np.inf, numbers.round(12) + 0.0).view(np.uint64)


def _sum_of_hashes(*columns: np.ndarray) -> int:
    """Hash each row of these columns, and return the sum, which does not depend on the order of the rows."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashing.uniform(hashes ^ column.astype(np.uint64), 0, "fingerprint") * 2.0**53).astype(np.uint64)
    return int(hashes.sum())
