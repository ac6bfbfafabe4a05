"""The work that all runs on one data set share, done once."""

import functools

import numpy as np

from ordray.cache.tokens import TokenizedCorpora
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.cluster.runtime.shared_files import for_any_node, require_shared
from ordray.cluster.scoring import fill_cache, scores_of_tokens
from ordray.config.resolved import resolve
from ordray.errors import UserError
from ordray.evaluation.leaks import groups_by_tokens
from ordray.logs import log
from ordray.runs.claiming import recorded_precision
from ordray.runs.continuing import record_tokens_and_splits
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared, Resolver


def resolver_for(inputs: Inputs, scoring_models: list[str] | None = None) -> Resolver:
    """Return a function that fills in a config's `auto` settings for the connected cluster.

    With `scoring_models`, the job is sized only for scoring with those. Raise UserError if it can never fit.
    """
    config, hardware = inputs.config, cluster_hardware(inputs.config.cluster)
    sizing = hardware.sizing_to_score(config, scoring_models) if scoring_models else hardware.sizing(inputs)
    precision = recorded_precision(config, hardware.precision(config))
    return functools.partial(resolve, has_gpus=hardware.has_gpus, auto_precision=precision, sizing=sizing)


def prepare(inputs: Inputs, resolver: Resolver) -> Prepared:
    """Score with every oracle, and make the tokens and frozen outputs that the runs read."""
    config = resolver(inputs.config)
    require_shared({"output": config.output, "cache": config.cache}, bool(config.oracle.gpus))

    corpora = list(inputs.corpora.values())
    by_model = {(run.model.name, run.data.max_length): run for run in inputs.runs}
    tokens = {key: tokenize_on_cluster(corpora, inputs.models[run.model.name], run) for key, run in by_model.items()}
    oracle_tokens = {
        (name, config.data.max_length): tokenize_on_cluster([inputs.corpus], oracle.source, config)
        for name, oracle in inputs.oracles.items()
    }
    groups = _split_groups(inputs, tokens)
    record_tokens_and_splits(inputs, oracle_tokens | tokens, groups)

    scores = {
        name: scores_of_tokens(inputs.oracles[name], read, config)[0] for (name, _), read in oracle_tokens.items()
    }
    trained = {name: for_any_node(inputs.models[name], config.cache) for name, _ in tokens}
    prepared = Prepared(inputs.with_models(trained), resolver, scores, tokens, groups)

    runs = map(prepared.resolved, inputs.runs)
    for run in {(prepared.frozen_cache(run), run.model.name, run.data.max_length): run for run in runs}.values():
        if frozen := prepared.frozen_model(run):
            fill_cache(*frozen, prepared.tokens(run).sequences, run)
    return prepared


def _split_groups(inputs: Inputs, tokens: dict[tuple[str, int | None], TokenizedCorpora]) -> np.ndarray:
    """Return each pair's group for the splits, with groups merged whose prompts have the same tokens.

    The tokens are those of the base config's model, so that all arms of a sweep get the same splits.
    Groups that the file names stay as they are.
    """
    config, pairs = inputs.config, inputs.pairs
    if not inputs.runs or pairs.own_group.all():
        return pairs.group
    if (base_tokens := tokens.get((config.model.name, config.data.max_length))) is None:  # no arm reads these tokens
        try:
            base = inputs.find(config.model.name)
        except UserError as error:
            log.warning("Prompts are told apart by their texts, not by the base config's tokens. %s", error)
            return pairs.group
        base_tokens = tokenize_on_cluster([inputs.corpus], base, config)
    return groups_by_tokens(pairs, base_tokens)
