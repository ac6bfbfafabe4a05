"""`ordray evaluate`."""

from dataclasses import replace

import numpy as np

from ordray import storage
from ordray.cluster.policy_answers import add_win_rate
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import pair_scores
from ordray.commands import Result
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.config.rules import check_generations
from ordray.data.options import ReadOptions
from ordray.data.types import SPLITS
from ordray.documents import from_json, to_json
from ordray.errors import UserError
from ordray.evaluation import held_out
from ordray.evaluation.decision import decide
from ordray.evaluation.leaks import groups_by_texts
from ordray.evaluation.results import EvaluationMetrics
from ordray.evaluation.selection import measure_selection
from ordray.evaluation.sets import ScoredSet, evaluate_sets
from ordray.evaluation.trained_on import part_to_test
from ordray.labels.origins import are_targets_model_labelled, target_origin
from ordray.metrics.rewardbench import benchmark
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.details import write_details
from ordray.outputs.folder import File, with_folders
from ordray.outputs.measured import Measured
from ordray.reporting.page import write_report
from ordray.reporting.words.decision import on_model
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, read_inputs, with_tested_model
from ordray.runs.prepared import Prepared


def evaluate(user_config: Config) -> Result:
    """Evaluate `model.name` on all of the data that is new to it.

    The targets that it should predict are people's votes, the data's own labels, or the preferences of `oracle.model`,
    another reward model.
    """
    config = with_folders(user_config, "evaluate")
    inputs = read_inputs(config, runs=[config], options=ReadOptions(few_pairs=True))
    if "oracle" in target_origin(config, inputs.pairs):
        inputs = inputs.with_oracle(config)
    inputs, model = with_tested_model(inputs)
    check_generations(config, is_policy=model.output == "logprob")
    inputs = _only_pairs_to_test(inputs)

    with writing_output(inputs, "evaluate") as folder, here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
        _measure(prepared, config, model).write(folder)
        add_win_rate(inputs, config, folder, File.METRICS, model)

        # Read the metrics back with any win rate, and add the verdict on the model and the command to run next.
        document = storage.read_json(folder / File.METRICS)
        metrics = from_json(EvaluationMetrics, document)
        verdict = on_model(decide(metrics), metrics, config, model=config.model.name)
        document |= to_json(verdict)
        storage.write_json(folder / File.METRICS, document)
        write_details(inputs.corpus, folder, [folder])
        write_report(folder.path)
    return document | {"output": folder.path}


def _only_pairs_to_test(inputs: Inputs) -> Inputs:
    """Leave out what the model trained on, and join the file's groups that share a side: they are not independent."""
    config = inputs.config
    corpus = part_to_test(inputs.corpus, config.data.name, config.evaluate.trained_on).corpus
    if corpus.pairs.own_group.any():
        corpus = replace(corpus, pairs=replace(corpus.pairs, group=groups_by_texts(corpus)))
    sets = {name: tested.corpus for name, tested in inputs.sets_to_test().items()}
    return replace(inputs, corpus=corpus, sets=sets)


def _measure(prepared: Prepared, config: LocatedConfig, model: ScoringModel) -> Measured[EvaluationMetrics]:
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
    if not len(rows):
        raise UserError(f"No pair of {config.data.name} that is new to the model has a label. Give other data.")
    split = np.full(len(rows), SPLITS.index("test"))
    predictions = held_out.predictions(pairs, rows, split, scores[rows], targets[rows], length_weight)
    selection, picks = measure_selection(pairs, rows, scores, targets.share)  # best-of-n or RM-Bench, on such data
    scored_sets = {
        name: ScoredSet(corpus.pairs, its_scores)
        for (name, corpus), its_scores in zip(inputs.sets.items(), set_scores, strict=True)
    }
    on_sets = evaluate_sets(scored_sets, calibration, length_weight)

    no_training_rows = np.empty(0, int)
    metrics = EvaluationMetrics(
        counts=pairs.counts | {"used": len(rows), "no_label": len(pairs) - len(rows)},
        rows=pairs.reading["rows"],
        against=target_origin(config, pairs),
        model_labelled=are_targets_model_labelled(config, pairs),
        held_out=held_out.evaluate(predictions, calibration),
        selection=selection,
        rewardbench=benchmark(pairs, scores[:, 0], scores[:, 1]),
        sets=on_sets.metrics,
        trained_on_kept=int(pairs.trained_on[rows].sum()) or None,
        warnings=model.warnings,
        sources=held_out.by_source(pairs, predictions, calibration, trained=no_training_rows),
    )
    return Measured(metrics, predictions, picks, on_sets)
