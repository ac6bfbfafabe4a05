"""The types of a sweep's summary.json. docs/formats.md says what each key means."""

from typing import NotRequired, TypedDict

from ordray.config.schema import MetricName
from ordray.metrics.paired import Differences, OverSeeds
from ordray.runs.results import Generations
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
    """Number of trials with each status."""
    failures: list[Failure]
