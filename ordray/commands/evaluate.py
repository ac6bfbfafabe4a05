"""`ordray evaluate`."""

import numpy as np

from ordray import storage
from ordray.cluster.policy_answers import add_win_rate
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import pair_scores
from ordray.commands import Result
from ordray.config import Config
from ordray.config.rules import check_generations
from ordray.data.types import SPLITS
from ordray.evaluation import held_out
from ordray.evaluation.decision import decide
from ordray.evaluation.leaks import seen_in_training
from ordray.evaluation.results import EvaluationMetrics
from ordray.evaluation.run_warnings import about_earlier_training
from ordray.labels.origins import are_targets_model_labelled, target_origin
from ordray.logs import log
from ordray.metrics.rewardbench import benchmark
from ordray.outputs.details import write_details
from ordray.outputs.folder import File, with_folders
from ordray.reporting.page import write_report
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import read_inputs


def evaluate(user_config: Config) -> Result:
    """Evaluate `model.name` with all of the data as the test split, using the model's stored calibration, or 1."""
    config = with_folders(user_config, "evaluate")
    inputs = read_inputs(config, [config])
    pairs, against = inputs.pairs, target_origin(config, inputs.pairs)
    if "oracle" in against:
        inputs = inputs.with_oracle(config)
    model = inputs.find_scoring(config.model.name, "model.name", config.model.reference, config.loss)
    check_generations(config, model.output == "logprob")
    inputs = inputs.with_models({source.name: source for _, source in model.terms})
    with writing_output(inputs, "evaluate") as folder, here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
        scores, *set_scores = pair_scores(model, list(inputs.corpora.values()), prepared.resolved(config))
        targets = prepared.targets(fit_on=np.ones(len(pairs), bool))
        rows = np.flatnonzero(~np.isnan(targets.share))
        split = np.full(len(rows), SPLITS.index("test"))
        length_weight = model.source.metadata.get("length_weight", 0.0)
        predictions = held_out.predictions(pairs, rows, split, scores[rows], targets[rows], length_weight)
        calibration = model.source.metadata.get("calibration", 1.0)
        own_warnings = list(about_earlier_training(model.source, pairs.content[rows]))
        metrics: EvaluationMetrics = {
            "counts": pairs.counts | {"used": len(rows), "no_label": len(pairs) - len(rows)},
            "rows": pairs.reading["rows"],
            "against": against,
            "model_labelled": are_targets_model_labelled(config, pairs),
            **held_out.evaluate(predictions, calibration),
            **held_out.selection(inputs.corpus, rows, scores, targets),
            "rewardbench": benchmark(pairs, scores[:, 0], scores[:, 1]),
            "sets": held_out.evaluate_sets(inputs.sets, set_scores, calibration, length_weight),
            "warnings": [*model.warnings, *own_warnings],
        }
        metrics |= held_out.by_source(pairs, predictions, calibration, trained=rows[:0])
        if (seen := seen_in_training(model.source, pairs)[rows]).any():
            predictions = predictions.append_column("trained_on", [seen])
        storage.write_table(folder / File.PREDICTIONS, predictions)
        storage.write_json(folder / File.METRICS, metrics)
        add_win_rate(inputs, config, folder, File.METRICS, model)
        metrics = storage.read_json(folder / File.METRICS)
        storage.write_json(folder / File.METRICS, metrics | decide(metrics, config, config.model.name))
        write_details(inputs.corpus, folder, [folder])
        write_report(folder.path)
    for warning in own_warnings:
        log.warning("%s", warning)
    return storage.read_json(folder / File.METRICS) | {"output": folder.path}
