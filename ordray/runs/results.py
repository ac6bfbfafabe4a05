"""The JSON files of a run. docs/formats.md says what each key means."""

from typing import NotRequired, TypedDict

from ordray.config.resolved import Precision
from ordray.feedback.agreement import Figure
from ordray.feedback.raters import RaterTables
from ordray.metrics.length import LengthBias
from ordray.metrics.quality import Bin, Quality
from ordray.metrics.rewardbench import RewardBench, Subset
from ordray.pairs.schema import Reading
from ordray.training.progress import CurvePoint, Learned, Speed


class Record(TypedDict):
    """run.json"""

    command: str
    """The one whose results the report shows."""
    commands: NotRequired[list[str]]
    """All that have written here."""
    data: dict[str, str]
    """Fingerprints."""
    models: dict[str, str]
    """Revisions."""
    arms: dict[str, dict[str, object]]
    versions: dict[str, str]
    precision: NotRequired[Precision]
    """What `auto` first meant here."""
    text_rules: NotRequired[int]
    """The version of the rules for reading texts; absent in a folder of the first release."""


class SetResult(Quality):
    """Of one of `evaluate.sets`."""

    subsets: dict[str, Subset]
    rewardbench: RewardBench | None


class SourceResult(Quality):
    """Of one of `data.sources`, on its test pairs."""

    training_pairs: int
    rows: int
    counts: dict[str, int]


class BySource(TypedDict):
    sources: NotRequired[dict[str, SourceResult]]


class HeldOut(TypedDict):
    """All that follows from predictions.parquet."""

    calibration: float
    validation: NotRequired[Quality]
    test: Quality
    baselines: dict[str, Quality]
    subsets: dict[str, Subset]
    length: NotRequired[LengthBias]
    without_length: NotRequired[Quality]
    """Under `loss.length_control`: on test, of the scores alone."""


class Generations(TypedDict):
    oracle: str
    prompts: int
    win_rate: Figure
    same: int
    """Prompts to which both gave the same answer. Each counts half."""
    tokens: dict[str, float]
    """In an answer of the `policy` and of its `reference`, on average."""
    unfinished: dict[str, int]
    examples: list[dict[str, object]]
    warnings: list[str]


class Metrics(HeldOut, BySource):
    generations: NotRequired[Generations]
    rows: NotRequired[int]
    counts: dict[str, int]
    against: str
    model_labelled: NotRequired[bool]
    """The targets are models' votes."""
    sets: dict[str, SetResult]


class EvaluationMetrics(Metrics):
    """metrics.json of `evaluate`"""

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
    """The one that was kept."""
    model_raters: NotRequired[list[str]]
    """Whose votes went into the labels."""
    cut: int
    lost: NotRequired[int]
    """Pairs of which the chat template left text out."""


class RunMetrics(Metrics):
    """metrics.json of `train`, and of a trial"""

    training: Training
    curve: list[CurvePoint]
    speed: Speed
    learned: NotRequired[Learned]
    leaks: NotRequired[int]
    warnings: list[str]


class Details(RaterTables):
    """details.json"""

    layout: str
    reading: Reading
    reliability: dict[str, list[Bin]]
    worst: list[dict[str, float | str]]
