"""The types of a sweep's summary.json. docs/formats.md says what each key means."""

from typing import NotRequired, TypedDict

from ordray.config.schema import MetricName
from ordray.evaluation.results import Generations
from ordray.metrics.paired import Difference, Differences, OverSeeds
from ordray.metrics.quality import Quality
from ordray.metrics.uncertainty import Figure
from ordray.sweeps.plan import Settings


class Arm(TypedDict):
    name: str
    settings: Settings
    seeds: list[int]
    trials: list[str]
    training_pairs: int
    validation: float | None
    test: dict[MetricName, OverSeeds]
    sets: dict[str, dict[str, float | None]]
    sources: NotRequired[dict[str, dict[MetricName, OverSeeds]]]
    """The metrics of `test`, computed separately on the test pairs of each entry of `data.sources`."""
    warnings: list[str]
    difference: Differences | None
    """This arm's test metrics minus the first arm's; None for the first arm."""


class Baseline(TypedDict):
    name: str
    test: dict[MetricName, OverSeeds]
    difference: Differences
    """This baseline's test metrics minus the best arm's."""


class Failure(TypedDict):
    trial: str
    cause: str


class Exported(Quality):
    """The test results of the one trial whose model is in `model/`."""

    trial: str
    decision: str
    calibration: float
    baselines: dict[str, Quality]
    differences: dict[str, Difference]


class SourceEffect(TypedDict):
    """The calibrated cross-entropy of the arm with `more` weight on a source, minus that of the arm with `less`."""

    source: str
    by_rule: bool
    """Whether the source holds the edits of `ordray check`, which are expected to cost some agreement with people."""
    less: str
    more: str
    weight: float
    """The source's weight in the arm with less."""
    others: Difference
    """The difference on the other sources' test pairs, with the calibration fitted on their validation pairs."""
    overall: Difference
    sources: dict[str, Difference]


class LabelCurve(TypedDict):
    shares: dict[str, float]
    """Each arm's `labels.train_share`, the smallest first."""
    last_step: Difference
    """The calibrated cross-entropy with the largest share, minus that with the next."""
    ceiling: Figure
    """The best accuracy that the raters' disagreement allows."""


class Summary(TypedDict):
    decision: NotRequired[str]
    next: NotRequired[str]
    exported: NotRequired[Exported]
    source_effects: NotRequired[list[SourceEffect]]
    label_curve: NotRequired[LabelCurve]
    verdict: NotRequired[str]
    warnings: NotRequired[list[str]]
    generations: NotRequired[Generations]
    best: str
    baseline: str
    metric: MetricName
    arms: list[Arm]
    baselines: list[Baseline]
    trials: dict[str, int]
    """Number of trials with each status."""
    failures: list[Failure]
