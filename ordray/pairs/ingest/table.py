"""One source seen through our columns and its layout."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, DataSource, Row, Rows
from ordray.pairs.ingest import layouts
from ordray.pairs.ingest.columns import Columns, find, lift
from ordray.pairs.ingest.labels import LabelReader
from ordray.pairs.ingest.layouts import Judgement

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
_RATER_COLUMN = re.compile(r"(rater|annotator|vote(?!s)|label|labell?er|judge|worker|reviewer|r(?=\d))[\W_]*\w+", re.I)
_NOT_RATER = re.compile(r"(?<![a-z])(id|count|confidence|time|seconds|agreement|mean|total|model)s?$", re.I)


class Table:
    """What the first rows show about a source, and the reading of any row by that."""

    def __init__(self, source: DataSource, columns: Columns, read: LabelReader, texts: bool = True) -> None:
        self.source, self.columns, self.read = source, columns, read
        self._paths = [theirs for theirs in columns.chosen.values() if theirs and "." in theirs]
        sample = self._sample()
        self.names = tuple(sample)
        columns.require_chosen(self.names, source.name)
        try:
            self.theirs = columns.match(self.names)
        except BadRow as error:
            raise UserError(f"{source.name}: {error}.") from None
        first = {ours: next(iter(sample[theirs]), None) for ours, theirs in self.theirs.items()}
        named = {ours for ours, theirs in columns.chosen.items() if theirs}
        self.layout = layouts.recognise(first, self.theirs, named) if texts else None
        open_ended = self.layout is None or self.layout.name == "ordray"
        self.rater_columns = self._rater_columns(sample) if open_ended else []
        self.row_a_vote = "vote" in self.theirs or "rater" in self.theirs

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
        return self.layout.pairs(renamed)

    def judgement(self, row: Row, renamed: Row) -> Judgement:
        """The row's label and votes. A label with a rater's name beside it is that rater's vote."""
        label, votes = (
            self.layout.judgement(renamed, self.read) if self.layout else (self.read(renamed.get("label")), [])
        )
        if "vote" in renamed:
            votes.append((cells.name(renamed.get("rater")), self.read(renamed["vote"])))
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

    def _sample(self) -> dict[str, list[Any]]:
        """The filled cells of the first rows, by column."""
        sample: dict[str, list[Any]] = {}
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

    def _rater_columns(self, sample: dict[str, list[Any]]) -> list[str]:
        """Columns that are named like a rater's, or that hold labels in words."""
        if self.columns.raters:
            for requested in self.columns.raters:
                if find(requested, self.names) is None:
                    advice = suggestion(requested, self.names)
                    raise UserError(f"{self.source.name} has no column {requested} (data.rater_columns). {advice}")
            return [name for requested in self.columns.raters if (name := find(requested, self.names))]
        if not {"vote", "label", "rater"}.isdisjoint([*self.theirs, *self.columns.chosen]):
            return []
        found = []
        for name in self.names:
            filled = ["..." if isinstance(cell, list | dict) else cells.name(cell) for cell in sample[name]]
            filled = [cell for cell in filled if cell.lower() not in cells.MISSING]
            words = sum(map(self.read.knows, filled))
            numbers = sum(cells.as_number(cell) is not None for cell in filled)
            named = _RATER_COLUMN.match(name) and not _NOT_RATER.search(name)
            if name not in self.theirs.values() and (
                2 * (words + numbers) >= len(filled) if named else 2 * words > len(filled)
            ):
                found.append(name)
        # A lone column of A and B under some other name may be anything, such as the side shown first.
        return found if len(found) > 1 or any(map(_RATER_COLUMN.match, found)) else []
