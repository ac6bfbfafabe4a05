"""Adding each file's records to the pool of pairs, and skipping or reporting the rows that cannot be read."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable

from ordray.data import cells, turns
from ordray.data.pairs.pool import Clash, Pool
from ordray.data.records.file import File
from ordray.data.records.gathering import REPEATS
from ordray.data.records.identity import Naming
from ordray.data.records.record import Listing, Record, first_label, identify
from ordray.data.rows import Number, Row, Rows, hash_of_cells
from ordray.data.schema.columns.label_reader import UnknownLabel
from ordray.data.schema.columns.roles import AB
from ordray.data.schema.layouts.layout import Judgement
from ordray.data.types import Texts, VoteFile
from ordray.errors import BadRow, UserError

_BAD_ROWS_SHOWN = 5
_LOOK_AHEAD_ROWS = 2000
_PER_VOTE_ROLES = frozenset({"rater", "vote", "label", "gold"})


class Intake:
    """A reader of files into a `Pool`, which also keeps row counts, bad rows and an example pair for the report."""

    def __init__(
        self, pool: Pool, naming: Naming, check: Callable[[Texts], None] | None, *, skip_bad_rows: bool
    ) -> None:
        """`naming` says what tells pairs apart. `check` may refuse a new pair's texts by raising BadRow."""
        self.pool = pool
        self.naming = naming
        self._check = check
        self._skip_bad_rows = skip_bad_rows
        self.rows: Counter[str] = Counter()
        """Counts of rows read and skipped: `pairs`, `bad_pairs`, `one_response`, `repeats`, `votes`, `bad_votes`."""
        self.bad_rows: list[str] = []
        self.judges: dict[str, str | None] = {}
        """By the name of each model that voted, the rating scale it was given, as JSON; None if that is unknown."""
        self.has_model_labels = False
        self.example: Row | None = None
        self._example_pair = -1  # the index of the pair that `example` shows
        self._pair_of_cells_key: dict[int | None, tuple[int, bool]] = {}
        """For the current file, a hash of a row's cells -> (its pair's index, whether its sides are swapped)."""
        self._is_swapped: dict[int, bool] = {}
        """For votes that repeat their pair's responses, a hash of those and the pair -> whether they are swapped."""

    def take_pairs(self, file: File) -> None:
        """Add a file's pairs to the pool, with their labels and votes."""
        self._begin_votes(file, key="path")
        self._pair_of_cells_key = {}
        ignores_ids = file in self.naming.per_vote_ids
        self._take_rows(file, functools.partial(self._take_row_of_pairs, file, ignores_ids), counted_as="pairs")

    def take_votes(self, file: File, *, new_pairs: bool) -> None:
        """Add a file's votes to the pairs in the pool. With `new_pairs`, an unknown id adds a pair without texts."""
        self._begin_votes(file, key="path" if new_pairs else "votes")
        take = functools.partial(self._take_row_of_votes, file, new_pairs, file.schema.is_judge_output)
        self._take_rows(file, take, counted_as="pairs" if new_pairs else "votes")

    def _begin_votes(self, file: File, key: str) -> None:
        """Attribute the labels and votes that follow to the file, which the setting `data.KEY` led to."""
        has_shown_order = file.schema.used.keys().isdisjoint(("rejected", "responses", "response"))
        vote_file = VoteFile(file.source.name, key, has_shown_order)
        self.pool.given.begin_file(vote_file)
        self.pool.votes.begin_file(vote_file)

    def _take_row_of_pairs(self, file: File, ignores_ids: bool, row: Row) -> None:
        """Add the pairs that one row lists to the pool, with their labels and votes.

        A row with a list of responses makes several pairs. With `ignores_ids`, pairs are told apart by their texts.
        """
        schema = file.schema
        pairs = list(file.reader.pairs(row))
        if not pairs:
            self.rows["one_response"] += 1
        if schema.ranking_columns:  # the row was merged from a row per response, some of which may repeat a text
            self.rows["repeats"] += row[REPEATS]
        self.has_model_labels |= schema.has_flag(row, "model_labelled")

        # A shortcut for a file with a row per vote, where most rows repeat an earlier one's texts: a hash of the cells
        # other than the vote finds the pair without parsing them again. The hash leaves out the columns that are not
        # read, so it is not used if some pairs differ only in those (`naming.alike`).
        cells_key = None
        if schema.has_row_per_vote and not self.naming.alike:
            cells_key = _cells_key(pairs)
        if cells_key in self._pair_of_cells_key:
            index, swapped = self._pair_of_cells_key[cells_key]
            judgement = file.reader.judgement(row, pairs[0])
            gold = file.reader.labels(pairs[0].get("gold"), "gold")
            self.pool.count_listing(index, swapped)
            self._store_labels(index, swapped, judgement, gold)
            return

        # All of a row is read before any of it is pooled, so that a bad row leaves nothing behind.
        records = [file.reader.pair_record(row, pair) for pair in pairs]
        listings = [self._with_id_and_split(record.listing, row, file, ignores_ids) for record in records]
        if schema.has_flag(row, "rule_labelled") or file.source.stamp.get("made_of") == "edits":
            listings = [listing._replace(by_rule=True) for listing in listings]
        self._pool_records(records, _with_row_key(listings), cells_key)

    def _with_id_and_split(self, listing: Listing, row: Row, file: File, ignores_ids: bool) -> Listing:
        """Return the listing with its final id, which is empty to go by its texts, and with the file's split if any."""
        name = "" if ignores_ids else listing.id
        if self.naming.alike and not name and listing.texts:
            content = identify(listing.texts).content
            if content in self.naming.alike:
                name = f"{content:016x}-{hash_of_cells(row, file.schema.unused_text):016x}"
        if name == listing.id and not file.source.split:
            return listing
        return listing._replace(id=name, split=file.source.split or listing.split)

    def _pool_records(self, records: list[Record], listings: list[Listing], cells_key: int | None) -> None:
        """Add one row's pairs to the pool, but only once all the new ones have passed `_check`, which may raise BadRow.

        For each pair, `listings` has its id and texts, and `records` its labels. `cells_key` is a hash of the row's
        cells, if later rows with the same hash may find the pair by it without parsing its texts.
        """
        for listing in listings:
            if self._check and listing.texts and not self.pool.has(listing):
                self._check(listing.texts)
        for listing, record in zip(listings, records, strict=True):
            index, swapped = self.pool.add(listing)
            self._store_labels(index, swapped, record.judgement, record.gold)

            # The report shows an example whose label prefers a side. Until there is one, every row must be parsed.
            lacks_good_example = self.example is None or not _is_decisive(self.example["label"])
            if listing.texts and lacks_good_example:
                self._offer_example(index, listing.texts, record.judgement)
            elif cells_key is not None:
                _, length_a, length_b = listing.lengths
                if length_a or length_b:  # two empty responses are a bad row unless labelled, so each must be checked
                    self._pair_of_cells_key[cells_key] = index, swapped

    def _take_row_of_votes(self, file: File, new_pairs: bool, is_judge_output: bool, row: Row) -> None:
        """Add one row's votes to the pair that its id names.

        With `new_pairs`, the votes are all the data, and an unknown id adds a pair; otherwise it raises BadRow.
        `is_judge_output` says that `ordray judge` wrote the file, which then holds a language model's votes.
        """
        listing, judgement, gold = file.reader.vote_record(row)
        index = self.pool.index.get(listing.id)
        if index is None:
            index = self._pair_of_unknown_id(listing, file, new_pairs)
        elif new_pairs:
            self.pool.listings += 1  # one more row that lists this pair

        # If the judge was shown B first, its file has the vote turned back to the pair's own order. Undo that, since
        # `_store_labels` takes a vote as it was cast.
        swapped = is_judge_output and file.schema.has_flag(row, "swapped")
        if swapped:
            judgement = _with_sides_swapped(judgement)
        elif not new_pairs and file.schema.repeats_responses:
            swapped = self._shows_sides_swapped(index, listing, file, row)
        if is_judge_output and file.schema.has_flag(row, "model_labelled"):
            _, votes = judgement
            # Record these raters as models, with the rating scale that the file's metadata gives.
            self.judges |= {rater: file.source.stamp.get("levels") for rater, _ in votes}
        self._store_labels(index, swapped, judgement, gold)

        if listing.model_a:  # the row also says which models wrote the responses
            models = [listing.model_a, listing.model_b]
            self.pool.name_models(index, models[swapped], models[not swapped])
        # If the report's example is this pair, and has no label or a tie so far, give it this vote.
        if index == self._example_pair and self.example and not _is_decisive(self.example["label"]):
            self.example["label"] = first_label(_with_sides_swapped(judgement) if swapped else judgement)

    def _shows_sides_swapped(self, index: int, listing: Listing, file: File, row: Row) -> bool:
        """Return whether a row of votes has the responses of the pair at `index` in the other order."""
        a, b = (row.get(file.schema.roles[side]) for side in AB)
        key = hash((index, str(a), str(b)))
        if key not in self._is_swapped:
            self._is_swapped[key] = self.pool.is_swapped(index, listing._replace(texts=turns.sides([], a, b)))
        return self._is_swapped[key]

    def _pair_of_unknown_id(self, listing: Listing, file: File, new_pairs: bool) -> int:
        """Return the index of a new pair without texts if `new_pairs`, or else of the pair whose id is meant."""
        if new_pairs:
            index, _ = self.pool.add(listing._replace(split=file.source.split or listing.split))
            return index
        as_integer = listing.id.removesuffix(".0")  # pandas writes id 7 as 7.0
        if as_integer not in self.pool.index:
            raise BadRow(f"no pair has the id {cells.shown(listing.id)}")
        return self.pool.index[as_integer]

    def _store_labels(self, index: int, swapped: bool, judgement: Judgement, gold: float | None) -> None:
        """Store a row's label, votes and gold label for pair `index`, flipped if the row has its sides swapped."""
        label, votes = judgement
        if label is not None:
            self.pool.given.add(index, label, "", swapped)
        for rater, value in votes:
            if value is not None:
                self.pool.votes.add(index, value, rater, swapped)
        if gold is not None:
            self.pool.gold[index] = 1 - gold if swapped else gold

    def _offer_example(self, index: int, texts: Texts, judgement: Judgement) -> None:
        """Keep the first pair as the report's example, until a pair comes whose label prefers one side."""
        label = first_label(judgement)
        if self.example is None or _is_decisive(label):
            prompt, a, b = map(turns.plain, texts)
            self.example = {"prompt": prompt, "response_a": a, "response_b": b, "label": label}
            self._example_pair = index

    def _take_rows(self, file: File, take: Callable[[Row], None], counted_as: str) -> None:
        """Call `take` on every row of the file, count the rows as "pairs" or "votes", and handle the bad ones."""
        rows = file.rows()
        count = 0
        for number, row in rows:
            count += 1
            try:
                if isinstance(row, BadRow):  # a row that could not be parsed comes as its error
                    raise row
                take(row)
            except Clash as clash:  # the row contradicts an earlier one, so skipping it might keep the wrong one
                raise UserError(f"{file.source.place(number)}: {clash}") from None
            except BadRow as error:
                self._handle_bad_row(file, number, error, later=rows)  # raises, unless bad rows are skipped
                self.rows[f"bad_{counted_as}"] += 1
        self.rows[counted_as] += count

    def _handle_bad_row(self, file: File, number: int, error: BadRow, later: Rows) -> None:
        """Raise UserError for a bad row, or note it for the report if bad rows may be skipped."""
        fault = f"{file.source.place(number)}: {error}"
        reader = file.reader
        # Skipping the rows with code 2 would leave 0 and 1 to be misread, so codes stop even a run that skips.
        if isinstance(error, UnknownLabel) and (not self._skip_bad_rows or reader.labels.saw_codes):
            for _, row in itertools.islice(later, _LOOK_AHEAD_ROWS):  # to list the other labels in the same message
                with contextlib.suppress(BadRow):
                    if isinstance(row, dict):
                        reader.judgement(row, reader.by_role(row))
            raise UserError(f"{fault}. {reader.labels.advice()}") from None
        if not self._skip_bad_rows:
            raise UserError(f"{fault}. Mend the row, or skip such rows with data.bad_rows=skip.") from None
        if len(self.bad_rows) < _BAD_ROWS_SHOWN:
            self.bad_rows.append(f"{fault}.")


def _cells_key(pairs: list[Row]) -> int | None:
    """Hash a one-pair row's cells other than its vote. Return None for other rows, or if a cell is not a string."""
    if len(pairs) != 1:
        return None
    values = tuple([cell for name, cell in pairs[0].items() if name not in _PER_VOTE_ROLES])
    if not set(map(type, values)) <= {str, Number}:
        return None
    return hash((*pairs[0], values))


def _with_row_key(listings: list[Listing]) -> list[Listing]:
    """Give the pairs of one row the same key, so that they stay in one split and are sampled together.

    Their prompts alone would not do: a pair whose two sides begin alike has a longer prompt than the others.
    """
    if len(listings) < 2:
        return listings
    texts = [listing.texts for listing in listings if listing.texts]
    with_shortest_prompt = min(texts, key=lambda pair: len(pair[0]))
    if with_shortest_prompt[0]:
        key = identify(with_shortest_prompt).prompt
    else:
        key = min(identify(pair).content for pair in texts)
    return [listing._replace(row_key=key) for listing in listings]


def _is_decisive(label: float | None) -> bool:
    return label is not None and label != 0.5


def _with_sides_swapped(judgement: Judgement) -> Judgement:
    """Return the votes of a row in a file of votes, as they would be with A and B swapped."""
    _, votes = judgement
    return None, [(rater, None if vote is None else 1 - vote) for rater, vote in votes]
