"""labels.parquet and edits.parquet: pairs with their labels, as any trainer can read them."""

import enum
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.data import cells, messages
from ordray.data.types import SPLITS, TEXTS, Turns, Votes

_PARTS = {"prompt": "user", "response_a": "assistant", "response_b": "assistant"}
_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


class _Form(enum.IntEnum):
    """The ways to store the texts, simplest first. A file uses the first that can hold every pair."""

    STRINGS = enum.auto()
    MESSAGES = enum.auto()
    JSON = enum.auto()
    """The messages as JSON, with a `tools` column: one Parquet type cannot hold the arguments of different tools."""


def write_labels(
    path: str, corpus: Corpus, rows: np.ndarray, labels: np.ndarray, by_models: Votes | None = None
) -> None:
    """Write the pairs at `rows` with their labels, streaming the texts from the corpus.

    `by_models` holds the model-labelled votes that went into the labels.
    """
    form, pairs = max(map(_form, corpus.texts(rows)), default=_Form.STRINGS), corpus.pairs
    # Without its groups and splits, data that is read again would be split another way.
    kept: dict[str, np.ndarray] = {
        name: getattr(pairs, name)[rows] for name in ("group", "subset") if name in pairs.reading["columns"]
    }
    kept |= {"source": pairs.source[rows]} if len(pairs.source) else {}
    kept |= {"split": np.array(SPLITS)[pairs.split[rows]]} if pairs.split.any() else {}
    numbers = {"label": pa.array(labels, from_pandas=True)}
    numbers |= {"weight": pairs.weight[rows]} if (pairs.weight != 1).any() else {}
    numbers |= {"model_labelled": np.isin(rows, by_models.pair)} if by_models else {}
    rest = pa.table(numbers | {name: pa.array(values, pa.string()) for name, values in kept.items()})
    parts = [(part, _MESSAGES if form == _Form.MESSAGES else pa.string()) for part in _PARTS]
    tools = [("tools", pa.string())] if form == _Form.JSON else []
    schema = pa.schema([("id", pa.string()), *parts, *tools, *rest.schema])
    with storage.table_writer(path, schema, **({"made_of": "rankings"} if pairs.is_ranking else {})) as writer:
        if not pairs.has_texts:
            no_texts = [pa.nulls(len(rows), pa.string())] * 3
            writer.write_table(pa.table([pairs.id[rows], *no_texts, *rest.columns], schema=schema))
        for texts in corpus.texts(rows):
            columns = [texts["id"], *_columns(texts, form), *rest[: len(texts)].columns]
            writer.write_table(pa.table(columns, schema=schema))
            rest = rest[len(texts) :]


def write_edits(path: str, edited: Corpus, rows: np.ndarray) -> None:
    """Write the pairs of `ordray check` at `rows`: A, the original, as chosen, and its edit as rejected."""
    texts = next(edited.texts(rows), TEXTS.empty_table())
    form = _form(texts) if len(texts) else _Form.STRINGS
    names = ["prompt", "chosen", "rejected", "tools"][: 3 + (form == _Form.JSON)]
    kind = _MESSAGES if form == _Form.MESSAGES else pa.string()
    schema = pa.schema([*((name, kind) for name in names), ("subset", pa.string())])
    with storage.table_writer(path, schema, made_of="edits", labelled_by="rules") as writer:
        writer.write_table(pa.table([*_columns(texts, form), edited.pairs.subset[rows]], schema=schema))


def _form(texts: pa.Table) -> _Form:
    """Return the simplest form that can hold this batch of texts."""
    turns = {part: pc.list_flatten(texts[part]) for part in _PARTS}
    roles = {part: set(pc.struct_field(flat, "role").unique().to_pylist()) for part, flat in turns.items()}
    more = [pc.struct_field(flat, "more") for flat in turns.values() if flat.type.get_field_index("more") >= 0]
    if messages.TOOLS in roles["prompt"] or any(column.null_count < len(column) for column in more):
        return _Form.JSON
    is_one_exchange = all(
        pc.max(pc.list_value_length(texts[part])).as_py() <= 1 and roles[part] <= {role}
        for part, role in _PARTS.items()
    )
    return _Form.STRINGS if is_one_exchange else _Form.MESSAGES


def _columns(texts: pa.Table, form: _Form) -> list[object]:
    """Return a batch's prompt and response columns in the given form, followed by `tools` in the JSON form."""
    if form == _Form.MESSAGES:
        return [texts[part].cast(_MESSAGES) for part in _PARTS]
    parts: list[list[Turns]] = [texts[part].to_pylist() for part in _PARTS]
    if form == _Form.STRINGS:
        return [[turns[0]["content"] if turns else "" for turns in part] for part in parts]
    unpacked = [list(map(messages.from_turns, part)) for part in parts]
    values: list[Sequence[object]] = [
        *([listed for listed, _ in part] for part in unpacked),
        [tools for _, tools in unpacked[0]],
    ]
    return [[cells.as_json(value) if value else None for value in column] for column in values]
