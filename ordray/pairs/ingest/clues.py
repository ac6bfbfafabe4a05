"""What a file's first rows show, under the roles that its columns have been given so far."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from ordray.config.data import Data
from ordray.errors import UserError
from ordray.pairs.formats.source import BadRow, DataFilter, Row, all_files
from ordray.pairs.ingest.columns import Cells, Columns
from ordray.pairs.ingest.labels import LabelRules
from ordray.pairs.schema import TEXT_RULES, Texts

if TYPE_CHECKING:
    from ordray.pairs.ingest.exports.answers import Tool

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class ReadOptions:
    data_among: DataFilter = all_files
    text_rules: int = TEXT_RULES
    """Lower for a folder that an earlier release began; see `releases`."""
    check: Callable[[Texts], None] | None = None
    """Sees each new pair, and may raise `BadRow`."""
    lists: Literal["ordered", "any", "each"] = "ordered"
    """A prompt's responses make pairs only if the file orders them; or in any case; or each stands alone."""


@dataclass(frozen=True)
class Sample:
    """All that is known of a file when its schema is decided."""

    name: str
    format: str
    stamp: Mapping[str, str]
    rows: list[Row]
    """The first rows."""
    answered: list[Row]
    """In a labelling tool's export, the first rows that a rater has answered."""


@dataclass(frozen=True)
class Clues:
    sample: Sample
    data: Data
    options: ReadOptions
    columns: Columns
    labels: LabelRules
    named: frozenset[str]
    """The roles for which the user has named a column."""
    tool: "Tool | None"

    def with_roles(self, implied: Mapping[str, str | None]) -> "Clues":
        """These columns for these roles, where the user has not named others."""
        return replace(self, columns=self.columns.with_chosen(implied)) if implied else self

    def lifted(self, row: Row) -> Row:
        return self.columns.lifted(row, self.tool.fields if self.tool else None)

    @functools.cached_property
    def rows(self) -> list[Row]:
        return list(map(self.lifted, self.sample.rows))

    @functools.cached_property
    def cells(self) -> Cells:
        found: Cells = {}
        for row in self.rows:
            for name, cell in row.items():
                found.setdefault(name, []).extend([] if cell is None or cell == "" else [cell])
        return found

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """The file's column for each role that it has."""
        try:
            return self.columns.match(tuple(self.cells))
        except BadRow as error:
            raise UserError(f"{self.sample.name}: {error}.") from None

    def has(self, *roles: str) -> bool:
        return all(role in self.roles for role in roles)

    @property
    def has_labels(self) -> bool:
        return self.has("label") or self.has("vote")

    def filled(self, role: str) -> list[Any]:
        return self.cells.get(self.roles.get(role, ""), [])

    def first(self, role: str) -> Any:
        """The first filled cell of the role's column, or None."""
        return next(iter(self.filled(role)), None)
