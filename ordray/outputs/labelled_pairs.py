"""labels.parquet and edits.parquet: pairs with their labels, as any trainer can read them."""

import enum
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.data import cells, messages
from ordray.data.types import SPLITS, TEXTS, Pairs, Turns, Votes

_PARTS = {"prompt": "user", "response_a": "assistant", "response_b": "assistant"}
_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


class _Form(enum.IntEnum):
    """The ways to store the texts, simplest first. A file uses the first that can hold every pair."""

    STRINGS = enum.auto()
    MESSAGES = enum.auto()
    JSON = enum.auto()
    """The messages as JSON, with a `tools` column: one Parquet type cannot hold the arguments of different tools."""


def write_labels(
    path: str,
    corpus: Corpus,
    rows: np.ndarray,
    labels: np.ndarray,
    source_weights: np.ndarray,
    by_models: Votes | None = None,
) -> None:
    """Write the pairs at `rows` with their labels, streaming the texts from the corpus.

    `source_weights` has an entry for every pair. `by_models` holds the model-labelled votes that went into the labels.
    """
    pairs = corpus.pairs
    # Texts are stored as strings, messages or JSON. Each form can hold those before it, so the largest suits them all.
    form = max((_simplest_form(texts) for texts in corpus.texts(rows)), default=_Form.STRINGS)
    label_table = _label_columns(pairs, rows, labels, source_weights, by_models)
    schema = pa.schema([("id", pa.string()), *_text_fields(list(_PARTS), form), *label_table.schema])
    file_metadata = {"made_of": "rankings"} if pairs.is_ranking else {}

    with storage.table_writer(path, schema, **file_metadata) as writer:
        if not pairs.has_texts:  # then the loop below has no batches
            no_texts = [pa.nulls(len(rows), pa.string()) for _ in _PARTS]
            writer.write_table(pa.table([pairs.id[rows], *no_texts, *label_table.columns], schema=schema))
        written = 0
        for texts in corpus.texts(rows):
            batch_labels = label_table.slice(written, len(texts))
            writer.write_table(pa.table([texts["id"], *_columns(texts, form), *batch_labels.columns], schema=schema))
            written += len(texts)


def _label_columns(
    pairs: Pairs, rows: np.ndarray, labels: np.ndarray, source_weights: np.ndarray, by_models: Votes | None
) -> pa.Table:
    """Return the columns that follow the texts: the label, and whichever other facts these pairs have."""
    columns = {"label": pa.array(labels, from_pandas=True)}  # NaN becomes null
    if (source_weights != 1).any():  # those count in the loss, and in no metric
        columns["weight"] = (pairs.weight * source_weights)[rows]
        columns["metric_weight"] = pairs.weight[rows]
    elif (pairs.weight != 1).any():
        columns["weight"] = pairs.weight[rows]
    if pairs.by_rule.any():
        columns["rule_labelled"] = pairs.by_rule[rows]
    if by_models:
        columns["model_labelled"] = np.isin(rows, by_models.pair)
    # Without its groups and splits, data that is read again would be split another way.
    if "group" in pairs.reading["columns"]:
        columns["group"] = pa.array(pairs.group[rows], pa.string())
    if "subset" in pairs.reading["columns"]:
        columns["subset"] = pa.array(pairs.subset[rows], pa.string())
    if len(pairs.source):
        columns["source"] = pa.array(pairs.source[rows], pa.string())
    if pairs.split.any():  # indices into SPLITS, where 0 is train, the default
        split_names = np.array(SPLITS)[pairs.split[rows]]
        columns["split"] = pa.array(split_names, pa.string())
    return pa.table(columns)


def write_edits(path: str, edited: Corpus, rows: np.ndarray) -> None:
    """Write the pairs of `ordray check` at `rows`: A, the original, as chosen, and its edit as rejected."""
    texts = next(edited.texts(rows), TEXTS.empty_table())
    form = _simplest_form(texts) if len(texts) else _Form.STRINGS
    text_fields = _text_fields(["prompt", "chosen", "rejected"], form)
    # Unlike the file's metadata, the column `rule_labelled` outlasts a copy through pandas or to CSV.
    schema = pa.schema([*text_fields, ("subset", pa.string()), ("rule_labelled", pa.bool_())])
    columns = [*_columns(texts, form), edited.pairs.subset[rows], np.ones(len(rows), bool)]
    with storage.table_writer(path, schema, made_of="edits", labelled_by="rules") as writer:
        writer.write_table(pa.table(columns, schema=schema))


def _text_fields(names: list[str], form: _Form) -> list[pa.Field]:
    """Return the fields for what `_columns` gives, with these names for the prompt and the two responses."""
    if form == _Form.MESSAGES:
        return [pa.field(name, _MESSAGES) for name in names]
    if form == _Form.JSON:
        return [pa.field(name, pa.string()) for name in (*names, "tools")]
    return [pa.field(name, pa.string()) for name in names]


def _simplest_form(texts: pa.Table) -> _Form:
    """Return the simplest form that can hold this batch of texts."""
    form = _Form.STRINGS
    for part, usual_role in _PARTS.items():
        turns = pc.list_flatten(texts[part])
        roles = set(pc.struct_field(turns, "role").unique().to_pylist())
        has_tools = part == "prompt" and messages.TOOLS in roles
        if has_tools or _has_more_than_text(turns):
            return _Form.JSON
        most_turns = pc.max(pc.list_value_length(texts[part])).as_py()
        if most_turns > 1 or not roles <= {usual_role}:
            form = _Form.MESSAGES
    return form


def _has_more_than_text(turns: pa.ChunkedArray) -> bool:
    """Return whether any turn has something in `more`, the field for all but role and content, such as tool calls."""
    if turns.type.get_field_index("more") < 0:
        return False
    more = pc.struct_field(turns, "more")
    return more.null_count < len(more)


def _columns(texts: pa.Table, form: _Form) -> list[object]:
    """Return a batch's prompt and response columns in the given form, followed by `tools` in the JSON form."""
    if form == _Form.MESSAGES:
        return [texts[part].cast(_MESSAGES) for part in _PARTS]
    if form == _Form.STRINGS:
        return [_contents(texts[part].to_pylist()) for part in _PARTS]

    columns: dict[str, list[str | None]] = {name: [] for name in (*_PARTS, "tools")}
    for part in _PARTS:
        for turns in texts[part].to_pylist():
            conversation, tools = messages.from_turns(turns)
            columns[part].append(_json_or_null(conversation))
            if part == "prompt":
                columns["tools"].append(_json_or_null(tools))
    return list(columns.values())


def _contents(column: list[Turns]) -> list[str]:
    """Return the text of each cell's only turn, or "" where it has none."""
    return [turns[0]["content"] if turns else "" for turns in column]


def _json_or_null(values: Sequence[object] | None) -> str | None:
    if not values:
        return None
    return cells.as_json(values)
