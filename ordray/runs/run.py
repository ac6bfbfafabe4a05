"""One run, alone or as a trial of a sweep: from a config to stored results."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ordray import hashing, storage
from ordray.cache.outputs import OutputCache
from ordray.config.resolved import ResolvedConfig
from ordray.data.types import Pairs
from ordray.evaluation import held_out, run_warnings
from ordray.evaluation.leaks import count_leaks
from ordray.evaluation.results import Ending, RunMetrics, Training
from ordray.evaluation.selection import measure_selection
from ordray.evaluation.sets import ScoredSet, evaluate_sets
from ordray.evaluation.trained_on import Tested, TextHashes
from ordray.labels import labelling, origins
from ordray.metrics.length import log_ratio
from ordray.metrics.quality import fit_calibration
from ordray.models.files import stored
from ordray.outputs.folder import File, Folder
from ordray.outputs.measured import Measured
from ordray.reporting.card import model_card
from ordray.reporting.words.run_warnings import model_warnings, warning_text
from ordray.runs.oracle import with_oracle_temperature
from ordray.runs.prepared import Prepared
from ordray.runs.training_set import Draw, HeldOutSet, TrainingSet, held_out_set, source_weights, training_set
from ordray.training.job import Job, Outcome
from ordray.training.progress import Learned, Report, is_out_of_patience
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
    """Train, evaluate and return the metrics. Write the predictions and, last of all files, metrics.json.

    `prepared` holds the tokenised data. The launcher decides where training runs; each attempt gets the cache of the
    frozen models' outputs. With `export`, the model is saved in the folder too.
    """
    held = held_out_set(prepared, config.seed)
    trained = training_set(prepared, config, draw=launcher.draw)  # `draw` turns probabilities into training labels
    job = make_job(prepared, config, trained, held, folder, export)
    training_hashes = prepared.inputs.hashes["data.path"].take(trained.rows)
    sets = prepared.inputs.with_sets_marked(training_hashes).sets_to_test()
    if export:  # the model, and any checkpoint that is used as one, takes this record with it
        record = TextHashes.union([training_hashes, prepared.inputs.trained_on])
        storage.write_table(f"{job.checkpoints}/{stored.TRAINED}", record.table())
    attempt = functools.partial(launcher.attempt, prepared.frozen_cache(config))
    outcome = train_with_retries(attempt, job, launcher.report, launcher.retries)

    run = _TrainedRun(prepared, config, trained, held, sets, job, outcome)
    measured = _evaluate(run)
    metrics = replace(measured.metrics, warnings=_warnings(run, measured.metrics))
    if job.export_to:
        _describe_export(job.export_to, run, metrics)
    replace(measured, metrics=metrics).write(folder)
    checkpoint_files.remove(job.checkpoints)
    return metrics


@dataclass(frozen=True)
class _TrainedRun:
    """What went into a run's training, and what came of it."""

    prepared: Prepared
    config: ResolvedConfig
    trained: TrainingSet
    held: HeldOutSet
    sets: dict[str, Tested]
    job: Job
    outcome: Outcome

    @property
    def pairs(self) -> Pairs:
        return self.prepared.inputs.pairs

    @property
    def test_rows(self) -> np.ndarray:
        return np.setdiff1d(self.held.rows, self.held.validation)

    @property
    def held_out_sequences(self) -> np.ndarray:
        """The indices of the token sequences of the held-out pairs, shape (pairs, 2)."""
        return self.prepared.tokens(self.config).scored_sides[0][self.held.rows]

    def scores_of(self, sequences: np.ndarray) -> np.ndarray:
        """Return the model's score of each of these token sequences; NaN for one that only training reads."""
        by_sequence = np.full(len(self.job.sequences), np.nan)
        by_sequence[self.job.to_score] = self.outcome.scores
        return self.job.sequences.text_scores(by_sequence)[sequences]


def _evaluate(run: _TrainedRun) -> Measured[RunMetrics]:
    """Calibrate the model on validation. Returns its metrics, without warnings yet, and its held-out predictions.

    The calibration is the factor on the margins (A's score minus B's) that gives the least cross-entropy.
    """
    inputs = run.prepared.inputs
    pairs = replace(run.pairs, group=run.prepared.groups)
    held = run.held
    tokens = run.prepared.tokens(run.config)
    sides, *set_sides = tokens.scored_sides  # (pairs, 2): for the data, and each of `evaluate.sets`
    scores = run.scores_of(sides)
    scored_sets = {
        name: ScoredSet(tested.corpus.pairs, run.scores_of(its_sides[tested.rows]))
        for (name, tested), its_sides in zip(run.sets.items(), set_sides, strict=True)
    }
    learned = run.outcome.learned
    length_weight = learned.length_weight or 0.0  # the learned effect of length, which margins include and scores omit

    margins = held_out.predicted(pairs, scores, length_weight)
    calibration = fit_calibration(margins[held.validation], held.targets[held.validation])
    predictions = held_out.predictions(
        pairs=pairs,
        rows=held.rows,
        split=held.split[held.rows],
        scores=scores[held.rows],
        targets=held.targets[held.rows],
        length_weight=length_weight,
    )
    selection, picks = measure_selection(pairs, run.test_rows, scores, held.targets.share)
    on_sets = evaluate_sets(scored_sets, calibration, length_weight)
    metrics = RunMetrics(
        counts=_counts(pairs, run.trained, held),
        rows=pairs.reading["rows"],
        training=_training_summary(run),
        against=origins.target_origin(inputs.config, pairs),
        model_labelled=origins.are_targets_model_labelled(inputs.config, pairs),
        held_out=held_out.evaluate(predictions, calibration),
        sources=held_out.by_source(pairs, predictions, calibration, run.trained.rows),
        selection=selection,
        sets=on_sets.metrics,
        curve=run.outcome.curve,
        speed=run.outcome.speed,
        leaks=count_leaks(run.job.train, tokens.sides[0][held.rows]),
        warnings=[],
        learned=None if learned == Learned() else learned,  # None if the loss has learned nothing of its own
    )
    return Measured(metrics, predictions, picks, on_sets)


def _counts(pairs: Pairs, trained: TrainingSet, held: HeldOutSet) -> dict[str, int]:
    """Return how many pairs were read and used, and how many were left out for each reason."""
    held_out_without_label = int((~held.in_training).sum()) - len(held.rows)
    counts = pairs.counts | {"used": len(trained.rows) + len(held.rows)} | trained.left_out
    counts["no_label"] += held_out_without_label
    return counts


def _warnings(run: _TrainedRun, metrics: RunMetrics) -> list[str]:
    found = [
        *run_warnings.about_metrics(metrics),
        *run_warnings.about_labels(run.config, run.trained.labels, dropped_ties=run.trained.left_out["tie"]),
        *run_warnings.about_unused_keys(run.config),
    ]
    has_own_splits = run.pairs.split.any()
    if not has_own_splits:
        found += run_warnings.about_split(run.config, run.held.split[~run.pairs.is_training_only])
    return [warning_text(warning) for warning in found]


def _describe_export(model: str, run: _TrainedRun, metrics: RunMetrics) -> None:
    """Add to the exported model's folder, `model`, how to read its scores, and its card."""
    base_model = run.job.source
    held_out_scores = run.scores_of(np.unique(run.held_out_sequences))
    metadata: stored.Metadata = {
        "calibration": metrics.held_out.calibration,
        "score_mean": held_out_scores.mean(),
        "score_std": held_out_scores.std(),
        "warnings": model_warnings(metrics.held_out),
    }
    if run.outcome.learned.length_weight:
        metadata["length_weight"] = run.outcome.learned.length_weight
    # `ordray check` makes pairs by editing answers. Count the data sources of such pairs, here and in earlier training.
    edit_sources = base_model.metadata.get("edit_sources", 0) + _edit_sources(run.pairs, run.trained.rows)
    if edit_sources:
        metadata["edit_sources"] = edit_sources
    stored.add_metadata(model, metadata)

    card = model_card(run.config, metrics, stored.read_metadata(model), base_model)
    storage.write_bytes(f"{model}/{stored.CARD}", card.encode())


def _edit_sources(pairs: Pairs, rows: np.ndarray) -> int:
    """Count the sources that supply the pairs at `rows` with edits from `ordray check`."""
    edits = rows[pairs.by_rule[rows]]
    if len(pairs.source):
        return len(set(pairs.source[edits]))
    return min(len(edits), 1)  # the data is one source


def _training_summary(run: _TrainedRun) -> Training:
    """Return the `training` section of metrics.json: the labels and main settings that the run trained with.

    `cut` counts the pairs that were truncated.
    """
    config = run.config
    # What tokenising did to each pair. The data's `n_pairs` come first, and then those of `evaluate.sets`.
    changes = run.prepared.tokens(config).changes
    n_pairs = len(run.held.split)
    model_raters = []
    model_votes = origins.model_labelled_votes(config, run.pairs)  # the votes that models cast, not people
    if model_votes:
        model_raters = [model_votes.raters[index] for index in np.unique(model_votes.rater)]
    return Training(
        pairs=len(run.trained.rows),
        source=origins.label_origin(config, run.pairs),
        temperature=_oracle_temperature(run),
        ties=float((run.trained.labels == 0.5).mean()),
        histogram=labelling.histogram(run.trained.labels),
        lr=config.train.lr,
        precision=config.train.precision,
        model_raters=model_raters,
        cut=int(changes.cut[:n_pairs].sum()),
        step=run.outcome.step,
        ended_by=_ending(config, run.outcome),
    )


def _oracle_temperature(run: _TrainedRun) -> float | None:
    """Return the temperature that turned the oracle's margins into labels; None unless there was exactly one."""
    config = with_oracle_temperature(run.config, run.prepared.inputs.oracles)
    margin = run.prepared.oracle_margin(config)
    temperatures = {
        labelling.oracle_temperature(config, margin[part.rows], run.held.in_training[part.rows])
        for part in origins.training_parts(run.config, run.pairs)
        if part.origin == "oracle"
    }
    return temperatures.pop() if len(temperatures) == 1 else None


def _ending(config: ResolvedConfig, outcome: Outcome) -> Ending | None:
    """Return what ended the training, or None if its epochs did."""
    if config.model.solves_head:
        return "convergence"
    if outcome.speed.steps == config.train.max_steps:
        return "max_steps"
    if is_out_of_patience(outcome.curve, config):
        return "patience"
    return None


def make_job(
    prepared: Prepared, config: ResolvedConfig, trained: TrainingSet, held: HeldOutSet, folder: Folder, export: bool
) -> Job:
    """Build the job that the workers train from. Its validation curve uses a fixed sample of the validation pairs.

    `trained` holds the training pairs' rows and labels, and `held` the validation and test pairs' rows and targets.
    """
    inputs = prepared.inputs
    tokens = prepared.tokens(config)
    sides = tokens.sides[0]  # each pair's two token sequences, by index, as training reads them
    scored, *set_sides = tokens.scored_sides  # the same with whole answers: for the data, and each extra set
    # A hash of each pair's id stands in for a random number, so the sample does not depend on the order of the rows.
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
        to_score=tokens.sequences.with_pieces(np.concatenate([scored[held.rows], *set_sides])),
        checkpoints=folder / File.CHECKPOINTS,
        export_to=folder / File.MODEL if export else None,
        reference=prepared.reference(config) if config.model.kind == "dpo" else None,
        are_rankings=inputs.pairs.is_ranking,
        votes=trained.votes,
        length_ratio=ratio[trained.rows],
        validation_length_ratio=ratio[on_curve],
    )
