"""summary.json. docs/formats.md says what each key means."""

from typing import NotRequired, TypedDict

from ordray.config.schema import MetricName
from ordray.metrics.comparison import Differences, OverSeeds
from ordray.runs.results import Generations
from ordray.sweeps.trial import Settings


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
    """As `test`, on the test pairs of each of `data.sources`."""
    warnings: list[str]
    difference: Differences | None
    """Less the first arm, which has none."""


class Baseline(TypedDict):
    name: str
    test: dict[MetricName, OverSeeds]
    difference: Differences
    """Less the best arm."""


class Failure(TypedDict):
    trial: str
    cause: str


class Summary(TypedDict):
    verdict: NotRequired[str]
    warnings: NotRequired[list[str]]
    generations: NotRequired[Generations]
    best: str
    baseline: str
    metric: MetricName
    arms: list[Arm]
    baselines: list[Baseline]
    trials: dict[str, int]
    """How many have each status."""
    failures: list[Failure]
