"""labels.parquet: the pairs with their labels, as any trainer can read them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.cache.texts import Corpus
from ordray.pairs.schema import SPLITS, TURNS

_PARTS = {"prompt": "user", "response_a": "assistant", "response_b": "assistant"}


def write_labels(path: str, corpus: Corpus, rows: np.ndarray, labels: np.ndarray) -> None:
    """Texts are strings if every pair is a single exchange, else lists of messages."""
    plain = all(_is_one_exchange(texts) for texts in corpus.texts(rows))
    pairs = corpus.pairs
    # Without its groups and splits, data that is read again would be split another way.
    kept: dict[str, np.ndarray] = {
        name: getattr(pairs, name)[rows] for name in ("group", "subset") if name in pairs.reading["columns"]
    }
    kept |= {"split": np.array(SPLITS)[pairs.split[rows]]} if pairs.split.any() else {}
    rest = pa.table({"label": labels} | {name: pa.array(values, pa.string()) for name, values in kept.items()})
    schema = pa.schema(
        [("id", pa.string()), *((part, pa.string() if plain else TURNS) for part in _PARTS), *rest.schema]
    )
    with storage.table_writer(path, schema) as writer:
        if not pairs.has_texts:
            writer.write_table(
                pa.table([pairs.id[rows], *[pa.nulls(len(rows), pa.string())] * 3, *rest.columns], schema=schema)
            )
        for texts in corpus.texts(rows):
            columns = [_strings(texts[part]) if plain else texts[part] for part in _PARTS]
            writer.write_table(pa.table([texts["id"], *columns, *rest[: len(texts)].columns], schema=schema))
            rest = rest[len(texts) :]


def _is_one_exchange(texts: pa.Table) -> bool:
    return all(
        pc.max(pc.list_value_length(texts[part])).as_py() <= 1
        and set(pc.struct_field(pc.list_flatten(texts[part]), "role").unique().to_pylist()) <= {role}
        for part, role in _PARTS.items()
    )


def _strings(column: pa.ChunkedArray) -> list[str]:
    return [turns[0]["content"] if turns else "" for turns in column.to_pylist()]
