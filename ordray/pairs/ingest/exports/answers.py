"""Raters' answers, whatever the tool, and the layout that makes votes of the answers to one question."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import layouts
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import spelling
from ordray.pairs.ingest.labels import LabelReader, LabelRules
from ordray.pairs.ingest.layouts import Layout
from ordray.pairs.ingest.rankings import expansion

REMARK = re.compile("comment|reason|explan|rational|justif|note|feedback|why|confiden|(?<![a-z])time|_at$", re.I)
"""In the name of a question that is about the vote."""

_TOO_ALIKE = 5
_PREFERENCE = re.compile("best|better|pref|winner|choice|overall|label|vote|verdict", re.I)


class Answer(NamedTuple):
    rater: str
    question: str
    kind: Literal["pairwise", "choice", "ranks", "order", "buckets"]
    value: Any
    """The list of what was picked; or for each response's key its rank, its place in the order, or its bucket."""


@dataclass(frozen=True)
class Tool:
    name: str
    recognises: Callable[[Row], bool]
    fields: Callable[[Row], Row]
    """The row with what the raters saw as its columns."""
    answers: Callable[[Row], Iterator[Answer]]
    responses: Callable[[Row, list[str]], dict[str, Any]]
    """Its responses, by the keys that its rankings use."""
    holders: Callable[[Row, list[str]], list[str]]
    """The columns that hold those."""
    is_own: Callable[[str, Any], bool]
    """Whether a column with such a cell is the tool's record of answers."""
    own_columns: re.Pattern[str]
    """The spellings of its other columns, such as times and ids."""
    remark: str = ""

    def is_bookkeeping(self, name: str, names: tuple[str, ...]) -> bool:
        """Whether the column is the tool's own, and so none of the task's text."""
        is_input = any(other.lower().startswith("input.") and other[6:] == name for other in names)
        return self.is_own(name, None) or (bool(self.own_columns.fullmatch(spelling(name))) and not is_input)


def in_row(tool: Tool, row: Row) -> list[Answer]:
    """A row's answers. A bad row has none here, and is reported when the rows are taken."""
    with contextlib.suppress(BadRow):
        return list(tool.answers(row))
    return []


def questions(clues: Clues) -> list[str]:
    """Those that the raters answered, but for remarks."""
    tool = clues.tool
    found = [each for row in clues.sample.answered for each in in_row(tool, clues.lifted(row))] if tool else []
    return list(dict.fromkeys(each.question for each in found if not REMARK.search(each.question)))


def layout(clues: Clues, has_labels: bool) -> Layout | None:
    """The layout that makes votes of the answers to the preference question, if there is one."""
    tool, file, sample = clues.tool, clues.sample.name, list(map(clues.lifted, clues.sample.answered))
    assert tool is not None
    found = [answer for row in sample for answer in in_row(tool, row)]
    if (question := _preference(found, clues.data.question, clues.labels, file, has_labels)) is None:
        return None
    given = [answer for answer in found if answer.question == question]
    reads = {"answers": list(dict.fromkeys(name for row in sample for name in row if tool.is_own(name, row[name])))}
    if given and isinstance(given[0].value, dict):
        _require_real_order(given, clues.data.list_order, file)
        keys = list(dict.fromkeys(key for answer in given for key in answer.value))
        base, derive = expansion.layout("ranks"), _ranks(tool, question, keys, clues.labels)
        reads["responses"] = list(dict.fromkeys(name for row in sample for name in tool.holders(row, keys)))
    else:
        base, derive = layouts.OF_VOTES, _votes(tool, question)
    labels = " ".join(filter(None, (f"The votes are the answers to {question}.", tool.remark, base.labels)))
    return replace(base, name=tool.name, labels=labels, derive=derive, reads=reads, question=question)


def _preference(found: list[Answer], chosen: str | None, rules: LabelRules, file: str, has_labels: bool) -> str | None:
    """The question to take the votes from. None if there is none, or if the tasks' own labels are as likely."""
    asked: dict[str, list[Answer]] = {}
    for answer in found:
        asked.setdefault(answer.question, []).append(answer)
    if chosen is not None:
        if found and chosen not in asked:
            raise UserError(f"{file} has no question {chosen} (data.question). {suggestion(chosen, asked)}")
        return chosen
    comparing = [name for name in asked if asked[name][0].kind != "choice" and not _may_be_a_set(asked[name][0])]
    possible = [name for name in asked if not REMARK.search(name) and not _is_yes_or_no(asked[name])]
    labelled = [name for name in possible if _is_labelled(asked[name], rules)]
    named = [name for name in possible if _PREFERENCE.search(name)]
    if not comparing and not labelled and not named and has_labels:
        return None
    is_plain = len(labelled) == 1 and labelled == named
    questions = comparing or (labelled if is_plain or len(labelled) > 1 else possible)
    if len(questions) > 1:
        raise UserError(
            f"{file} answers several questions ({', '.join(questions)}). "
            "Say which is the preference: data.question=NAME."
        )
    return next(iter(questions), None)


def _may_be_a_set(answer: Answer) -> bool:
    """Argilla lists a ranking as it lists the ticks of a question with several."""
    return answer.kind == "order" and not re.search("rank|order|prefer", answer.question, re.I)


def _is_yes_or_no(given: list[Answer]) -> bool:
    words = {str(word).lower() for answer in given for word in answer.value}
    return words <= {"yes", "no"} and not _PREFERENCE.search(given[0].question)


def _is_labelled(given: list[Answer], rules: LabelRules) -> bool:
    return 2 * sum(rules.knows(str(next(iter(answer.value), ""))) for answer in given) >= len(given)


def _require_real_order(given: list[Answer], list_order: str | None, file: str) -> None:
    orders = [tuple(answer.value) for answer in given if answer.kind == "order"]
    if len(orders) >= _TOO_ALIKE and len(set(orders)) == 1 and list_order != "best-first":
        raise UserError(
            f"Every ranking in {file} is {', '.join(orders[0])}. Argilla's Python library loses the ranks that were "
            "given in its web page, so export from that page. If they really agree, set data.list_order=best-first."
        )


def _votes(tool: Tool, question: str) -> Callable[[Row], Row]:
    def derive(row: Row) -> Row:
        found = [answer for answer in tool.answers(row) if answer.question == question]
        for answer in found:
            if len(answer.value) > 1 or isinstance(answer.value, dict):
                raise BadRow(f"rater {answer.rater} picked {cells.shown(answer.value)}, where one choice belongs")
        return {"rater": [answer.rater for answer in found], "vote": [answer.value[0] for answer in found]}

    return derive


def _ranks(tool: Tool, question: str, usual_keys: list[str], rules: LabelRules) -> Callable[[Row], Row]:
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
        return None if (worth := read(place)) is None else 1 - worth

    def derive(row: Row) -> Row:
        found = [answer for answer in tool.answers(row) if answer.question == question]
        if not all(isinstance(answer.value, dict) for answer in found):
            raise BadRow(f"not every answer to {question} is a ranking")
        keys = list(dict.fromkeys(key for answer in found for key in answer.value))
        responses = tool.responses(row, [*usual_keys, *keys])
        if unknown := [key for key in keys if key not in responses]:
            raise BadRow(f"it ranks {cells.shown(unknown[0])}, which is none of its responses")
        return {
            "responses": list(responses.values()),
            "rater": [answer.rater for answer in found],
            "ranks": [[rank(answer, key) for key in responses] for answer in found],
        }

    return derive
