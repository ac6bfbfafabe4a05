"""Reading one row into records, by its file's schema."""

import math
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.files import parquet
from ordray.data.messages import said
from ordray.data.records.record import Listing, Record, first_label
from ordray.data.rows import MAX_ROW, Row
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.columns.roles import NUMBERS, spelling
from ordray.data.schema.file_schema import FileSchema
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layout import Judgement, Vote
from ordray.data.types import Texts, Turns, split_index
from ordray.errors import BadRow

_PLAIN_VOTE_ROLES = frozenset({"id", "rater", "vote"})
_TOTALS_ROW = "it has no responses, and looks like a row of totals"


class RowReader:
    """The reader of one file's rows. Each method raises BadRow for a row that it cannot read.

    A `row` has the file's own column names. A `pair` has the cells of one pair in it, keyed by role.
    """

    def __init__(self, schema: FileSchema) -> None:
        self.schema = schema
        self.labels = LabelReader(schema.labels)
        self.has_read_a_prompt = False
        """Whether any row so far has had a prompt of its own, apart from its system text, history and context."""

    def by_role(self, row: Row) -> Row:
        """Return the row's cells keyed by role, including any that the layout derives."""
        schema = self.schema
        renamed = schema.columns.rename(row)
        if schema.is_padded:
            renamed = {role: parquet.without_padding(cell) for role, cell in renamed.items()}
        if schema.layout and schema.layout.derive:
            renamed |= schema.layout.derive(row)
        return renamed

    def pairs(self, row: Row) -> Iterator[Row]:
        """Return the row's cells by role, once for each pair that it lists. Raise BadRow if a side is missing.

        A role is ordray's name for what a column holds, such as `prompt`. A layout's sides are the roles that each row
        must have. A number such as `1,234` is refused, unless the file has shown that its commas are decimal ones.
        """
        layout = self.schema.layout
        assert layout is not None
        column_of = self.schema.roles
        renamed = self.by_role(row)
        for side in layout.sides:
            if side not in renamed:
                raise BadRow(f"it has no {column_of.get(side, side)}")
            if renamed[side] is None and side in column_of:
                raise BadRow(f'its {column_of[side]} is null (an empty text is "")')
        if not self.schema.has_decimal_comma:
            for role in NUMBERS:
                cell = renamed.get(role)
                if isinstance(cell, str):
                    cells.refuse_thousands(cell.strip(), column_of.get(role, role))
        return layout.pairs(renamed)

    def texts(self, pair: Row) -> Texts:
        """Return a pair's prompt, with any tools, system text, history and context, and its two responses."""
        assert self.schema.layout is not None
        own_texts = self.schema.layout.texts(pair)
        if not self.has_read_a_prompt:
            self.has_read_a_prompt = self._is_a_prompt(own_texts[0], pair)
        return texts.completed(own_texts, pair)

    def _is_a_prompt(self, turns: Turns, pair: Row) -> bool:
        """Return whether the turns hold more than a system text, a prompt's number, or a `context` in its place."""
        is_context = spelling(self.schema.roles.get("prompt", "")) == "context"
        if is_context and len(turns) == 1 and turns[0]["content"] == pair.get("prompt"):
            return False
        return any(turn["role"] != "system" and not turn["content"].isdigit() for turn in turns)

    def pair_record(self, row: Row, pair: Row) -> Record:
        """Read `pair`, one item of `pairs(row)`. Raise BadRow if its texts are too long or it is not a pair."""
        listing = self._listing(pair)
        prompt_length, length_a, length_b = listing.lengths
        if prompt_length + length_a + length_b > MAX_ROW:
            raise BadRow(f"its texts are over the limit of {MAX_ROW:,} characters")
        if length_a * length_b == 0 and _is_only_a_caption(listing):
            raise BadRow(_TOTALS_ROW)
        if length_a + length_b == 0:
            # Empty responses are data, but not in a footnote or a bare sum, which lack a prompt or a label too.
            needs_label = self.schema.has_judgements and "responses" not in pair  # a list may hold unranked samples
            if not prompt_length or (needs_label and first_label(self.judgement(row, pair)) is None):
                raise BadRow("it has no responses")
        return Record(listing, self.judgement(row, pair), self.labels(pair.get("gold"), "gold"))

    def vote_record(self, row: Row) -> Record:
        """Read one row of a file of votes, which identifies its pair by id and has no texts."""
        pair = self.by_role(row)
        pair_id = cells.name(pair.get("id"))
        if not pair_id:
            raise BadRow(f"it has no {self.schema.roles['id']}")
        if not pair.get("rater") and cells.is_totals_caption(pair_id):
            raise BadRow(_TOTALS_ROW)
        if pair.keys() == _PLAIN_VOTE_ROLES and not self.schema.rater_columns:  # most files need not pay for the rest
            votes = _listed_votes(pair["rater"], pair["vote"], self.labels)
            return Record(Listing(pair_id, None), (None, votes), None)
        if pair.keys() <= _PLAIN_VOTE_ROLES:
            return Record(Listing(pair_id, None), self.judgement(row, pair), None)
        model_a = _model_name(pair.get("model_a"))
        model_b = _model_name(pair.get("model_b"))
        group, subset, split = _group_subset_split(pair)
        listing = Listing(pair_id, None, group, subset, split, model_a=model_a, model_b=model_b)
        return Record(listing, self.judgement(row, pair), self.labels(pair.get("gold"), "gold"))

    def judgement(self, row: Row, pair: Row) -> Judgement:
        """Return the row's own label, and its votes as (rater, label). A label is the probability that A is better.

        `row` is keyed by the file's column names, and `pair` has the same cells under ordray's names, such as "rater".
        """
        schema = self.schema
        layout = schema.layout
        votes: list[Vote] = []
        if layout is None:  # a file of votes, without texts
            label = self.labels(pair.get("label"))  # parses a cell such as "A" or "tie"
        else:
            label, votes = layout.judgement(pair, self.labels)

        is_from_ranking = "outcome" in pair
        if is_from_ranking and votes:  # the raters' rankings are all the votes that the pair has
            return label, votes
        # A rater who scored both responses, and gave no label or vote, votes for the one with the higher score.
        if schema.scores_are_ratings and label is None and cells.is_empty(pair.get("vote")):
            vote = _vote_for_higher(*self._scores(pair))
            return None, [(cells.name(pair.get("rater")), vote)]

        is_one_raters_row = layout is None or "rater" in schema.roles
        label_is_a_vote = is_one_raters_row and not schema.rater_columns
        if "vote" in pair:
            votes += _listed_votes(pair.get("rater"), pair["vote"], self.labels)
        elif label_is_a_vote and not votes:
            votes = [(cells.name(pair.get("rater")), label)]
            # A label cell is then only a vote. A label that the layout implies, as by `chosen`, stays a label as well.
            is_from_label_column = layout is None or "label" in layout.more
            if is_from_label_column:
                label = None
        for column in schema.rater_columns:  # each holds the votes of one rater, and is named after them
            votes.append((column, self.labels(row.get(column), "vote")))
        return label, votes

    def _listing(self, pair: Row) -> Listing:
        """Return all that the row says of the pair, but for its label and votes."""
        pair_id = cells.name(pair.get("id"))
        pair_texts = self.texts(pair)
        group, subset, split = _group_subset_split(pair)
        score_a = score_b = math.nan
        if not self.schema.scores_are_ratings:  # a rater's own scores are read as a vote instead
            score_a, score_b = self._scores(pair)
        share_of_ranking = pair.get("ranking_weight", 1.0)  # the pairs made of one ranking share its weight
        weight = self._weight(pair)
        return Listing(
            id=pair_id,
            texts=pair_texts,
            group=group,
            subset=subset,
            split=split,
            score_a=score_a,
            score_b=score_b,
            weight=weight * share_of_ranking,
            source_weight=self._source_weight(pair, weight),
            model_a=_model_name(pair.get("model_a")),
            model_b=_model_name(pair.get("model_b")),
            worth=pair.get("worth", (math.nan, math.nan)),
            is_rated=pair.get("is_rated", False),
        )

    def _scores(self, pair: Row) -> tuple[float, float]:
        column_of = self.schema.roles
        score_a = cells.number(pair.get("score_a"), column_of.get("score_a", "score_a"))
        score_b = cells.number(pair.get("score_b"), column_of.get("score_b", "score_b"))
        return score_a, score_b

    def _weight(self, pair: Row) -> float:
        """Return the pair's weight, or 1 if no weight column is set. Raise BadRow unless it is above 0."""
        column = self.schema.columns.chosen.get("weight")
        if not column:
            return 1.0
        weight = cells.number(pair.get("weight"), column)
        if not weight > 0:  # NaN too
            raise BadRow(f"{column} is {cells.shown(pair.get('weight'))}, where a number above 0 belongs")
        return weight

    def _source_weight(self, pair: Row, weight: float) -> float:
        """Return the factor from the pair's `weight` to its weight in the loss, which is 1 unless the file has both."""
        column = self.schema.roles.get("loss_weight")
        if not column:
            return 1.0
        loss_weight = cells.number(pair.get("loss_weight"), column)
        if not loss_weight >= 0:  # NaN too
            raise BadRow(f"{column} is {cells.shown(pair.get('loss_weight'))}, where a number from 0 up belongs")
        return loss_weight / weight


def _is_only_a_caption(listing: Listing) -> bool:
    """Return whether the pair has one text in all, and that is a word such as `Total`."""
    assert listing.texts is not None
    filled = [said(turn) for turns in listing.texts for turn in turns if said(turn)]
    return len(filled) == 1 and cells.is_totals_caption(filled[0])


def _vote_for_higher(score_a: float, score_b: float) -> float | None:
    """Return 1 if A's score is higher, 0 if B's is, 0.5 for a tie, or None if either is missing."""
    if math.isnan(score_a - score_b):
        return None
    if score_a == score_b:
        return 0.5
    return float(score_a > score_b)


def _listed_votes(rater_cell: Any, vote_cell: Any, read: LabelReader) -> list[Vote]:
    """Read a cell of one vote, or of a list of votes beside an equally long list of raters or no raters."""
    votes = cells.nested(vote_cell)
    if not isinstance(votes, list):
        return [(cells.name(rater_cell), read(votes, "vote"))]
    raters = cells.nested(rater_cell) or [""] * len(votes)
    if not isinstance(raters, list):
        raise BadRow(f"it has {len(votes)} votes for 1 raters")
    if len(raters) != len(votes):
        raise BadRow(f"it has {len(votes)} votes for {len(raters)} raters")
    return [(cells.name(rater), read(vote, "vote")) for rater, vote in zip(raters, votes, strict=True)]


def _model_name(cell: object) -> str:
    """Return the model name in a cell; empty if the cell is missing, a list or an object."""
    if cell is None or isinstance(cell, list | dict):
        return ""
    return cells.name(cell)


def _group_subset_split(pair: Row) -> tuple[str, str, int]:
    """Return the pair's group, its subset, and its split as an index into `SPLITS`."""
    return cells.name(pair.get("group")), cells.name(pair.get("subset")), split_index(cells.name(pair.get("split")))
