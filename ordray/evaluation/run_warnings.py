"""Warnings that a reader of one run's results should see before trusting them."""

from collections.abc import Iterator

import numpy as np

from ordray.config import Config, non_default
from ordray.config.resolved import HEAD_LR
from ordray.config.schema import MetricName
from ordray.data.types import SPLITS
from ordray.evaluation.leaks import trained_on
from ordray.evaluation.results import RunMetrics
from ordray.models.files.source import ModelSource

_FEW_STEPS = 20
_LOOP_KEYS = [
    f"train.{name}"
    for name in ("lr", "warmup_ratio", "weight_decay", "batch_size", "epochs", "max_steps", "keep", "patience")
]
_MAX_CUT_FRACTION = 0.1
_CURVE_TOLERANCE: dict[MetricName, float] = {"calibrated_cross_entropy": 0.01, "cross_entropy": 0.03}
"""The amount by which each metric's validation curve may end above its lowest point."""
_SIZE_TOLERANCE = 1.5
"""The factor by which a split's size may differ from the size that was asked for."""


def about_metrics(metrics: RunMetrics) -> Iterator[str]:
    """Yield the warnings that follow from metrics.json."""
    training, steps, used = metrics["training"], metrics["speed"]["steps"], metrics["counts"]["used"]
    if training["ties"] == 1:
        yield "Every training label is a tie, so the scores collapse to a constant and cross-entropy to ln 2."
    elif metrics["calibration"] == 0:
        yield "The margins say nothing about the validation pairs: the calibration factor is 0."
    if leaks := metrics.get("leaks"):
        yield (
            f"The results are flattered by a leak: {leaks:,} held-out pairs have a side that was trained on. "
            "Give the pairs of one prompt one group, or set data.columns.group=null."
        )
    if lost := training.get("lost"):
        yield f"The chat template left out reasoning, tools or turns of {lost:,} pairs."
    if training["cut"] > _MAX_CUT_FRACTION * used:
        yield f"Many texts were cut: {training['cut']:,} pairs. Raise data.max_length, or use a model that reads more."
    if steps < _FEW_STEPS and (ended_by := training.get("ended_by", "epochs")) != "convergence":
        alternative = ", or lower train.batch_size" if ended_by == "epochs" else ""
        yield f"Training took very few steps: {steps}. Raise train.{ended_by}{alternative}."
    for metric, tolerance in _CURVE_TOLERANCE.items():
        values = [
            value
            for point in metrics["curve"]
            if point["step"] <= training.get("step", steps) and (value := point.get(metric)) is not None
        ]
        if values and values[-1] > min(values) + tolerance:
            yield (
                f"The validation curve got worse, from {min(values):.3f} to {values[-1]:.3f}. "
                "Lower train.lr or train.epochs, or set train.keep=best."
            )
            break


def about_earlier_training(source: ModelSource, tested: np.ndarray) -> Iterator[str]:
    """Yield a warning if the model was trained on any test pair before. `tested` holds their content hashes."""
    if seen := int(np.isin(tested, trained_on(source).pair).sum()):
        yield (
            f"{source.name} was trained on {seen:,} of the {len(tested):,} test pairs, which flatters the results. "
            "Test on new pairs, or mark them in a split column."
        )


def about_labels(config: Config, labels: np.ndarray, dropped_ties: int) -> Iterator[str]:
    """Yield a warning if `labels.drop_ties` dropped nothing although some labels are fractional."""
    if config.labels.drop_ties and not dropped_ties and ((labels % 1) != 0).any():
        yield (
            "labels.drop_ties left out no pair, as no label is exactly 0.5. "
            "To drop those near it, set labels.scale=3-level and labels.rounding=nearest."
        )


def about_unused_keys(config: Config) -> Iterator[str]:
    """Yield a warning if the config sets keys of the training loop, although its head is solved for."""
    settings = [item for item in non_default(config).items() if item != ("train.lr", HEAD_LR)]
    if config.model.solves_head and (unused := [key for key, _ in settings if key in _LOOP_KEYS]):
        yield f"{', '.join(unused)} had no effect on a solved head. To take steps, set model.head_penalty=null."


def about_split(config: Config, split: np.ndarray) -> Iterator[str]:
    """Yield a warning for each held-out split whose size is far from what the config asks for."""
    for name, asked in (("validation", config.data.validation), ("test", config.data.test)):
        size, actual = asked if asked >= 1 else asked * len(split), int((split == SPLITS.index(name)).sum())
        if not size / _SIZE_TOLERANCE - 1 <= actual <= size * _SIZE_TOLERANCE + 1:
            yield (
                f"The {name} split has {actual:,} pairs where data.{name} asks for {size:,.0f}, since it takes whole "
                "groups. Add prompts, or set data.columns.group to a finer column."
            )
