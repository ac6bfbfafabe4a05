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
    """Evaluate `model.name` with all of the data as the test split, using the model's stored calibration, or 1.

    The targets are people's votes, the data's own labels, or the preferences of `oracle.model`, another reward model.
    """
    config = with_folders(user_config, "evaluate")
    inputs = read_inputs(config, [config])
    if "oracle" in target_origin(config, inputs.pairs):
        inputs = inputs.with_oracle(config)
    model = inputs.find_scoring(config.model.name, "model.name", config.model.reference, config.loss)
    check_generations(config, model.output == "logprob")
    inputs = inputs.with_models({source.name: source for _, source in model.terms})

    with writing_output(inputs, "evaluate") as folder, here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
        metrics, predictions, own_warnings = _measure(prepared, config, model)
        storage.write_table(folder / File.PREDICTIONS, predictions)
        storage.write_json(folder / File.METRICS, to_json(metrics))
        add_win_rate(inputs, config, folder, File.METRICS, model)

        document = storage.read_json(folder / File.METRICS)
        metrics = from_json(EvaluationMetrics, document)
        document |= to_json(on_model(decide(metrics), metrics, config, model=config.model.name))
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

    A pair's target is the share of people who prefer A, or NaN if it has none. `calibration` is the factor on the
    margins, and `length_weight` the term of `loss.length_control`.
    """
    inputs = prepared.inputs
    pairs = inputs.pairs
    calibration = model.source.metadata.get("calibration", 1.0)
    length_weight = model.source.metadata.get("length_weight", 0.0)
    scores, *set_scores = pair_scores(model, list(inputs.corpora.values()), prepared.resolved(config))

    targets = prepared.targets(fit_on=np.ones(len(pairs), bool))
    rows = np.flatnonzero(~np.isnan(targets.share))
    split = np.full(len(rows), SPLITS.index("test"))
    predictions = held_out.predictions(pairs, rows, split, scores[rows], targets[rows], length_weight)
    is_trained_on = seen_in_training(model.source, pairs)[rows]
    if is_trained_on.any():
        predictions = predictions.append_column("trained_on", [is_trained_on])

    own_warnings = [warning_text(warning) for warning in about_earlier_training(model.source, pairs.content[rows])]
    metrics = EvaluationMetrics(
        counts=pairs.counts | {"used": len(rows), "no_label": len(pairs) - len(rows)},
        rows=pairs.reading["rows"],
        against=target_origin(config, pairs),
        model_labelled=are_targets_model_labelled(config, pairs),
        held_out=held_out.evaluate(predictions, calibration),
        selection=held_out.selection(inputs.corpus, rows, scores, targets),
        rewardbench=benchmark(pairs, scores[:, 0], scores[:, 1]),
        sets=held_out.evaluate_sets(inputs.sets, set_scores, calibration, length_weight),
        warnings=[*model.warnings, *own_warnings],
        sources=held_out.by_source(pairs, predictions, calibration, trained=np.empty(0, int)),
    )
    return _Measured(metrics, predictions, own_warnings)
