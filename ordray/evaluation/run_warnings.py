"""Finding what a reader of one run's results should know before trusting them."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ordray.config import Config, non_default
from ordray.config.resolved import HEAD_LR
from ordray.config.schema import MetricName
from ordray.data.types import SPLITS
from ordray.evaluation.results import Generations, RunMetrics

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


class Plain(enum.Enum):
    """The warnings that carry no figures."""

    ALL_TIES = enum.auto()
    ZERO_CALIBRATION = enum.auto()
    NO_TIE_DROPPED = enum.auto()
    UNFINISHED_ANSWERS = enum.auto()


@dataclass(frozen=True)
class ManyCut:
    pairs: int


@dataclass(frozen=True)
class FewSteps:
    steps: int
    limit: str
    """The key of the `train` section that ended the training."""


@dataclass(frozen=True)
class CurveGotWorse:
    lowest: float
    last: float


@dataclass(frozen=True)
class UnusedKeys:
    keys: list[str]


@dataclass(frozen=True)
class SplitSize:
    split: str
    actual: int
    asked: float


@dataclass(frozen=True)
class OracleMadeLabels:
    oracle: str


RunWarning = Plain | ManyCut | FewSteps | CurveGotWorse | UnusedKeys | SplitSize | OracleMadeLabels


def about_metrics(metrics: RunMetrics) -> Iterator[RunWarning]:
    """Yield the warnings that follow from metrics.json.

    `ties` is the fraction of training labels that are 0.5. `cut` counts the pairs that were truncated.
    """
    training = metrics.training
    if training.ties == 1:
        yield Plain.ALL_TIES
    elif metrics.held_out.calibration == 0:
        yield Plain.ZERO_CALIBRATION
    if training.cut > _MAX_CUT_FRACTION * metrics.counts["used"]:
        yield ManyCut(training.cut)
    if metrics.speed.steps < _FEW_STEPS and training.ended_by != "convergence":
        yield FewSteps(metrics.speed.steps, limit=training.ended_by or "epochs")
    yield from _about_curve(metrics)


def _about_curve(metrics: RunMetrics) -> Iterator[CurveGotWorse]:
    """Yield one warning if the validation curve was clearly lower before the step whose weights were kept."""
    kept_step = metrics.training.step
    if kept_step is None:
        kept_step = metrics.speed.steps
    points = [point for point in metrics.curve if point.step <= kept_step]
    for metric, tolerance in _CURVE_TOLERANCE.items():
        values = [point.value(metric) for point in points]
        losses = [value for value in values if value is not None]
        if losses and losses[-1] > min(losses) + tolerance:
            yield CurveGotWorse(lowest=min(losses), last=losses[-1])
            return


def about_labels(config: Config, labels: np.ndarray, dropped_ties: int) -> Iterator[RunWarning]:
    """Yield a warning if `labels.drop_ties` dropped nothing although some labels are fractional."""
    if config.labels.drop_ties and not dropped_ties and ((labels % 1) != 0).any():
        yield Plain.NO_TIE_DROPPED


def about_unused_keys(config: Config) -> Iterator[RunWarning]:
    """Yield a warning if the config sets keys of the training loop, although its head is solved for."""
    if not config.model.solves_head:
        return
    settings = non_default(config)
    if settings.get("train.lr") == HEAD_LR:  # this is what `auto` resolves to
        del settings["train.lr"]
    unused = [key for key in settings if key in _LOOP_KEYS]
    if unused:
        yield UnusedKeys(unused)


def about_split(config: Config, split: np.ndarray) -> Iterator[RunWarning]:
    """Yield a warning for each held-out split whose size is far from what the config asks for."""
    for name, asked in (("validation", config.data.validation), ("test", config.data.test)):
        if asked < 1:  # a fraction, not a count
            asked = asked * len(split)
        actual = int((split == SPLITS.index(name)).sum())
        if not asked / _SIZE_TOLERANCE - 1 <= actual <= asked * _SIZE_TOLERANCE + 1:
            yield SplitSize(split=name, actual=actual, asked=asked)


def about_generations(generations: Generations, oracle_made_labels: bool) -> Iterator[RunWarning]:
    """Yield the reasons to doubt a policy's win rate."""
    if oracle_made_labels:
        yield OracleMadeLabels(generations.oracle)
    if sum(generations.unfinished.values()) > generations.prompts:  # over half, as each prompt has two answers
        yield Plain.UNFINISHED_ANSWERS
