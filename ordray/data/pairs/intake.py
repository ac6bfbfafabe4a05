"""Adding each file's rows to the pool of pairs, and skipping or reporting the rows that cannot be read."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from ordray.data import cells, turns
from ordray.data.pairs.pool import Clash, Listing, Pool, identify
from ordray.data.records.gathering import REPEATS
from ordray.data.records.opening import File
from ordray.data.rows import Number, Row, Rows
from ordray.data.schema.columns.label_rules import UnknownLabel
from ordray.data.schema.file_schema import first_label, read_pair, read_vote
from ordray.data.schema.layouts.layouts import Judgement
from ordray.data.types import Texts
from ordray.errors import BadRow, UserError

_BAD_ROWS_SHOWN = 5
_LOOK_AHEAD_ROWS = 2000
_PER_VOTE_ROLES = frozenset({"rater", "vote", "label", "gold"})


class Intake:
    """A reader of files into a `Pool`, which also keeps row counts, bad rows and an example pair for the report."""

    def __init__(self, pool: Pool, skip_bad_rows: bool, check: Callable[[Texts], None] | None) -> None:
        self.pool, self._skip_bad_rows, self._check = pool, skip_bad_rows, check
        self.rows: Counter[str] = Counter()
        """Counts of rows read and skipped: `pairs`, `bad_pairs`, `one_response`, `repeats`, `votes`, `bad_votes`."""
        self.bad_rows: list[str] = []
        self.judges: dict[str, str | None] = {}
        """The levels that each judge was asked for, as JSON, by rater name; None if its file does not say."""
        self.has_model_labels = False
        self.by_rule: list[int] = []
        """The indices of the pairs that come from the edits of `ordray check`."""
        self.example: Row | None = None
        self._example_pair = -1

    def take_pairs(self, file: File, use_ids: bool, alike: set[int]) -> None:
        """Add a file's pairs to the pool, with their labels and votes.

        Without `use_ids`, pairs are identified by their texts. `alike` holds the content hashes of the pairs that
        differ only in their unused text, which is then hashed into their ids.
        """
        schema, read = file.schema, file.label_reader
        seen: dict[int | None, tuple[int, bool]] = {}  # (pair index, swapped) by `_cells_key`
        self.pool.begin_file()
        pairs_before = len(self.pool.index)

        def with_id_and_split(listing: Listing, row: Row) -> Listing:
            """Return the listing with its final id, and with the file's split if the file has one."""
            name = listing.id if use_ids else ""
            if alike and not name and listing.texts and (content := identify(listing.texts).content) in alike:
                name = f"{content:016x}-{schema.unused_text_hash(row):016x}"
            is_same = name == listing.id and not file.source.split
            return listing if is_same else listing._replace(id=name, split=file.source.split or listing.split)

        def take(row: Row) -> None:
            pairs = list(schema.pairs(row))
            self.rows["one_response"] += not pairs
            if schema.ranking_columns:
                self.rows["repeats"] += row[REPEATS]
            self.has_model_labels |= schema.has_flag(row, "model_labelled")
            cells_key = _cells_key(pairs) if schema.has_row_per_vote and not alike else None
            if known := seen.get(cells_key):  # another vote on a pair whose texts need not be read again
                judgement, gold = schema.judgement(row, pairs[0], read), read.gold(pairs[0].get("gold"))
                self.pool.add_again(*known)
                self._record(*known, judgement, gold)
                return
            # All of a row is read before any of it is pooled, so that a bad row leaves nothing behind.
            records = [read_pair(row, pair, schema, read) for pair in pairs]
            listings = _in_one_group([with_id_and_split(record.pair, row) for record in records])
            for listing in listings:
                if self._check and listing.texts and not self.pool.has(listing):
                    self._check(listing.texts)
            for listing, (_, judgement, gold) in zip(listings, records, strict=True):
                index, swapped = self.pool.add(listing)
                self._record(index, swapped, judgement, gold)
                if listing.texts and (self.example is None or not _is_decisive(self.example["label"])):
                    self._offer_example(index, listing.texts, judgement)
                elif cells_key is not None and any(listing.lengths[1:]):
                    seen[cells_key] = index, swapped

        self._take_rows(file, take, "pairs")
        if file.source.stamp.get("made_of") == "edits":
            self.by_rule += range(pairs_before, len(self.pool.index))

    def take_votes(self, file: File, new_pairs: bool) -> None:
        """Add a file's votes to the pairs in the pool. With `new_pairs`, an unknown id adds a pair without texts."""
        pool, schema, is_judge_output = self.pool, file.schema, file.schema.is_judge_output

        def take(row: Row) -> None:
            pair, judgement, gold = read_vote(row, schema, file.label_reader)
            index = pool.index.get(pair.id)
            if index is not None:
                pool.listings += new_pairs
            elif new_pairs:
                index, _ = pool.add(pair._replace(split=file.source.split or pair.split))
            elif (index := pool.index.get(pair.id.removesuffix(".0"))) is None:  # pandas writes id 7 as 7.0
                raise BadRow(f"no pair has the id {cells.shown(pair.id)}")
            if swapped := is_judge_output and schema.has_flag(row, "swapped"):
                judgement = None, [(rater, None if vote is None else 1 - vote) for rater, vote in judgement[1]]
            if is_judge_output and schema.has_flag(row, "model_labelled"):
                self.judges |= {rater: file.source.stamp.get("levels") for rater, _ in judgement[1]}
            self._record(index, swapped, judgement, gold)
            if pair.model_a:
                pool.name_models(index, pair.model_a, pair.model_b)
            if index == self._example_pair and self.example and not _is_decisive(self.example["label"]):
                self.example["label"] = first_label(judgement)

        self._take_rows(file, take, "pairs" if new_pairs else "votes")

    def _record(self, index: int, swapped: bool, judgement: Judgement, gold: float | None) -> None:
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
            plain = dict(zip(("prompt", "response_a", "response_b"), map(turns.plain, texts), strict=True))
            self.example, self._example_pair = {**plain, "label": label}, index

    def _take_rows(self, file: File, take: Callable[[Row], None], kind: str) -> None:
        """Call `take` on every row of the file, count the rows under `kind`, and handle the bad ones."""
        rows, count = file.rows(), 0
        for number, row in rows:
            count += 1
            try:
                if isinstance(row, BadRow):
                    raise row
                take(row)
            except Clash as clash:
                raise UserError(f"{file.source.place(number)}: {clash}") from None
            except BadRow as error:
                self._handle_bad_row(file, f"{file.source.place(number)}: {error}", error, rows)
                self.rows[f"bad_{kind}"] += 1
        self.rows[kind] += count

    def _handle_bad_row(self, file: File, fault: str, error: BadRow, later: Rows) -> None:
        """Raise UserError for a bad row, or note it for the report if bad rows may be skipped."""
        # Skipping the rows with code 2 would leave 0 and 1 to be misread, so codes stop even a run that skips.
        if isinstance(error, UnknownLabel) and (not self._skip_bad_rows or file.label_reader.saw_codes):
            for _, row in itertools.islice(later, _LOOK_AHEAD_ROWS):  # to list the other labels in the same message
                with contextlib.suppress(BadRow):
                    if isinstance(row, dict):
                        file.schema.judgement(row, file.schema.by_role(row), file.label_reader)
            raise UserError(f"{fault}. {file.label_reader.advice()}") from None
        if not self._skip_bad_rows:
            raise UserError(f"{fault}. Mend the row, or skip such rows with data.bad_rows=skip.") from None
        if len(self.bad_rows) < _BAD_ROWS_SHOWN:
            self.bad_rows.append(f"{fault}.")


def with_per_vote_ids(files: list[File]) -> list[File]:
    """Return the files whose ids number their votes and not their pairs: no id repeats, while texts do.

    That may show only in several files together, as when each rater has one.
    """
    candidates = [file for file in files if file.schema.layout and file.schema.has_row_per_vote]
    candidates = [file for file in candidates if "id" in file.schema.roles]
    if len(candidates) > 1 and _ids_are_per_vote(candidates):
        return candidates
    return [file for file in candidates if _ids_are_per_vote([file])]


def _ids_are_per_vote(files: list[File]) -> bool:
    """Return whether texts repeat in these files while no id does. Reading stops at the first repeated id."""
    ids, contents = set(), set()
    for _, _, pair, content in _hashed_pairs(files):
        if (name := cells.name(pair.get("id"))) in ids:
            return False
        ids.add(name)
        contents.add(content)
    return len(contents) < len(ids)


def differing_only_in_unused_text(files: list[File]) -> set[int]:
    """Return the content hashes of the pairs that these files list more than once with different unused text."""
    first_seen: dict[int, int] = {}
    hashes = ((content, file.schema.unused_text_hash(row)) for file, row, _, content in _hashed_pairs(files))
    return {content for content, unused in hashes if first_seen.setdefault(content, unused) != unused}


def _hashed_pairs(files: list[File]) -> Iterator[tuple[File, Row, Row, int]]:
    """Yield (file, row, the pair's cells by role, hash of its texts) for each pair that the files list."""
    for file in files:
        for row in file.readable_rows():
            with contextlib.suppress(BadRow):  # reported when the rows are taken
                for pair in file.schema.pairs(row):
                    yield file, row, pair, identify(file.schema.texts(pair)).content


def _cells_key(pairs: list[Row]) -> int | None:
    """Hash a one-pair row's cells other than its vote. Return None for other rows, or if a cell is not a string."""
    if len(pairs) != 1:
        return None
    values = tuple([cell for name, cell in pairs[0].items() if name not in _PER_VOTE_ROLES])
    return hash((*pairs[0], values)) if set(map(type, values)) <= {str, Number} else None


def _in_one_group(listings: list[Listing]) -> list[Listing]:
    """Give the pairs of one row the same group, unless the file names one, so that they stay in one split.

    Their prompts alone would not do: a pair whose two sides begin alike has a longer prompt than the others.
    """
    if len(listings) < 2 or listings[0].group:
        return listings
    texts = [listing.texts for listing in listings if listing.texts]
    shortest = min(texts, key=lambda pair: len(pair[0]))
    key = identify(shortest).prompt if shortest[0] else min(identify(pair).content for pair in texts)
    return [listing._replace(derived_group=f"{key:016x}") for listing in listings]


def _is_decisive(label: float | None) -> bool:
    return label is not None and label != 0.5
