"""Finding a file's responses and what orders them: in lists, in numbered columns, or in a row for each."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ordray.errors import UserError
from ordray.pairs import cells, messages
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import releases
from ordray.pairs.ingest.clues import Clues
from ordray.pairs.ingest.columns import RESPONSES, Cells, find, spelling
from ordray.pairs.ingest.layouts import AB, Layout
from ordray.pairs.ingest.rankings import expansion
from ordray.pairs.ingest.rater_columns import rater_columns

_ONE = (*RESPONSES, "generation", "candidate", "reply")
_MANY = (*(f"{noun}s" for noun in _ONE), "replies", "generatedresponses", "modelresponses", "rankedresponses")
_RESPONSE = re.compile(f"(model|generated|assistant)?({'|'.join(_ONE)})")
# A column called `ranking` or `order` may hold ranks, or the responses' numbers from best to worst.
_ORDERS = {
    "ranks": ("rank", "ranks"),
    "ratings": ("rating", "ratings", "overallscore", "score", "scores", "reward", "rewards", "pmscore"),
}
_PREDICTION = re.compile("(model)?(pred|predict(ed|ion)?|generated|hypothesis|sample)(answer|output|response|text)?s?")
_OF_A_MODEL = re.compile(r"(?!.*(ref|gold|true|correct|expected|ground|target))\w+(answer|output|response|completion)")
_REFERENCES = ("answer", "output", "answers", "outputs")
_MODELS = ("model", "models", "generationmodels")
_MARK = r"(\d+|[a-h])"


def as_named(clues: Clues) -> Layout | None:
    """The layout of the responses that `data.columns.response` or `responses` names."""
    if not (names := clues.columns.lists.get("responses")):
        return in_lists_or_rows(clues) if clues.named & {"response", "responses"} else None
    columns = tuple(clues.cells)
    responses = {str(place): find(name, columns) or name for place, name in enumerate(names, 1)}
    orders = {by: [clues.roles[by]] for by in _ORDERS if clues.has(by)} | clues.columns.lists
    by = _order(clues, [by for by in _ORDERS if by in orders])
    return _wide(by, responses, [find(name, columns) or name for name in orders.get(by, ())])


def in_lists_or_rows(clues: Clues) -> Layout | None:
    if not (roles := _implied(clues)):
        return None
    clues = clues.with_roles(roles)
    by = _order(clues, [by for by in _ORDERS if clues.has(by)])
    if "responses" in roles:
        return replace(expansion.layout(by), roles=roles)
    column, layout = clues.roles["response"], expansion.layout(by, "response-rows")
    by_row = replace(layout, more=(*layout.more, "response"), derive=lambda row: {"responses": row.get(column)})
    return replace(by_row, roles=roles, has_a_row_a_response=True)


def _implied(clues: Clues) -> dict[str, str]:
    """The columns of a ranking that the file shows, besides those that have a role already."""
    sample, theirs, columns, file = clues.cells, clues.roles, clues.columns, clues.sample.name
    free = [name for name in sample if name not in theirs.values()]
    lists = [name for name in free if isinstance(_first(sample, name), list)]
    orders = [] if theirs.keys() & _ORDERS.keys() else [by for by in _ORDERS if by not in columns.chosen]
    many, single = theirs.get("responses"), theirs.get("response")
    if not many and not single:
        is_ordered = bool(clues.data.list_order or _ordering(lists, list(_ORDERS)).keys() & _ORDERS.keys())
        many = _only([name for name in lists if _lists_responses(sample, name, is_ordered)], "responses", file)
        if many and not is_ordered and spelling(many) in _REFERENCES and releases.is_current(clues.options.text_rules):
            rivals = [
                name for name in free if _RESPONSE.fullmatch(spelling(name)) or _PREDICTION.fullmatch(spelling(name))
            ]
            for rival in set(rivals) - {many}:
                raise UserError(
                    f"In {file}, {many} may be reference answers. Say what to read: "
                    f"data.columns.response{'s' * (rival in lists)}={rival}, or data.columns.responses={many}."
                )
    if not many:
        single = single or _only(_response_columns(clues, free), "response", file)
        verdicts = {str(cell).strip().lower() for cell in sample.get(theirs.get("label", ""), ())}
        unpaired = {"ratings": theirs["label"]} if orders and verdicts and verdicts <= {"true", "false"} else {}  # KTO
        return {"response": single} | unpaired | _ordering(free, orders) if single else {}
    first = _first(sample, many)
    item = first[0] if isinstance(first, list) and first and isinstance(first[0], dict) else {}
    inner = {ours: f"{many}.{key}" for ours, key in _ordering(list(item), orders).items()}
    if listed := [name for name in inner.values() if isinstance(item[name.removeprefix(f"{many}.")], list)]:
        raise UserError(
            f"{file} has a list in each {listed[0]}. Give each response one number, or a row for each rater."
        )
    text = None if messages.is_message(item) else _named((*_ONE, "content"), item)
    outer = _ordering(lists, [] if inner.keys() & _ORDERS.keys() else orders)
    return {"responses": f"{many}.{text}" if text else many} | outer | inner


def _response_columns(clues: Clues, free: list[str]) -> list[str]:
    """Beside a model's prediction, an `answer` or an `output` is as likely to be the reference."""
    found = [name for name in free if _RESPONSE.fullmatch(spelling(name))]
    if set(map(spelling, found)) <= set(_REFERENCES) and releases.is_current(clues.options.text_rules):
        rivals = [_PREDICTION, _OF_A_MODEL] if found and clues.options.lists != "ordered" else [_PREDICTION]
        found += [name for name in free if any(rival.fullmatch(spelling(name)) for rival in rivals)]
    return found


def _order(clues: Clues, given: list[str]) -> str:
    """What orders the responses: one of the `given` roles, or the value of `data.list_order`."""
    file, list_order = clues.sample.name, clues.data.list_order
    if len(given) > 1:
        both = " and ".join(clues.roles.get(by, by) for by in given)
        raise UserError(f"{file} has both {both}. Leave one out: data.columns.ranks=null or data.columns.ratings=null.")
    if not given and not list_order and "label" in clues.named and clues.options.lists != "each":
        raise UserError(
            f"A label cannot order the responses of {file}. For two, name them in data.columns.response_a and "
            "response_b; for more, set data.columns.ranks or data.columns.ratings."
        )
    if list_order == "best-first" or (list_order and not given):
        return list_order
    if not given and clues.options.lists == "ordered":
        raise UserError(
            f"{file} does not say which of its responses are better. Its columns are: "
            f"{', '.join(list(clues.cells)[:30])}. "
            "Set data.columns.ranks=NAME (lowest is best) or data.columns.ratings=NAME (highest is best); or "
            "data.list_order=best-first if they are listed so; or data.list_order=unordered for oracle.model to rank."
        )
    return given[0] if given else "unordered"


def numbered(names: Iterable[str], nouns: Iterable[str] = _ONE) -> dict[str, str]:
    """Columns such as `answer_1`, `answer_2` and `answer_3`, by their numbers or letters."""
    spelled = {spelling(name): name for name in names}
    for noun in nouns:
        pattern = re.compile(f"{noun}(?:{'|'.join(_ONE)})?{_MARK}|(?:{'|'.join(_ONE)}){_MARK}{noun}")
        matches = ((pattern.fullmatch(spelt), name) for spelt, name in spelled.items())
        if len(found := {match[1] or match[2]: name for match, name in matches if match}) > 1:
            return dict(sorted(found.items(), key=lambda item: (len(item[0]), item[0])))
    return {}


def mark_of(word: str) -> str:
    """The number or letter that ends `Response 2` or `model_b`."""
    found = re.search(f"{_MARK}$", spelling(word))
    return found[0] if found else ""


def in_numbered_columns(clues: Clues) -> Layout | None:
    """A column for each response, beside a column for each one's rank or rating, or one that says `B > A = C`."""
    sample, theirs, rules = clues.cells, clues.roles, clues.options.text_rules
    is_told = clues.data.votes or clues.columns.raters or clues.named & {"response_a", "label", "vote"}
    if is_told or not releases.reads_numbered_responses(rules) or not (responses := numbered(sample)):
        return None
    if len(responses) == 2 and (clues.has_labels or rater_columns(clues)):
        return None
    if clues.data.list_order:
        return _wide(clues.data.list_order, responses, [])
    for by, nouns in _ORDERS.items():
        marks = {} if theirs.keys() & _ORDERS.keys() else numbered(sample, nouns)
        are_an_oracles = len(marks) == 2 and theirs.get("score_a") in marks.values()
        if marks.keys() == responses.keys() and not are_an_oracles:
            return _wide(by, responses, list(marks.values()))
    others = [name for name in sample if name not in (*responses.values(), theirs.get("prompt"))]
    chain = next((name for name in others if _is_chain(_first(sample, name))), None) if len(responses) > 2 else None
    lists = [name for name in sample if isinstance(_first(sample, name), list)]
    for by, name in ({"ranks": chain} if chain else _ordering(lists, list(_ORDERS)) | theirs).items():
        if by in _ORDERS:
            return _wide(by, responses, [name])
    needs_no_order = clues.options.lists == "each" or (clues.options.lists == "any" and not clues.has_labels)
    is_no_pair = len(responses) > 2 or not clues.has(*AB)
    return _wide("unordered", responses, []) if needs_no_order and is_no_pair and releases.is_current(rules) else None


def _wide(by: str, responses: dict[str, str], orders: list[str]) -> Layout:
    def derive(row: Row) -> Row:
        order = [row.get(name) for name in orders]
        if len(order) == 1 < len(responses):
            order = _chain(str(order[0]), list(responses)) if _is_chain(order[0]) else cells.nested(order[0])
        listed = [row.get(name) for name in responses.values()]
        if not isinstance(order, list) or len(order) != len(listed):
            return {"responses": listed if orders else list(filter(None, listed)), by: order}
        there = [(text, place) for text, place in zip(listed, order, strict=True) if text or place not in (None, "")]
        return {"responses": [text for text, _ in there], by: [place for _, place in there]}

    return replace(
        expansion.layout(by),
        derive=derive,
        reads={"responses": list(responses.values())} | ({by: orders} if orders else {}),
    )


def _is_chain(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"[\w ]{1,20}((>|=)[\w ]{1,20})+", cell))


def _chain(cell: str, marks: list[str]) -> list[int | None]:
    ranks = {mark_of(word): rank for rank, tied in enumerate(cell.split(">")) for word in tied.split("=")}
    if not ranks.keys() <= set(marks):
        raise BadRow(f"the ranking {cells.shown(cell)} names other responses than {', '.join(marks)}")
    return [ranks.get(mark) for mark in marks]


def _ordering(names: list[str], orders: list[str]) -> dict[str, str]:
    """Ranks are taken before ratings, from which they are usually made."""
    found = [(by, name) for by in orders if (name := _named(_ORDERS[by], names))][:1]
    return dict(found) | ({"models": models} if (models := _named(_MODELS, names)) else {})


def _only(names: list[str], ours: str, file: str) -> str | None:
    if len(names) > 1:  # one may be the reference answer
        raise UserError(f"In {file}, both {names[0]} and {names[1]} could be the {ours}. Set data.columns.{ours}=NAME.")
    return next(iter(names), None)


def _named(candidates: Iterable[str], names: Iterable[str]) -> str | None:
    spelled = {spelling(name): name for name in names}
    return next((spelled[candidate] for candidate in candidates if candidate in spelled), None)


def _first(sample: Cells, name: str) -> Any:
    return cells.nested(next(iter(sample.get(name, ())), None))


def _lists_responses(sample: Cells, name: str, is_ordered: bool) -> bool:
    """Under a name in the singular, messages are one response, and so is a text that only looks like a list."""
    is_list = isinstance(sample[name][0], list) or is_ordered
    is_listed = spelling(name) in _ONE and is_list and not any(map(messages.is_message, _first(sample, name)))
    return spelling(name) in _MANY or is_listed
