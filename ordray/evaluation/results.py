"""The JSON files of a run. docs/formats.md says what each key means."""

from typing import Any, Literal, NotRequired, TypedDict

from ordray.config.resolved import Precision
from ordray.data.types import Reading
from ordray.metrics.length import LengthBias
from ordray.metrics.paired import Difference
from ordray.metrics.quality import Bin, Quality
from ordray.metrics.rewardbench import RewardBench, Subset
from ordray.metrics.selection import RmBench
from ordray.metrics.uncertainty import Figure
from ordray.training.progress import CurvePoint, Learned, Speed


class Selection(TypedDict, total=False):
    """The metrics that only some data has: rankings, and RM-Bench."""

    best_of_n: float
    rm_bench: RmBench


class SetResult(Quality, Selection):
    """The metrics on one of `evaluate.sets`."""

    subsets: dict[str, Subset]
    rewardbench: RewardBench | None


class SourceResult(Quality):
    """The counts of one of `data.sources`, and the metrics on its test pairs."""

    training_pairs: int
    rows: int
    counts: dict[str, int]


class BySource(TypedDict):
    sources: NotRequired[dict[str, SourceResult]]


class HeldOut(TypedDict):
    """The metrics that can be computed from predictions.parquet."""

    calibration: float
    validation: NotRequired[Quality]
    test: Quality
    baselines: dict[str, Quality]
    subsets: dict[str, Subset]
    differences: NotRequired[dict[str, Difference]]
    """The model's calibrated cross-entropy minus that of the best baseline by length, and minus a coin's."""
    length: NotRequired[LengthBias]
    without_length: NotRequired[Quality]
    """Test metrics of the scores alone, without the length term; only under `loss.length_control`."""


class Generations(TypedDict):
    oracle: str
    prompts: int
    win_rate: Figure
    same: int
    """The number of prompts to which policy and reference gave the same answer. Each counts as half a win."""
    tokens: dict[str, float]
    """The mean token count of an answer, under the keys `policy` and `reference`."""
    unfinished: dict[str, int]
    examples: list[dict[str, object]]
    warnings: list[str]


class Metrics(HeldOut, BySource, Selection):
    decision: NotRequired[str]
    next: NotRequired[str]
    generations: NotRequired[Generations]
    rows: NotRequired[int]
    counts: dict[str, int]
    against: str
    model_labelled: NotRequired[bool]
    """True if targets come from models' votes or labels."""
    sets: dict[str, SetResult]


class EvaluationMetrics(Metrics):
    """The content of metrics.json for `evaluate`."""

    rewardbench: RewardBench | None
    warnings: NotRequired[list[str]]


class Training(TypedDict):
    pairs: int
    source: str
    temperature: float | None
    ties: float
    histogram: list[int]
    lr: float
    precision: Precision
    step: NotRequired[int]
    """The step whose weights were kept."""
    ended_by: NotRequired[Literal["max_steps", "patience", "convergence"]]
    """What ended the training, if its epochs did not."""
    model_raters: NotRequired[list[str]]
    """The models whose votes went into the labels."""
    cut: int
    lost: NotRequired[int]
    """The number of pairs from which the chat template left text out."""


class RunMetrics(Metrics):
    """The content of metrics.json for `train`, and for a trial."""

    training: Training
    curve: list[CurvePoint]
    speed: Speed
    learned: NotRequired[Learned]
    leaks: NotRequired[int]
    warnings: list[str]


class Details(TypedDict):
    """The content of details.json."""

    layout: str
    reading: Reading
    reliability: dict[str, list[Bin]]
    worst: list[dict[str, object]]
    raters: list[dict[str, Any]]
    options: list[dict[str, Any]]
