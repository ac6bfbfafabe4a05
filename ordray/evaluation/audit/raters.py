"""Checks of raters, and of the options they chose from, against the other raters of the same pairs."""

import functools
from typing import TypedDict

import numpy as np
from scipy.special import bdtr, stdtrit

from ordray.data.types import Pairs, Votes
from ordray.labels.scales import MOST_OPTIONS, as_shown
from ordray.metrics.uncertainty import Interval, wilson

FEWEST_PAIRS = 30
"""Number of comparable pairs needed to check a rater. With fewer, agreement is mostly noise."""

_ALPHA = 0.05
_REVERSED_AGREEMENT = 0.45
_MIN_DECISIVE_FRACTION = 0.1
_MIN_SIDE_BIAS = 0.3


class Rater(Interval):
    rater: str
    votes: int
    compared: int
    agreement: float | None
    side_bias: float | None
    tie_rate: float
    confusion: str
    verdict: str
    model_labelled: bool


class Option(Interval):
    value: float
    votes: int
    others_prefer_a: float | None


class RaterTables(TypedDict):
    raters: list[Rater]
    options: list[Option]


def is_doubtful(verdict: str) -> bool:
    """Return whether a rater's verdict is a reason to exclude them."""
    return verdict not in ("ok", "too few votes")


def rater_tables(pairs: Pairs) -> RaterTables:
    """Return the table of raters and the table of vote options. Both are empty without votes."""
    if pairs.votes is None:
        return {"raters": [], "options": []}
    return {
        "raters": rater_table(pairs.votes, pairs),
        "options": option_check(pairs.votes.where(_people_mask(pairs.votes))),
    }


def rater_table(votes: Votes, pairs: Pairs) -> list[Rater]:
    """Return a row for each named rater who voted, the busiest first. Sides are those that the rater saw.

    `agreement` is the fraction of the rater's decisive votes that take the side most other raters took, over the
    `compared` pairs where they took one. `side_bias` runs from -1 (always the second response) to 1 (always the first).
    `confusion` has a row for the others' side and a column for the rater's, each in the order first, tie, second.

    Reversed and side-biased raters are left out of "the others", or they would hide the rest. So are models, where
    people voted.
    """
    rows = _rater_rows(votes, pairs, _people_mask(votes))
    misleading = {row["rater"] for row in rows if row["verdict"] in ("reversed", "side-biased")}
    if not misleading or 2 * len(misleading) >= len(rows):  # of two who contradict each other, either may be right
        return rows
    is_misleading = np.isin(votes.rater, np.flatnonzero([name in misleading for name in votes.raters]))
    return _rater_rows(votes, pairs, _people_mask(votes) & ~is_misleading)


def _people_mask(votes: Votes) -> np.ndarray:
    """Return a mask of the votes cast by people, or of all votes if only models voted."""
    return ~votes.by_model | votes.by_model.all()


def _rater_rows(votes: Votes, pairs: Pairs, trusted: np.ndarray) -> list[Rater]:
    """Return a row with a verdict for each named rater, who is compared with others' votes in the mask `trusted`."""
    side = _side(votes)
    others = _others_side(votes, trusted)
    named = votes.rater >= 0
    votes = votes.where(named)
    side = side[named]
    majority = np.sign(others[named])

    def count(counted: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(votes.rater, counted, len(votes.raters))

    def count_pairs(counted: np.ndarray) -> np.ndarray:  # repeat votes on one pair add no evidence
        cells = np.unique(votes.rater[counted].astype(int) * len(pairs) + votes.pair[counted])
        return np.bincount(cells // len(pairs), minlength=len(votes.raters))

    match = side * majority
    cast = count()
    decisive = count(side != 0)
    net = count(side)
    agreed = count(match > 0)
    contested = count(np.abs(match) > 0)
    comparable = count_pairs(np.abs(majority) > 0)
    compared = count_pairs(np.abs(match) > 0)
    agreement = agreed / np.maximum(contested, 1)
    low, high = wilson(agreement, np.maximum(compared, 1))
    crowd_agreement = (match > 0)[trusted[named]].sum() / max((np.abs(match) > 0)[trusted[named]].sum(), 1)
    # Among thousands of honest raters some look bad by luck, so an accusation allows for how many were checked.
    checked = comparable >= FEWEST_PAIRS
    binomial_cdf = functools.partial(bdtr, (agreement * compared).round(), np.maximum(compared, 1))
    is_poor = _benjamini_hochberg(binomial_cdf(crowd_agreement), checked)
    is_reversed = _benjamini_hochberg(binomial_cdf(_REVERSED_AGREEMENT), checked)
    alpha = _ALPHA / max(checked.sum(), 1)
    is_biased = _biased_side(votes, side, others[named], comparable, alpha) * net > _MIN_SIDE_BIAS * decisive
    only_ties = (compared == 0) | (compared < _MIN_DECISIVE_FRACTION * comparable)
    verdict = np.select(
        [~checked, only_ties, is_biased, low > 0.5, is_reversed, is_poor],
        ["too few votes", "no better than chance", "side-biased", "ok", "reversed", "no better than chance"],
        "too few votes",  # to tell the rater from a coin or from the crowd
    )
    confusion = _confusion(votes, side, majority)
    return [
        {
            "rater": votes.raters[rater],
            "votes": int(cast[rater]),
            "compared": int(compared[rater]),
            "agreement": float(agreement[rater]) if compared[rater] else None,
            "low": float(low[rater]) if compared[rater] else None,
            "high": float(high[rater]) if compared[rater] else None,
            "side_bias": float(net[rater] / decisive[rater]) if decisive[rater] else None,
            "tie_rate": float(1 - decisive[rater] / cast[rater]),
            "confusion": " | ".join(" ".join(map(str, row)) for row in confusion[rater].tolist()),
            "verdict": str(verdict[rater]),
            "model_labelled": votes.raters[rater] in votes.models,
        }
        for rater in np.argsort(-cast, kind="stable")
        if cast[rater]
    ]


def option_check(votes: Votes) -> list[Option]:
    """Return, for each vote option (`value`), the share of the same pairs' other raters who prefer A.

    A is the response that the option's rater saw first, and a tie counts half. The interval treats pairs, not votes, as
    independent. Continuous votes are rounded to tenths.
    """
    option = as_shown(votes)
    share = (1 + _others_side(votes, np.ones(len(votes), bool))) / 2
    if len(np.unique(option)) > MOST_OPTIONS:
        option = option.round(1)
    rows = []
    for value in np.unique(option):
        usable = (option == value) & ~np.isnan(share)
        mean, low, high = _mean_over_pairs(share[usable], votes.pair[usable])
        count = int((option == value).sum())
        rows.append(Option(value=float(value), votes=count, others_prefer_a=mean, low=low, high=high))
    return rows


def _side(votes: Votes) -> np.ndarray:
    """Return each vote's side: 1 for the response shown first, -1 for the second and 0 for a tie."""
    return np.sign(as_shown(votes) - 0.5)


def _others_side(votes: Votes, trusted: np.ndarray) -> np.ndarray:
    """Return, for each vote, the mean side of other raters' trusted votes on its pair, or NaN if there are none.

    The side is as the vote's own rater saw the pair: 1 for the response shown first, -1 for the second.
    """
    facing = np.where(votes.swapped, -1, 1)
    side = _side(votes) * facing
    cell = np.unique(votes.cells, return_inverse=True)[1]
    net, count = (
        np.bincount(votes.pair, by)[votes.pair] - np.bincount(cell, by)[cell] for by in (side * trusted, trusted)
    )
    return facing * np.divide(net, count, out=np.full(len(votes), np.nan), where=count > 0)


def _benjamini_hochberg(p: np.ndarray, checked: np.ndarray) -> np.ndarray:
    """Return a mask of the significant p-values, at a false discovery rate of `_ALPHA` among those in `checked`."""
    ordered = np.sort(p[checked])
    passing = ordered[ordered <= _ALPHA * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return p <= passing.max(initial=-1)


def _biased_side(votes: Votes, side: np.ndarray, others: np.ndarray, n_pairs: np.ndarray, alpha: float) -> np.ndarray:
    """Return 1 for each rater who takes the first side more than others do on the same pairs, -1 if the second, else 0.

    The excess must pass a t-test at the level `alpha`, with the rater's `n_pairs` as the sample size, and be above half
    of `_MIN_SIDE_BIAS`.
    """
    shared = ~np.isnan(others)
    rater = votes.rater[shared]
    excess = (side - others)[shared]
    count, total, squares = (np.bincount(rater, by, len(votes.raters)) for by in (None, excess, excess**2))
    mean = total / np.maximum(count, 1)
    n_pairs = np.maximum(n_pairs, 2)
    error = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0) / (n_pairs - 1))
    return np.sign(mean) * (np.abs(mean) > np.maximum(-stdtrit(n_pairs - 1, alpha / 2) * error, _MIN_SIDE_BIAS / 2))


def _confusion(votes: Votes, side: np.ndarray, majority: np.ndarray) -> np.ndarray:
    """Count votes by (rater, the others' side, the rater's side), with sides in the order first, tie, second."""
    shared = ~np.isnan(majority)
    counts = np.zeros((len(votes.raters), 3, 3), int)
    np.add.at(counts, (votes.rater[shared], 1 - majority[shared].astype(int), 1 - side[shared].astype(int)), 1)
    return counts


def _mean_over_pairs(share: np.ndarray, pair: np.ndarray) -> tuple[float | None, float | None, float | None]:
    """Return the mean of `share` and the bounds of its 95% interval, with standard errors clustered by pair."""
    distinct, index = np.unique(pair, return_inverse=True)
    mean = float(share.mean()) if len(share) else None
    if mean is None or len(distinct) < 2:
        return mean, None, None
    variance = len(distinct) * np.bincount(index, share - mean).var(ddof=1) / len(share) ** 2
    half_width = float(stdtrit(len(distinct) - 1, 0.975) * np.sqrt(variance))
    return mean, max(mean - half_width, 0.0), min(mean + half_width, 1.0)
