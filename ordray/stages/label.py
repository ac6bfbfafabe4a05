"""`ordray label`."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.config import Config
from ordray.config.rules import check_labels
from ordray.errors import UserError
from ordray.feedback import labelling
from ordray.pairs.schema import SPLITS, TURNS
from ordray.stages.cluster import connect
from ordray.stages.details import write_raters
from ordray.stages.drawing import draw_labels
from ordray.stages.output import claimed, placed
from ordray.stages.study import Study
from ordray.stages.texts import Corpus

_PARTS = {"prompt": "user", "response_a": "assistant", "response_b": "assistant"}


def label(config: Config) -> dict[str, Any]:
    """With no split, whatever is fitted is fitted on all pairs."""
    check_labels(config)
    config = placed(config, "label")
    study = Study(config, need_texts=False, with_sets=False)
    pairs, source = study.pairs, labelling.source_of(config, study.pairs)
    if source == "oracle":
        if not pairs.has_texts:
            raise UserError(f"oracle.model needs texts to score, and {config.data.path} has none.")
        study.find_oracle(config)
    needs_ray = bool(study.models) or labelling.is_drawn(config.labels)
    with (
        claimed(config, "label", study.corpora, study.models),
        connect(config) if needs_ray else contextlib.nullcontext(),
    ):
        if study.models:
            study.score_oracles()
        shares = labelling.shares_of(config, pairs, study.oracle_margin(config), np.ones(len(pairs), bool))
        labels = draw_labels(pairs, shares, config, epochs=1, on_ray=True)[:, 0]
        kept = labelling.usable(labels, config.labels.drop_ties)
        rows = kept.rows[labelling.pick(labels[kept.rows], pairs.key[kept.rows], config.labels, config.seed)]
        raters = write_raters(pairs, str(config.output))
        _write_labels(f"{config.output}/labels.parquet", study.corpus, rows, labels[rows])
    return {
        "output": config.output,
        "source": source,
        "counts": pairs.counts | {"used": len(rows)} | kept.left_out | {"not_picked": len(kept.rows) - len(rows)},
        "histogram": labelling.histogram(labels[rows]),
        **raters,
    }


def _write_labels(path: str, corpus: Corpus, rows: np.ndarray, labels: np.ndarray) -> None:
    """Texts are strings if every pair is a single exchange, else lists of messages."""
    plain = all(_is_one_exchange(texts) for texts in corpus.texts(rows))
    pairs = corpus.pairs
    # Without its groups and splits, data that is read again would be split another way.
    kept = {name: getattr(pairs, name)[rows] for name in ("group", "subset") if name in pairs.reading["columns"]}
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
