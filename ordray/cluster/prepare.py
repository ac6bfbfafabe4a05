"""The work that all runs on one data set share, done once."""

import logging

import numpy as np

from ordray.cache.tokens import TokenizedCorpora
from ordray.cluster.hardware import cluster_hardware
from ordray.cluster.maps import tokenize_on_cluster
from ordray.cluster.scoring import fill_cache, pair_scores
from ordray.cluster.shared_files import for_any_node, require_shared
from ordray.config.resolved import resolve
from ordray.errors import UserError
from ordray.runs.inputs import Inputs
from ordray.runs.leaks import groups_as_seen
from ordray.runs.prepared import Prepared
from ordray.runs.record import lasting_precision

log = logging.getLogger("ordray")


def prepare(inputs: Inputs) -> Prepared:
    """Score with every oracle, and make the tokens and frozen outputs that the runs read."""
    hardware = cluster_hardware(inputs.config.cluster)
    has_gpus, sizing = hardware.has_gpus, hardware.sizing(inputs)
    precision = lasting_precision(inputs.config, has_gpus)
    config = resolve(inputs.config, has_gpus, precision, sizing)
    require_shared({"output": config.output, "cache": config.cache}, bool(config.oracle.gpus))

    scores = {name: pair_scores(oracle, [inputs.corpus], config)[0] for name, oracle in inputs.oracles.items()}
    corpora = list(inputs.corpora.values())
    readers = {(run.model.name, run.data.max_length): run for run in inputs.runs}
    tokens = {key: tokenize_on_cluster(corpora, inputs.models[run.model.name], run) for key, run in readers.items()}
    trained = {name: for_any_node(inputs.models[name], config.cache) for name, _ in tokens}
    prepared = Prepared(
        inputs.with_models(trained), has_gpus, precision, sizing, scores, tokens, _groups(inputs, tokens)
    )

    runs = map(prepared.resolved, inputs.runs)
    for run in {(prepared.frozen_cache(run), run.model.name, run.data.max_length): run for run in runs}.values():
        if frozen := prepared.frozen_model(run):
            fill_cache(*frozen, prepared.tokens(run).sequences, run)
    return prepared


def _groups(inputs: Inputs, tokens: dict[tuple[str, int | None], TokenizedCorpora]) -> np.ndarray:
    config, pairs = inputs.config, inputs.pairs
    if not inputs.runs or inputs.corpus.first_release or pairs.own_group.all():
        return pairs.group
    if (seen := tokens.get((config.model.name, config.data.max_length))) is None:  # every arm sets its own
        try:
            base = inputs.find(config.model.name)
        except UserError as error:
            log.warning("Prompts are told apart by their texts, not by the base config's tokens. %s", error)
            return pairs.group
        seen = tokenize_on_cluster([inputs.corpus], base, config)
    return groups_as_seen(pairs, seen)
