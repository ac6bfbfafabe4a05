"""What the loop tells of a run, while it goes on and at its end."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

from ordray.metrics.quality import MetricValues


class CurvePoint(MetricValues):
    """The metrics are of validation pairs."""

    step: int
    train_loss: float


class Evaluated(NamedTuple):
    point: CurvePoint
    steps: int
    """Of the whole run."""


Event = Evaluated | str
"""A new point of the learning curve, or a line for the log."""
Report = Callable[[Event], None]


class Work(TypedDict):
    """Of the steps so far, over all ranks."""

    seconds: float
    pairs: float
    tokens: float
    padding: float


class Progress(TypedDict):
    """What a checkpoint holds beside its tensors."""

    curve: list[CurvePoint]
    work: Work


class Speed(TypedDict):
    path: str
    """Packed or padded, and why."""
    token_budget: int | None
    steps: int
    seconds: float
    tokens: int
    pairs_per_second: float
    tokens_per_second: float
    padding: float
