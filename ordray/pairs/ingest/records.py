"""A file's schema, and reading one row by it into pairs, a vote or responses."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ordray import hashing
from ordray.pairs import cells
from ordray.pairs.formats import parquet
from ordray.pairs.formats.source import MAX_ROW, BadRow, Row
from ordray.pairs.ingest import releases, texts
from ordray.pairs.ingest.columns import Columns, spelling
from ordray.pairs.ingest.labels import LabelReader, LabelRules
from ordray.pairs.ingest.layouts import Judgement, Layout, Vote
from ordray.pairs.ingest.pooling import Listing, identify
from ordray.pairs.schema import Texts, Turns, split_named

SCORES = ("score_a", "score_b")
NUMBERS = (*SCORES, "weight")
OF_THE_PROMPT = ("system", "history", "context", "prompt", "input", "tools")

_OF_VOTES = ("id", "rater", "vote", "label", "gold", "group", "subset", "split", "model_a", "model_b")
_OF_ANY_LAYOUT = ("id", "rater", "group", "subset", "split", "weight", *OF_THE_PROMPT)
_OF_TWO_SIDES = ("vote", "gold", "model_a", "model_b", *SCORES)


@dataclass(frozen=True)
class FileSchema:
    """How every row of one file is read. `ordray inspect` prints it."""

    layout: Layout | None
    """None for votes without texts."""
    roles: Mapping[str, str]
    """The file's column for each role."""
    labels: LabelRules
    names: tuple[str, ...]
    """All of the file's columns."""
    columns: Columns
    """Finds the roles in any row, since rows of JSON need not all have the same keys."""
    fields: Callable[[Row], Row] | None
    """In a labelling tool's export, makes columns of what the raters saw."""
    text_rules: int
    is_padded: bool
    """Its objects have each other's keys, as nulls."""
    has_decimal_comma: bool
    scores_are_ratings: bool
    """A row's two scores are its rater's, and not an oracle's."""
    rater_columns: Sequence[str]
    marks: Mapping[str, str]
    """The columns `swapped` and `model_labelled`, which ordray's own files have."""
    ranking_columns: Sequence[str]
    """With a row for each response, the columns that the rows of one ranking share."""
    unused_text: Sequence[str] = ()
    """The unused columns that may hold a part of the prompt."""
    unused_questions: Sequence[str] = ()

    @property
    def is_judge_output(self) -> bool:
        """Its votes are for the pairs as their own file has them, and it says in which order each was seen."""
        return self.layout is None and is_of_a_judge(self.names)

    @property
    def has_a_row_a_vote(self) -> bool:
        return "vote" in self.roles or "rater" in self.roles

    @property
    def has_judgements(self) -> bool:
        is_judged_by_layout = self.layout is not None and not self.layout.labels_are_optional
        return is_judged_by_layout or bool(self.rater_columns) or "vote" in self.roles or "label" in self.roles

    @property
    def used(self) -> dict[str, str]:
        """The column for each role that is read."""
        if (layout := self.layout) is None:
            return {role: name for role, name in self.roles.items() if role in _OF_VOTES}
        read = (*_OF_ANY_LAYOUT, *layout.sides, *layout.more, *(_OF_TWO_SIDES if len(layout.sides) == 2 else ()))
        derived = {role: ", ".join(names) for role, names in layout.reads.items()}
        return {role: name for role, name in self.roles.items() if role in read} | derived

    @property
    def unused(self) -> list[str]:
        derived = itertools.chain(*self.layout.reads.values()) if self.layout else ()
        used = {*self.used.values(), *self.rater_columns, *derived, "data", self.marks.get("model_labelled", "")}
        holders = {name for name in self.names for path in used if path.startswith((f"{name}.", f"{name}["))}
        return [name for name in self.names if name not in used | holders]

    def is_marked(self, row: Row, mark: str) -> bool:
        return mark in self.marks and str(row.get(self.marks[mark])).strip().lower() in ("true", "1")

    def by_role(self, row: Row) -> Row:
        renamed = self.columns.rename(row)
        if self.is_padded:
            renamed = {role: parquet.without_padding(cell) for role, cell in renamed.items()}
        return renamed | self.layout.derive(row) if self.layout and self.layout.derive else renamed

    def pairs(self, row: Row) -> Iterator[Row]:
        """The row's cells by role, once for each pair that it lists."""
        assert self.layout is not None
        renamed = self.by_role(row)
        for side in self.layout.sides:
            if side not in renamed:
                raise BadRow(f"it has no {self.roles.get(side, side)}")
        for role in () if self.has_decimal_comma else NUMBERS:
            if isinstance(cell := renamed.get(role), str):
                cells.refuse_thousands(cell.strip(), self.roles.get(role, role))
        return self.layout.pairs(renamed)

    def texts(self, pair: Row) -> Texts:
        assert self.layout is not None
        return texts.completed(self.layout.texts(releases.with_its_turns(self.text_rules, pair)), pair)

    def unread(self, row: Row) -> int:
        """A hash of the row's unused text."""
        return hashing.key_of(ascii([row.get(name) or "" for name in self.unused_text]))

    def scores(self, pair: Row) -> tuple[float, float]:
        a, b = (cells.number(pair.get(role), self.roles.get(role, role)) for role in SCORES)
        return a, b

    def judgement(self, row: Row, pair: Row, read: LabelReader) -> Judgement:
        """The row's label and votes. A label with a rater's name beside it is that rater's vote."""
        label, votes = self.layout.judgement(pair, read) if self.layout else (read(pair.get("label")), [])
        if "outcome" in pair and votes:
            return label, votes
        if self.scores_are_ratings and label is None and cells.is_empty(pair.get("vote")):
            a, b = self.scores(pair)
            vote = None if math.isnan(a - b) else 0.5 if a == b else float(a > b)
            return None, [(cells.name(pair.get("rater")), vote)]
        if "vote" in pair:
            votes += _listed_votes(pair.get("rater"), pair["vote"], read)
        elif not votes and not self.rater_columns and ("rater" in self.roles or self.layout is None):
            votes = [(cells.name(pair.get("rater")), label)]
            label = label if self.layout and "label" not in self.layout.more else None
        for column in self.rater_columns:
            votes.append((column, read(row.get(column))))
        return label, votes


class Judged(NamedTuple):
    """A pair as one row lists it, with what the row says of it. In a file of votes the pair has no texts."""

    pair: Listing
    judgement: Judgement
    gold: float | None


class Response(NamedTuple):
    """One that is to be scored by itself."""

    id: str
    """Of the pair that it makes with itself."""
    prompt_key: int
    prompt: Turns
    response: Turns
    others: Row
    """The rest of its row."""


def is_of_a_judge(names: Iterable[str]) -> bool:
    return set(map(spelling, names)) >= {"id", "rater", "vote", "swapped", "modellabelled"}


def read_pair(row: Row, pair: Row, schema: FileSchema, read: LabelReader) -> Judged:
    """One of `schema.pairs(row)`."""
    listing = Listing(
        cells.name(pair.get("id")),
        schema.texts(pair),
        *_places(pair),
        *((math.nan, math.nan) if schema.scores_are_ratings else schema.scores(pair)),
        _weight(pair, schema) * pair.get("ranking_weight", 1.0),
        _model(pair.get("model_a")),
        _model(pair.get("model_b")),
    )
    prompt, a, b = listing.lengths
    if prompt + a + b > MAX_ROW:
        raise BadRow(f"its texts are over the limit of {MAX_ROW:,} characters")
    # Empty responses are data, but not in a footnote or a row of totals, which have no prompt or no label either.
    if not a + b and (not prompt or (schema.has_judgements and first_label(schema.judgement(row, pair, read)) is None)):
        raise BadRow("it has no responses")
    return Judged(listing, schema.judgement(row, pair, read), read(pair.get("gold")))


def read_vote(row: Row, schema: FileSchema, read: LabelReader) -> Judged:
    """A row of a file without texts."""
    vote = schema.by_role(row)
    if not (name := cells.name(vote.get("id"))):
        raise BadRow(f"it has no {schema.roles['id']}")
    pair = Listing(name, None)
    if not vote.keys() <= {"id", "rater", "vote"}:
        models = _model(vote.get("model_a")), _model(vote.get("model_b"))
        pair = Listing(name, None, *_places(vote), model_a=models[0], model_b=models[1])
    return Judged(pair, schema.judgement(row, vote, read), read(vote["gold"]) if "gold" in vote else None)


def read_responses(row: Row, schema: FileSchema) -> list[Response]:
    """A row of generations. Of its lists with an item for each response, a response keeps its own item."""
    assert schema.layout is not None
    roles, layout = schema.roles, schema.layout
    read = {*map(roles.get, ("prompt", "response", "responses")), *layout.reads.get("responses", ())}
    kept = {name: cell for name, cell in row.items() if name not in read and name not in schema.columns.paths}
    holders = {roles[role].partition(".")[0] for role in ("responses", "ranks", "ratings", "models") if role in roles}
    lists = {name: items for name in holders & kept.keys() if isinstance(items := cells.nested(kept[name]), list)}
    found = []
    for place, each in enumerate(map(schema.texts, schema.pairs(row))):
        own = {name: items[place] for name, items in lists.items() if place < len(items)}
        content, prompt, _ = identify(each)
        others = kept if "response" in layout.more else {"position": place} | kept | own
        found.append(Response(f"{content:016x}", prompt, *each[:2], others))
    return found


def first_label(judgement: Judgement) -> float | None:
    label, votes = judgement
    return label if label is not None else next((value for _, value in votes if value is not None), None)


def _listed_votes(raters: Any, votes: Any, read: LabelReader) -> list[Vote]:
    """One vote, or a list of them beside a list of raters or none."""
    if not isinstance(votes := cells.nested(votes), list):
        return [(cells.name(raters), read(votes))]
    raters = cells.nested(raters) or [""] * len(votes)
    if not isinstance(raters, list) or len(raters) != len(votes):
        raise BadRow(f"it has {len(votes)} votes for {len(raters) if isinstance(raters, list) else 1} raters")
    return [(cells.name(rater), read(vote)) for rater, vote in zip(raters, votes, strict=True)]


def _weight(pair: Row, schema: FileSchema) -> float:
    if not (name := schema.columns.chosen.get("weight")):
        return 1.0
    if not (weight := cells.number(pair.get("weight"), name)) > 0:
        raise BadRow(f"{name} is {cells.shown(pair.get('weight'))}, where a number above 0 belongs")
    return weight


def _model(cell: object) -> str:
    return "" if cell is None or isinstance(cell, list | dict) else cells.name(cell)


def _places(pair: Row) -> tuple[str, str, int]:
    """The group, the subset and the split."""
    return cells.name(pair.get("group")), cells.name(pair.get("subset")), split_named(cells.name(pair.get("split")))
