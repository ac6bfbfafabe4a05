"""A file's schema, and the functions that use it to read one row into pairs, a vote or responses."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ordray import hashing
from ordray.data import cells
from ordray.data.files import parquet
from ordray.data.pairs.pool import Listing
from ordray.data.rows import MAX_ROW, Row
from ordray.data.schema.columns.label_rules import LabelReader, LabelRules
from ordray.data.schema.columns.roles import Columns, spelling
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layouts import Judgement, Layout, Vote
from ordray.data.types import Texts, split_index
from ordray.errors import BadRow

SCORES = ("score_a", "score_b")
NUMBERS = (*SCORES, "weight")
PROMPT_ROLES = ("system", "history", "context", "prompt", "input", "tools")

_VOTE_FILE_ROLES = ("id", "rater", "vote", "label", "gold", "group", "subset", "split", "model_a", "model_b")
_COMMON_ROLES = ("id", "rater", "group", "subset", "split", "weight", *PROMPT_ROLES)
_TWO_SIDED_ROLES = ("vote", "gold", "model_a", "model_b", *SCORES)


@dataclass(frozen=True)
class FileSchema:
    """The rules by which every row of one file is read. `ordray inspect` prints them."""

    layout: Layout | None
    """The file's layout; None for a file of votes without texts."""
    roles: Mapping[str, str]
    """The file's column for each role."""
    labels: LabelRules
    names: tuple[str, ...]
    """All of the file's columns."""
    columns: Columns
    """The matcher that finds the roles in any row, since JSON rows need not all have the same keys."""
    fields: Callable[[Row], Row] | None
    """Function that makes columns of what the raters saw, if the file is a labelling tool's export."""
    is_padded: bool
    """True if the format pads each nested object with the other objects' keys, as nulls."""
    has_decimal_comma: bool
    scores_are_ratings: bool
    """True if a row's two scores come from its rater and not from an oracle."""
    rater_columns: Sequence[str]
    flag_columns: Mapping[str, str]
    """The file's columns for the flags `swapped` and `model_labelled`, which ordray's own files have."""
    ranking_columns: Sequence[str]
    """The columns that are equal in all rows of one ranking, if the file has a row per response."""
    unused_text: Sequence[str] = ()
    """The unused columns that may hold a part of the prompt."""
    unused_labels: Sequence[str] = ()
    """The unused columns that may hold labels, beside rater columns that were found by their names."""
    unused_questions: Sequence[str] = ()
    """The questions of a labelling tool's export whose answers are not read."""

    @property
    def is_judge_output(self) -> bool:
        """True for a judge's file, whose votes are on the pairs as their own file has them, with the order shown."""
        return self.layout is None and has_judge_columns(self.names)

    @property
    def has_row_per_vote(self) -> bool:
        return "vote" in self.roles or "rater" in self.roles

    @property
    def has_judgements(self) -> bool:
        is_judged_by_layout = self.layout is not None and not self.layout.labels_are_optional
        return is_judged_by_layout or bool(self.rater_columns) or "vote" in self.roles or "label" in self.roles

    @property
    def used(self) -> dict[str, str]:
        """The column for each role that is read."""
        if (layout := self.layout) is None:
            return {role: name for role, name in self.roles.items() if role in _VOTE_FILE_ROLES}
        read = (*_COMMON_ROLES, *layout.sides, *layout.more, *(_TWO_SIDED_ROLES if len(layout.sides) == 2 else ()))
        derived = {role: ", ".join(names) for role, names in layout.reads.items()}
        return {role: name for role, name in self.roles.items() if role in read} | derived

    @property
    def unused(self) -> list[str]:
        """The columns that are not read, either directly or through a dotted path into them."""
        derived = itertools.chain(*self.layout.reads.values()) if self.layout else ()
        used = {*self.used.values(), *self.rater_columns, *derived, "data", self.flag_columns.get("model_labelled", "")}
        holders = {name for name in self.names for path in used if path.startswith((f"{name}.", f"{name}["))}
        return [name for name in self.names if name not in used | holders]

    def has_flag(self, row: Row, flag: str) -> bool:
        """Return whether the row's column for `flag` holds true or 1."""
        return flag in self.flag_columns and str(row.get(self.flag_columns[flag])).strip().lower() in ("true", "1")

    def by_role(self, row: Row) -> Row:
        """Return the row's cells keyed by role, including any that the layout derives."""
        renamed = self.columns.rename(row)
        if self.is_padded:
            renamed = {role: parquet.without_padding(cell) for role, cell in renamed.items()}
        return renamed | self.layout.derive(row) if self.layout and self.layout.derive else renamed

    def pairs(self, row: Row) -> Iterator[Row]:
        """Return the row's cells by role, once for each pair that it lists. Raise BadRow if a side is missing."""
        assert self.layout is not None
        renamed = self.by_role(row)
        for side in self.layout.sides:
            if side not in renamed:
                raise BadRow(f"it has no {self.roles.get(side, side)}")
            if renamed[side] is None and side in self.roles:
                raise BadRow(f'its {self.roles[side]} is null (an empty text is "")')
        for role in () if self.has_decimal_comma else NUMBERS:
            if isinstance(cell := renamed.get(role), str):
                cells.refuse_thousands(cell.strip(), self.roles.get(role, role))
        return self.layout.pairs(renamed)

    def texts(self, pair: Row) -> Texts:
        """Return a pair's prompt, with any tools, system text, history and context, and its two responses."""
        assert self.layout is not None
        return texts.completed(self.layout.texts(pair), pair)

    def unused_text_hash(self, row: Row) -> int:
        """Return a hash of the row's cells in the `unused_text` columns."""
        return hashing.key_of(ascii([row.get(name) or "" for name in self.unused_text]))

    def scores(self, pair: Row) -> tuple[float, float]:
        a, b = (cells.number(pair.get(role), self.roles.get(role, role)) for role in SCORES)
        return a, b

    def judgement(self, row: Row, pair: Row, read: LabelReader) -> Judgement:
        """Return the row's label and votes. A label with a rater's name beside it is that rater's vote."""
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
    """A pair as one row lists it, with the row's label, votes and gold label. In a file of votes it has no texts."""

    pair: Listing
    judgement: Judgement
    gold: float | None


def has_judge_columns(names: Iterable[str]) -> bool:
    """Return whether these column names include all those that `ordray judge` writes for a vote."""
    return set(map(spelling, names)) >= {"id", "rater", "vote", "swapped", "modellabelled"}


def read_pair(row: Row, pair: Row, schema: FileSchema, read: LabelReader) -> Judged:
    """Read `pair`, one item of `schema.pairs(row)`. Raise BadRow if its texts are too long or it is not a pair."""
    listing = Listing(
        cells.name(pair.get("id")),
        schema.texts(pair),
        *_group_subset_split(pair),
        *((math.nan, math.nan) if schema.scores_are_ratings else schema.scores(pair)),
        _weight(pair, schema) * pair.get("ranking_weight", 1.0),
        _model_name(pair.get("model_a")),
        _model_name(pair.get("model_b")),
    )
    prompt, a, b = listing.lengths
    if prompt + a + b > MAX_ROW:
        raise BadRow(f"its texts are over the limit of {MAX_ROW:,} characters")
    # Empty responses are data, but not in a footnote or a row of totals, which have no prompt or no label either.
    needs_label = schema.has_judgements and "responses" not in pair  # a list may hold two empty, unranked samples
    if not a + b and (not prompt or (needs_label and first_label(schema.judgement(row, pair, read)) is None)):
        raise BadRow("it has no responses")
    return Judged(listing, schema.judgement(row, pair, read), read.gold(pair.get("gold")))


def read_vote(row: Row, schema: FileSchema, read: LabelReader) -> Judged:
    """Read one row of a file of votes, which identifies its pair by id and has no texts."""
    vote = schema.by_role(row)
    if not (name := cells.name(vote.get("id"))):
        raise BadRow(f"it has no {schema.roles['id']}")
    pair = Listing(name, None)
    if not vote.keys() <= {"id", "rater", "vote"}:
        model_a, model_b = _model_name(vote.get("model_a")), _model_name(vote.get("model_b"))
        pair = Listing(name, None, *_group_subset_split(vote), model_a=model_a, model_b=model_b)
    return Judged(pair, schema.judgement(row, vote, read), read.gold(vote["gold"]) if "gold" in vote else None)


def first_label(judgement: Judgement) -> float | None:
    """Return the row's own label, else its first vote that has a value, else None."""
    label, votes = judgement
    return label if label is not None else next((value for _, value in votes if value is not None), None)


def _listed_votes(raters: Any, votes: Any, read: LabelReader) -> list[Vote]:
    """Read a cell of one vote, or of a list of votes beside an equally long list of raters or no raters."""
    if not isinstance(votes := cells.nested(votes), list):
        return [(cells.name(raters), read(votes))]
    raters = cells.nested(raters) or [""] * len(votes)
    if not isinstance(raters, list) or len(raters) != len(votes):
        raise BadRow(f"it has {len(votes)} votes for {len(raters) if isinstance(raters, list) else 1} raters")
    return [(cells.name(rater), read(vote)) for rater, vote in zip(raters, votes, strict=True)]


def _weight(pair: Row, schema: FileSchema) -> float:
    """Return the pair's weight, or 1 if no weight column is set. Raise BadRow unless it is above 0."""
    if not (name := schema.columns.chosen.get("weight")):
        return 1.0
    if not (weight := cells.number(pair.get("weight"), name)) > 0:
        raise BadRow(f"{name} is {cells.shown(pair.get('weight'))}, where a number above 0 belongs")
    return weight


def _model_name(cell: object) -> str:
    """Return the model name in a cell; empty if the cell is missing, a list or an object."""
    return "" if cell is None or isinstance(cell, list | dict) else cells.name(cell)


def _group_subset_split(pair: Row) -> tuple[str, str, int]:
    """Return the pair's group, its subset, and its split as an index into `SPLITS`."""
    return cells.name(pair.get("group")), cells.name(pair.get("subset")), split_index(cells.name(pair.get("split")))
