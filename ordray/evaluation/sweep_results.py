"""The results of a sweep, as in summary.json. docs/formats.md explains the main keys."""

from collections.abc import Mapping
from dataclasses import dataclass

from ordray.config.schema import MetricName
from ordray.documents import flattened
from ordray.evaluation.results import Generations
from ordray.metrics.figure import Figure
from ordray.metrics.paired import Difference, Differences, OverSeeds
from ordray.metrics.quality import Quality
from ordray.metrics.selection import BestOfN


@dataclass(frozen=True, kw_only=True)
class ArmPick:
    """One point of an arm's best-of-n curve, over seeds."""

    point: BestOfN = flattened()
    difference: Difference | None
    """The gold value of this arm's pick minus that of the first arm's; None for the first arm, and at n = 1."""


@dataclass(frozen=True, kw_only=True)
class SetScore:
    """The score on one of `evaluate.sets`, over seeds."""

    mean: float | None
    std: float | None
    difference: Differences | None
    """This arm's metrics on the set minus the first arm's; None for the first arm."""
    selection: list[ArmPick] | None = None


@dataclass(frozen=True, kw_only=True)
class Arm:
    name: str
    settings: dict[str, object]
    seeds: list[int]
    trials: list[str]
    training_pairs: int
    validation: float | None
    test: dict[MetricName, OverSeeds]
    sets: dict[str, SetScore]
    warnings: list[str]
    difference: Differences | None
    """This arm's test metrics minus the first arm's; None for the first arm."""
    sources: dict[str, dict[MetricName, OverSeeds]] | None = None
    """The metrics of `test`, computed separately on the test pairs of each entry of `data.sources`."""
    selection: list[ArmPick] | None = None
    """The best-of-n curve on the test split."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A coin flip, or a rule that predicts from length alone."""

    name: str
    test: dict[MetricName, OverSeeds]
    difference: Differences
    """This baseline's test metrics minus the best arm's."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    trial: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Exported:
    """The test results of the one trial whose model is in `model/`."""

    test: Quality = flattened()
    trial: str
    decision: str
    calibration: float
    baselines: dict[str, Quality]
    differences: dict[str, Difference]


@dataclass(frozen=True, kw_only=True)
class SourceEffect:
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


@dataclass(frozen=True, kw_only=True)
class LabelCurve:
    shares: dict[str, float]
    """Each arm's `labels.train_share`, the smallest first."""
    last_step: Difference
    """The calibrated cross-entropy with the largest share, minus that with the next."""
    ceiling: Figure
    """The best accuracy that the raters' disagreement allows."""


@dataclass(frozen=True, kw_only=True)
class Level:
    """The validation metric at one value of a key, averaged over the other keys and the arms."""

    value: object
    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What one key of `sweep.space` does to the validation metric."""

    importance: float | None
    """Its share of the variance between an arm's settings. None if they differ by no more than seeds do."""
    levels: list[Level]
    """A grid's values, or a few from a range. Empty if too few settings were tried to tell the keys apart."""


@dataclass(frozen=True, kw_only=True)
class RunnerUp:
    """The best arm's next best setting on validation."""

    settings: dict[str, object]
    lead: Difference
    """The test metric of the arm's chosen trials minus this setting's."""
    seeds_won: int
    """The number of seeds that chose the arm's best setting. All do, unless each has a split of its own."""


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What the finished trials' training took in all. Scoring by frozen models, which they share, is not in it."""

    seconds: float
    tokens: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    finished: bool | None = None
    """True. Earlier releases, which wrote a summary only at the end, left it out."""
    decision: str | None = None
    next: str | None = None
    verdict: str = ""
    best: str
    """The arm that is best on validation."""
    baseline: str
    """The first arm, which the others are compared with."""
    metric: MetricName
    warnings: list[str]
    arms: list[Arm]
    baselines: list[Baseline]
    trials: dict[str, int]
    """Number of trials with each status."""
    failures: list[Failure]
    effects: dict[str, Effect] | None = None
    runner_up: RunnerUp | None = None
    cost: Cost | None = None
    source_effects: list[SourceEffect] | None = None
    label_curve: LabelCurve | None = None
    generations: Generations | None = None
    exported: Exported | None = None

    @property
    def best_arm(self) -> Arm:
        return {arm.name: arm for arm in self.arms}[self.best]

    def differences(self) -> dict[str, Difference]:
        """Return each later arm's difference from the first, in the sweep's metric."""
        return {arm.name: arm.difference[self.metric] for arm in self.arms if arm.difference}

    def set_differences(self, name: str) -> dict[str, Difference]:
        """Return the like on one of `evaluate.sets`. Trials of earlier releases kept too little to be compared."""
        by_arm = {arm.name: arm.sets[name].difference for arm in self.arms}
        return {arm: differences[self.metric] for arm, differences in by_arm.items() if differences}

    def curves(self) -> dict[str, dict[str, list[ArmPick]]]:
        """Return the best-of-n curves by set and then by arm. The test split's name is empty."""
        curves: dict[str, dict[str, list[ArmPick]]] = {}
        for arm in self.arms:
            by_set = {"": arm.selection} | {name: score.selection for name, score in arm.sets.items()}
            for name, curve in by_set.items():
                if curve:
                    curves.setdefault(name, {})[arm.name] = curve
        return curves


@dataclass(frozen=True, kw_only=True)
class Leader:
    """An arm of an unfinished sweep, at the setting that leads on validation so far."""

    name: str
    settings: dict[str, object]
    """The values from `sweep.space`."""
    seeds: list[int]
    validation: float


@dataclass(frozen=True, kw_only=True)
class Unfinished:
    """The content of summary.json while trials remain. It has no test result and no verdict."""

    finished: bool = False
    metric: MetricName
    arms: list[Leader]
    """The leading arm first. All are measured on the seeds that they share."""
    trials: dict[str, int]
    """Number of trials with each status, `waiting` among them."""
    failures: list[Failure]
    cost: Cost
    seconds_left: float | None
    written: str
    """The time of writing, in ISO 8601."""


def is_finished(summary: Mapping[str, object]) -> bool:
    """Return whether the content of a summary.json is a `Summary`, and not `Unfinished`."""
    return summary.get("finished") is not False
