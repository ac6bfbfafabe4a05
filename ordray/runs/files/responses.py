"""responses.parquet: each response with its score and rank, and the rest of its row."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.stats import rankdata

from ordray import storage
from ordray.cache.texts import Corpus
from ordray.config.data import Data
from ordray.pairs import cells, messages
from ordray.pairs.formats.source import Row
from ordray.pairs.ingest.reading import read_responses
from ordray.pairs.ingest.records import Response
from ordray.pairs.schema import Turns

_ROWS_AT_ONCE = 2048
_OWN = pa.schema({"prompt": pa.string(), "response": pa.string(), "score": pa.float64(), "rank": pa.int64()})


def write_responses(path: str, data: Data, corpus: Corpus, scores: np.ndarray) -> int:
    """The file is read twice more, first for its columns' types, so that its texts are never all held."""
    scored = dict(zip(corpus.pairs.id, scores.tolist(), strict=True))

    def batches() -> Iterator[list[Response]]:
        kept = (each for each in read_responses(data, corpus.options) if each.id in scored)
        while batch := list(itertools.islice(kept, _ROWS_AT_ONCE)):
            yield batch

    types: dict[str, pa.DataType] = {}
    beyond_floats: set[str] = set()
    by_prompt: dict[int, list[int]] = {}
    listed: list[float] = []
    for batch in batches():
        for name in dict.fromkeys(name for each in batch for name in each.others):
            values = [cells.typed(each.others.get(name)) for each in batch]
            types[name] = _joined(types.get(name, pa.null()), values)
            if _has_long_integer(values):
                beyond_floats.add(name)
        for each in batch:
            by_prompt.setdefault(each.prompt_key, []).append(len(listed))
            listed.append(scored[each.id])
    types |= {name: pa.string() for name in beyond_floats if "double" in str(types[name])}
    ranks = np.empty(len(listed), int)
    for rows in by_prompt.values():
        ranks[rows] = rankdata([-listed[row] for row in rows], "min")

    schema = pa.schema([*_OWN, *((cells.text(_free(name, types)), kind) for name, kind in types.items())])
    with storage.table_writer(path, schema) as writer:
        for first, batch in zip(itertools.count(0, _ROWS_AT_ONCE), batches()):
            rows = list(range(first, first + len(batch)))
            columns = [
                [_text(each.prompt, "user") for each in batch],
                [_text(each.response, "assistant") for each in batch],
                [listed[row] for row in rows],
                ranks[rows],
                *(_column([each.others.get(name) for each in batch], kind) for name, kind in types.items()),
            ]
            writer.write_table(pa.table(columns, schema=schema))
    return len(listed)


def _text(turns: Turns, role: str) -> str:
    """Plain for one turn of that role, else the messages' JSON."""
    turns = [item for item in turns if item["role"] != messages.TOOLS]  # which keep their own column
    if len(turns) <= 1 and all(item["role"] == role and not item.get("more") for item in turns):
        return "".join(item["content"] for item in turns)
    return cells.as_json(messages.from_turns(turns)[0])


def _free(name: str, others: Row) -> str:
    """A column of the user's that is called `score` or `rank` is kept under another name."""
    if name in _OWN.names:
        while (name := f"original_{name}") in others:
            pass
    return name


def _joined(kind: pa.DataType, values: list[object]) -> pa.DataType:
    """One that holds these values too. Failing that they are kept as text."""
    try:
        schemas = [pa.schema({"": each}) for each in (kind, pa.array(values).type)]
        joined = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except (pa.ArrowException, OverflowError):
        return pa.string()
    return pa.string() if "struct<>" in str(joined) else joined  # which Parquet cannot hold


def _has_long_integer(value: object) -> bool:
    """Whether it holds a whole number that a float would round."""
    if isinstance(value, list | dict):
        return any(map(_has_long_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > 2**53


def _column(values: list[object], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        spelled = (each if each is None or isinstance(each, str) else cells.as_json(each) for each in values)
        return pa.array([each and cells.text(each) for each in spelled], kind)
    return pa.array(list(map(cells.typed, values)), kind)
