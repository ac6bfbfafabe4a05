"""`ordray label`."""

import contextlib

import numpy as np

from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.ray_data import draw_on_cluster
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.commands import Result
from ordray.config import Config
from ordray.config.rules import check_labels
from ordray.data.options import ReadOptions
from ordray.errors import UserError
from ordray.evaluation.audit.raters import rater_tables
from ordray.labels import labelling, origins
from ordray.logs import log
from ordray.outputs.details import write_raters
from ordray.outputs.folder import File, with_folders
from ordray.outputs.labelled_pairs import write_labels
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, log_label_origin, read_inputs


def label(user_config: Config) -> Result:
    """Make a label for each pair and write labels.parquet. There is no split, so anything fitted uses all pairs."""
    check_labels(user_config)
    config = with_folders(user_config, "label")
    inputs = read_inputs(config, [], need_texts=False, with_sets=False, options=ReadOptions(lists="any"))
    if inputs.pairs.is_ranking and not origins.has_labels(config, inputs.pairs):
        return _write_unlabelled(inputs)
    pairs = inputs.pairs
    origin = origins.label_origin(config, inputs.pairs)
    log_label_origin(config, pairs)
    if "oracle" in origin:
        if not pairs.has_texts:
            raise UserError(f"oracle.model needs texts to score, and {config.data.name} has none.")
        inputs = inputs.with_oracle(config)
    needs_worker = inputs.oracles or labelling.is_drawn(config.labels)
    with (
        writing_output(inputs, "label") as folder,
        here_or_on_cluster(config) if needs_worker else contextlib.nullcontext(),
    ):
        margin = prepare(inputs, resolver_for(inputs)).oracle_margin(config) if inputs.oracles else pairs.given_margin
        all_pairs = np.ones(len(pairs), bool)
        shares = labelling.compute_shares(config, pairs, margin, all_pairs)
        labels = draw_on_cluster(pairs, shares, config, epochs=1)[:, 0]
        kept = labelling.usable(labels, config.labels.drop_ties, labelling.drop_ties_mask(config, pairs, all_pairs))
        rows = kept.rows[inputs.splitter.share_of(all_pairs, config.labels.train_share, config.seed)[kept.rows]]
        rows = rows[labelling.pick(labels[rows], pairs.key[rows], config.labels, config.seed)]
        raters = write_raters(pairs, folder)
        write_labels(
            folder / File.LABELS, inputs.corpus, rows, labels[rows], origins.model_labelled_votes(config, pairs)
        )
    return {
        "output": folder.path,
        "source": origin,
        "rows": pairs.reading["rows"],
        "counts": pairs.counts | {"used": len(rows)} | kept.left_out | {"not_picked": len(kept.rows) - len(rows)},
        "histogram": labelling.histogram(labels[rows]),
        **raters,
    }


def _write_unlabelled(inputs: Inputs) -> Result:
    """Write unranked generations as pairs with empty labels, for people to fill in."""
    log.info("The labels are left empty for people to fill in. To have a model label the pairs, set oracle.model")
    pairs = inputs.pairs
    labels = np.full(len(inputs.pairs), np.nan)
    with writing_output(inputs, "label") as folder:
        write_labels(folder / File.LABELS, inputs.corpus, np.arange(len(pairs)), labels)
    counts = pairs.counts | {"used": len(pairs)}
    histogram = labelling.histogram(labels)
    result = {"source": None, "rows": pairs.reading["rows"], "counts": counts, "histogram": histogram}
    return {"output": folder.path, **result, **rater_tables(pairs)}
