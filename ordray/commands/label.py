"""`ordray label`."""

import contextlib
from dataclasses import dataclass

import numpy as np

from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.ray_data import draw_on_cluster
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.commands import Result
from ordray.config import Config
from ordray.config.rules import check_labels
from ordray.data.options import ReadOptions
from ordray.documents import flattened, to_json
from ordray.errors import UserError
from ordray.evaluation.audit.raters import RaterTables, rater_tables
from ordray.labels import labelling, origins
from ordray.logs import log
from ordray.outputs.details import write_raters
from ordray.outputs.folder import File, with_folders
from ordray.outputs.labelled_pairs import write_labels
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, log_label_origin, read_inputs
from ordray.runs.oracle import with_oracle_temperature
from ordray.runs.training_set import source_weights


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """What `ordray label` returns."""

    output: str
    source: str | None
    """The origin of the labels, or None if they are left for people to fill in."""
    rows: int
    """The number of rows in the files."""
    counts: dict[str, int]
    """The number of pairs `read` and `used`, and the number left out for each reason."""
    histogram: list[int]
    tables: RaterTables = flattened()


def label(user_config: Config) -> Result:
    """Make a label for each pair and write labels.parquet. There is no split, so anything fitted uses all pairs."""
    check_labels(user_config)
    config = with_folders(user_config, "label")
    pair_up_any_list = ReadOptions(lists="any")  # a prompt's responses become pairs even if the file does not rank them
    inputs = read_inputs(config, runs=[], need_texts=False, with_sets=False, options=pair_up_any_list)
    pairs = inputs.pairs
    if pairs.is_ranking and not origins.has_labels(config, pairs):  # lists of responses, and nothing to rank them by
        return to_json(_write_unlabelled(inputs))

    origin = origins.label_origin(config, pairs)  # such as "oracle" (a reward model), "votes" or "given+votes"
    log_label_origin(config, pairs)
    if "oracle" in origin:
        if not pairs.has_texts:
            raise UserError(f"oracle.model needs texts to score, and {config.data.name} has none.")
        inputs = inputs.with_oracle(config)
    calibrated = with_oracle_temperature(config, inputs.oracles)
    samples_or_rounds_labels = labelling.is_drawn(config.labels)
    needs_worker = bool(inputs.oracles) or samples_or_rounds_labels
    worker = here_or_on_cluster(config) if needs_worker else contextlib.nullcontext()

    with writing_output(inputs, "label") as folder, worker:
        labels = _make_labels(inputs, calibrated)
        used = _select(inputs, labels)
        tables = write_raters(pairs, folder)
        model_votes = origins.model_labelled_votes(config, pairs)
        weights = source_weights(config, pairs)
        write_labels(folder / File.LABELS, inputs.corpus, used.rows, labels[used.rows], weights, model_votes)
    result = Labelled(
        output=folder.path,
        source=origin,
        rows=pairs.reading["rows"],
        counts=pairs.counts | {"used": len(used.rows)} | used.left_out,
        histogram=labelling.histogram(labels[used.rows]),
        tables=tables,
    )
    return to_json(result)


def _make_labels(inputs: Inputs, config: Config) -> np.ndarray:
    """Return a label for each pair, or NaN: score with any oracle, compute the shares, and draw from them."""
    pairs = inputs.pairs
    if inputs.oracles:
        margin = prepare(inputs, resolver_for(inputs)).oracle_margin(config)
    else:
        margin = pairs.given_margin
    shares = labelling.compute_shares(config, pairs, margin, fit_on=np.ones(len(pairs), bool))
    return draw_on_cluster(pairs, shares, config, epochs=1)[:, 0]


def _select(inputs: Inputs, labels: np.ndarray) -> labelling.Selection:
    """Select the pairs to write: those with a usable label, cut down to `labels.train_share` and `train_size`."""
    config = inputs.config
    pairs = inputs.pairs
    all_pairs = np.ones(len(pairs), bool)
    also_tied = labelling.drop_ties_mask(config, pairs, fit_on=all_pairs)
    usable = labelling.usable(labels, config.labels.drop_ties, also_tied)
    in_share = inputs.splitter.share_of(all_pairs, config.labels.train_share, config.seed)
    rows = usable.rows[in_share[usable.rows]]
    rows = rows[labelling.pick(labels[rows], pairs.key[rows], config.labels, config.seed)]
    return labelling.Selection(rows, usable.left_out | {"not_picked": len(usable.rows) - len(rows)})


def _write_unlabelled(inputs: Inputs) -> Labelled:
    """Write unranked generations as pairs with empty labels, for people to fill in."""
    log.info("The labels are left empty for people to fill in. To have a model label the pairs, set oracle.model")
    pairs = inputs.pairs
    labels = np.full(len(pairs), np.nan)
    weights = source_weights(inputs.config, pairs)
    with writing_output(inputs, "label") as folder:
        write_labels(folder / File.LABELS, inputs.corpus, np.arange(len(pairs)), labels, weights)
    return Labelled(
        output=folder.path,
        source=None,
        rows=pairs.reading["rows"],
        counts=pairs.counts | {"used": len(pairs)},
        histogram=labelling.histogram(labels),
        tables=rater_tables(pairs),
    )
