"""A run's pairs as a job for the training loop, which knows only sequences."""

import numpy as np

from ordray import hashing
from ordray.config.resolved import ResolvedConfig
from ordray.metrics.length import log_ratio
from ordray.runs.folder import File, Folder
from ordray.runs.prepared import Prepared
from ordray.runs.training_set import HeldOutSet, TrainingSet, source_weights
from ordray.training.job import Job

_CURVE_PAIRS = 1024
_CURVE_DRAW = "watched"  # any other word would pick other pairs than a stored run's curve began with


def make_job(
    prepared: Prepared, config: ResolvedConfig, trained: TrainingSet, held: HeldOutSet, folder: Folder, export: bool
) -> Job:
    inputs, tokens = prepared.inputs, prepared.tokens(config)
    sides, *set_sides = tokens.sides
    draws = hashing.uniform(inputs.pairs.key[held.validation], 0, _CURVE_DRAW)
    on_curve = held.validation[draws.argsort()[:_CURVE_PAIRS]]
    weights = (inputs.pairs.weight * source_weights(config, inputs.pairs))[trained.rows]
    ratio = log_ratio(inputs.pairs.length_a, inputs.pairs.length_b)
    return Job(
        config=config,
        source=inputs.models[config.model.name],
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
        reference=inputs.models[config.model.reference or config.model.name] if config.model.kind == "dpo" else None,
        are_rankings=inputs.pairs.is_ranking,
        votes=trained.votes,
        length_ratio=ratio[trained.rows],
        validation_length_ratio=ratio[on_curve],
    )
