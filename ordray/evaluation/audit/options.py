"""Whether each option that raters chose from means its value, judged by the other raters of the same pairs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ordray.data.types import Votes
from ordray.evaluation.audit.agreement import others_side
from ordray.labels.scales import MOST_OPTIONS, as_shown
from ordray.metrics.figure import Mean


@dataclass(frozen=True, kw_only=True)
class Option:
    """A row of options.csv. A is the response that the option's rater saw first."""

    value: float
    votes: int
    others_prefer_a: float | None
    """The share of the same pairs' other raters who prefer A; a tie counts half."""
    low: float | None
    high: float | None


def option_check(votes: Votes) -> list[Option]:
    """Return a row for each option of the voting scale, with how far other raters of the same pairs preferred A.

    This shows whether an option means what its value says. A is the response that the option's rater saw first. The
    interval treats pairs, not votes, as independent. Continuous votes are rounded to tenths.
    """
    option = as_shown(votes)
    if len(np.unique(option)) > MOST_OPTIONS:
        option = option.round(1)
    others_mean_side = others_side(votes, trusted=np.ones(len(votes), bool))  # from -1 for B to 1 for A
    others_prefer_a = (1 + others_mean_side) / 2
    has_others = ~np.isnan(others_prefer_a)
    rows = []
    for value in np.unique(option):
        chosen = option == value
        others = _mean_over_pairs(others_prefer_a[chosen & has_others], votes.pair[chosen & has_others])
        count = int(chosen.sum())
        rows.append(
            Option(value=float(value), votes=count, others_prefer_a=others.mean, low=others.low, high=others.high)
        )
    return rows


def _mean_over_pairs(share: np.ndarray, pair: np.ndarray) -> Mean:
    """Return the mean of `share` and its 95% interval, with standard errors clustered by pair."""
    if not len(share):
        return Mean(mean=None, low=None, high=None)
    mean = float(share.mean())
    distinct, pair_index = np.unique(pair, return_inverse=True)
    n_pairs = len(distinct)
    if n_pairs < 2:
        return Mean(mean=mean, low=None, high=None)
    residual_of_pair = np.bincount(pair_index, weights=share - mean)
    variance = n_pairs * residual_of_pair.var(ddof=1) / len(share) ** 2
    half_width = float(stdtrit(n_pairs - 1, 0.975) * np.sqrt(variance))
    return Mean(mean=mean, low=max(mean - half_width, 0.0), high=min(mean + half_width, 1.0))
