"""Reading a file's cells as labels by its `LabelRules`, and saying how they were read or why they could not be."""

import re
from collections.abc import Sequence
from typing import Any

from ordray.data import cells
from ordray.data.schema.columns.label_rules import RECIPE, LabelRules, map_advice
from ordray.data.schema.columns.label_words import normalised
from ordray.errors import BadRow

_BOOLEANS = {"true": 1.0, "false": 0.0}
_ZERO_ONE = frozenset({"0", "1"})
_LABELS_SHOWN = 12
_CACHED_WORDS = 10_000


class UnknownLabel(BadRow):
    """A word or code whose meaning only the user knows."""


class LabelReader:
    """A reader of one file's labels, which remembers what it saw so that it can report how it read them."""

    def __init__(self, rules: LabelRules) -> None:
        self._rules = rules
        self._map = rules.label_map
        self._range = rules.label_range
        self._caches: dict[str, dict[str, float | None]] = {"label": {}, "vote": {}, "gold": {}}
        self._words: dict[str, float | None] = {}
        """The meaning of each word that `label_map` or a phrase has explained, in gold labels too."""
        self.scale: dict[str, float] = {}
        """The label of each word that has been read as a label or a vote."""
        self._binary_words: set[str] = set()
        """Those of 0, 1, true and false that have been read as plain numbers."""
        self._unknown: dict[str, None] = {}
        self.roles_with_zero_or_one: set[str] = set()
        """The roles (label, vote, gold) of the cells in which such words were read."""
        self.roles_with_fractions: set[str] = set()

    def __call__(self, cell: Any, role: str = "label") -> float | None:
        """Return the cell's label in [0, 1], or None if it holds none. Raise BadRow if it cannot be read.

        `role` says what the cell is: a `label`, a `vote`, or `gold`, whose words are no part of the raters' `scale`.
        """
        if cell is None and role == "gold":
            return None
        written = cell if isinstance(cell, str) else cells.text(cell)  # "" for None, which `label_map` may explain
        cache = self._caches[role]
        if written in cache:
            return cache[written]
        word = normalised(written)
        value = self._interpret(word, role)
        if value is not None and word in self._words and role != "gold":
            self.scale[word] = value
        if len(cache) < _CACHED_WORDS:
            cache[written] = value
        return value

    def _interpret(self, word: str, role: str) -> float | None:
        """Return the label of a normalised word: by `label_map`, `label_range`, as a number, or as a phrase.

        A label is the probability that A is better. A code is a whole number that stands for an answer, such as 2 for
        "B wins"; it fails as an unknown phrase, so that the user is asked what it means. What was seen is noted for the
        report.
        """
        if word in self._map:
            self._words[word] = self._map[word]
            return self._map[word]
        if word in cells.MISSING:
            return None
        number = _BOOLEANS.get(word, cells.as_number(word))
        if number is None:
            return self._as_phrase(word)
        if self._range:
            return _on_range(word, number, self._range)
        if word in _ZERO_ONE and self._zero_and_one_are_codes():
            return self._as_phrase(word)
        if 0 <= number <= 1:
            if word in _ZERO_ONE or word in _BOOLEANS:
                self._binary_words.add(word)
                self.roles_with_zero_or_one.add(role)
            else:
                self.roles_with_fractions.add(role)
            return number
        may_be_code = not self.roles_with_fractions and _is_code(word)  # among fractions, a 2 is just out of range
        if not may_be_code:
            raise BadRow(f"the label {word} is outside [0, 1]; write a share or a percentage such as 75%")
        return self._as_phrase(word)

    def _zero_and_one_are_codes(self) -> bool:
        """Return whether 0 and 1 mean nothing by themselves: they may number the winner, or be among other codes."""
        maps_other_codes = any(_is_code(code) and code not in _ZERO_ONE for code in self._map)
        return self._rules.counts_from_zero or self._rules.is_index or maps_other_codes

    def _as_phrase(self, word: str) -> float:
        """Return the label of a side's name or a common phrase. Raise UnknownLabel for any other word."""
        value = self._rules.meaning(word) if len(word) < 80 else None
        if value is None:
            self._unknown[word[:80]] = None
            raise UnknownLabel(f"the label {cells.shown(word)} is not one that ordray knows")
        self._words[word] = value
        return value

    @property
    def saw_codes(self) -> bool:
        """True if some whole numbers could not be read, in which case 0 and 1 may not have their usual meaning."""
        return any(map(_is_code, self._unknown))

    @property
    def zero_one(self) -> bool:
        """True if 0/1 or true/false were read as labels, and no fractions were."""
        return bool(self._binary_words) and not self.roles_with_fractions

    def advice(self) -> str:
        """Return a message that suggests the setting that would explain the unknown labels seen so far.

        A code is a whole number that stands for an answer, such as 2 for "B wins". Once there is one, any 0 and 1 that
        were read as plain labels may be codes too, so the user is asked about them as well.
        """
        words = list(self._unknown)
        if self.saw_codes:
            unknown_codes = set(filter(_is_code, words))
            zero_and_one_seen = self._binary_words & _ZERO_ONE
            words = sorted(unknown_codes | zero_and_one_seen, key=int)
            if len(words) > _LABELS_SHOWN:
                return "Labels lie in [0, 1]. If these are percentages, write them as 75%; else set data.label_range."
        if self._rules.is_index and set(words) <= _ZERO_ONE:
            return "Its column is named like an index. If 0 means A and 1 means B, add data.label_map='{0: 1, 1: 0}'."
        if any(len(word.split()) > 4 for word in words):
            return f"Labels that are sentences cannot be mapped one by one. {RECIPE}"
        advice = map_advice(self._map, words[:_LABELS_SHOWN])
        if not self.saw_codes:
            return advice
        if len(words) > 2:
            advice += " For a scale in equal steps, data.label_range='[VALUE FOR A, VALUE FOR B]' does that."
        return f"Codes cannot be guessed. {advice}"

    def sentence(self) -> str:
        """Return a sentence that says how the labels were read; empty if there were none."""
        clauses = [clause for clause in (self._how_numbers_were_read(), self._how_words_were_read()) if clause]
        if not clauses:
            return ""
        return f"Read {'; read '.join(clauses)}."

    def _how_numbers_were_read(self) -> str:
        if self._range:
            return "{:g} as 1 and {:g} as 0, in equal steps".format(*self._range)
        if self.zero_one:
            one, zero = ("true", "false") if self._binary_words <= set(_BOOLEANS) else ("1", "0")
            sides = {one: "A", zero: "B"}
            taken = " and ".join(f"{code} as {side} is better" for code, side in sides.items() if code not in self._map)
            return f"{taken}; if it is the reverse, set data.label_map='{{{zero}: 1, {one}: 0}}'"
        if self.roles_with_fractions:
            return "numbers as the probability that A is better"
        return ""

    def _how_words_were_read(self) -> str:
        if not self._words:
            return ""
        best_for_a_first = sorted(self._words, key=lambda word: (-(self._words[word] or 0), word))
        meanings = []
        for word in best_for_a_first[:_LABELS_SHOWN]:
            value = self._words[word]
            if value is None:
                meanings.append(f"{word} as no label")
            else:
                meanings.append(f"{word} as {value:g}")
        return f"{', '.join(meanings)}, where 1 says that A is better"


def _on_range(word: str, number: float, label_range: Sequence[float]) -> float:
    """Return the label of a number on a scale whose ends are the value for A, which is 1, and that for B, 0."""
    for_a, for_b = label_range
    low, high = sorted(label_range)
    if not low <= number <= high:
        raise BadRow(f"the label {word} is outside data.label_range, {low:g} to {high:g}")
    return round((number - for_b) / (for_a - for_b), 12) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _is_code(word: str) -> bool:
    """Return whether the word is a whole number."""
    return re.fullmatch(r"-?\d+", word) is not None
