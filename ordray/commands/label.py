"""`ordray label`."""

import contextlib
import logging

import numpy as np

from ordray.cluster.connect import connect
from ordray.cluster.maps import draw_on_cluster
from ordray.cluster.prepare import prepare
from ordray.commands import Result
from ordray.config import Config
from ordray.config.rules import check_labels
from ordray.errors import UserError
from ordray.feedback import labelling, origins
from ordray.feedback.raters import rater_tables
from ordray.pairs.ingest.reading import ReadOptions
from ordray.runs.files.details import write_raters
from ordray.runs.files.labels import write_labels
from ordray.runs.folder import File, with_folders
from ordray.runs.inputs import Inputs, log_source, read_inputs
from ordray.runs.record import writing_output

log = logging.getLogger("ordray")


def label(given: Config) -> Result:
    """With no split, whatever is fitted is fitted on all pairs."""
    check_labels(given)
    config = with_folders(given, "label")
    inputs = read_inputs(config, [], need_texts=False, with_sets=False, options=ReadOptions(lists="any"))
    if inputs.pairs.is_ranking and not origins.has_labels(config, inputs.pairs):
        return _for_raters(inputs)
    pairs, source = inputs.pairs, origins.label_origin(config, inputs.pairs)
    log_source(config, pairs)
    if "oracle" in source:
        if not pairs.has_texts:
            raise UserError(f"oracle.model needs texts to score, and {config.data.name} has none.")
        inputs = inputs.with_oracle(config)
    needs_ray = inputs.oracles or labelling.is_drawn(config.labels)
    with writing_output(inputs, "label") as folder, connect(config) if needs_ray else contextlib.nullcontext():
        margin = prepare(inputs).oracle_margin(config) if inputs.oracles else pairs.given_margin
        every = np.ones(len(pairs), bool)
        shares = labelling.shares_of(config, pairs, margin, every)
        labels = draw_on_cluster(pairs, shares, config, epochs=1)[:, 0]
        kept = labelling.usable(labels, config.labels.drop_ties, labelling.tied_by_another(config, pairs, every))
        rows = kept.rows[labelling.pick(labels[kept.rows], pairs.key[kept.rows], config.labels, config.seed)]
        raters = write_raters(pairs, folder)
        write_labels(
            folder / File.LABELS, inputs.corpus, rows, labels[rows], origins.model_labelled_votes(config, pairs)
        )
    return {
        "output": folder.path,
        "source": source,
        "rows": pairs.reading["rows"],
        "counts": pairs.counts | {"used": len(rows)} | kept.left_out | {"not_picked": len(kept.rows) - len(rows)},
        "histogram": labelling.histogram(labels[rows]),
        **raters,
    }


def _for_raters(inputs: Inputs) -> Result:
    """Generations that nothing orders, as pairs with empty labels."""
    log.info("The pairs get no labels, for people to give them. To have a model do that, set oracle.model")
    pairs, labels = inputs.pairs, np.full(len(inputs.pairs), np.nan)
    with writing_output(inputs, "label") as folder:
        write_labels(folder / File.LABELS, inputs.corpus, np.arange(len(pairs)), labels)
    counts, histogram = pairs.counts | {"used": len(pairs)}, labelling.histogram(labels)
    found = {"source": None, "rows": pairs.reading["rows"], "counts": counts, "histogram": histogram}
    return {"output": folder.path, **found, **rater_tables(pairs)}
