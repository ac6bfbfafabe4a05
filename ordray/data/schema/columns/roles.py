"""Matching of a file's column names to roles, ordray's own names for them (prompt, response_a, label, ...)."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.errors import BadRow, UserError, suggestion

Cells = dict[str, list[Any]]
"""The non-empty cells of a file's first rows, by column."""

AB = ("response_a", "response_b")
CHOSEN_REJECTED = ("chosen", "rejected")
SCORES = ("score_a", "score_b")
NUMBERS = (*SCORES, "weight")
PROMPT_ROLES = ("system", "history", "context", "prompt", "input", "tools")
JUDGEMENT_ROLES = ("label", "vote", "ranks", "ratings")

RESPONSES = ("response", "answer", "completion", "output", "text", "conversation", "option")


def _side_names(letter: str, digit: str) -> tuple[str, ...]:
    """Return the normalised column names that one response may have, such as "responsea", "answer1" and "a"."""
    return (*(noun + suffix for noun in RESPONSES for suffix in (letter, digit)), letter)


_RATERS = ("annotator", "worker", "labeler", "labeller", "evaluator")

# Each role with its other column names, likeliest first. Names are compared after normalising them with `spelling`.
NAMES: dict[str, tuple[str, ...]] = {
    "id": ("pairid", "comparisonid", "itemid", "item"),
    "system": ("systemprompt",),
    "prompt": ("question", "instruction", "query", "conversations", "messages", "input", "problem", "context"),
    "context": (),
    "response_a": _side_names("a", "1"),
    "response_b": _side_names("b", "2"),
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
    "rater": ("raterid", *(noun + suffix for noun in _RATERS for suffix in ("", "id"))),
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
# Roles that get a column only if the user names one or the file's contents imply it.
_OPT_IN_ROLES = ("weight", "response", "responses", "ranks", "ratings", "models")
# Columns of particular public data sets, which have no other names.
_DATASET_ROLES = (
    *("input", "text", "annotations", "winner_model_a", "winner_model_b", "winner_tie"),
    *("preference_strength", "all_preferences_unprocessed", "overall_preference", "individual_preference"),
    *("normal_worker_annotations", "expert_worker_annotations", "better_response_id", "turn"),
)


def spelling(name: str) -> str:
    """Normalise a name, so that `Response A`, `response-a` and `responseA` all become `responsea`."""
    return re.sub(r"[\W_]+", "", name.casefold())


_CANDIDATES = {role: (spelling(role), *NAMES.get(role, ())) for role in (*NAMES, *_DATASET_ROLES)}
_LIST_NAMES = {"responses", "answers", "completions", "generations", "ranks", "ratings"}
_KNOWN_NAMES = {name for names in _CANDIDATES.values() for name in names} | _LIST_NAMES


class Columns:
    """A matcher of column names to roles. JSON rows may differ in their keys, so a match is cached per set of keys.

    `chosen` maps a role to a column, to a list of columns, or to None for no column. `key` is the config key that it
    came from, for messages. `raters` lists the columns that each hold one rater's votes.
    """

    def __init__(self, chosen: Mapping[str, str | list[str] | None], key: str, raters: Iterable[str] = ()) -> None:
        self._assigned = chosen
        self.key = key
        self.raters = tuple(raters)
        self.chosen = {role: name for role, name in chosen.items() if not isinstance(name, list)}
        self.lists = {role: names for role, names in chosen.items() if isinstance(names, list)}
        """The roles that have a column for each response."""
        self.named = [role for role, name in chosen.items() if name]
        all_names = [*filter(None, self.chosen.values()), *self.raters, *itertools.chain(*self.lists.values())]
        self.paths = list(filter(cells.is_dotted, all_names))
        self._named_spellings = set(map(spelling, all_names))
        self._matches: dict[tuple[str, ...], dict[str, str]] = {}

    def with_chosen(self, more: Mapping[str, str | None]) -> "Columns":
        """Return a copy that also assigns these roles. Existing assignments, such as the user's, take precedence."""
        return Columns({**more, **self._assigned}, self.key, self.raters)

    def with_path(self, role: str, path: str) -> "Columns":
        """Return a copy that reads `role` from a dotted path into a column, replacing any existing assignment."""
        return Columns({**self._assigned, role: path}, self.key, self.raters)

    def lifted(self, row: Row, fields: Callable[[Row], Row] | None) -> Row:
        """Return the row with nested values at the top level: a task's `data`, a tool's fields, and dotted paths."""
        if isinstance(row.get("data"), dict):
            row = row | row["data"]
        if fields:
            row = fields(row)
        if self.paths:
            row = cells.lift(row, self.paths)
        return row

    def is_column(self, name: str) -> bool:
        """Return whether `name` is a column name that ordray knows or that the user has set."""
        return spelling(name.lower().removeprefix("input.")) in _KNOWN_NAMES or spelling(name) in self._named_spellings

    def match(self, names: tuple[str, ...]) -> dict[str, str]:
        """Return the column among `names` for each role that has one. Raise BadRow if two columns fit one role."""
        if names not in self._matches:
            if len(self._matches) > 1000:
                self._matches.clear()
            self._matches[names] = self._match(names)
        return self._matches[names]

    def rename(self, row: Row) -> Row:
        """Return the row's cells keyed by role, without the columns that have no role."""
        return {role: row[column] for role, column in self.match(tuple(row)).items()}

    def require_chosen(self, names: tuple[str, ...], file: str) -> None:
        """Raise UserError if the user set an unknown role, or named a column that is not among `names`."""
        known = (*NAMES, *_OPT_IN_ROLES)
        for role in self.chosen:
            if role not in known:
                raise UserError(f"Unknown key {self.key}.{role}: ordray has no such column. {suggestion(role, known)}")
        named = [(f"{self.key}.{role}", column) for role, column in self.chosen.items() if column]
        named += [(f"{self.key}.{role}", column) for role, listed in self.lists.items() for column in listed]
        for key, column in named:
            if find(column, names) is None:
                raise UserError(f"{file} has no column {column} ({key}). {suggestion(column, names)}")

    def _match(self, names: tuple[str, ...]) -> dict[str, str]:
        """Return the column among `names` for each role (prompt, response_a, label, ...) that has one.

        The roles in `self.chosen` were assigned by the user or a layout, and come first. Each other role takes the
        first of its usual names, `_CANDIDATES`, that a still free column has. Names are compared by `spelling`, which
        ignores case and punctuation. Raise BadRow if two columns have that spelling.
        """
        matched = self._assigned_columns(names)
        if "response_a" not in self.chosen and "response_b" not in self.chosen:
            matched |= _sides_counted_from_zero([name for name in names if name not in matched.values()])

        free_by_spelling: dict[str, list[str]] = {}
        for name in names:
            if name not in matched.values() and name not in self.raters:
                free_by_spelling.setdefault(spelling(name), []).append(name)
        for role, candidates in _CANDIDATES.items():
            if role in self.chosen or role in matched:
                continue
            likeliest = next((candidate for candidate in candidates if candidate in free_by_spelling), None)
            if likeliest is None:
                continue
            column, *rivals = free_by_spelling.pop(likeliest)
            if rivals:
                raise BadRow(f"both {column!r} and {rivals[0]!r} could be {role}; set {self.key}.{role}")
            matched[role] = column

        is_alpaca = "prompt" not in self.chosen and spelling(matched.get("prompt", "")) == "instruction"
        if not is_alpaca:
            matched.pop("input", None)  # `input` continues the prompt only beside Alpaca's `instruction`
        return matched

    def _assigned_columns(self, names: tuple[str, ...]) -> dict[str, str]:
        """Return the column among `names` for each role that the user or a layout has assigned one."""
        found = {role: find(requested, names) for role, requested in self.chosen.items() if requested}
        return {role: column for role, column in found.items() if column}


def _sides_counted_from_zero(names: list[str]) -> dict[str, str]:
    """Return columns such as `response_0` and `response_1` as A and B; {} if there are none, or another is B."""
    by_spelling = {spelling(name): name for name in names}
    if not by_spelling.keys().isdisjoint(_CANDIDATES["response_b"]):
        return {}
    for noun in reversed(RESPONSES):
        if f"{noun}0" in by_spelling and f"{noun}1" in by_spelling:
            return {"response_a": by_spelling[f"{noun}0"], "response_b": by_spelling[f"{noun}1"]}
    return {}


def find(requested: str, names: tuple[str, ...]) -> str | None:
    """Return the name that equals `requested`, else the first that does so once normalised, else None."""
    if requested in names:
        return requested
    return next((name for name in names if spelling(name) == spelling(requested)), None)


def has_judge_columns(names: Iterable[str]) -> bool:
    """Return whether these column names include all those that `ordray judge` writes for a vote."""
    return set(map(spelling, names)) >= {"id", "rater", "vote", "swapped", "modellabelled"}
