"""`ordray evaluate`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.cluster.policy_answers import add_win_rate
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import pair_scores
from ordray.commands import Result
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.config.rules import check_generations
from ordray.data.types import SPLITS
from ordray.documents import from_json, to_json
from ordray.evaluation import held_out
from ordray.evaluation.decision import decide
from ordray.evaluation.leaks import seen_in_training
from ordray.evaluation.results import EvaluationMetrics
from ordray.evaluation.run_warnings import about_earlier_training
from ordray.labels.origins import are_targets_model_labelled, target_origin
from ordray.logs import log
from ordray.metrics.rewardbench import benchmark
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.details import write_details
from ordray.outputs.folder import File, with_folders
from ordray.reporting.page import write_report
from ordray.reporting.words.decision import on_model
from ordray.reporting.words.run_warnings import warning_text
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import read_inputs
from ordray.runs.prepared import Prepared


def evaluate(user_config: Config) -> Result:
    """Evaluate `model.name` with all of the data as the test split.

    The targets that it should predict are people's votes, the data's own labels, or the preferences of `oracle.model`,
    another reward model.
    """
    config = with_folders(user_config, "evaluate")
    inputs = read_inputs(config, runs=[config])
    if "oracle" in target_origin(config, inputs.pairs):
        inputs = inputs.with_oracle(config)
    model = inputs.find_scoring(config.model.name, key="model.name", reference=config.model.reference, loss=config.loss)
    check_generations(config, is_policy=model.output == "logprob")
    # `terms` lists the models that make up a score: one reward model, or a policy and its reference.
    inputs = inputs.with_models({source.name: source for _, source in model.terms})

    with writing_output(inputs, "evaluate") as folder, here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
        metrics, predictions, own_warnings = _measure(prepared, config, model)
        storage.write_table(folder / File.PREDICTIONS, predictions)
        storage.write_json(folder / File.METRICS, to_json(metrics))
        add_win_rate(inputs, config, folder, File.METRICS, model)

        # Read the metrics back with any win rate, and add the verdict on the model and the command to run next.
        document = storage.read_json(folder / File.METRICS)
        metrics = from_json(EvaluationMetrics, document)
        verdict = on_model(decide(metrics), metrics, config, model=config.model.name)
        document |= to_json(verdict)
        storage.write_json(folder / File.METRICS, document)
        write_details(inputs.corpus, folder, [folder])
        write_report(folder.path)
    for warning in own_warnings:
        log.warning("%s", warning)
    return document | {"output": folder.path}


class _Measured(NamedTuple):
    metrics: EvaluationMetrics
    predictions: pa.Table
    own_warnings: list[str]
    """The warnings about this evaluation, as against those that the model came with."""


def _measure(prepared: Prepared, config: LocatedConfig, model: ScoringModel) -> _Measured:
    """Score the data and each of `evaluate.sets`, and measure the model on all pairs that have a target.

    A pair's target is the share of people who prefer response A, and its margin is A's score minus B's.
    """
    inputs = prepared.inputs
    pairs = inputs.pairs
    calibration = model.source.metadata.get("calibration", 1.0)  # a factor on the margins
    length_weight = model.source.metadata.get("length_weight", 0.0)  # of the log length ratio, added to the margins
    scores, *set_scores = pair_scores(model, list(inputs.corpora.values()), prepared.resolved(config))

    all_pairs = np.ones(len(pairs), bool)
    targets = prepared.targets(fit_on=all_pairs)  # if they come from an oracle, its temperature is fitted
    rows = np.flatnonzero(~np.isnan(targets.share))
    split = np.full(len(rows), SPLITS.index("test"))
    predictions = held_out.predictions(pairs, rows, split, scores[rows], targets[rows], length_weight)
    is_trained_on = seen_in_training(model.source, pairs)[rows]
    if is_trained_on.any():
        predictions = predictions.append_column("trained_on", [is_trained_on])

    text_hashes = pairs.content[rows]
    own_warnings = [warning_text(warning) for warning in about_earlier_training(model.source, text_hashes)]
    no_training_rows = np.empty(0, int)
    metrics = EvaluationMetrics(
        counts=pairs.counts | {"used": len(rows), "no_label": len(pairs) - len(rows)},
        rows=pairs.reading["rows"],
        against=target_origin(config, pairs),
        model_labelled=are_targets_model_labelled(config, pairs),
        held_out=held_out.evaluate(predictions, calibration),
        selection=held_out.selection(inputs.corpus, rows, scores, targets),  # best-of-n or RM-Bench, on such data
        rewardbench=benchmark(pairs, scores[:, 0], scores[:, 1]),
        sets=held_out.evaluate_sets(inputs.sets, set_scores, calibration, length_weight),
        warnings=[*model.warnings, *own_warnings],
        sources=held_out.by_source(pairs, predictions, calibration, trained=no_training_rows),
    )
    return _Measured(metrics, predictions, own_warnings)
