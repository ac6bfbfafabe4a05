"""The batches that the votes came in, each beside the others. A batch is one of `data.sources`, or else a file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ordray.data.types import Pairs, VoteFile, Votes
from ordray.evaluation.audit.agreement import has_shown_order, shown_side
from ordray.evaluation.audit.jackknife import ratio, unknown
from ordray.labels.scales import snap_near_ties
from ordray.metrics.figure import Figure
from ordray.metrics.paired import ALPHA, FEWEST_GROUPS

Kind = Literal["file", "source"]
Verdict = Literal["agrees", "not shown", "differs", "bad"]
"""A batch `differs` if it is at odds with the others, and is `bad` if they also agree and outnumber it."""

Predict = Callable[[Votes, np.ndarray, np.ndarray], np.ndarray]
"""Takes votes, each one's batch and a mask of them to learn from. Predicts each one's margin from other batches."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One batch's figures, which are shares of its votes that take a side. Bad batches are not among "the others"."""

    name: str
    kind: Kind
    votes: int
    pairs: int
    first_side: Figure
    longer_side: Figure
    shared: int
    """The number of its pairs on which another batch took a side too."""
    with_others: Figure
    """How often its vote is that of another batch on the same pair."""
    among_others: Figure
    """How often two raters of other batches agree on those pairs."""
    with_head: Figure | None = None
    """How often its vote is that of a head fitted to the other batches."""
    verdict: Verdict
    decided_by: Literal["shared pairs", "head"]


class _Standing(NamedTuple):
    """How a batch agrees with some others."""

    agreement: Figure
    least: float
    """The agreement below which it is at odds with them."""

    @property
    def is_at_odds(self) -> bool:
        return self.agreement.high is not None and self.agreement.high < self.least

    @property
    def is_borne_out(self) -> bool:
        return self.agreement.low is not None and self.agreement.low > 0.5


class _Judged(NamedTuple):
    """An entry for each batch."""

    verdicts: list[Verdict]
    others: np.ndarray
    """Whether the batch is one that the verdicts measure against."""


def batch_of(file: VoteFile, kind: Kind) -> str:
    """Return the name of a file's batch."""
    if kind == "source":
        return file.source
    return file.name


def batch_table(votes: Votes, pairs: Pairs, predict: Predict | None) -> list[Batch]:
    """Return a row for each batch, or none if the votes came in one. With `predict`, a head is evidence too."""
    used, file_of_vote = np.unique(votes.file, return_inverse=True)
    files = [votes.files[index] for index in used]
    kind: Kind = "source" if len({file.source for file in files}) > 1 else "file"
    names, batch_of_file = np.unique([batch_of(file, kind) for file in files], return_inverse=True)
    if len(names) < 2:
        return []
    batched = _BatchedVotes(votes, pairs, batch_of_file[file_of_vote])
    on_shared = _judge(batched.on_shared_pairs, batched.sizes)
    rows = batched.rows(names.tolist(), kind, on_shared)
    if predict is None:
        return rows

    def against_head(others: np.ndarray) -> list[_Standing]:
        return batched.against(predict(votes, batched.batch, others[batched.batch]))

    by_head = _judge(against_head, batched.sizes)
    with_head = []
    for row, verdict, standing in zip(rows, by_head.verdicts, against_head(by_head.others), strict=True):
        row = replace(row, with_head=standing.agreement)
        # People's votes on the same pairs are better evidence than a model's guess, which only settles what they leave.
        if row.verdict == "not shown" or (row.verdict == "differs" and verdict == "bad"):
            row = replace(row, verdict=verdict, decided_by="head")
        with_head.append(row)
    return with_head


def _judge(measure: Callable[[np.ndarray], list[_Standing]], sizes: np.ndarray) -> _Judged:
    """Give each batch a verdict. `measure` compares each with the others in a mask, and `sizes` counts their votes.

    A bad batch drags down the agreement of those that it overlaps, so the worst is set aside until none is at odds.
    Of two that contradict each other, either may be right. So one is bad only if it is at odds with batches that bear
    each other out, and that are the majority both of the batches and of the votes.
    """
    everyone = np.ones(len(sizes), bool)
    against_everyone = measure(everyone)
    standings = against_everyone
    kept = everyone.copy()
    while True:
        at_odds = [index for index in np.flatnonzero(kept) if standings[index].is_at_odds]
        if not at_odds:
            break
        kept[min(at_odds, key=lambda index: standings[index].agreement.value or 0)] = False
        standings = measure(kept)

    set_aside = ~kept
    borne_out = kept & [standing.is_borne_out for standing in standings]
    is_majority = borne_out.sum() > set_aside.sum() and sizes[borne_out].sum() > sizes[set_aside].sum()
    if not set_aside.any() or not is_majority:
        return _Judged([_verdict(standing) for standing in against_everyone], everyone)

    verdicts = [_verdict(standing) for standing in standings]
    against_majority = measure(borne_out)
    for index in np.flatnonzero(set_aside):
        if against_majority[index].is_at_odds:
            verdicts[index] = "bad"
    return _Judged(verdicts, kept)


def _verdict(standing: _Standing) -> Verdict:
    if standing.is_at_odds:
        return "differs"
    if standing.is_borne_out:
        return "agrees"
    return "not shown"


class _BatchedVotes:
    """Votes, each with the index of its batch. The arrays have an entry for each vote, but for `sizes`."""

    def __init__(self, votes: Votes, pairs: Pairs, batch: np.ndarray) -> None:
        self.batch = batch
        self.sizes = np.bincount(batch)
        self._votes = votes
        self._pairs = pairs
        self._rows_of_batch = np.split(np.argsort(batch, kind="stable"), np.cumsum(self.sizes)[:-1])
        self._group = np.unique(pairs.group, return_inverse=True)[1][votes.pair]
        self._rater = np.where(votes.rater >= 0, votes.rater, len(votes.raters) + np.arange(len(votes)))
        self._side = np.sign(snap_near_ties(votes.value) - 0.5)  # 1 for A, -1 for B and 0 for a tie
        # Two batches may list the same texts under other ids and in the other order. An item is a pair without those.
        self._item = votes.pair
        if pairs.has_texts:
            self._item = np.unique(pairs.content, return_inverse=True)[1][votes.pair]
        self._side_of_item = self._side * np.where(pairs.flipped[votes.pair], -1, 1)
        self._item_and_batch = np.unique(self._item * len(self.sizes) + batch, return_inverse=True)[1]

    def rows(self, names: list[str], kind: Kind, judged: _Judged) -> list[Batch]:
        votes = self._votes
        shown = shown_side(votes) * has_shown_order(votes)
        longer = self._side * np.sign(self._pairs.length_a - self._pairs.length_b)[votes.pair]
        with_others = self._agreement_with(judged.others)
        among_others = self._agreement_among(judged.others)
        return [
            Batch(
                name=name,
                kind=kind,
                votes=len(rows),
                pairs=len(np.unique(votes.pair[rows])),
                first_side=self._mean(_is_positive(shown[rows]), rows),
                longer_side=self._mean(_is_positive(longer[rows]), rows),
                shared=len(np.unique(votes.pair[rows][~np.isnan(with_others[rows])])),
                with_others=self._mean(with_others[rows], rows),
                among_others=self._mean(among_others[rows], rows),
                verdict=verdict,
                decided_by="shared pairs",
            )
            for name, rows, verdict in zip(names, self._rows_of_batch, judged.verdicts, strict=True)
        ]

    def on_shared_pairs(self, others: np.ndarray) -> list[_Standing]:
        """Compare each batch with the votes of the `others`, a mask of the batches.

        A batch must keep half of the lead over chance that they have among themselves. That is measured on the same
        pairs, so a batch of hard pairs is not blamed for them.
        """
        with_others = self._agreement_with(others)
        among_others = self._agreement_among(others)
        standings = []
        for rows in self._rows_of_batch:
            theirs = self._mean(among_others[rows], rows)
            least = 0.5
            if theirs.value and theirs.low and theirs.low > 0.5:
                least = (theirs.value + 0.5) / 2
            standings.append(_Standing(self._mean(with_others[rows], rows), least))
        return standings

    def against(self, margin: np.ndarray) -> list[_Standing]:
        """Compare each batch with a model's `margin` for each vote. A model may be weak, so chance is the bar."""
        agrees = _is_positive(self._side * margin)
        return [_Standing(self._mean(agrees[rows], rows), least=0.5) for rows in self._rows_of_batch]

    def _agreement_with(self, others: np.ndarray) -> np.ndarray:
        """Return for each vote the share of other batches' votes on its item that take its side, or NaN."""
        for_first = self._sum_over_others(self._side_of_item > 0, others)
        for_second = self._sum_over_others(self._side_of_item < 0, others)
        alike = np.where(self._side_of_item > 0, for_first, for_second)
        return _divided(alike, (for_first + for_second) * (self._side != 0))

    def _agreement_among(self, others: np.ndarray) -> np.ndarray:
        """Return for each vote how often two votes of other batches on its item take one side, or NaN."""
        # A rater's repeated votes are no agreement, so only their first on an item counts.
        is_first = np.zeros(len(self.batch), bool)
        is_first[np.unique(self._item * (self._rater.max() + 1) + self._rater, return_index=True)[1]] = True
        for_first = self._sum_over_others(is_first & (self._side_of_item > 0), others)
        for_second = self._sum_over_others(is_first & (self._side_of_item < 0), others)
        total = for_first + for_second
        alike = for_first * (for_first - 1) + for_second * (for_second - 1)
        return _divided(alike, total * (total - 1) * (self._side != 0))

    def _sum_over_others(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return for each vote the sum of `values` over its item's votes in the batches `others`, but for its own."""
        counted = values * others[self.batch]
        in_any = np.bincount(self._item, weights=counted)[self._item]
        in_own = np.bincount(self._item_and_batch, weights=counted)[self._item_and_batch]
        return in_any - in_own

    def _mean(self, values: np.ndarray, rows: np.ndarray) -> Figure:
        """Return the mean of the `values` of the votes at `rows`, NaN aside. All batches' intervals hold together.

        Honest batches differ by the luck of their raters as well as of their pairs, so the interval allows for both.
        """
        rows = rows[~np.isnan(values)]
        values = values[~np.isnan(values)]
        if not len(rows):
            return unknown()
        cluster = self._group[rows]
        if len(np.unique(cluster)) < FEWEST_GROUPS:
            cluster = self._item[rows]
        alpha = ALPHA / len(self.sizes)
        over_pairs = ratio(values, np.ones(len(rows)), cluster, alpha)
        named = self._votes.rater[rows]  # unnamed votes are all -1, and so give no interval
        over_raters = ratio(values, np.ones(len(rows)), named, alpha)
        if over_pairs.low is None or over_pairs.high is None or over_raters.low is None or over_raters.high is None:
            return over_pairs
        mean = float(values.mean())
        low = mean - float(np.hypot(mean - over_pairs.low, mean - over_raters.low))
        high = mean + float(np.hypot(over_pairs.high - mean, over_raters.high - mean))
        return Figure(value=mean, low=max(low, 0.0), high=min(high, 1.0))


def _is_positive(signs: np.ndarray) -> np.ndarray:
    """Return 1 for each positive entry, 0 for a negative one and NaN for 0."""
    return np.where(signs == 0, np.nan, signs > 0)


def _divided(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
