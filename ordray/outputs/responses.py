"""responses.parquet: each response with its score and rank, and the rest of its row."""

import itertools
from collections.abc import Iterator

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
_FIXED = pa.schema({"prompt": pa.string(), "response": pa.string(), "score": pa.float64(), "rank": pa.int64()})


def write_responses(path: str, data: Data, corpus: Corpus, scores: np.ndarray) -> int:
    """Write each response with its score and its rank within its prompt, and return how many there are.

    The data is read twice more, first to find its columns' types, so that its texts are never all in memory.
    """
    score_of = dict(zip(corpus.pairs.id, scores.tolist(), strict=True))

    def batches() -> Iterator[list[Response]]:
        kept = (row for row in read_responses(data, corpus.options) if row.id in score_of)
        while batch := list(itertools.islice(kept, _ROWS_AT_ONCE)):
            yield batch

    types: dict[str, pa.DataType] = {}
    beyond_floats: set[str] = set()
    by_prompt: dict[int, list[int]] = {}
    row_scores: list[float] = []
    for batch in batches():
        for name in dict.fromkeys(name for row in batch for name in row.others):
            values = [cells.typed(row.others.get(name)) for row in batch]
            types[name] = _widened_type(types.get(name, pa.null()), values)
            if _has_long_integer(values):
                beyond_floats.add(name)
        for row in batch:
            by_prompt.setdefault(row.prompt_key, []).append(len(row_scores))
            row_scores.append(score_of[row.id])
    types |= {name: pa.string() for name in beyond_floats if "double" in str(types[name])}
    ranks = np.empty(len(row_scores), int)
    for indices in by_prompt.values():
        ranks[indices] = rankdata([-row_scores[index] for index in indices], "min")

    schema = pa.schema([*_FIXED, *((cells.text(_free_name(name, types)), kind) for name, kind in types.items())])
    with storage.table_writer(path, schema) as writer:
        for first, batch in zip(itertools.count(0, _ROWS_AT_ONCE), batches()):
            indices = list(range(first, first + len(batch)))
            columns = [
                [_text(row.prompt, "user") for row in batch],
                [_text(row.response, "assistant") for row in batch],
                [row_scores[index] for index in indices],
                ranks[indices],
                *(_column([row.others.get(name) for row in batch], kind) for name, kind in types.items()),
            ]
            writer.write_table(pa.table(columns, schema=schema))
    return len(row_scores)


def _text(turns: Turns, role: str) -> str:
    """Return the plain text if the turns are one simple turn of this role, else the messages as JSON."""
    turns = [item for item in turns if item["role"] != messages.TOOLS]  # tools keep their own column
    if len(turns) <= 1 and all(item["role"] == role and not item.get("more") for item in turns):
        return "".join(item["content"] for item in turns)
    return cells.as_json(messages.from_turns(turns)[0])


def _free_name(name: str, others: Row) -> str:
    """Return the output name of a user's column, prefixed with `original_` if it clashes with one such as `score`."""
    if name in _FIXED.names:
        while (name := f"original_{name}") in others:
            pass
    return name


def _widened_type(kind: pa.DataType, values: list[object]) -> pa.DataType:
    """Return an Arrow type that holds both `kind` and these values, or string if there is none."""
    try:
        schemas = [pa.schema({"": arrow_type}) for arrow_type in (kind, pa.array(values).type)]
        joined = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except (pa.ArrowException, OverflowError):
        return pa.string()
    return pa.string() if "struct<>" in str(joined) else joined  # Parquet cannot hold an empty struct


def _has_long_integer(value: object) -> bool:
    """Return whether the value holds, at any depth, an integer that a float would round."""
    if isinstance(value, list | dict):
        return any(map(_has_long_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > 2**53


def _column(values: list[object], kind: pa.DataType) -> pa.Array:
    """Return the values as an Arrow array of this type. In a string column, other values are written as JSON."""
    if kind == pa.string():
        spelled = (cell if cell is None or isinstance(cell, str) else cells.as_json(cell) for cell in values)
        return pa.array([cell and cells.text(cell) for cell in spelled], kind)
    return pa.array(list(map(cells.typed, values)), kind)
