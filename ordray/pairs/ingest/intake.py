"""Taking each file's records into the pool, and what becomes of a row that cannot be read."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from ordray.errors import UserError
from ordray.pairs import cells, turns
from ordray.pairs.formats.source import BadRow, Number, Row, Rows
from ordray.pairs.ingest import releases
from ordray.pairs.ingest.files import File
from ordray.pairs.ingest.labels import UnknownLabel
from ordray.pairs.ingest.layouts import Judgement
from ordray.pairs.ingest.pooling import Clash, Listing, Pool, identify
from ordray.pairs.ingest.records import first_label, read_pair, read_vote
from ordray.pairs.schema import Texts

_BAD_ROWS_SHOWN = 5
_LOOK_AHEAD = 2000
_OF_THE_VOTE = frozenset({"rater", "vote", "label", "gold"})


class Intake:
    def __init__(self, pool: Pool, skip_bad_rows: bool, check: Callable[[Texts], None] | None) -> None:
        self.pool, self._skip, self._check = pool, skip_bad_rows, check
        self.rows: Counter[str] = Counter()
        """Rows read and rows skipped: `pairs`, `bad_pairs`, `one_response`, `votes`, `bad_votes`."""
        self.bad_rows: list[str] = []
        self.judges: dict[str, str | None] = {}
        """The JSON of the levels that each was asked for, where its file says."""
        self.has_model_labels = False
        self.example: Row | None = None
        self._example_pair = -1

    def take_pairs(self, file: File, use_ids: bool, alike: set[int]) -> None:
        """`alike` has the content hashes of the pairs that only their unused text tells apart."""
        schema, read, listed = file.schema, file.read, dict[int | None, tuple[int, bool]]()
        checks_scores = releases.is_current(schema.text_rules) or not schema.has_a_row_a_vote
        self.pool.begin_file()

        def completed(listing: Listing, row: Row) -> Listing:
            name = listing.id if use_ids else ""
            if alike and not name and listing.texts and (content := identify(listing.texts).content) in alike:
                name = f"{content:016x}-{schema.unread(row):016x}"
            is_same = name == listing.id and not file.source.split
            return listing if is_same else listing._replace(id=name, split=file.source.split or listing.split)

        def take(row: Row) -> None:
            pairs = list(schema.pairs(row))
            self.rows["one_response"] += not pairs
            self.has_model_labels |= schema.is_marked(row, "model_labelled")
            cells_key = _cells_key(pairs) if schema.has_a_row_a_vote and not alike else None
            if known := listed.get(cells_key):  # another vote on a pair whose texts need not be read again
                judgement, gold = schema.judgement(row, pairs[0], read), read(pairs[0].get("gold"))
                self.pool.add_again(*known)
                self._record(*known, judgement, gold)
                return
            # All of a row is read before any of it is pooled, so that a bad row leaves nothing behind.
            found = [read_pair(row, pair, schema, read) for pair in pairs]
            listings = _in_one_group([completed(each.pair, row) for each in found])
            for listing in listings:
                if self._check and listing.texts and not self.pool.has(listing):
                    self._check(listing.texts)
            for listing, (_, judgement, gold) in zip(listings, found, strict=True):
                index, swapped = self.pool.add(listing, checks_scores)
                self._record(index, swapped, judgement, gold)
                if listing.texts and (self.example is None or not _is_decisive(self.example["label"])):
                    self._offer_example(index, listing.texts, judgement)
                elif cells_key is not None and any(listing.lengths[1:]):
                    listed[cells_key] = index, swapped

        self._each(file, take, "pairs")

    def take_votes(self, file: File, new_pairs: bool) -> None:
        """Votes on the pairs in the pool or, with `new_pairs`, on pairs of which only the ids are known."""
        pool, schema, is_judge_output = self.pool, file.schema, file.schema.is_judge_output

        def take(row: Row) -> None:
            pair, judgement, gold = read_vote(row, schema, file.read)
            index = pool.index.get(pair.id)
            if index is not None:
                pool.listings += new_pairs
            elif new_pairs:
                index, _ = pool.add(pair._replace(split=file.source.split or pair.split))
            elif (index := pool.index.get(pair.id.removesuffix(".0"))) is None:  # as pandas writes ids beside a gap
                raise BadRow(f"no pair has the id {cells.shown(pair.id)}")
            if swapped := is_judge_output and schema.is_marked(row, "swapped"):
                judgement = None, [(rater, None if vote is None else 1 - vote) for rater, vote in judgement[1]]
            if is_judge_output and schema.is_marked(row, "model_labelled"):
                self.judges |= {rater: file.source.stamp.get("levels") for rater, _ in judgement[1]}
            self._record(index, swapped, judgement, gold)
            if pair.model_a:
                pool.name_models(index, pair.model_a, pair.model_b)
            if index == self._example_pair and self.example and not _is_decisive(self.example["label"]):
                self.example["label"] = first_label(judgement)

        self._each(file, take, "pairs" if new_pairs else "votes")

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
        """Keep the first pair to show, until there is one whose label has a direction."""
        label = first_label(judgement)
        if self.example is None or _is_decisive(label):
            plain = dict(zip(("prompt", "response_a", "response_b"), map(turns.plain, texts), strict=True))
            self.example, self._example_pair = {**plain, "label": label}, index

    def _each(self, file: File, take: Callable[[Row], None], kind: str) -> None:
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
                self._refuse(file, f"{file.source.place(number)}: {error}", error, rows)
                self.rows[f"bad_{kind}"] += 1
        self.rows[kind] += count

    def _refuse(self, file: File, fault: str, error: BadRow, later: Rows) -> None:
        # Skipping the rows with code 2 would leave 0 and 1 to be misread, so codes stop even a run that skips.
        if isinstance(error, UnknownLabel) and (not self._skip or file.read.met_codes):
            for _, row in itertools.islice(later, _LOOK_AHEAD):  # to list the other labels in the same message
                with contextlib.suppress(BadRow):
                    if isinstance(row, dict):
                        file.schema.judgement(row, file.schema.by_role(row), file.read)
            raise UserError(f"{fault}. {file.read.advice()}") from None
        if not self._skip:
            raise UserError(f"{fault}. Mend the row, or skip such rows with data.bad_rows=skip.") from None
        if len(self.bad_rows) < _BAD_ROWS_SHOWN:
            self.bad_rows.append(f"{fault}.")


def with_an_id_a_vote(files: list[File]) -> list[File]:
    """The files whose ids number their votes and not their pairs: no id repeats, while texts do.

    That may show only in several files together, as when each rater has one.
    """
    candidates = [file for file in files if file.schema.layout and file.schema.has_a_row_a_vote]
    candidates = [file for file in candidates if "id" in file.schema.roles]
    if len(candidates) > 1 and _ids_are_per_vote(candidates):
        return candidates
    return [file for file in candidates if _ids_are_per_vote([file])]


def _ids_are_per_vote(files: list[File]) -> bool:
    """It reads only as far as a repeated id."""
    ids, contents = set(), set()
    for _, _, pair, content in _contents(files):
        if (name := cells.name(pair.get("id"))) in ids:
            return False
        ids.add(name)
        contents.add(content)
    return len(contents) < len(ids)


def alike_but_for_unused_text(files: list[File]) -> set[int]:
    """The content hashes that these files' rows share while their unused text differs."""
    unread: dict[int, int] = {}
    found = ((content, file.schema.unread(row)) for file, row, _, content in _contents(files))
    return {content for content, text in found if unread.setdefault(content, text) != text}


def _contents(files: list[File]) -> Iterator[tuple[File, Row, Row, int]]:
    """Each pair that the files list, with its file, its row and the hash of its texts."""
    for file in files:
        for row in file.readable_rows():
            with contextlib.suppress(BadRow):  # reported when the rows are taken
                for pair in file.schema.pairs(row):
                    yield file, row, pair, identify(file.schema.texts(pair)).content


def _cells_key(pairs: list[Row]) -> int | None:
    """A hash of all that a row of one pair says but its vote, if all of that is text."""
    if len(pairs) != 1:
        return None
    said = tuple([cell for name, cell in pairs[0].items() if name not in _OF_THE_VOTE])
    return hash((*pairs[0], said)) if set(map(type, said)) <= {str, Number} else None


def _in_one_group(listings: list[Listing]) -> list[Listing]:
    """The pairs of one row stay in one split, even if some have longer prompts because their sides begin alike."""
    if len(listings) < 2 or listings[0].group:
        return listings
    texts = [listing.texts for listing in listings if listing.texts]
    shortest = min(texts, key=lambda each: len(each[0]))
    key = identify(shortest).prompt if shortest[0] else min(identify(each).content for each in texts)
    return [listing._replace(made_group=f"{key:016x}") for listing in listings]


def _is_decisive(label: float | None) -> bool:
    return label is not None and label != 0.5
