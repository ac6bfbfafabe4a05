"""Interpretation of a file's words and numbers as labels. A label is the probability that A is better."""

import functools
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ordray.config.data import Data
from ordray.data import cells
from ordray.data.schema.columns.roles import spelling
from ordray.errors import BadRow, UserError

_TIE = re.compile(
    r"(its a )?(tied?|draw|equal(ly)?|same|even|similar|both|neither|no (preference|difference)|a = b|=)"
    r"( (both ?)?(good|bad|better))?"
)
_SIDES = {"a": 1, "left": 1, "first": 1, "1": 1, "b": -1, "right": -1, "second": -1, "2": -1}
_OUTCOMES = dict.fromkeys(("better", "best", "wins", "win", "won", "winner"), 1)
_OUTCOMES |= dict.fromkeys(("worse", "loses", "loss", "lose", "loser"), -1)
_SLIGHT = frozenset({"slightly", "slight", "somewhat", "marginally", "little", "bit", "weakly", "lean", "leaning"})
_FILLER = re.compile(
    r"\b(response|answer|model|option|output|completion|text|assistant|side|the|is|are|was|about|i|prefer(red|s)?)"
    r"(\b|(?=[ab12]\b))"
)
_STRONG = re.compile(r"\b(much|clearly|strongly|significantly|definitely|far)(\b|(?=[ab12]\b))")
_UNGRADED = {*_SIDES, *_OUTCOMES, "<", ">"} - {"best"}
_COMPARISONS = {"a > b": 1.0, "b < a": 1.0, "b > a": 0.0, "a < b": 0.0}
_INEXACT_COMPARISON = re.compile(r"[!<>/~]\s*=|=\s*[<>]|<>")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_INDEX = re.compile("index|idx|position|(response|answer|completion|output)id$")
_LABELS_SHOWN = 12
_CACHED_WORDS = 10_000

RECIPE = 'If no setting fits, a few lines of Python can hand ordray the rows: see "Any other shape" in docs/data.md.'


class UnknownLabel(BadRow):
    """A word or code whose meaning only the user knows."""


def meaning(word: str) -> float | None:
    """Return the label for a common phrase such as `A`, `tie`, `model_b` or `B is slightly better`, else None."""
    if _INEXACT_COMPARISON.search(word):
        return None
    phrase = " ".join(re.sub(r"([<>=])+", r"\1", _STRONG.sub(" ", _phrase(word))).split())
    if _TIE.fullmatch(phrase):
        return 0.5
    if phrase in _COMPARISONS:
        return _COMPARISONS[phrase]
    words = re.sub(r" than \w+$", "", phrase).split()
    sides = [_SIDES[word] for word in words if word in _SIDES]
    outcomes = [_OUTCOMES[word] for word in words if word in _OUTCOMES]
    slight = sum(word in _SLIGHT for word in words)
    if len(sides) > 1 or len(outcomes) > 1 or len(sides + outcomes) + slight != len(words) or not sides + outcomes:
        return None
    if not re.search(r"[a-z]", word, re.I) or (not sides and " than " in phrase and phrase[-2:] != " b"):
        return None
    return 0.5 + (sides or [1])[0] * (outcomes or [1])[0] * (0.25 if slight else 0.5)


def _phrase(word: str) -> str:
    """Return a label's words and signs in lower case with single spaces, without punctuation and filler."""
    phrase = re.sub(r"([<>=]+)", r" \1 ", re.sub(r"[\s_()\[\].,:!/-]+", " ", word.lower().replace("'", "")))
    return " ".join(_FILLER.sub(" ", re.sub(r"\ba (little|bit)\b", r"\1", phrase)).split())


@functools.lru_cache(maxsize=1024)
def _grade(word: str) -> str | None:
    """Return what says how much better a side is, such as `much` or `>>`, or "". Return None for no comparison."""
    words = re.sub(r" than \w+$", "", _phrase(word)).split()
    if meaning(word) is None and _OUTCOMES.keys().isdisjoint(words):
        return None
    return " ".join(part.removesuffix("ly").removesuffix("ing") for part in words if part not in _UNGRADED)


def require_distinct_grades(scale: Mapping[str, float], rules: "LabelRules", file: str) -> None:
    """Raise UserError if two grades, such as "much better" and "better", are equally strong labels in `scale`.

    The user may merge them, by giving both in data.label_map.
    """
    graded = [word for word in scale if scale[word] != 0.5 and _grade(word) is not None]
    for one, other in itertools.combinations(graded, 2):
        is_as_strong = math.isclose(abs(scale[one] - 0.5), abs(scale[other] - 0.5))
        is_told = one in rules.label_map and other in rules.label_map
        if is_as_strong and not is_told and _grade(one) != _grade(other):
            words = sorted(scale.keys() - rules.label_map.keys(), key=lambda word: (-scale[word], word))
            raise UserError(
                f"{file} has the labels {one!r} and {other!r}, whose grades would be read as equally strong. "
                f"{_map_advice(rules.label_map, words)}"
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
        return cls({_normalised(word): value for word, value in data.label_map.items()}, data.label_range)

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
        for name, label in (side for rules in files for side in rules.sides.items()):
            sides[name] = label if sides.get(name, label) == label else None
        return replace(self, sides=sides, counts_from_zero=any(rules.counts_from_zero for rules in files))

    def in_columns(self, names: Sequence[str]) -> "LabelRules":
        """Return the rules for labels in the columns `names`, noting whether any is named like an index."""
        return replace(self, is_index=any(_INDEX.search(spelling(name)) for name in names))

    def knows(self, cell: str) -> bool:
        """Return whether the cell is a known label in words, as opposed to a number or other text."""
        word = _normalised(cell) if len(cell) < 80 else ""
        return cells.as_number(word) is None and (word in self.label_map or self.meaning(word) is not None)

    def meaning(self, word: str) -> float | None:
        """Return the label for a side's column name or a common phrase, else None. `label_map` is not consulted."""
        if spelling(word) in self.sides:
            return self.sides[spelling(word)]
        return None if self.counts_from_zero and re.search(r"\d", word) else meaning(word)


class LabelReader:
    """A reader of one file's labels, which remembers what it saw so that it can report how it read them."""

    def __init__(self, rules: LabelRules) -> None:
        self._rules, self._map, self._range = rules, rules.label_map, rules.label_range
        self._cache: dict[str, float | None] = {}
        self._words: dict[str, float | None] = {}
        self._gold_cache: dict[str, float | None] = {}
        self.scale: dict[str, float] = {}
        """The label of each word that has been read as a label or a vote."""
        self._codes: set[str] = set()
        self._unknown: dict[str, None] = {}
        self._saw_fractions = False

    def __call__(self, cell: Any) -> float | None:
        """Return the cell's label in [0, 1], or None if it holds none. Raise BadRow if it cannot be read."""
        word = "" if cell is None else cell if isinstance(cell, str) else cells.text(cell)
        if word in self._cache:
            return self._cache[word]
        normalised = _normalised(word)
        value = self._interpret(normalised)
        if value is not None and normalised in self._words:
            self.scale[normalised] = value
        if len(self._cache) < _CACHED_WORDS:
            self._cache[word] = value
        return value

    def gold(self, cell: Any) -> float | None:
        """Return the label of a known right answer. Its words are no part of the raters' `scale`."""
        if cell is None:
            return None
        word = cell if isinstance(cell, str) else cells.text(cell)
        if word in self._gold_cache:
            return self._gold_cache[word]
        value = self._interpret(_normalised(word))
        if len(self._gold_cache) < _CACHED_WORDS:
            self._gold_cache[word] = value
        return value

    def _interpret(self, word: str) -> float | None:
        """Return the label of a normalised word: by `label_map`, `label_range`, as a number, or as a phrase."""
        if word in self._map:
            self._words[word] = self._map[word]
            return self._map[word]
        if word in cells.MISSING:
            return None
        number = _BOOLEANS.get(word, cells.as_number(word))
        if self._range and number is not None:
            for_a, for_b = self._range
            low, high = min(self._range), max(self._range)
            if not low <= number <= high:
                raise BadRow(f"the label {word} is outside data.label_range, {low:g} to {high:g}")
            return round((number - for_b) / (for_a - for_b), 12) + 0.0
        if word in ("0", "1") and (self._rules.counts_from_zero or self._rules.is_index):
            number = None
        if word in ("0", "1") and any(_is_code(code) and code not in ("0", "1") for code in self._map):
            number = None  # among other codes, these two mean nothing by themselves
        if number is not None and 0 <= number <= 1:
            if word in ("0", "1", *_BOOLEANS):
                self._codes.add(word)
            else:
                self._saw_fractions = True
            return number
        if number is not None and (self._saw_fractions or not _is_code(word)):
            raise BadRow(f"the label {word} is outside [0, 1]; write a share or a percentage such as 75%")
        if len(word) < 80 and (value := self._rules.meaning(word)) is not None:
            self._words[word] = value
            return value
        self._unknown[word[:80]] = None
        raise UnknownLabel(f"the label {cells.shown(word)} is not one that ordray knows")

    @property
    def saw_codes(self) -> bool:
        """True if some whole numbers could not be read, in which case 0 and 1 may not have their usual meaning."""
        return any(map(_is_code, self._unknown))

    @property
    def zero_one(self) -> bool:
        """True if 0/1 or true/false were read as labels, and no fractions were."""
        return bool(self._codes) and not self._saw_fractions

    def advice(self) -> str:
        """Return a message that suggests the setting that would explain the unknown labels seen so far."""
        words = list(self._unknown)
        if self.saw_codes:
            words = sorted({*filter(_is_code, words), *self._codes & {"0", "1"}}, key=int)
        if self.saw_codes and len(words) > _LABELS_SHOWN:
            return "Labels lie in [0, 1]. If these are percentages, write them as 75%; else set data.label_range."
        if self._rules.is_index and set(words) <= {"0", "1"}:
            return "Its column is named like an index. If 0 means A and 1 means B, add data.label_map='{0: 1, 1: 0}'."
        if any(len(word.split()) > 4 for word in words):
            return f"Labels that are sentences cannot be mapped one by one. {RECIPE}"
        advice = _map_advice(self._map, words[:_LABELS_SHOWN])
        if self.saw_codes and len(words) > 2:
            advice += " For a scale in equal steps, data.label_range='[VALUE FOR A, VALUE FOR B]' does that."
        return f"Codes cannot be guessed. {advice}" if self.saw_codes else advice

    def sentence(self) -> str:
        """Return a sentence that says how the labels were read; empty if there were none."""
        parts = []
        if self._range:
            parts.append("Read {:g} as 1 and {:g} as 0, in equal steps".format(*self._range))
        elif self.zero_one:
            one, zero = ("true", "false") if self._codes <= set(_BOOLEANS) else ("1", "0")
            sides = {one: "A", zero: "B"}
            taken = " and ".join(f"{code} as {side} is better" for code, side in sides.items() if code not in self._map)
            parts.append(f"Read {taken}; if it is the reverse, set data.label_map='{{{zero}: 1, {one}: 0}}'")
        elif self._saw_fractions:
            parts.append("Read numbers as the probability that A is better")
        if words := sorted(self._words.items(), key=lambda item: (-(item[1] or 0), item[0]))[:_LABELS_SHOWN]:
            listed = ", ".join(f"{word} as {'no label' if value is None else f'{value:g}'}" for word, value in words)
            parts.append(f"{'read' if parts else 'Read'} {listed}, where 1 says that A is better")
        return f"{'; '.join(parts)}." if parts else ""


def _map_advice(label_map: Mapping[str, float | None], words: list[str]) -> str:
    """Return a sentence that asks for the user's `label_map` with an entry for each of `words`."""
    values = {word: "null" if value is None else f"{value:g}" for word, value in label_map.items()}
    values |= dict.fromkeys(words, "?")
    entries = ", ".join(f"{_quoted(word)}: {value}" for word, value in values.items())
    return (
        f"Add data.label_map='{{{entries}}}', and for each ? write "
        "1 if A is better, 0 if B is, 0.5 for a tie, a number between, or null for no label."
    )


def _normalised(word: str) -> str:
    """Normalise a label, so that `Tie` equals ` tie` and `2` equals `2.0`."""
    word = " ".join(cells.name(word).lower().split())
    number = None if word.endswith("%") else cells.as_number(word)
    return str(int(number)) if number is not None and number.is_integer() else word


def _quoted(word: str) -> str:
    """Quote a word, if necessary, for use as a key in a single-quoted data.label_map on the command line."""
    return word if re.fullmatch(r"-?\w+", word) else json.dumps(word, ensure_ascii=False).replace("'", "\\x27")


def _is_code(word: str) -> bool:
    """Return whether the word is a whole number."""
    return re.fullmatch(r"-?\d+", word) is not None
