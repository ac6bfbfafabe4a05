"""The layout of any labelling tool's export, which turns the answers to one question into votes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.columns.label_rules import LabelRules, require_distinct_grades
from ordray.data.schema.columns.tool import Answer, Tool
from ordray.data.schema.layouts import expansion
from ordray.data.schema.layouts.a_and_b import VOTES_ONLY
from ordray.data.schema.layouts.layout import Layout
from ordray.errors import BadRow, UserError, suggestion

REMARK = re.compile("comment|reason|explan|rational|justif|note|feedback|why|confiden|(?<![a-z])time|_at$", re.I)
"""Pattern for the name of a question that comments on the vote, such as its reason or the rater's confidence."""

_SUSPICIOUS_IDENTICAL_ORDERS = 5
_PREFERENCE = re.compile("best|better|pref|winner|choice|overall|label|vote|verdict", re.I)


def _sampled_answers(clues: Clues, tool: Tool) -> list[Answer]:
    return [answer for row in clues.sample.answered for answer in tool.readable_answers(clues.lifted(row))]


def questions(clues: Clues) -> list[str]:
    """Return the questions that raters answered in the sampled rows, except those that comment on the vote."""
    if clues.tool is None:
        return []
    asked = dict.fromkeys(answer.question for answer in _sampled_answers(clues, clues.tool))
    return [question for question in asked if not REMARK.search(question)]


def layout(clues: Clues, tool: Tool, *, tasks_have_labels: bool) -> Layout | None:
    """Return the layout that turns the answers to the preference question into votes, or None if there is none.

    A Layout says how to read a file's rows. `tool` is the labelling tool that exported the file, and `clues` holds its
    first rows. `tasks_have_labels` says that the tasks came with labels before any rater answered.
    """
    answers = _sampled_answers(clues, tool)
    question = _pick_question(answers, clues, tasks_have_labels)
    if question is None:
        return None
    preferences = [answer for answer in answers if answer.question == question]
    rows = list(map(clues.lifted, clues.sample.answered))  # with nested values copied to top-level columns
    answer_columns = [name for row in rows for name, cell in row.items() if tool.has_answers(name, cell)]
    columns_read = {"answers": _distinct(answer_columns)}

    is_ranking = bool(preferences) and isinstance(preferences[0].value, dict)
    if is_ranking:
        _require_real_order(preferences, clues.data.list_order, clues.sample.name)
        response_keys = _ranked_keys(preferences)
        columns_read["responses"] = _distinct(
            name for row in rows for name in tool.response_columns(row, response_keys)
        )
        base = expansion.layout("ranks")
        derive = _rank_deriver(tool, question, response_keys, clues.labels, clues.sample.name)
    else:
        base = VOTES_ONLY
        derive = _vote_deriver(tool, question)
    sentences = [f"The votes are the answers to {question}.", tool.remark, base.labels]
    explanation = " ".join(filter(None, sentences))
    return replace(base, name=tool.name, labels=explanation, derive=derive, reads=columns_read, question=question)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _ranked_keys(rankings: list[Answer]) -> list[str]:
    """Return the keys of the responses that any of these answers ranks."""
    return _distinct(key for answer in rankings for key in answer.value)


def _pick_question(answers: list[Answer], clues: Clues, tasks_have_labels: bool) -> str | None:
    """Return the question to take votes from: `data.question`, else the likeliest. Raise UserError if several are."""
    file = clues.sample.name
    by_question: dict[str, list[Answer]] = {}
    for answer in answers:
        by_question.setdefault(answer.question, []).append(answer)
    chosen = clues.data.question
    if chosen is not None:
        if answers and chosen not in by_question:
            raise UserError(f"{file} has no question {chosen} (data.question). {suggestion(chosen, by_question)}")
        return chosen
    candidates = _likeliest_questions(by_question, clues.labels, tasks_have_labels)
    if len(candidates) > 1:
        raise UserError(
            f"{file} answers several questions ({', '.join(candidates)}). "
            "Say which is the preference: data.question=NAME."
        )
    return next(iter(candidates), None)


def _likeliest_questions(by_question: dict[str, list[Answer]], rules: LabelRules, tasks_have_labels: bool) -> list[str]:
    """Return the questions that may be the preference, going by their kind, their answers and their names.

    The caller asks the user to choose if there are several. `tasks_have_labels` says that the tasks came with labels
    before any rater answered, so that no question need be the preference.
    """
    comparing = [name for name, answers in by_question.items() if _compares_responses(answers[0])]
    if comparing:
        return comparing
    possible = [name for name in by_question if not REMARK.search(name) and not _is_yes_or_no(by_question[name])]
    answered_with_labels = [name for name in possible if _is_labelled(by_question[name], rules)]
    named_like_preference = [name for name in possible if _PREFERENCE.search(name)]
    if not answered_with_labels:
        if tasks_have_labels and not named_like_preference:
            return []
        return possible
    # Answers such as "A" and "tie" single out one question only if it is also the only one named like a preference.
    if len(answered_with_labels) > 1 or answered_with_labels == named_like_preference:
        return answered_with_labels
    return possible


def _compares_responses(answer: Answer) -> bool:
    """Return whether the answer is a pairwise pick or a ranking.

    Argilla exports a multiple choice just like an ordered list, so there the question's name decides.
    """
    if answer.kind == "order":
        return re.search("rank|order|prefer", answer.question, re.I) is not None
    return answer.kind != "choice"


def _is_yes_or_no(answers: list[Answer]) -> bool:
    """Return whether a question has only yes and no as answers, and is not named like a preference."""
    words = {str(word).lower() for answer in answers for word in answer.value}
    return words <= {"yes", "no"} and not _PREFERENCE.search(answers[0].question)


def _is_labelled(answers: list[Answer], rules: LabelRules) -> bool:
    """Return whether at least half of a question's answers are labels that `rules` can read."""
    first_picks = [str(next(iter(answer.value), "")) for answer in answers]
    return 2 * sum(map(rules.knows, first_picks)) >= len(answers)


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

    An answer's value maps each response's key to its rank, or to the named bucket (such as "good") that the rater put
    it in. `usual_keys` are the keys seen in the file's first rows, which find the responses that nobody ranked.
    """
    read_label = LabelReader(rules)

    def rank(answer: Answer, key: str) -> Any:
        """Return the rank that an answer gives one response. A bucket worth w, from 0 to 1, has the rank 1 - w."""
        place = answer.value.get(key)
        if answer.kind != "buckets" or place is None:
            return place
        if not rules.knows(place):
            raise UserError(
                f"The responses are sorted into buckets such as {place}, and ordray cannot know which is better. "
                f"Give each a worth from 0 to 1: data.label_map='{{{place}: 1, ...}}'."
            )
        worth = read_label(place)
        require_distinct_grades(read_label.scale, rules, file)  # "much better" must not tie with "better"
        return None if worth is None else 1 - worth

    def derive(row: Row) -> Row:
        answers = [answer for answer in tool.answers(row) if answer.question == question]
        if not all(isinstance(answer.value, dict) for answer in answers):
            raise BadRow(f"not every answer to {question} is a ranking")
        keys = _ranked_keys(answers)
        responses = tool.responses(row, [*usual_keys, *keys])
        for key in keys:
            if key not in responses:
                raise BadRow(f"it ranks {cells.shown(key)}, which is none of its responses")
        return {
            "responses": list(responses.values()),
            "rater": [answer.rater for answer in answers],
            "ranks": [[rank(answer, key) for key in responses] for answer in answers],
        }

    return derive
