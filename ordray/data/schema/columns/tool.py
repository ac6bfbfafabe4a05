"""What ordray needs to know of a labelling tool, and raters' answers in a form that is common to all tools."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ordray.data.rows import Row
from ordray.data.schema.columns.roles import spelling
from ordray.errors import BadRow


class Answer(NamedTuple):
    rater: str
    question: str
    kind: Literal["pairwise", "choice", "ranks", "order", "buckets"]
    value: Any
    """The list of picked options, or a dict from each response's key to its rank, position or bucket."""


@dataclass(frozen=True)
class Tool:
    """The functions and patterns that read one labelling tool's export."""

    name: str
    recognises: Callable[[Row], bool]
    """Tests whether a row is from this tool's export."""
    fields: Callable[[Row], Row]
    """Returns the row with the fields that the raters saw as top-level columns."""
    answers: Callable[[Row], Iterator[Answer]]
    responses: Callable[[Row, list[str]], dict[str, Any]]
    """Returns a row's responses by the keys that its rankings use, given the row and the keys seen."""
    response_columns: Callable[[Row, list[str]], list[str]]
    """Returns the names of the columns that hold those responses."""
    has_answers: Callable[[str, Any], bool]
    """Tests whether a column, given its name and a cell, is the tool's record of answers."""
    metadata: re.Pattern[str]
    """Pattern for the normalized names of the tool's other columns, such as times and ids."""
    remark: str = ""
    """A sentence to add to the description of how the labels were read."""

    def is_bookkeeping(self, name: str, names: tuple[str, ...]) -> bool:
        """Return whether the tool added the column `name`, so that it is not part of the task's text."""
        is_input = any(other.lower().startswith("input.") and other[len("input.") :] == name for other in names)
        is_metadata = bool(self.metadata.fullmatch(spelling(name))) and not is_input
        return self.has_answers(name, None) or is_metadata

    def readable_answers(self, row: Row) -> list[Answer]:
        """Return a row's answers, or [] for a bad row, which is reported later when the rows are read as pairs."""
        with contextlib.suppress(BadRow):
            return list(self.answers(row))
        return []
