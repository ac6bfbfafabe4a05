"""The results of a run or an evaluation. docs/formats.md explains the main keys.

A key that an earlier release did not store has a default.
"""

from dataclasses import dataclass, field
from typing import Literal

from ordray.config.resolved import Precision
from ordray.data.types import Reading
from ordray.documents import flattened, from_json
from ordray.evaluation.audit.options import Option
from ordray.evaluation.audit.raters import Rater
from ordray.evaluation.policies.results import Policy
from ordray.evaluation.selection import Selection
from ordray.metrics.figure import Figure
from ordray.metrics.length import LengthBias
from ordray.metrics.paired import Difference
from ordray.metrics.quality import Accuracy, Bin, Quality
from ordray.metrics.rewardbench import RewardBench
from ordray.training.progress import CurvePoint, Learned, Speed


@dataclass(frozen=True, kw_only=True)
class SetResult:
    """The metrics on one of `evaluate.sets`."""

    quality: Quality = flattened()
    subsets: dict[str, Accuracy]
    rewardbench: RewardBench | None
    selection: Selection = flattened()
    trained_on: int = 0
    """The number of pairs that were left out, as their prompt is in the model's training data."""
    trained_on_kept: int = 0
    """The number of such pairs that `evaluate.trained_on=keep` left in."""

    @property
    def score(self) -> float | None:
        """RewardBench's total if the set is RewardBench, else the accuracy."""
        if self.rewardbench:
            return self.rewardbench.total
        return self.quality.accuracy


@dataclass(frozen=True, kw_only=True)
class SourceResult:
    """The counts of one of `data.sources`, and the metrics on its test pairs."""

    test: Quality = flattened()
    training_pairs: int
    rows: int
    counts: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The metrics that can be computed from predictions.parquet."""

    calibration: float
    test: Quality
    baselines: dict[str, Quality]
    differences: dict[str, Difference] = field(default_factory=dict)
    """The model's calibrated cross-entropy minus that of the best baseline by length, and minus a coin's."""
    subsets: dict[str, Accuracy]
    length: LengthBias | None = None
    validation: Quality | None = None
    without_length: Quality | None = None
    """Test metrics of the scores alone, without the length term; only under `loss.length_control`."""

    @property
    def splits(self) -> dict[str, Quality]:
        """The model's metrics by split. An evaluation has only `test`."""
        if self.validation is None:
            return {"test": self.test}
        return {"validation": self.validation, "test": self.test}


@dataclass(frozen=True, kw_only=True)
class Generations:
    """How often an oracle prefers a policy's answers to its reference's."""

    oracle: str
    prompts: int
    win_rate: Figure
    same: int
    """The number of prompts to which policy and reference gave the same answer. Each counts as half a win."""
    tokens: dict[str, float]
    """The mean token count of an answer, under the keys `policy` and `reference`."""
    unfinished: dict[str, int]
    examples: list[dict[str, object]]
    """Rows of generations.parquet, with shortened texts."""
    warnings: list[str]
    policies: dict[str, Policy] | None = None
    """The measures of the answers, under the keys `policy` and `reference`."""
    kl: Figure | None = None
    """The policy's KL divergence from its reference, in nats for a whole answer."""


Ending = Literal["max_steps", "patience", "convergence"]


@dataclass(frozen=True, kw_only=True)
class Training:
    """The labels and main settings that a run trained with."""

    pairs: int
    source: str
    temperature: float | None
    ties: float
    histogram: list[int]
    lr: float
    precision: Precision
    model_raters: list[str] = field(default_factory=list)
    """The models whose votes went into the labels."""
    cut: int
    lost: int = 0
    """The number of pairs from which the chat template left text out. A command now stops at such a pair."""
    step: int | None = None
    """The step whose weights were kept."""
    ended_by: Ending | None = None
    """What ended the training, if its epochs did not."""


@dataclass(frozen=True, kw_only=True)
class RunMetrics:
    """The content of metrics.json for `train`, and for a trial."""

    counts: dict[str, int]
    rows: int | None = None
    training: Training
    against: str
    model_labelled: bool = False
    """True if targets come from models' votes or labels."""
    held_out: HeldOut = flattened()
    sources: dict[str, SourceResult] | None = None
    selection: Selection = flattened()
    sets: dict[str, SetResult]
    curve: list[CurvePoint]
    speed: Speed
    leaks: int = 0
    warnings: list[str]
    learned: Learned | None = None
    generations: Generations | None = None
    decision: str | None = None
    next: str | None = None

    @property
    def test_set(self) -> SetResult:
        """The metrics on the test split, in the form of those on `evaluate.sets`."""
        held_out = self.held_out
        return SetResult(quality=held_out.test, subsets=held_out.subsets, rewardbench=None, selection=self.selection)


@dataclass(frozen=True, kw_only=True)
class EvaluationMetrics:
    """The content of metrics.json for `evaluate`."""

    counts: dict[str, int]
    rows: int | None = None
    against: str
    model_labelled: bool = False
    held_out: HeldOut = flattened()
    selection: Selection = flattened()
    rewardbench: RewardBench | None
    sets: dict[str, SetResult]
    trained_on_kept: int | None = None
    """The number of pairs with a prompt that the model trained on, which `evaluate.trained_on=keep` left in."""
    warnings: list[str] = field(default_factory=list)
    sources: dict[str, SourceResult] | None = None
    generations: Generations | None = None
    decision: str | None = None
    next: str | None = None

    @property
    def test_set(self) -> SetResult:
        """The metrics on the data, in the form of those on `evaluate.sets`."""
        held_out = self.held_out
        return SetResult(
            quality=held_out.test, subsets=held_out.subsets, rewardbench=self.rewardbench, selection=self.selection
        )


Metrics = RunMetrics | EvaluationMetrics


def metrics_from_json(document: dict[str, object]) -> Metrics:
    """Return the content of a metrics.json as a run's or an evaluation's, whichever it is."""
    if "training" in document:
        return from_json(RunMetrics, document)
    return from_json(EvaluationMetrics, document)


@dataclass(frozen=True, kw_only=True)
class Details:
    """The content of details.json. An audit's has no `reliability` and no `worst`, which describe a model."""

    layout: str
    reading: Reading
    reliability: dict[str, list[Bin]] | None = None
    worst: list[dict[str, object]] | None = None
    raters: list[Rater]
    options: list[Option]
