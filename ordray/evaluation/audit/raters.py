"""Checks of each rater against the other raters of the same pairs. Sides are always those that the rater saw."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, stdtrit

from ordray.data.types import Pairs, Votes
from ordray.evaluation.audit.agreement import moments, others_side, shown_side
from ordray.evaluation.audit.options import Option, option_check
from ordray.metrics.uncertainty import wilson

FEWEST_PAIRS = 30
"""Number of comparable pairs needed to check a rater. With fewer, agreement is mostly noise."""

_ALPHA = 0.05
_REVERSED_AGREEMENT = 0.45
_MIN_DECISIVE_FRACTION = 0.1
_MIN_SIDE_BIAS = 0.3

Verdict = Literal["ok", "too few votes", "no better than chance", "side-biased", "reversed"]


@dataclass(frozen=True, kw_only=True)
class Rater:
    """A row of raters.csv."""

    rater: str
    votes: int
    compared: int
    """The number of pairs on which the rater took a side, and so did the majority of the other raters."""
    agreement: float | None
    """The fraction of the rater's decisive votes on those pairs that are for the majority's side."""
    low: float | None
    high: float | None
    side_bias: float | None
    """From -1 (always the second response) to 1 (always the first)."""
    tie_rate: float
    confusion: str
    """Counts with a row for the others' side and a column for the rater's, each in the order first, tie, second."""
    verdict: Verdict
    model_labelled: bool = False

    @property
    def lacks_overlap(self) -> bool:
        """Whether the rater could not be checked for lack of others' votes, rather than of their own."""
        return self.verdict == "too few votes" and self.compared < min(FEWEST_PAIRS, self.votes / 2)


@dataclass(frozen=True, kw_only=True)
class RaterTables:
    raters: list[Rater]
    options: list[Option]


@dataclass(frozen=True, kw_only=True)
class _Sides:
    """Arrays with an entry for each vote by a named rater."""

    rater: np.ndarray
    pair: np.ndarray
    own: np.ndarray
    """1 for the response shown first, -1 for the second and 0 for a tie."""
    others: np.ndarray
    """The mean side of the other raters' trusted votes on the pair, or NaN if there are none."""
    is_trusted: np.ndarray

    @property
    def agrees(self) -> np.ndarray:
        return self.own * self.others > 0

    @property
    def is_compared(self) -> np.ndarray:
        """Whether both the rater and the others' majority took a side."""
        return np.abs(self.own * self.others) > 0


@dataclass(frozen=True, kw_only=True)
class _Totals:
    """Arrays with an entry for each rater."""

    votes: np.ndarray
    decisive_votes: np.ndarray
    net_for_first: np.ndarray
    """Votes for the response shown first, minus those for the second."""
    comparable_pairs: np.ndarray
    """The rater's pairs on which the others' majority took a side."""
    compared_pairs: np.ndarray
    """Those of them on which the rater took one too."""
    agreement: np.ndarray
    low: np.ndarray
    high: np.ndarray


def is_doubtful(verdict: str) -> bool:
    """Return whether a rater's verdict is a reason to exclude them."""
    return verdict not in ("ok", "too few votes")


def rater_tables(pairs: Pairs) -> RaterTables:
    """Return the table of raters and the table of vote options. Both are empty without votes."""
    if pairs.votes is None:
        return RaterTables(raters=[], options=[])
    people = pairs.votes.where(_people_mask(pairs.votes))
    return RaterTables(raters=rater_table(pairs.votes, pairs), options=option_check(people))


def rater_table(votes: Votes, pairs: Pairs) -> list[Rater]:
    """Return a row for each named rater who voted, the busiest first, from comparing each with the other raters.

    Reversed and side-biased raters are left out of "the others", or they would hide the rest. So are models, where
    people voted.
    """
    rows = _rater_rows(votes, len(pairs), trusted=_people_mask(votes))
    misleading = {row.rater for row in rows if row.verdict in ("reversed", "side-biased")}
    if not misleading or 2 * len(misleading) >= len(rows):  # of two who contradict each other, either may be right
        return rows
    misleading_indices = [index for index, name in enumerate(votes.raters) if name in misleading]
    is_misleading = np.isin(votes.rater, misleading_indices)
    return _rater_rows(votes, len(pairs), trusted=_people_mask(votes) & ~is_misleading)


def _people_mask(votes: Votes) -> np.ndarray:
    """Return a mask of the votes cast by people, or of all votes if only models voted."""
    return ~votes.by_model | votes.by_model.all()


def _rater_rows(votes: Votes, n_pairs: int, trusted: np.ndarray) -> list[Rater]:
    """Return a row with a verdict for each named rater, who is compared with others' votes in the mask `trusted`."""
    named = votes.rater >= 0
    sides = _Sides(
        rater=votes.rater[named],
        pair=votes.pair[named],
        own=shown_side(votes)[named],
        others=others_side(votes, trusted)[named],
        is_trusted=trusted[named],
    )
    totals = _totals(sides, len(votes.raters), n_pairs)
    verdicts = _verdicts(sides, totals)
    confusion = _confusion(sides, len(votes.raters))

    rows = []
    for rater in np.argsort(-totals.votes, kind="stable"):
        if not totals.votes[rater]:
            continue
        agreement = low = high = side_bias = None
        if totals.compared_pairs[rater]:
            agreement = float(totals.agreement[rater])
            low = float(totals.low[rater])
            high = float(totals.high[rater])
        if totals.decisive_votes[rater]:
            side_bias = float(totals.net_for_first[rater] / totals.decisive_votes[rater])
        row = Rater(
            rater=votes.raters[rater],
            votes=int(totals.votes[rater]),
            compared=int(totals.compared_pairs[rater]),
            agreement=agreement,
            low=low,
            high=high,
            side_bias=side_bias,
            tie_rate=float(1 - totals.decisive_votes[rater] / totals.votes[rater]),
            confusion=" | ".join(f"{first} {tie} {second}" for first, tie, second in confusion[rater].tolist()),
            verdict=verdicts[rater],
            model_labelled=votes.raters[rater] in votes.models,
        )
        rows.append(row)
    return rows


def _totals(sides: _Sides, n_raters: int, n_pairs: int) -> _Totals:
    """Sum up each rater's votes, and give their agreement with the others' majority a Wilson interval.

    In `sides`, a vote's `own` side is 1 for the response shown first, -1 for the second and 0 for a tie, and `others`
    is the other raters' mean side. A vote is compared if both take a side.
    """

    def sum_by_rater(values: np.ndarray) -> np.ndarray:
        return np.bincount(sides.rater, weights=values, minlength=n_raters)

    def count_pairs(mask: np.ndarray) -> np.ndarray:  # repeat votes on one pair add no evidence
        rater_and_pair = np.unique(sides.rater[mask].astype(int) * n_pairs + sides.pair[mask])
        return np.bincount(rater_and_pair // n_pairs, minlength=n_raters)

    compared_pairs = count_pairs(sides.is_compared)
    agreement = sum_by_rater(sides.agrees) / np.maximum(sum_by_rater(sides.is_compared), 1)
    low, high = wilson(agreement, np.maximum(compared_pairs, 1))
    return _Totals(
        votes=np.bincount(sides.rater, minlength=n_raters),
        decisive_votes=sum_by_rater(sides.own != 0),
        net_for_first=sum_by_rater(sides.own),
        comparable_pairs=count_pairs(np.abs(sides.others) > 0),
        compared_pairs=compared_pairs,
        agreement=agreement,
        low=low,
        high=high,
    )


def _verdicts(sides: _Sides, totals: _Totals) -> list[Verdict]:
    """Return each rater's verdict, from how their votes compare with the majority of the other raters.

    A rater's pair is comparable if that majority took a side, and compared if the rater took one too. Among thousands
    of honest raters some look bad by luck, so the tests are corrected for the number of raters checked.
    """
    checked = totals.comparable_pairs >= FEWEST_PAIRS
    compared = totals.compared_pairs

    def agrees_less_than(rate: float) -> np.ndarray:  # a one-sided binomial test of each rater
        agreed = (totals.agreement * compared).round()
        p_values = bdtr(agreed, np.maximum(compared, 1), rate)
        return _benjamini_hochberg(p_values, checked)

    crowd_agreement = sides.agrees[sides.is_trusted].sum() / max(sides.is_compared[sides.is_trusted].sum(), 1)
    # A side-biased rater picks the response shown first (1) or second (-1) more than others do, and by a wide lead.
    favoured_side = _favoured_side(sides, totals.comparable_pairs, alpha=_ALPHA / max(checked.sum(), 1))
    lead_of_favoured_side = favoured_side * totals.net_for_first
    is_side_biased = lead_of_favoured_side > _MIN_SIDE_BIAS * totals.decisive_votes
    mostly_ties = (compared == 0) | (compared < _MIN_DECISIVE_FRACTION * totals.comparable_pairs)
    rules = [  # the first that holds gives the verdict
        (~checked, "too few votes"),
        (mostly_ties, "no better than chance"),
        (is_side_biased, "side-biased"),
        (totals.low > 0.5, "ok"),  # the whole interval of the agreement lies above chance
        (agrees_less_than(_REVERSED_AGREEMENT), "reversed"),
        (agrees_less_than(crowd_agreement), "no better than chance"),
    ]
    conditions, verdicts = zip(*rules, strict=True)
    # Any other rater has too few votes to be told from a coin or from the crowd.
    return np.select(conditions, verdicts, default="too few votes").tolist()


def _benjamini_hochberg(p: np.ndarray, checked: np.ndarray) -> np.ndarray:
    """Return a mask of the significant p-values, at a false discovery rate of `_ALPHA` among those in `checked`."""
    ordered = np.sort(p[checked])
    thresholds = _ALPHA * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    largest_passing = ordered[ordered <= thresholds].max(initial=-1)
    return p <= largest_passing


def _favoured_side(sides: _Sides, n_pairs: np.ndarray, alpha: float) -> np.ndarray:
    """Return 1 for each rater who takes the first side more than others do on the same pairs, -1 if the second, else 0.

    The excess must pass a t-test at the level `alpha`, with each rater's `n_pairs` as the sample size, and be above
    half of `_MIN_SIDE_BIAS`.
    """
    has_others = ~np.isnan(sides.others)
    excess = (sides.own - sides.others)[has_others]
    count, total, squares = moments(excess, by=sides.rater[has_others], size=len(n_pairs))
    mean = total / np.maximum(count, 1)
    variance = np.maximum(squares / np.maximum(count, 1) - mean**2, 0)
    freedom = np.maximum(n_pairs, 2) - 1
    least_significant = -stdtrit(freedom, alpha / 2) * np.sqrt(variance / freedom)
    is_biased = np.abs(mean) > np.maximum(least_significant, _MIN_SIDE_BIAS / 2)
    return np.sign(mean) * is_biased


def _confusion(sides: _Sides, n_raters: int) -> np.ndarray:
    """Count votes by (rater, the others' side, the rater's side), with sides in the order first, tie, second."""
    has_others = ~np.isnan(sides.others)
    row = 1 - np.sign(sides.others[has_others]).astype(int)
    column = 1 - sides.own[has_others].astype(int)
    counts = np.zeros((n_raters, 3, 3), int)
    np.add.at(counts, (sides.rater[has_others], row, column), 1)
    return counts
