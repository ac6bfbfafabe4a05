"""`ordray audit`. Without `audit.suspects` it starts no Ray and loads no model."""

import functools
from dataclasses import replace

from ordray import storage
from ordray.cache.corpus import read_corpus
from ordray.commands import Result
from ordray.config import Config, override
from ordray.config.resolved import LocatedConfig
from ordray.data.options import ReadOptions
from ordray.documents import to_json
from ordray.evaluation.audit.decision import decide
from ordray.evaluation.audit.findings import examine, votes_to_audit
from ordray.evaluation.audit.suspects import Features, find_suspects, margins_from_other_batches
from ordray.evaluation.trained_on import marked
from ordray.outputs.details import write_csv, write_raters
from ordray.outputs.folder import File, with_folders
from ordray.outputs.ownership import data_among, own_files
from ordray.reporting.page import write_report
from ordray.reporting.words.audit import word_audit
from ordray.runs import earlier_training
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, read_inputs, with_split_groups


def audit(user_config: Config) -> Result:
    """Check the votes and each rater, and write audit.json, the rater tables and the report."""
    config = with_folders(user_config, "audit")
    inputs = _read_inputs(config)
    pairs = inputs.pairs
    excluded = config.labels.exclude_raters
    votes = votes_to_audit(pairs, config.data.name, excluded)

    with writing_output(inputs, "audit") as folder:
        tables = write_raters(pairs, folder)
        if File.SUSPECTS in own_files(folder):  # from an earlier audit
            storage.remove(folder / File.SUSPECTS)
        suspects = None  # the pairs whose labels a model doubts most
        predict = None
        if config.audit.suspects:
            features = _frozen_features(inputs)
            predict = functools.partial(margins_from_other_batches, features, pairs)
            suspects, listed = find_suspects(inputs.corpus, votes, features, config.audit.suspects, config.seed)
            if listed:
                write_csv(folder / File.SUSPECTS, to_json(listed))
        # `findings` is what the votes show, and `coverage` what this data lets them show.
        findings, coverage = examine(inputs.corpus, votes, tables.raters, excluded, predict)
        decision = decide(findings, suspects)
        result = word_audit(decision, findings, coverage, suspects, config, pairs)  # puts them into sentences
        storage.write_json(folder / File.DETAILS, {"layout": pairs.layout, "reading": pairs.reading} | to_json(tables))
        storage.write_json(folder / File.AUDIT, to_json(result))
        write_report(folder.path)
    return to_json(result) | to_json(tables) | {"output": folder.path}


def _read_inputs(config: LocatedConfig) -> Inputs:
    """Read the pairs, which need no texts; for `audit.suspects`, also find the model to fit a reward head on."""
    if not config.audit.suspects:
        corpus = read_corpus(config.data, config.cache, need_texts=False, options=ReadOptions(data_among))
        return Inputs(config, corpus, sets={})
    head_config = override(config, {"model.tuning": "head", "model.kind": "reward"})
    inputs = with_split_groups(read_inputs(config, [head_config], with_sets=False))  # so that no fold leaks
    model = inputs.find(config.model.name)
    corpus = marked(inputs.corpus, earlier_training.trained_on({config.model.name: model}, config.cache))
    return replace(inputs, corpus=corpus, runs=(head_config,)).with_models({config.model.name: model})


def _frozen_features(inputs: Inputs) -> Features:
    """Return the frozen model's features of every response, for heads to be fitted on."""
    from ordray.cluster.prepare import prepare, resolver_for
    from ordray.cluster.runtime.this_process import here_or_on_cluster

    config = inputs.config
    with here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs, trains=True))
    head_config = prepared.resolved(inputs.runs[0])  # the one run trains a head, so `prepare` cached its features
    tokens = prepared.tokens(head_config)
    feature_cache = prepared.frozen_cache(head_config)
    assert feature_cache
    return Features(
        values=feature_cache.get(tokens.sequences.key).values,  # a row for each distinct token sequence
        sides=tokens.sides[0],  # for each pair of the main data, the rows of its responses A and B
        groups=prepared.groups,
    )
