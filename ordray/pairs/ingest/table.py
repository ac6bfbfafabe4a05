"""One source seen through our columns and its layout."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, DataSource, Row, Rows
from ordray.pairs.ingest import label_studio, layouts
from ordray.pairs.ingest.columns import Columns, find, lift
from ordray.pairs.ingest.labels import LabelReader
from ordray.pairs.ingest.layouts import Judgement, Layout
from ordray.pairs.ingest.rater_columns import find_rater_columns

Sample = dict[str, list[Any]]
"""The filled cells of the first rows, by column."""

_SAMPLE_ROWS = 200
_READ_OF_VOTES = ("id", "rater", "vote", "label", "gold", "group", "subset", "split")
_ALWAYS_READ = (
    *(name for name in _READ_OF_VOTES if name != "label"),
    "system",
    "prompt",
    "input",
    "score_a",
    "score_b",
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SCORES = ("score_a", "score_b")


class Table:
    """What the first rows show about a source, and the reading of any row by that."""

    def __init__(
        self, source: DataSource, columns: Columns, read: LabelReader, texts: bool = True, question: str | None = None
    ) -> None:
        self.source, self.columns, self.read = source, columns, read
        self._paths = [theirs for theirs in columns.chosen.values() if theirs and "." in theirs]
        sample = self._sample()
        self.names = tuple(sample)
        columns.require_chosen(self.names, source.name)
        named = {ours for ours, theirs in columns.chosen.items() if theirs}
        self.columns = self.columns.with_chosen(self._belied(self._by_our_names(sample)))
        self.layout = self._layout(self._by_our_names(sample), named, question) if texts else None
        if self.layout and "rejected" not in self.layout.sides:  # then the chosen one's score may be either side's
            by_verdict = [ours for ours in _SCORES if re.search("chosen|rejected", self.theirs.get(ours, ""), re.I)]
            self.columns = self.columns.with_chosen(dict.fromkeys(by_verdict))
        scores = [
            cell for ours in _SCORES for cell in self._by_our_names(sample).get(ours, ()) if isinstance(cell, str)
        ]
        self._decimal_comma = any("," in cell and not _THOUSANDS.fullmatch(cell.strip()) for cell in scores)
        open_ended = self.layout is None or self.layout.name == "ordray"
        self.rater_columns = self._rater_columns(sample) if open_ended else []
        self.row_a_vote = "vote" in self.theirs or "rater" in self.theirs

    @property
    def theirs(self) -> dict[str, str]:
        """Their name for each of our columns that is there."""
        try:
            return self.columns.match(self.names)
        except BadRow as error:
            raise UserError(f"{self.source.name}: {error}.") from None

    def rows(self) -> Rows:
        for number, row in self.source.rows():
            yield number, lift(row, self._paths) if isinstance(row, dict) and (self._paths or "data" in row) else row

    def pairs(self, row: Row) -> Iterator[Row]:
        """The renamed row, once for each pair that it lists."""
        assert self.layout is not None
        renamed = self.columns.rename(row)
        for side in self.layout.sides:
            if side not in renamed:
                raise BadRow(f"it has no {self.theirs[side]}")
        for ours in () if self._decimal_comma else _SCORES:
            if isinstance(cell := renamed.get(ours), str) and _THOUSANDS.fullmatch(cell := cell.strip()):
                either = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
                raise BadRow(f"{self.theirs[ours]} is {cell!r}, which may be {either}; write it as one of them")
        return self.layout.pairs(renamed)

    def judgement(self, row: Row, renamed: Row) -> Judgement:
        """The row's label and votes. A label with a rater's name beside it is that rater's vote."""
        label, votes = (
            self.layout.judgement(renamed, self.read) if self.layout else (self.read(renamed.get("label")), [])
        )
        if "vote" in renamed:
            votes += self._listed_votes(renamed.get("rater"), renamed["vote"])
        elif not votes and not self.rater_columns and ("rater" in self.theirs or self.layout is None):
            votes = [(cells.name(renamed.get("rater")), label)]
            label = label if self.layout and "label" not in self.layout.more else None
        for column in self.rater_columns:
            votes.append((column, self.read(row.get(column))))
        return label, votes

    @property
    def has_judgements(self) -> bool:
        if self.layout is not None and self.layout.name not in ("ordray", "arena"):
            return True
        return bool(self.rater_columns) or "vote" in self.theirs or "label" in self.theirs

    @property
    def used(self) -> dict[str, str]:
        """Their name for each of our columns that is read."""
        read = (*_ALWAYS_READ, *self.layout.sides, *self.layout.more) if self.layout else _READ_OF_VOTES
        return {ours: theirs for ours, theirs in self.theirs.items() if ours in read}

    @property
    def unused(self) -> list[str]:
        used = {*self.used.values(), *self.rater_columns}
        return [name for name in self.names if name not in used]

    def missing(self, *ours: str, alternative: str = "") -> UserError:
        settings = " ".join(f"{self.columns.key}.{column}=NAME" for column in ours)
        return UserError(
            f"{self.source.name} has no column for {' and '.join(ours)}{alternative}. "
            f"Its columns are: {', '.join(name[:40] for name in self.names[:30])}. Say which to use: {settings}."
        )

    def _listed_votes(self, raters: Any, votes: Any) -> list[layouts.Vote]:
        """One vote, or a list of them beside a list of raters or none."""
        if not isinstance(votes := cells.nested(votes), list):
            return [(cells.name(raters), self.read(votes))]
        raters = cells.nested(raters) or [""] * len(votes)
        if not isinstance(raters, list) or len(raters) != len(votes):
            raise BadRow(f"it has {len(votes)} votes for {len(raters) if isinstance(raters, list) else 1} raters")
        return [(cells.name(rater), self.read(vote)) for rater, vote in zip(raters, votes, strict=True)]

    def _by_our_names(self, sample: Sample) -> Sample:
        return {ours: sample[theirs] for ours, theirs in self.theirs.items()}

    def _belied(self, sample: Sample) -> dict[str, str | None]:
        """Other roles for the columns that do not hold what their names suggest."""
        roles: dict[str, str | None] = {}
        gold = [cell for cell in sample.get("gold", ()) if not _is_missing(cell)]
        if gold and not any(
            _number(cell) is not None or self.read.knows(str(cell)) or _is_truth(cell) for cell in gold
        ):
            roles["gold"] = None  # a reference answer
        if "overall_preference" in sample and sample.keys().isdisjoint(("label", "vote", "chosen")):
            is_helpsteer = (
                "individual_preference" in sample
                or self.theirs.get("prompt") == "context"
                or any((_number(cell) or 0) < 0 for cell in sample["overall_preference"])
            )
            if self.read.has_map or not is_helpsteer:
                roles["label"] = self.theirs["overall_preference"]
        return roles

    def _layout(self, sample: Sample, named: set[str], question: str | None) -> Layout | None:
        first = {ours: next(iter(column), None) for ours, column in sample.items()}
        layout = layouts.recognise(first, self.theirs, named)
        if layout is None or "rejected" in layout.sides or not named.isdisjoint(("label", "vote")):
            return layout
        if isinstance(first.get("annotations"), list):  # they are later than any label that came with the tasks
            asked = label_studio.preference_question(sample["annotations"], question, self.read, self.source.name)
            return layout if asked is None else layouts.of_label_studio(asked)
        names = [self.theirs.get(ours) for ours in ("prompt", "response_a", "response_b", "label")]
        if names == ["instruction", "output_1", "output_2", "preference"] and not self.read.has_map:
            winners = [_number(cell) or 0 for cell in sample["label"] if not _is_missing(cell)]
            if winners and min(winners) >= 1 and 1 < max(winners) <= 2:
                return layouts.ALPACAEVAL
        return layout

    def _sample(self) -> Sample:
        sample: Sample = {}
        fault = f"{self.source.name} has no rows. Check the path, or export the file again."
        for index, (number, row) in enumerate(itertools.islice(self.rows(), _SAMPLE_ROWS)):
            if isinstance(row, dict):
                for name, cell in row.items():
                    sample.setdefault(name, []).extend([] if cell is None or cell == "" else [cell])
            elif index == 0:
                fault = f"{self.source.place(number)}: {row}. Mend the file; none of its first rows can be read."
        if not sample:
            raise UserError(fault)
        return sample

    def _rater_columns(self, sample: Sample) -> list[str]:
        if self.columns.raters:
            for requested in self.columns.raters:
                if find(requested, self.names) is None:
                    advice = suggestion(requested, self.names)
                    raise UserError(f"{self.source.name} has no column {requested} (data.rater_columns). {advice}")
            return [name for requested in self.columns.raters if (name := find(requested, self.names))]
        if not {"vote", "label", "rater"}.isdisjoint([*self.theirs, *self.columns.chosen]):
            return []
        unused = {name: column for name, column in sample.items() if name not in self.theirs.values()}
        return find_rater_columns(unused, self.read, self.source.name, self.columns.key)


def _number(cell: Any) -> float | None:
    return cells.as_number(str(cell).strip())


def _is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in cells.MISSING


def _is_truth(cell: Any) -> bool:
    return str(cell).strip().lower() in ("true", "false")
