"""Taking a table's rows into the pool, and what becomes of a row that cannot be read."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable

from ordray.errors import UserError
from ordray.pairs import cells, turns
from ordray.pairs.formats.source import MAX_ROW, BadRow, Row, Rows
from ordray.pairs.ingest.labels import UnknownLabel
from ordray.pairs.ingest.layouts import Judgement, Texts
from ordray.pairs.ingest.pooling import IdClash, Listing, Pool, identify
from ordray.pairs.ingest.table import Table
from ordray.pairs.schema import split_named

_BAD_ROWS_SHOWN = 5
_LOOK_AHEAD = 2000


class Intake:
    def __init__(self, pool: Pool, skip_bad_rows: bool) -> None:
        self.pool, self._skip = pool, skip_bad_rows
        self.rows: Counter[str] = Counter()
        """Rows read and rows skipped: `pairs`, `bad_pairs`, `votes`, `bad_votes`."""
        self.bad_rows: list[str] = []
        self.example: Row | None = None
        self._example_pair = -1

    def take_pairs(self, table: Table, use_ids: bool) -> None:
        def take(row: Row) -> None:
            # All of a row is read before any of it is pooled, so that a bad row leaves nothing behind.
            found = [_read_pair(table, row, pair, use_ids) for pair in table.pairs(row)]
            for listing, judgement, gold in found:
                index, swapped = self.pool.add(listing)
                self._record(index, swapped, judgement, gold)
                if listing.texts and (self.example is None or not _telling(self.example["label"])):
                    self._offer_example(index, listing.texts, judgement)

        self._each(table, take, "pairs")

    def take_votes(self, table: Table, new_pairs: bool) -> None:
        """Votes on the pairs in the pool or, with `new_pairs`, on pairs of which only the ids are known."""
        pool = self.pool

        def take(row: Row) -> None:
            renamed = table.columns.rename(row)
            if not (name := cells.name(renamed.get("id"))):
                raise BadRow(f"it has no {table.theirs['id']}")
            judgement = table.judgement(row, renamed)
            gold = table.read(renamed["gold"]) if "gold" in renamed else None
            index = pool.index.get(name)
            if index is not None:
                pool.listings += new_pairs
            elif new_pairs:
                index, _ = pool.add(Listing(name, None, *_names(renamed), _split(table, renamed)))
            elif (index := pool.index.get(name.removesuffix(".0"))) is None:  # as pandas writes ids beside a gap
                raise BadRow(f"no pair has the id {cells.shown(name)}")
            self._record(index, False, judgement, gold)
            if index == self._example_pair and self.example and not _telling(self.example["label"]):
                self.example["label"] = _first(judgement)

        self._each(table, take, "pairs" if new_pairs else "votes")

    def _record(self, index: int, swapped: bool, judgement: Judgement, gold: float | None) -> None:
        label, votes = judgement
        if label is not None:
            self.pool.given.add(index, label, "", swapped)
        for rater, value in votes:
            if value is not None:
                self.pool.votes.add(index, value, rater, swapped)
        if gold is not None:
            self.pool.gold[index] = 1 - gold if swapped else gold

    def _offer_example(self, index: int, texts: Texts, judgement: Judgement) -> None:
        """The first pair, until there is one whose label shows a direction."""
        label = _first(judgement)
        if self.example is None or _telling(label):
            plain = dict(zip(("prompt", "response_a", "response_b"), map(turns.plain, texts), strict=True))
            self.example, self._example_pair = {**plain, "label": label}, index

    def _each(self, table: Table, take: Callable[[Row], None], kind: str) -> None:
        rows, count = table.rows(), 0
        for number, row in rows:
            count += 1
            try:
                if isinstance(row, BadRow):
                    raise row
                take(row)
            except IdClash as clash:
                raise UserError(
                    f"{table.source.place(number)}: the id {cells.shown(str(clash))} already belongs to a pair with "
                    "other texts. Make the ids unique, or ignore them with data.columns.id=null."
                ) from None
            except BadRow as error:
                self._refuse(table, f"{table.source.place(number)}: {error}", error, rows)
                self.rows[f"bad_{kind}"] += 1
        self.rows[kind] += count

    def _refuse(self, table: Table, fault: str, error: BadRow, later: Rows) -> None:
        # Skipping the rows with code 2 would leave 0 and 1 to be misread, so codes stop even a run that skips.
        if isinstance(error, UnknownLabel) and (not self._skip or table.read.met_codes):
            for _, row in itertools.islice(later, _LOOK_AHEAD):  # to list the other labels in the same message
                with contextlib.suppress(BadRow):
                    if isinstance(row, dict):
                        table.judgement(row, table.columns.rename(row))
            raise UserError(f"{fault}. {table.read.advice()}") from None
        if not self._skip:
            raise UserError(f"{fault}. Mend the row, or skip such rows with data.bad_rows=skip.") from None
        if len(self.bad_rows) < _BAD_ROWS_SHOWN:
            self.bad_rows.append(f"{fault}.")


def ids_number_votes(tables: list[Table]) -> bool:
    """Whether each row is a vote with an id of its own, while texts repeat. It reads only as far as a repeated id."""
    if not all(table.row_a_vote and "id" in table.theirs for table in tables):
        return False
    ids, contents = set(), set()
    for table in tables:
        for _, row in table.rows():
            with contextlib.suppress(BadRow):  # reported when the rows are taken
                for pair in table.pairs(row) if isinstance(row, dict) else ():
                    listing = _listing(table, pair, use_ids=True)
                    if listing.id in ids or listing.texts is None:
                        return False
                    ids.add(listing.id)
                    contents.add(identify(listing.texts).content)
    return len(contents) < len(ids)


def _read_pair(table: Table, row: Row, pair: Row, use_ids: bool) -> tuple[Listing, Judgement, float | None]:
    listing = _listing(table, pair, use_ids)
    prompt, a, b = listing.lengths
    if prompt + a + b > MAX_ROW:
        raise BadRow(f"its texts are over the limit of {MAX_ROW:,} characters")
    # Empty responses are data, but not in a footnote or a row of totals, which have no prompt or no label either.
    if not a + b and (not prompt or (table.has_judgements and _first(table.judgement(row, pair)) is None)):
        raise BadRow("it has no responses")
    return listing, table.judgement(row, pair), table.read(pair.get("gold"))


def _listing(table: Table, row: Row, use_ids: bool) -> Listing:
    assert table.layout is not None
    return Listing(
        cells.name(row.get("id")) if use_ids else "",
        table.layout.texts(row),
        *_names(row),
        _split(table, row),
        cells.number(row.get("score_a"), table.theirs.get("score_a", "score_a")),
        cells.number(row.get("score_b"), table.theirs.get("score_b", "score_b")),
    )


def _names(row: Row) -> tuple[str, str]:
    return cells.name(row.get("group")), cells.name(row.get("subset"))


def _split(table: Table, row: Row) -> int:
    return table.source.split or split_named(cells.name(row.get("split")))


def _first(judgement: Judgement) -> float | None:
    label, votes = judgement
    return label if label is not None else next((value for _, value in votes if value is not None), None)


def _telling(label: float | None) -> bool:
    return label is not None and label != 0.5
