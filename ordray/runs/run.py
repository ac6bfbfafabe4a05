"""One run, alone or as a trial of a sweep: from a config to stored results."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordray import hashing, storage
from ordray.cache.outputs import OutputCache
from ordray.config.resolved import ResolvedConfig
from ordray.data.types import Pairs
from ordray.evaluation import held_out, run_warnings
from ordray.evaluation.decision import model_warnings
from ordray.evaluation.leaks import count_leaks, record_training
from ordray.evaluation.results import RunMetrics, Training
from ordray.labels import labelling, origins
from ordray.metrics.length import log_ratio
from ordray.metrics.quality import fit_calibration
from ordray.models.files import stored
from ordray.outputs.folder import File, Folder
from ordray.reporting.card import model_card
from ordray.runs.prepared import Prepared
from ordray.runs.training_set import Draw, HeldOutSet, TrainingSet, held_out_set, source_weights, training_set
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report, is_out_of_patience
from ordray.training.recovery import checkpoint_files
from ordray.training.recovery.retries import train_with_retries

_CURVE_PAIRS = 1024
_CURVE_DRAW = "watched"  # seeds the choice of the curve's pairs; changing it would change a resumed run's curve


class Launcher(NamedTuple):
    """The functions that draw a run's labels, make one attempt at training, and report its progress."""

    draw: Draw
    attempt: Callable[[OutputCache | None, Job], Outcome]
    report: Report
    retries: int = 0


def train_and_evaluate(
    prepared: Prepared, config: ResolvedConfig, folder: Folder, export: bool, launcher: Launcher
) -> RunMetrics:
    """Train, evaluate and return the metrics. Write predictions.parquet and, last of all files, metrics.json."""
    inputs, pairs = prepared.inputs, prepared.inputs.pairs
    held = held_out_set(prepared, config.seed)
    trained = training_set(prepared, config, launcher.draw)
    job = make_job(prepared, config, trained, held, folder, export)
    attempt = functools.partial(launcher.attempt, prepared.frozen_cache(config))
    outcome = train_with_retries(attempt, job, launcher.report, launcher.retries)

    by_sequence = np.full(len(job.sequences), np.nan)
    by_sequence[job.to_score] = outcome.scores
    scores, *set_scores = (by_sequence[sides] for sides in prepared.tokens(config).sides)  # each (pairs, 2)
    length_weight = outcome.learned.get("length_weight", 0.0)
    margins = held_out.predicted(pairs, scores, length_weight)
    calibration = fit_calibration(margins[held.validation], held.targets[held.validation])
    rows, tested = held.rows, np.setdiff1d(held.rows, held.validation)
    predictions = held_out.predictions(
        replace(pairs, group=prepared.groups), rows, held.split[rows], scores[rows], held.targets[rows], length_weight
    )
    no_label = trained.left_out["no_label"] + int((~held.in_training).sum()) - len(rows)
    metrics: RunMetrics = {
        "counts": pairs.counts | {"used": len(trained.rows) + len(rows)} | trained.left_out | {"no_label": no_label},
        "rows": pairs.reading["rows"],
        "training": _training_summary(prepared, config, trained, held, outcome),
        "against": origins.target_origin(inputs.config, pairs),
        "model_labelled": origins.are_targets_model_labelled(inputs.config, pairs),
        **held_out.evaluate(predictions, calibration),
        **held_out.by_source(pairs, predictions, calibration, trained.rows),
        **held_out.selection(inputs.corpus, tested, scores, held.targets),
        "sets": held_out.evaluate_sets(inputs.sets, set_scores, calibration, length_weight),
        "curve": outcome.curve,
        "speed": outcome.speed,
        "leaks": count_leaks(job.train, prepared.tokens(config).sides[0][rows]),
        "warnings": [],
    }
    metrics |= {"learned": outcome.learned} if outcome.learned else {}
    metrics["warnings"] = [
        *run_warnings.about_metrics(metrics),
        *run_warnings.about_earlier_training(job.source, pairs.content[tested]),
        *run_warnings.about_labels(config, trained.labels, trained.left_out["tie"]),
        *run_warnings.about_unused_keys(config),
        *(() if pairs.split.any() else run_warnings.about_split(config, held.split[~pairs.is_training_only])),
    ]

    if model := job.export_to:
        held_out_scores = by_sequence[np.unique(prepared.tokens(config).sides[0][rows])]
        record_training(model, job.source, pairs, trained.rows)
        mean, std = held_out_scores.mean(), held_out_scores.std()
        edit_sources = job.source.metadata.get("edit_sources", 0) + _edit_sources(pairs, trained.rows)
        metadata: stored.Metadata = {"calibration": calibration, "score_mean": mean, "score_std": std}
        metadata |= {"warnings": model_warnings(metrics)}
        metadata |= {"length_weight": length_weight} if length_weight else {}
        metadata |= {"edit_sources": edit_sources} if edit_sources else {}
        stored.add_metadata(model, metadata)
        card = model_card(config, metrics, stored.read_metadata(model), job.source)
        storage.write_bytes(f"{model}/{stored.CARD}", card.encode())
    storage.write_table(folder / File.PREDICTIONS, predictions)
    storage.write_json(folder / File.METRICS, metrics)
    checkpoint_files.remove(job.checkpoints)
    return metrics


def _edit_sources(pairs: Pairs, rows: np.ndarray) -> int:
    """Count the sources that supply the pairs at `rows` with edits from `ordray check`."""
    edits = rows[pairs.by_rule[rows]]
    return len(set(pairs.source[edits])) if len(pairs.source) else min(len(edits), 1)


def _training_summary(
    prepared: Prepared, config: ResolvedConfig, trained: TrainingSet, held: HeldOutSet, outcome: Outcome
) -> Training:
    """Return the `training` section of metrics.json: the labels and main settings that the run trained with."""
    pairs, margin = prepared.inputs.pairs, prepared.oracle_margin(config)
    changes, by_models = prepared.tokens(config).changes, origins.model_labelled_votes(config, pairs)
    scored = (part.rows for part in origins.training_parts(config, pairs) if part.origin == "oracle")
    temperatures = {labelling.oracle_temperature(config, margin[rows], held.in_training[rows]) for rows in scored}
    summary: Training = {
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
        "step": outcome.step,
    }
    if config.model.solves_head:
        summary["ended_by"] = "convergence"
    elif outcome.speed["steps"] == config.train.max_steps:
        summary["ended_by"] = "max_steps"
    elif is_out_of_patience(outcome.curve, config):
        summary["ended_by"] = "patience"
    return summary


def make_job(
    prepared: Prepared, config: ResolvedConfig, trained: TrainingSet, held: HeldOutSet, folder: Folder, export: bool
) -> Job:
    """Build the job that the workers train from. Its validation curve uses a fixed sample of the validation pairs."""
    inputs, tokens = prepared.inputs, prepared.tokens(config)
    sides, *set_sides = tokens.sides
    draws = hashing.uniform(inputs.pairs.key[held.validation], 0, _CURVE_DRAW)
    on_curve = held.validation[draws.argsort()[:_CURVE_PAIRS]]
    weights = (inputs.pairs.weight * source_weights(config, inputs.pairs))[trained.rows]
    ratio = log_ratio(inputs.pairs.length_a, inputs.pairs.length_b)
    return Job(
        config=config,
        source=prepared.model(config),
        sequences=tokens.sequences,
        train=sides[trained.rows],
        keys=inputs.pairs.key[trained.rows],
        labels=trained.labels.T,
        weights=weights / weights.mean(),
        validation=sides[on_curve],
        validation_targets=held.targets[on_curve],
        to_score=np.unique(np.concatenate([sides[held.rows], *set_sides])),
        checkpoints=folder / File.CHECKPOINTS,
        export_to=folder / File.MODEL if export else None,
        reference=prepared.reference(config) if config.model.kind == "dpo" else None,
        are_rankings=inputs.pairs.is_ranking,
        votes=trained.votes,
        length_ratio=ratio[trained.rows],
        validation_length_ratio=ratio[on_curve],
    )
