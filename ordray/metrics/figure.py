"""A number with its 95% confidence interval. `low` and `high` are None where there is too little data for one."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A statistic, such as a share of votes. Its `value` is None if it cannot be known."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Mean:
    mean: float | None
    low: float | None
    high: float | None


class HasMean(Protocol):
    """Any result with a mean and its interval: a `Mean`, a metric over seeds, or a paired difference."""

    @property
    def mean(self) -> float | None: ...

    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...
