"""The rows of trials.csv as typed values, with what the page needs to draw them."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from ordray.config.schema import Dimension, MetricName
from ordray.metrics.quality import METRICS
from ordray.reporting.charts import LineStyle


@dataclass(frozen=True, kw_only=True)
class TrialRow:
    name: str
    arm: str
    seed: str
    point: dict[str, str]
    """The text of its value for each key of `sweep.space`."""
    status: str
    is_chosen: bool
    value: float | None
    """The sweep's metric on validation."""
    accuracy: float | None
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One point of `sweep.space` in one arm, with its mean over the seeds that it finished."""

    arm: str
    point: dict[str, str]
    value: float


@dataclass(frozen=True, kw_only=True)
class Search:
    space: dict[str, Dimension]
    metric: MetricName
    styles: dict[str, LineStyle]
    """The line style of each arm."""
    trials: list[TrialRow]
    """In the order planned."""

    @property
    def measured(self) -> list[tuple[TrialRow, float]]:
        """The trials that have a value, each with it."""
        return [(trial, trial.value) for trial in self.trials if trial.value is not None]

    def ranked_trials(self) -> list[TrialRow]:
        """Return the trials from the best to the worst, and then those without a value."""
        ranked = sorted(self.measured, key=lambda measured: METRICS[self.metric].as_loss(measured[1]))
        return [trial for trial, _ in ranked] + [trial for trial in self.trials if trial.value is None]

    def ranked_settings(self) -> list[Setting]:
        """Return the settings that have a value, from the best to the worst."""
        values = defaultdict(list)
        for trial, value in self.measured:
            values[trial.arm, tuple(trial.point.items())].append(value)
        settings = [Setting(arm=arm, point=dict(point), value=fmean(seeds)) for (arm, point), seeds in values.items()]
        return sorted(settings, key=lambda setting: METRICS[self.metric].as_loss(setting.value))


def trial_row(cells: dict[str, str], space: dict[str, Dimension], metric: MetricName) -> TrialRow:
    def number(column: str) -> float | None:
        if cells["status"] != "finished" or not cells.get(column):
            return None
        return float(cells[column])

    return TrialRow(
        name=cells["trial"],
        arm=cells["arm"],
        seed=cells["seed"],
        point={key: cells.get(key) or value_text(None) for key in space},
        status=cells["status"],
        is_chosen=cells["chosen"] == "True",
        value=number(f"validation.{metric}"),
        accuracy=number("validation.accuracy"),
        seconds=number("seconds"),
    )


def value_text(value: object) -> str:
    """Return a setting's value as a `TrialRow` has it."""
    if value is None:
        return "null"
    return str(value)
