"""One run, alone or as a trial of a sweep: from a config to stored results."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordray import storage
from ordray.cache.outputs import OutputCache
from ordray.config.resolved import ResolvedConfig
from ordray.feedback import labelling, origins
from ordray.metrics.quality import fit_calibration
from ordray.models import stored
from ordray.runs import evaluation, warnings
from ordray.runs.files.card import model_card
from ordray.runs.folder import File, Folder
from ordray.runs.job import make_job
from ordray.runs.leaks import count_leaks, record_training
from ordray.runs.prepared import Prepared
from ordray.runs.results import RunMetrics, Training
from ordray.runs.training_set import Draw, HeldOutSet, TrainingSet, held_out_set, training_set
from ordray.training.job import Job, Outcome
from ordray.training.recovery import checkpoint_files


class Launcher(NamedTuple):
    """Where a run's work is done."""

    draw: Draw
    train: Callable[[Job, OutputCache | None], Outcome]


def run(prepared: Prepared, config: ResolvedConfig, folder: Folder, export: bool, launcher: Launcher) -> RunMetrics:
    """Train, then write predictions.parquet and, last, metrics.json."""
    inputs, pairs = prepared.inputs, prepared.inputs.pairs
    held, trained = held_out_set(prepared, config.seed), training_set(prepared, config, launcher.draw)
    job = make_job(prepared, config, trained, held, folder, export)
    outcome = launcher.train(job, prepared.frozen_cache(config))

    by_sequence = np.full(len(job.sequences), np.nan)
    by_sequence[job.to_score] = outcome.scores
    scores, *set_scores = (by_sequence[sides] for sides in prepared.tokens(config).sides)  # each (pairs, 2)
    length_weight = outcome.learned.get("length_weight", 0.0)
    margins = evaluation.predicted(pairs, scores, length_weight)
    calibration = fit_calibration(margins[held.validation], held.targets[held.validation])
    rows = held.rows
    predictions = evaluation.predictions(
        replace(pairs, group=prepared.groups), rows, held.split[rows], scores[rows], held.targets[rows], length_weight
    )
    no_label = trained.left_out["no_label"] + int((~held.in_training).sum()) - len(rows)
    metrics: RunMetrics = {
        "counts": pairs.counts | {"used": len(trained.rows) + len(rows)} | trained.left_out | {"no_label": no_label},
        "rows": pairs.reading["rows"],
        "training": _training(prepared, config, trained, held) | {"step": outcome.step},
        "against": origins.target_origin(inputs.config, pairs),
        "model_labelled": origins.are_targets_model_labelled(inputs.config, pairs),
        **evaluation.evaluate(predictions, calibration),
        **evaluation.by_source(pairs, predictions, calibration, trained.rows),
        "sets": evaluation.evaluate_sets(inputs.sets, set_scores, calibration, length_weight),
        "curve": outcome.curve,
        "speed": outcome.speed,
        "leaks": count_leaks(job.train, prepared.tokens(config).sides[0][rows]),
        "warnings": [],
    }
    metrics |= {"learned": outcome.learned} if outcome.learned else {}
    metrics["warnings"] = [
        *warnings.of_metrics(metrics),
        *warnings.of_earlier_round(job.source, pairs.content[np.setdiff1d(rows, held.validation)]),
        *warnings.of_labels(config, trained.labels, trained.left_out["tie"]),
        *(() if pairs.split.any() else warnings.of_split(config, held.split)),
    ]

    if model := job.export_to:
        card = model_card(config, metrics, stored.read_metadata(model), job.source)
        held_out = by_sequence[np.unique(prepared.tokens(config).sides[0][rows])]
        record_training(model, job.source, pairs.content[trained.rows])
        stored.add_metadata(
            model, {"calibration": calibration, "score_mean": held_out.mean(), "score_std": held_out.std()}
        )
        if length_weight:
            stored.add_metadata(model, {"length_weight": length_weight})
        storage.write_bytes(f"{model}/{stored.CARD}", card.encode())
    storage.write_table(folder / File.PREDICTIONS, predictions)
    storage.write_json(folder / File.METRICS, metrics)
    checkpoint_files.remove(job.checkpoints)
    return metrics


def _training(prepared: Prepared, config: ResolvedConfig, trained: TrainingSet, held: HeldOutSet) -> Training:
    pairs, margin = prepared.inputs.pairs, prepared.oracle_margin(config)
    changes, by_models = prepared.tokens(config).changes, origins.model_labelled_votes(config, pairs)
    scored = (part.rows for part in origins.training_parts(config, pairs) if part.origin == "oracle")
    temperatures = {labelling.temperature_of(config, margin[rows], held.in_training[rows]) for rows in scored}
    return {
        "pairs": len(trained.rows),
        "source": origins.label_origin(config, pairs),
        "temperature": temperatures.pop() if len(temperatures) == 1 else None,
        "ties": float((trained.labels == 0.5).mean()),
        "histogram": labelling.histogram(trained.labels),
        "lr": config.train.lr,
        "precision": config.train.precision,
        "model_raters": [by_models.raters[rater] for rater in np.unique(by_models.rater)] if by_models else [],
        "cut": int(changes.cut[: len(held.split)].sum()),
        "lost": int(changes.lost[: len(held.split)].sum()),
    }
