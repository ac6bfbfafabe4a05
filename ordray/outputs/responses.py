"""responses.parquet: each response with its score and rank, and the rest of its row."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.stats import rankdata

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.config.data import Data
from ordray.data import cells, messages
from ordray.data.reading import read_responses
from ordray.data.records.responses import Response
from ordray.data.rows import Row
from ordray.data.types import Turns

_ROWS_AT_ONCE = 2048
_OWN_COLUMNS = pa.schema(
    {"prompt": pa.string(), "response": pa.string(), "score": pa.float64(), "rank": pa.int64(), "cut": pa.bool_()}
)


def write_responses(path: str, data: Data, corpus: Corpus, scores: np.ndarray, cut: np.ndarray) -> int:
    """Write each response with its score and its rank within its prompt, and return how many there are.

    `cut` masks the responses that the model did not read in one piece. The user's other columns are copied too. So that
    the texts are never all in memory, the data is streamed twice: once to find the ranks and those columns' types, and
    once to write.
    """
    score_of = dict(zip(corpus.pairs.id, scores.tolist(), strict=True))
    cut_ids = set(corpus.pairs.id[cut])

    def batches() -> Iterator[list[Response]]:
        kept = (row for row in read_responses(data, corpus.options) if row.id in score_of)
        while True:
            batch = list(itertools.islice(kept, _ROWS_AT_ONCE))
            if not batch:
                return
            yield batch

    survey = _survey(batches(), score_of)
    other_fields = []
    for name, kind in survey.types.items():
        output_name = cells.text(_name_without_clash(name, survey.types))  # `text` makes it valid UTF-8
        other_fields.append((output_name, kind))
    schema = pa.schema([*_OWN_COLUMNS, *other_fields])
    with storage.table_writer(path, schema) as writer:
        written = 0
        for batch in batches():
            rows = slice(written, written + len(batch))
            columns = [
                [_text(row.prompt, role="user") for row in batch],
                [_text(row.response, role="assistant") for row in batch],
                survey.scores[rows],
                survey.ranks[rows],
                [row.id in cut_ids for row in batch],
            ]
            for name, kind in survey.types.items():
                columns.append(_column([row.others.get(name) for row in batch], kind))
            writer.write_table(pa.table(columns, schema=schema))
            written += len(batch)
    return len(survey.scores)


@dataclass(frozen=True)
class _Survey:
    """What must be known of all the responses before the first can be written."""

    types: dict[str, pa.DataType]
    """The Arrow type of each of the user's other columns."""
    scores: list[float]
    ranks: np.ndarray
    """Each response's rank among those to its prompt, from 1 for the best. Equal scores share a rank."""


def _survey(batches: Iterable[list[Response]], score_of: dict[str, float]) -> _Survey:
    """Return the Arrow type of each of the user's other columns, and each response's score and rank in its prompt."""
    types: dict[str, pa.DataType] = {}
    with_long_integers: set[str] = set()
    indices_by_prompt: dict[int, list[int]] = {}
    scores: list[float] = []
    for batch in batches:
        column_names = dict.fromkeys(itertools.chain.from_iterable(row.others for row in batch))
        for name in column_names:
            values = [cells.typed(row.others.get(name)) for row in batch]
            types[name] = _widened_type(types.get(name, pa.null()), values)
            if _has_long_integer(values):
                with_long_integers.add(name)
        for row in batch:
            indices_by_prompt.setdefault(row.prompt_key, []).append(len(scores))
            scores.append(score_of[row.id])

    for name in with_long_integers:
        holds_floats = "double" in str(types[name])  # also within a list or a struct
        if holds_floats:  # which would round the long integers
            types[name] = pa.string()
    ranks = np.empty(len(scores), int)
    for indices in indices_by_prompt.values():
        ranks[indices] = rankdata([-scores[index] for index in indices], method="min")
    return _Survey(types, scores, ranks)


def _text(turns: Turns, role: str) -> str:
    """Return the plain text if the turns are one simple turn of this role, else the messages as JSON."""
    turns = [item for item in turns if item["role"] != messages.TOOLS]  # tools keep their own column
    if len(turns) <= 1 and all(item["role"] == role and not item.get("more") for item in turns):
        return "".join(item["content"] for item in turns)
    return cells.as_json(messages.from_turns(turns)[0])


def _name_without_clash(name: str, others: Row) -> str:
    """Return the output name of a user's column, prefixed with `original_` if it clashes with one such as `score`."""
    if name not in _OWN_COLUMNS.names:
        return name
    name = f"original_{name}"
    while name in others:
        name = f"original_{name}"
    return name


def _widened_type(kind: pa.DataType, values: list[object]) -> pa.DataType:
    """Return an Arrow type that holds both `kind` and these values, or string if there is none."""
    try:
        schemas = [pa.schema({"": arrow_type}) for arrow_type in (kind, pa.array(values).type)]
        joined = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except (pa.ArrowException, OverflowError):
        return pa.string()
    if "struct<>" in str(joined):  # Parquet cannot hold an empty struct
        return pa.string()
    return joined


def _has_long_integer(value: object) -> bool:
    """Return whether the value holds, at any depth, an integer that a float would round."""
    if isinstance(value, dict):
        return any(map(_has_long_integer, value.values()))
    if isinstance(value, list):
        return any(map(_has_long_integer, value))
    return isinstance(value, int) and abs(value) > 2**53


def _column(values: list[object], kind: pa.DataType) -> pa.Array:
    """Return the values as an Arrow array of this type. In a string column, other values are written as JSON."""
    if kind == pa.string():
        return pa.array([_as_string(cell) for cell in values], kind)
    return pa.array([cells.typed(cell) for cell in values], kind)


def _as_string(cell: object) -> str | None:
    if cell is None:
        return None
    if not isinstance(cell, str):
        cell = cells.as_json(cell)
    return cells.text(cell)
