"""Raters' answers in a form common to all labelling tools, and the layout that turns one question's into votes."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_rules import LabelReader, LabelRules, require_distinct_grades
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.layouts import expansion, layouts
from ordray.data.schema.layouts.layouts import Layout
from ordray.errors import BadRow, UserError, suggestion

REMARK = re.compile("comment|reason|explan|rational|justif|note|feedback|why|confiden|(?<![a-z])time|_at$", re.I)
"""Pattern for the name of a question that comments on the vote, such as its reason or the rater's confidence."""

_SUSPICIOUS_IDENTICAL_ORDERS = 5
_PREFERENCE = re.compile("best|better|pref|winner|choice|overall|label|vote|verdict", re.I)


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
        is_input = any(other.lower().startswith("input.") and other[6:] == name for other in names)
        return self.has_answers(name, None) or (bool(self.metadata.fullmatch(spelling(name))) and not is_input)


def in_row(tool: Tool, row: Row) -> list[Answer]:
    """Return a row's answers, or [] for a bad row, which is reported later when the rows are read as pairs."""
    with contextlib.suppress(BadRow):
        return list(tool.answers(row))
    return []


def questions(clues: Clues) -> list[str]:
    """Return the questions that raters answered in the sampled rows, except those that comment on the vote."""
    tool = clues.tool
    answers = [answer for row in clues.sample.answered for answer in in_row(tool, clues.lifted(row))] if tool else []
    return list(dict.fromkeys(answer.question for answer in answers if not REMARK.search(answer.question)))


def layout(clues: Clues, has_labels: bool) -> Layout | None:
    """Return the layout that turns the answers to the preference question into votes, or None if there is none."""
    tool, file, sample = clues.tool, clues.sample.name, list(map(clues.lifted, clues.sample.answered))
    assert tool is not None
    answers = [answer for row in sample for answer in in_row(tool, row)]
    if (question := _pick_question(answers, clues.data.question, clues.labels, file, has_labels)) is None:
        return None
    preferences = [answer for answer in answers if answer.question == question]
    reads = {"answers": list(dict.fromkeys(col for row in sample for col in row if tool.has_answers(col, row[col])))}
    if preferences and isinstance(preferences[0].value, dict):
        _require_real_order(preferences, clues.data.list_order, file)
        keys = list(dict.fromkeys(key for answer in preferences for key in answer.value))
        base, derive = expansion.layout("ranks"), _rank_deriver(tool, question, keys, clues.labels, file)
        reads["responses"] = list(dict.fromkeys(col for row in sample for col in tool.response_columns(row, keys)))
    else:
        base, derive = layouts.VOTES_ONLY, _vote_deriver(tool, question)
    labels = " ".join(filter(None, (f"The votes are the answers to {question}.", tool.remark, base.labels)))
    return replace(base, name=tool.name, labels=labels, derive=derive, reads=reads, question=question)


def _pick_question(
    answers: list[Answer], chosen: str | None, rules: LabelRules, file: str, has_labels: bool
) -> str | None:
    """Return the question to take votes from: `chosen`, else the likeliest. Raise UserError if several are.

    Return None if there is none, or if the tasks have labels of their own and no question looks like a preference.
    """
    by_question: dict[str, list[Answer]] = {}
    for answer in answers:
        by_question.setdefault(answer.question, []).append(answer)
    if chosen is not None:
        if answers and chosen not in by_question:
            raise UserError(f"{file} has no question {chosen} (data.question). {suggestion(chosen, by_question)}")
        return chosen
    comparing = [name for name, (first, *_) in by_question.items() if first.kind != "choice" and not _may_be_set(first)]
    possible = [name for name in by_question if not REMARK.search(name) and not _is_yes_or_no(by_question[name])]
    labelled = [name for name in possible if _is_labelled(by_question[name], rules)]
    named = [name for name in possible if _PREFERENCE.search(name)]
    if not comparing and not labelled and not named and has_labels:
        return None
    is_clear = len(labelled) == 1 and labelled == named
    candidates = comparing or (labelled if is_clear or len(labelled) > 1 else possible)
    if len(candidates) > 1:
        raise UserError(
            f"{file} answers several questions ({', '.join(candidates)}). "
            "Say which is the preference: data.question=NAME."
        )
    return next(iter(candidates), None)


def _may_be_set(answer: Answer) -> bool:
    """Return whether an ordered list may be a multiple choice, which Argilla exports just like a ranking."""
    return answer.kind == "order" and not re.search("rank|order|prefer", answer.question, re.I)


def _is_yes_or_no(answers: list[Answer]) -> bool:
    """Return whether a question has only yes and no as answers, and is not named like a preference."""
    words = {str(word).lower() for answer in answers for word in answer.value}
    return words <= {"yes", "no"} and not _PREFERENCE.search(answers[0].question)


def _is_labelled(answers: list[Answer], rules: LabelRules) -> bool:
    """Return whether at least half of a question's answers are labels that `rules` can read."""
    return 2 * sum(rules.knows(str(next(iter(answer.value), ""))) for answer in answers) >= len(answers)


def _require_real_order(answers: list[Answer], list_order: str | None, file: str) -> None:
    """Raise UserError if many rankings all have one order, a sign that Argilla's export lost the ranks."""
    orders = [tuple(answer.value) for answer in answers if answer.kind == "order"]
    if len(orders) >= _SUSPICIOUS_IDENTICAL_ORDERS and len(set(orders)) == 1 and list_order != "best-first":
        raise UserError(
            f"Every ranking in {file} is {', '.join(orders[0])}. Argilla's Python library loses the ranks that were "
            "given in its web page, so export from that page. If they really agree, set data.list_order=best-first."
        )


def _vote_deriver(tool: Tool, question: str) -> Callable[[Row], Row]:
    """Return a function that derives a row's `rater` and `vote` lists from its answers to `question`."""

    def derive(row: Row) -> Row:
        answers = [answer for answer in tool.answers(row) if answer.question == question]
        for answer in answers:
            if len(answer.value) > 1 or isinstance(answer.value, dict):
                raise BadRow(f"rater {answer.rater} picked {cells.shown(answer.value)}, where one choice belongs")
        return {"rater": [answer.rater for answer in answers], "vote": [answer.value[0] for answer in answers]}

    return derive


def _rank_deriver(
    tool: Tool, question: str, usual_keys: list[str], rules: LabelRules, file: str
) -> Callable[[Row], Row]:
    """Return a function that derives a row's `responses`, `rater` and `ranks` lists from its answers to `question`.

    `usual_keys` are the response keys in the sampled rows. A bucket's rank is 1 minus its value as a label.
    """
    read = LabelReader(rules)

    def rank(answer: Answer, key: str) -> Any:
        place = answer.value.get(key)
        if answer.kind != "buckets" or place is None:
            return place
        if not rules.knows(place):
            raise UserError(
                f"The responses are sorted into buckets such as {place}, and ordray cannot know which is better. "
                f"Give each a worth from 0 to 1: data.label_map='{{{place}: 1, ...}}'."
            )
        worth = read(place)
        require_distinct_grades(read.scale, rules, file)
        return None if worth is None else 1 - worth

    def derive(row: Row) -> Row:
        answers = [answer for answer in tool.answers(row) if answer.question == question]
        if not all(isinstance(answer.value, dict) for answer in answers):
            raise BadRow(f"not every answer to {question} is a ranking")
        keys = list(dict.fromkeys(key for answer in answers for key in answer.value))
        responses = tool.responses(row, [*usual_keys, *keys])
        if unknown := [key for key in keys if key not in responses]:
            raise BadRow(f"it ranks {cells.shown(unknown[0])}, which is none of its responses")
        return {
            "responses": list(responses.values()),
            "rater": [answer.rater for answer in answers],
            "ranks": [[rank(answer, key) for key in responses] for answer in answers],
        }

    return derive
