"""Which of a file's columns is which of ours."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ordray.errors import UserError, suggestion
from ordray.pairs import dotted
from ordray.pairs.formats.source import BadRow, Row

Cells = dict[str, list[Any]]
"""The filled cells of the first rows, by column."""

RESPONSES = ("response", "answer", "completion", "output", "text", "conversation", "option")


def _side(letter: str, digit: str) -> tuple[str, ...]:
    return (*(noun + mark for noun in RESPONSES for mark in (letter, digit)), letter)


_RATERS = ("annotator", "worker", "labeler", "labeller", "evaluator")

# Each of our columns, with the other names that it goes by, likeliest first. Names are compared as `spelling` has them.
NAMES: dict[str, tuple[str, ...]] = {
    "id": ("pairid", "comparisonid", "itemid", "item"),
    "system": ("systemprompt",),
    "prompt": ("question", "instruction", "query", "conversations", "context", "messages", "input", "problem"),
    "response_a": _side("a", "1"),
    "response_b": _side("b", "2"),
    "chosen": ("chosenresponse", "responsechosen", "textchosen", "chosenmessages", "preferredoutput", "responsej"),
    "rejected": (
        "rejectedresponse",
        "responserejected",
        "textrejected",
        "rejectedmessages",
        "nonpreferredoutput",
        "responsek",
    ),
    "label": ("labels", "winner", "preference", "preferred", "choice", "verdict"),
    "vote": (),
    "rater": ("raterid", *(noun + mark for noun in _RATERS for mark in ("", "id"))),
    "gold": ("goldlabel",),
    "score_a": ("chosenscore", "scorechosen"),
    "score_b": ("rejectedscore", "scorerejected"),
    "group": (),
    "subset": (),
    "split": (),
    "history": ("chathistory", "conversationhistory"),
    "tools": (),
    "model_a": ("model1", "generator1", "chosenmodel", "modelchosen"),
    "model_b": ("model2", "generator2", "rejectedmodel", "modelrejected"),
}
# These take a column only if the user names it, or the file shows what it is.
_IF_NAMED = ("context", "weight", "response", "responses", "ranks", "ratings", "models")
# Columns that one public layout has, under these names only.
_SPECIAL = (
    *("input", "text", "annotations", "winner_model_a", "winner_model_b", "winner_tie"),
    *("preference_strength", "all_preferences_unprocessed", "overall_preference", "individual_preference"),
    *("normal_worker_annotations", "expert_worker_annotations", "better_response_id", "turn"),
)


def spelling(name: str) -> str:
    """One spelling for `Response A`, `response-a` and `responseA`."""
    return re.sub(r"[\W_]+", "", name.casefold())


_CANDIDATES = {ours: (spelling(ours), *NAMES.get(ours, ())) for ours in (*NAMES, *_SPECIAL)}
_LISTS = {"responses", "answers", "completions", "generations", "ranks", "ratings"}
_KNOWN = {name for names in _CANDIDATES.values() for name in names} | _LISTS


class Columns:
    """Renames rows. Rows of JSON need not all have the same keys, so each set of keys is matched once."""

    def __init__(self, chosen: Mapping[str, str | list[str] | None], key: str, raters: Iterable[str] = ()) -> None:
        self.given, self.key, self.raters = chosen, key, tuple(raters)
        self.chosen = {role: name for role, name in chosen.items() if not isinstance(name, list)}
        self.lists = {role: names for role, names in chosen.items() if isinstance(names, list)}
        """The roles that have a column for each response."""
        self.named = [role for role, name in chosen.items() if name]
        every = [*filter(None, self.chosen.values()), *self.raters, *itertools.chain(*self.lists.values())]
        self.paths = list(filter(dotted.is_dotted, every))
        self._named = set(map(spelling, every))
        self._matches: dict[tuple[str, ...], dict[str, str]] = {}

    def with_chosen(self, more: Mapping[str, str | None]) -> "Columns":
        """What the user chose stays."""
        return Columns({**more, **self.given}, self.key, self.raters)

    def reaching(self, ours: str, path: str) -> "Columns":
        """With a column's name led on to the values inside it."""
        return Columns({**self.given, ours: path}, self.key, self.raters)

    def lifted(self, row: Row, fields: Callable[[Row], Row] | None) -> Row:
        """The row with nested values at the top: a task's `data`, a tool's fields, and what dotted names reach."""
        row = row | row["data"] if isinstance(row.get("data"), dict) else row
        row = fields(row) if fields else row
        return dotted.lift(row, self.paths) if self.paths else row

    def is_column(self, name: str) -> bool:
        return spelling(name.lower().removeprefix("input.")) in _KNOWN or spelling(name) in self._named

    def match(self, names: tuple[str, ...]) -> dict[str, str]:
        """Their name for each of our columns that is there."""
        if names not in self._matches:
            if len(self._matches) > 1000:
                self._matches.clear()
            self._matches[names] = self._match(names)
        return self._matches[names]

    def rename(self, row: Row) -> Row:
        return {ours: row[theirs] for ours, theirs in self.match(tuple(row)).items()}

    def require_chosen(self, names: tuple[str, ...], file: str) -> None:
        """Stop if a column that the user named is not there."""
        for ours in self.chosen:
            if ours not in (known := (*NAMES, *_IF_NAMED)):
                raise UserError(f"Unknown key {self.key}.{ours}: ordray has no such column. {suggestion(ours, known)}")
        named = [(f"{self.key}.{ours}", theirs) for ours, theirs in self.chosen.items() if theirs]
        named += [(f"{self.key}.{ours}", theirs) for ours, listed in self.lists.items() for theirs in listed]
        for key, theirs in named:
            if find(theirs, names) is None:
                raise UserError(f"{file} has no column {theirs} ({key}). {suggestion(theirs, names)}")

    def _match(self, names: tuple[str, ...]) -> dict[str, str]:
        found = {ours: name for ours, theirs in self.chosen.items() if theirs and (name := find(theirs, names))}
        spellings = {spelling(name): name for name in names if name not in found.values()}
        sides = {"response_a", "response_b"}
        has_sides = not sides.isdisjoint(self.chosen) or not spellings.keys().isdisjoint(_CANDIDATES["response_b"])
        for noun in () if has_sides else RESPONSES:
            if {f"{noun}0", f"{noun}1"} <= spellings.keys():  # counted from 0
                found |= {"response_a": spellings[f"{noun}0"], "response_b": spellings[f"{noun}1"]}
        free = [name for name in names if name not in found.values() and name not in self.raters]
        spelled = [(spelling(name), name) for name in free]
        for ours, candidates in _CANDIDATES.items():
            for candidate in () if ours in self.chosen or ours in found else candidates:
                same = [name for spelt, name in spelled if spelt == candidate and name not in found.values()]
                if len(same) > 1:
                    raise BadRow(f"both {same[0]!r} and {same[1]!r} could be {ours}; set {self.key}.{ours}")
                if same:
                    found[ours] = same[0]
                    break
        if "prompt" in self.chosen or spelling(found.get("prompt", "")) != "instruction":
            found.pop("input", None)  # only Alpaca's instruction goes on in it
        return found


def find(requested: str, names: tuple[str, ...]) -> str | None:
    return (
        requested
        if requested in names
        else next((name for name in names if spelling(name) == spelling(requested)), None)
    )
