"""The events that the loop reports while it trains, and the records that it saves and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

from ordray.config import Config
from ordray.config.schema import MetricName
from ordray.metrics.quality import METRICS


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """One point of the learning curve: the validation metrics and the training loss after `step` steps."""

    step: int
    train_loss: float
    accuracy: float | None
    cross_entropy: float | None
    calibrated_cross_entropy: float | None
    brier: float | None
    ece: float | None

    def value(self, metric: MetricName) -> float | None:
        return getattr(self, metric)


class Evaluated(NamedTuple):
    point: CurvePoint
    steps: int
    """The number of steps in the whole run."""


class Began(NamedTuple):
    """The event just before the first step. From here on, a stop signal waits for a checkpoint to be saved."""

    pairs: int
    steps: int
    path: str

    def __str__(self) -> str:
        return f"Training on {self.pairs:,} pairs for {self.steps:,} steps; path: {self.path}"


class Stepped(NamedTuple):
    points: list[tuple[int, dict[str, float]]]
    """The number and metrics (loss, learning rate, gradient norm, speed) of each step since the last such event."""
    steps: int

    def __str__(self) -> str:
        values = self.points[-1][1]
        return f"loss {values['train/loss']:.4f}, {values['train/pairs_per_second']:.1f} pairs/s"


Event = Evaluated | Began | Stepped | str
"""A new point of the learning curve, the start of the steps, new steps, or a line for the log."""
Report = Callable[[Event], None]


class Work(TypedDict):
    """Running totals of the steps so far, over all ranks."""

    seconds: float
    pairs: float
    tokens: float
    padding: float


class Progress(TypedDict):
    """The loop's state that a checkpoint holds beside its tensors."""

    curve: list[dict[str, object]]
    """Each `CurvePoint` so far, as JSON."""
    work: Work
    objective: NotRequired[list[object]]
    """The loss's own parameters and their optimizer state, from `Criterion.state`."""
    best_objective: NotRequired[list[object]]
    """The loss's state at the best step, under `train.keep=best`."""
    skipped: NotRequired[list[int]]
    """The steps, counted from 1, that changed nothing because their gradient was not finite."""


@dataclass(frozen=True, kw_only=True)
class RaterAnswers:
    rater: str
    votes: int
    model_labelled: bool = False
    if_a_wins: list[float]
    """The probability that the rater votes each level if A is the winner. If B is, the list is reversed."""


@dataclass(frozen=True, kw_only=True)
class Learned:
    """The trained parameters of the loss itself, as reported in metrics.json."""

    levels: list[float] | None = None
    thresholds: list[float] | None = None
    raters: list[RaterAnswers] | None = None
    length_weight: float | None = None
    head_penalty: float | None = None
    """The L2 penalty of a head that was solved for."""


@dataclass(frozen=True, kw_only=True)
class Speed:
    path: str
    """The compute path (packed or padded), and why it was chosen."""
    token_budget: int | None
    steps: int
    seconds: float
    tokens: int
    pairs_per_second: float
    tokens_per_second: float
    padding: float
    skipped_steps: list[int] | None = None
    """The steps, counted from 1, that changed nothing because their gradient was not finite. Absent if none did."""


def best_point(curve: list[CurvePoint], config: Config) -> int:
    """Return the index of the curve's best point by `sweep.metric`, the earliest among equals.

    If the metric is undefined at every point (accuracy when all pairs are ties), return the last index.
    """
    metric = config.sweep.metric
    values = [point.value(metric) for point in curve]
    losses = {index: METRICS[metric].as_loss(value) for index, value in enumerate(values) if value is not None}
    return min(losses, key=losses.__getitem__, default=len(curve) - 1)


def is_out_of_patience(curve: list[CurvePoint], config: Config) -> bool:
    """Return whether the last `train.patience` points of the curve have brought no new best."""
    patience = config.train.patience
    return patience is not None and len(curve) - 1 - best_point(curve, config) >= patience
