"""The work that all runs on one data set share, done once."""

import functools
from dataclasses import replace

import numpy as np
import ray

from ordray.cache.tokens import TokenizedCorpora
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.cluster.runtime.shared_files import for_any_node, require_shared
from ordray.cluster.scoring import fill_cache, require_one_piece, scores_of_tokens
from ordray.config.resolved import Precision, resolve
from ordray.errors import UserError
from ordray.evaluation.leaks import groups_by_tokens
from ordray.logs import log
from ordray.planning.lengths import runs_to_plan
from ordray.runs.claiming import recorded_precision
from ordray.runs.continuing import record_tokens_and_splits
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared, Resolver, Tokenizing


def resolver_for(inputs: Inputs, scoring_models: list[str] | None = None, trains: bool = False) -> Resolver:
    """Return a function that fills in a config's `auto` settings for the connected cluster.

    With `scoring_models`, the job is sized only for scoring with those. `trains` is true if the command fits the
    runs of `inputs`. Raise UserError if the job can never fit.
    """
    config = inputs.config
    hardware = cluster_hardware(config.cluster)
    if scoring_models:
        sizing = hardware.sizing_to_score(config, scoring_models)
    elif hardware.has_gpus:
        sizing = hardware.sizing(replace(inputs, runs=runs_to_plan(inputs)))
    else:
        sizing = hardware.sizing(inputs)
    native: Precision = hardware.precision(config)
    if trains and not hardware.has_gpus and _heads_gain_from_bf16(inputs):
        native = "bf16"
    precision = recorded_precision(config, native)
    return functools.partial(resolve, has_gpus=hardware.has_gpus, auto_precision=precision, sizing=sizing)


def _heads_gain_from_bf16(inputs: Inputs) -> bool:
    """Return whether the only models to run are frozen ones under heads, which this processor runs faster in bf16.

    An oracle's scores stay exact, as they become labels. On a cluster, the workers' processors are not known.
    """
    only_heads = all(run.model.tuning == "head" for run in inputs.runs)
    if not only_heads or inputs.oracles or ray.is_initialized():
        return False
    from ordray.models.cpu_linear import is_faster_in_bf16  # imports torch

    return all(is_faster_in_bf16(inputs.models[run.model.name]) for run in inputs.runs)


def prepare(inputs: Inputs, resolver: Resolver) -> Prepared:
    """Do once what all runs share: tokenise the data, group the pairs for the splits, and run the frozen models.

    A frozen model is an oracle (a reward model whose scores become labels), a DPO reference, or the backbone under a
    trained head. `resolver` fills in a config's `auto` settings.
    """
    config = resolver(inputs.config)
    require_shared({"output": config.output, "cache": config.cache}, gpus=bool(config.oracle.gpus))

    # A model in training reads the evaluation sets too; an oracle reads only the main data.
    corpora = list(inputs.corpora.values())
    # A `Tokenizing` is a model's name and kind, and a maximum length. Runs that agree in these share their tokens.
    run_by_tokenizing = {Tokenizing.of(run): run for run in inputs.runs}
    tokens = {}
    for tokenizing, run in run_by_tokenizing.items():
        source = inputs.models[tokenizing.model].trained_as(tokenizing.kind)
        tokens[tokenizing] = tokenize_on_cluster(corpora, source, run, to_train=True)
        if tokenizing.kind == "dpo":  # in the main data, such a response is cut to train on, and never held out
            require_one_piece(source, tokens[tokenizing], corpora=range(1, len(corpora)))
    oracle_tokens = {}
    for name, oracle in inputs.oracles.items():
        tokenizing = Tokenizing(name, "dpo" if oracle.output == "logprob" else "reward", config.data.max_length)
        oracle_tokens[tokenizing] = tokenize_on_cluster([inputs.corpus], oracle.source, config)
    groups = _split_groups(inputs, tokens)
    record_tokens_and_splits(inputs, oracle_tokens | tokens, groups)  # raises if the output's earlier work had others

    oracle_scores = {}
    oracle_cut = {}
    for tokenizing, tokenized in oracle_tokens.items():
        scores_by_corpus = scores_of_tokens(inputs.oracles[tokenizing.model], tokenized, config)
        oracle_scores[tokenizing.model] = scores_by_corpus[0]
        oracle_cut[tokenizing.model] = tokenized.changes.response_cut

    names_to_train = [tokenizing.model for tokenizing in tokens]
    shared_models = {name: for_any_node(inputs.models[name], config.cache) for name in names_to_train}
    prepared = Prepared(inputs.with_models(shared_models), resolver, oracle_scores, tokens, groups, oracle_cut)
    _cache_frozen_outputs(prepared)
    return prepared


def _cache_frozen_outputs(prepared: Prepared) -> None:
    """Run each DPO reference, and each backbone under a head, over its tokens: once, however many runs share it."""
    runs = [prepared.resolved(run) for run in prepared.inputs.runs]
    distinct_runs = {(prepared.frozen_cache(run), Tokenizing.of(run)): run for run in runs}
    for run in distinct_runs.values():
        frozen = prepared.frozen_model(run)
        if frozen is not None:
            fill_cache(frozen.source, frozen.output, prepared.tokens(run).sequences, run)


def _split_groups(inputs: Inputs, tokens: dict[Tokenizing, TokenizedCorpora]) -> np.ndarray:
    """Return each pair's group for the splits, with groups merged whose prompts have the same tokens.

    A group is a set of pairs, usually those of one prompt, that a split keeps together. The tokens are those of
    the base config, `inputs.config`, so that all runs of a sweep get the same splits even if they train different
    models.
    """
    config = inputs.config
    pairs = inputs.pairs
    if not inputs.runs:  # nothing is trained
        return pairs.group
    base_tokens = tokens.get(Tokenizing.of(config))
    if base_tokens is None:  # every run overrides the model, its kind or the maximum length
        try:
            base_model = inputs.find(config.model.name).trained_as(config.model.kind)
        except UserError as error:
            log.warning("Prompts are told apart by their texts, not by the base config's tokens. %s", error)
            return pairs.group
        base_tokens = tokenize_on_cluster([inputs.corpus], base_model, config, to_train=True)
    return groups_by_tokens(pairs, base_tokens)
