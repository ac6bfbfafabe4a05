"""The rules by which one file's words and numbers are labels: the user's settings, and what its columns imply."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ordray.config.data import Data
from ordray.data import cells
from ordray.data.schema.columns.label_words import grade, meaning, normalised
from ordray.data.schema.columns.roles import spelling
from ordray.errors import UserError

_INDEX = re.compile("index|idx|position|(response|answer|completion|output)id$")

RECIPE = 'If no setting fits, a few lines of Python can hand ordray the rows: see "Any other shape" in docs/data.md.'


def require_distinct_grades(scale: Mapping[str, float], rules: "LabelRules", file: str) -> None:
    """Raise UserError if two grades, such as "much better" and "better", are equally strong labels in `scale`.

    The user may merge them, by giving both in data.label_map.
    """
    graded = [word for word in scale if scale[word] != 0.5 and grade(word) is not None]
    for one, other in itertools.combinations(graded, 2):
        is_as_strong = math.isclose(abs(scale[one] - 0.5), abs(scale[other] - 0.5))
        is_told = one in rules.label_map and other in rules.label_map
        if is_as_strong and not is_told and grade(one) != grade(other):
            words = sorted(scale.keys() - rules.label_map.keys(), key=lambda word: (-scale[word], word))
            raise UserError(
                f"{file} has the labels {one!r} and {other!r}, whose grades would be read as equally strong. "
                f"{map_advice(rules.label_map, words)}"
            )


def unknown_direction(file: str, column: str) -> UserError:
    """Return the error for a column of 0 and 1, or of true and false, which may be meant either way round."""
    return UserError(
        f"{file} has only 0 and 1 (or false and true) as numbers in {column}, and does not say which stands for A. "
        "If 0 says that A is better, as the winner's index does, set data.label_range='[0, 1]'. "
        "If 1 does, set data.label_range='[1, 0]'."
    )


@dataclass(frozen=True)
class LabelRules:
    """The rules that turn one file's words and numbers into labels."""

    label_map: Mapping[str, float | None] = field(default_factory=dict)
    label_range: Sequence[float] | None = None
    sides: Mapping[str, float | None] = field(default_factory=dict)
    """The label that each response column's name stands for when it is used as a label; None where files disagree."""
    counts_from_zero: bool = False
    """True if the sides are named like `response_0` and `response_1`, so a 1 may be the winner's number."""
    is_index: bool = False
    """True if the label column is named like an index, so a 0 or 1 may be the winner's position."""

    @classmethod
    def of(cls, data: Data) -> "LabelRules":
        return cls({normalised(word): value for word, value in data.label_map.items()}, data.label_range)

    @property
    def is_told(self) -> bool:
        """True if the user has said what the labels mean, with data.label_map or data.label_range."""
        return bool(self.label_map or self.label_range)

    def with_sides(self, a: str, b: str, guessed: bool) -> "LabelRules":
        """Return rules that accept the response columns' names as labels. `guessed`: the user did not name them."""
        sides = {spelling(name): label for name, label in ((a, 1.0), (b, 0.0)) if not spelling(name).isdigit()}
        return replace(self, sides=sides, counts_from_zero=guessed and a.endswith("0"))

    def with_sides_of(self, files: Sequence["LabelRules"]) -> "LabelRules":
        """Return rules for a file of votes, which accept the side names of all these files of pairs."""
        sides: dict[str, float | None] = {}
        for rules in files:
            for name, label in rules.sides.items():
                if sides.setdefault(name, label) != label:
                    sides[name] = None
        return replace(self, sides=sides, counts_from_zero=any(rules.counts_from_zero for rules in files))

    def in_columns(self, names: Sequence[str]) -> "LabelRules":
        """Return the rules for labels in the columns `names`, noting whether any is named like an index."""
        return replace(self, is_index=any(_INDEX.search(spelling(name)) for name in names))

    def knows(self, cell: str) -> bool:
        """Return whether the cell is a known label in words, as opposed to a number or other text."""
        word = ""  # a long text is no label
        if len(cell) < 80:
            word = normalised(cell)
        return cells.as_number(word) is None and (word in self.label_map or self.meaning(word) is not None)

    def meaning(self, word: str) -> float | None:
        """Return the label for a side's column name or a common phrase, else None. `label_map` is not consulted."""
        if spelling(word) in self.sides:
            return self.sides[spelling(word)]
        if self.counts_from_zero and re.search(r"\d", word):  # "response 1" may be the second one
            return None
        return meaning(word)


def map_advice(label_map: Mapping[str, float | None], words: list[str]) -> str:
    """Return a sentence that asks for the user's `label_map` with an entry for each of `words`."""
    values = {word: "null" if value is None else f"{value:g}" for word, value in label_map.items()}
    values |= dict.fromkeys(words, "?")
    entries = ", ".join(f"{_quoted(word)}: {value}" for word, value in values.items())
    return (
        f"Add data.label_map='{{{entries}}}', and for each ? write "
        "1 if A is better, 0 if B is, 0.5 for a tie, a number between, or null for no label."
    )


def _quoted(word: str) -> str:
    """Quote a word, if necessary, for use as a key in a single-quoted data.label_map on the command line."""
    return word if re.fullmatch(r"-?\w+", word) else json.dumps(word, ensure_ascii=False).replace("'", "\\x27")
