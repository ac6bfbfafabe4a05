"""The evidence from which a file's layout is recognised: its first rows, and the roles of its columns so far."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ordray.config.data import Data
from ordray.data.options import ReadOptions
from ordray.data.rows import Row
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.roles import Cells, Columns
from ordray.data.schema.columns.tool import Tool
from ordray.errors import BadRow, UserError

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Sample:
    """A file's metadata and first rows: all that is known of it when its schema is decided."""

    name: str
    format: str
    stamp: Mapping[str, str]
    """Metadata that ordray stored in a file that it wrote; empty for any other file."""
    rows: list[Row]
    """The first rows."""
    answered: list[Row]
    """The first rows that a rater has answered, if the file is a labelling tool's export."""


@dataclass(frozen=True)
class Clues:
    """A file's sample with the user's settings, viewed by column and by role (prompt, response_a, label, ...)."""

    sample: Sample
    data: Data
    options: ReadOptions
    columns: Columns
    labels: LabelRules
    named: frozenset[str]
    """The roles for which the user has named a column."""
    tool: Tool | None
    """The labelling tool that exported the file, if any."""

    def with_roles(self, implied: Mapping[str, str | None]) -> "Clues":
        """Return a copy with these roles mapped to these columns (None for no column). The user's settings win."""
        if not implied:
            return self
        return replace(self, columns=self.columns.with_chosen(implied))

    def lifted(self, row: Row) -> Row:
        """Return the row with its nested values copied to top-level columns."""
        return self.columns.lifted(row, self.tool_fields)

    @property
    def tool_fields(self) -> Callable[[Row], Row] | None:
        """The function that makes columns of what the raters saw, if the file is a labelling tool's export."""
        return self.tool.fields if self.tool else None

    @functools.cached_property
    def rows(self) -> list[Row]:
        return list(map(self.lifted, self.sample.rows))

    @functools.cached_property
    def cells(self) -> Cells:
        """The non-empty cells of the sampled rows, by column."""
        by_column: Cells = {}
        for row in self.rows:
            for name, cell in row.items():
                column = by_column.setdefault(name, [])
                if cell is not None and cell != "":
                    column.append(cell)
        return by_column

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """The file's column for each role that it has."""
        try:
            return self.columns.match(tuple(self.cells))
        except BadRow as error:
            raise UserError(f"{self.sample.name}: {error}.") from None

    def has(self, *roles: str) -> bool:
        """Return whether the file has a column for every one of these roles."""
        return all(role in self.roles for role in roles)

    @property
    def has_labels(self) -> bool:
        return self.has("label") or self.has("vote")

    def filled(self, role: str) -> list[Any]:
        """Return the non-empty sampled cells of the role's column; an empty list if no column has the role."""
        return self.cells.get(self.roles.get(role, ""), [])

    def first(self, role: str) -> Any:
        """Return the first non-empty cell of the role's column, or None."""
        return next(iter(self.filled(role)), None)
