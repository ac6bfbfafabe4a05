"""Finding a file's responses and what orders them: in lists, in numbered columns, or in a row for each."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ordray.data import cells, messages
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.raters import rater_columns
from ordray.data.schema.columns.roles import RESPONSES, Cells, find, spelling
from ordray.data.schema.layouts import expansion
from ordray.data.schema.layouts.layouts import AB, Layout
from ordray.errors import BadRow, UserError

_SINGULAR = (*RESPONSES, "generation", "candidate", "reply")
_PLURAL = (*(f"{noun}s" for noun in _SINGULAR), "replies", "generatedresponses", "modelresponses", "rankedresponses")
_RESPONSE = re.compile(f"(model|generated|assistant)?({'|'.join(_SINGULAR)})")
# A column called `ranking` or `order` may hold ranks, or the responses' numbers from best to worst.
_ORDERS = {
    "ranks": ("rank", "ranks"),
    "ratings": ("rating", "ratings", "overallscore", "score", "scores", "reward", "rewards", "pmscore"),
}
_PREDICTION = re.compile("(model)?(pred|predict(ed|ion)?|generated|hypothesis|sample)(answer|output|response|text)?s?")
_MODEL_TEXT = re.compile(r"(?!.*(ref|gold|true|correct|expected|ground|target))\w+(answer|output|response|completion)")
_REFERENCES = ("answer", "output", "answers", "outputs")
_MODELS = ("model", "models", "generationmodels")
_SUFFIX = r"(\d+|[a-h])"


def configured_layout(clues: Clues) -> Layout | None:
    """Return the layout of the responses that `data.columns.response` or `responses` names, or None if unset."""
    if not (names := clues.columns.lists.get("responses")):
        return in_lists_or_rows(clues) if clues.named & {"response", "responses"} else None
    columns = tuple(clues.cells)
    responses = {str(number): find(name, columns) or name for number, name in enumerate(names, 1)}
    orders = {by: [clues.roles[by]] for by in _ORDERS if clues.has(by)} | clues.columns.lists
    by = _order(clues, [by for by in _ORDERS if by in orders])
    return _wide(by, responses, [find(name, columns) or name for name in orders.get(by, ())])


def in_lists_or_rows(clues: Clues) -> Layout | None:
    """Return the layout of a file with a list of responses in each row, or a row for each response; else None."""
    if not (roles := _infer_roles(clues)):
        return None
    clues = clues.with_roles(roles)
    by = _order(clues, [by for by in _ORDERS if clues.has(by)])
    if "responses" in roles:
        return replace(expansion.layout(by), roles=roles)
    column, layout = clues.roles["response"], expansion.layout(by, "response-rows")
    by_row = replace(layout, more=(*layout.more, "response"), derive=lambda row: {"responses": row.get(column)})
    return replace(by_row, roles=roles, has_row_per_response=True)


def _infer_roles(clues: Clues) -> dict[str, str]:
    """Infer the columns of a ranking, by role: its responses, and any ranks, ratings and models not yet assigned.

    Return {} if no column holds responses, and raise UserError if several could.
    """
    sample = clues.cells
    roles = clues.roles
    file = clues.sample.name
    free = [name for name in sample if name not in roles.values()]
    lists = [name for name in free if isinstance(_first(sample, name), list)]
    orders = [] if roles.keys() & _ORDERS.keys() else [by for by in _ORDERS if by not in clues.columns.chosen]
    plural, single = roles.get("responses"), roles.get("response")
    if not plural and not single:
        is_ordered = bool(clues.data.list_order or _order_columns(lists, list(_ORDERS)).keys() & _ORDERS.keys())
        plural = _only([name for name in lists if _lists_responses(sample, name, is_ordered)], "responses", file)
        if plural and not is_ordered and spelling(plural) in _REFERENCES:
            rivals = [
                name for name in free if _RESPONSE.fullmatch(spelling(name)) or _PREDICTION.fullmatch(spelling(name))
            ]
            for rival in set(rivals) - {plural}:
                raise UserError(
                    f"In {file}, {plural} may be reference answers. Say what to read: "
                    f"data.columns.response{'s' if rival in lists else ''}={rival}, or data.columns.responses={plural}."
                )
    if not plural:
        single = single or _only(_response_columns(clues, free), "response", file)
        label_words = {str(cell).strip().lower() for cell in sample.get(roles.get("label", ""), ())}
        kto_ratings = {"ratings": roles["label"]} if orders and label_words and label_words <= {"true", "false"} else {}
        return {"response": single} | kto_ratings | _order_columns(free, orders) if single else {}
    first = _first(sample, plural)
    item = first[0] if isinstance(first, list) and first and isinstance(first[0], dict) else {}
    inner = {role: f"{plural}.{key}" for role, key in _order_columns(list(item), orders).items()}
    if listed := [name for name in inner.values() if isinstance(item[name.removeprefix(f"{plural}.")], list)]:
        raise UserError(
            f"{file} has a list in each {listed[0]}. Give each response one number, or a row for each rater."
        )
    text = None if messages.is_message(item) else _find_name((*_SINGULAR, "content"), item)
    outer = _order_columns(lists, [] if inner.keys() & _ORDERS.keys() else orders)
    return {"responses": f"{plural}.{text}" if text else plural} | outer | inner


def _response_columns(clues: Clues, free: list[str]) -> list[str]:
    """Return the columns among `free` that may hold a row's one response.

    Beside a model's prediction, an `answer` or an `output` is as likely to be the reference, so both are returned.
    """
    candidates = [name for name in free if _RESPONSE.fullmatch(spelling(name))]
    if set(map(spelling, candidates)) <= set(_REFERENCES):
        rivals = [_PREDICTION, _MODEL_TEXT] if candidates and clues.options.lists != "ordered" else [_PREDICTION]
        candidates += [name for name in free if any(rival.fullmatch(spelling(name)) for rival in rivals)]
    return candidates


def _order(clues: Clues, order_roles: list[str]) -> str:
    """Return what orders the responses: the role in `order_roles`, `best-first` or `unordered`.

    Raise UserError if the file has both ranks and ratings, or if an order is needed and nothing gives one.
    """
    file, list_order = clues.sample.name, clues.data.list_order
    if len(order_roles) > 1:
        both = " and ".join(clues.roles.get(by, by) for by in order_roles)
        raise UserError(f"{file} has both {both}. Leave one out: data.columns.ranks=null or data.columns.ratings=null.")
    if not order_roles and not list_order and "label" in clues.named and clues.options.lists != "each":
        raise UserError(
            f"A label cannot order the responses of {file}. For two, name them in data.columns.response_a and "
            "response_b; for more, set data.columns.ranks or data.columns.ratings."
        )
    if list_order == "best-first" or (list_order and not order_roles):
        return list_order
    if not order_roles and clues.options.lists == "ordered":
        raise UserError(
            f"{file} does not say which of its responses are better. Its columns are: "
            f"{', '.join(list(clues.cells)[:30])}. "
            "Set data.columns.ranks=NAME (lowest is best) or data.columns.ratings=NAME (highest is best); or "
            "data.list_order=best-first if they are listed so; or data.list_order=unordered for oracle.model to rank."
        )
    return order_roles[0] if order_roles else "unordered"


def numbered(names: Iterable[str], nouns: Iterable[str] = _SINGULAR) -> dict[str, str]:
    """Return columns such as `answer_1` and `answer_2` by their number or letter, in order; {} if under two."""
    spelled = {spelling(name): name for name in names}
    for noun in nouns:
        pattern = re.compile(f"{noun}(?:{'|'.join(_SINGULAR)})?{_SUFFIX}|(?:{'|'.join(_SINGULAR)}){_SUFFIX}{noun}")
        matches = ((pattern.fullmatch(spelt), name) for spelt, name in spelled.items())
        if len(by_suffix := {match[1] or match[2]: name for match, name in matches if match}) > 1:
            return dict(sorted(by_suffix.items(), key=lambda item: (len(item[0]), item[0])))
    return {}


def suffix_of(word: str) -> str:
    """Return the number or letter that ends a name such as `Response 2` or `model_b`, or ""."""
    match = re.search(f"{_SUFFIX}$", spelling(word))
    return match[0] if match else ""


def in_numbered_columns(clues: Clues) -> Layout | None:
    """Return the layout of a file with a numbered column for each response, or None.

    The order may be in a rank or rating column for each response, in one list, or in a text such as `B > A = C`.
    """
    sample = clues.cells
    roles = clues.roles
    is_configured_as_pairs = clues.data.votes or clues.columns.raters or clues.named & {"response_a", "label", "vote"}
    responses = numbered(sample)
    if is_configured_as_pairs or not responses:
        return None
    if len(responses) == 2 and (clues.has_labels or rater_columns(clues)):
        return None
    if clues.data.list_order:
        return _wide(clues.data.list_order, responses, [])
    for by, nouns in _ORDERS.items():
        order_columns = {} if roles.keys() & _ORDERS.keys() else numbered(sample, nouns)
        are_oracle_scores = len(order_columns) == 2 and roles.get("score_a") in order_columns.values()
        if order_columns.keys() == responses.keys() and not are_oracle_scores:
            return _wide(by, responses, list(order_columns.values()))
    others = [name for name in sample if name not in (*responses.values(), roles.get("prompt"))]
    chain = next((name for name in others if _is_chain(_first(sample, name))), None) if len(responses) > 2 else None
    lists = [name for name in sample if isinstance(_first(sample, name), list)]
    for by, name in ({"ranks": chain} if chain else _order_columns(lists, list(_ORDERS)) | roles).items():
        if by in _ORDERS:
            return _wide(by, responses, [name])
    needs_no_order = clues.options.lists == "each" or (clues.options.lists == "any" and not clues.has_labels)
    is_no_pair = len(responses) > 2 or not clues.has(*AB)
    return _wide("unordered", responses, []) if needs_no_order and is_no_pair else None


def _wide(by: str, responses: dict[str, str], orders: list[str]) -> Layout:
    """Return a ranking layout with a column for each response. A response with no text and no rank is left out.

    `responses` maps suffixes to columns. `orders` has the ranks or ratings: a column for each, one for all, or none.
    """

    def derive(row: Row) -> Row:
        order = [row.get(name) for name in orders]
        if len(order) == 1 < len(responses):
            order = _chain_ranks(str(order[0]), list(responses)) if _is_chain(order[0]) else cells.nested(order[0])
        texts = [row.get(name) for name in responses.values()]
        if not isinstance(order, list) or len(order) != len(texts):
            return {"responses": texts if orders else list(filter(None, texts)), by: order}
        present = [(text, place) for text, place in zip(texts, order, strict=True) if text or place not in (None, "")]
        return {"responses": [text for text, _ in present], by: [place for _, place in present]}

    return replace(
        expansion.layout(by),
        derive=derive,
        reads={"responses": list(responses.values())} | ({by: orders} if orders else {}),
    )


def _is_chain(cell: Any) -> bool:
    """Return whether the cell is a ranking written like `B > A = C`."""
    return isinstance(cell, str) and bool(re.fullmatch(r"[\w ]{1,20}((>|=)[\w ]{1,20})+", cell))


def _chain_ranks(cell: str, suffixes: list[str]) -> list[int | None]:
    """Return the rank that a text such as `B > A = C` gives each suffix, from 0, or None for one that it omits."""
    ranks = {suffix_of(word): rank for rank, tied in enumerate(cell.split(">")) for word in tied.split("=")}
    if not ranks.keys() <= set(suffixes):
        raise BadRow(f"the ranking {cells.shown(cell)} names other responses than {', '.join(suffixes)}")
    return [ranks.get(suffix) for suffix in suffixes]


def _order_columns(names: list[str], orders: list[str]) -> dict[str, str]:
    """Return, by role, the column among `names` for the first of `orders` that has one, and the column of models.

    Ranks are taken before ratings, from which they are usually made.
    """
    first_order = [(by, name) for by in orders if (name := _find_name(_ORDERS[by], names))][:1]
    return dict(first_order) | ({"models": models} if (models := _find_name(_MODELS, names)) else {})


def _only(names: list[str], role: str, file: str) -> str | None:
    """Return the one candidate column for `role`, or None if there is none. Raise UserError if there are several."""
    if len(names) > 1:  # one may be the reference answer
        raise UserError(f"In {file}, both {names[0]} and {names[1]} could be the {role}. Set data.columns.{role}=NAME.")
    return next(iter(names), None)


def _find_name(candidates: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the name whose normalized spelling matches the earliest of `candidates`, or None."""
    spelled = {spelling(name): name for name in names}
    return next((spelled[candidate] for candidate in candidates if candidate in spelled), None)


def _first(sample: Cells, name: str) -> Any:
    """Return a column's first filled cell, parsed if it is a list written as text, or None."""
    return cells.nested(next(iter(sample.get(name, ())), None))


def _lists_responses(sample: Cells, name: str, is_ordered: bool) -> bool:
    """Return whether a column of lists holds several responses, judging by its name and first cell.

    Under a singular name, messages are one response. So is a text that only looks like a list, unless `is_ordered`.
    """
    is_list = isinstance(sample[name][0], list) or is_ordered
    is_listed = spelling(name) in _SINGULAR and is_list and not any(map(messages.is_message, _first(sample, name)))
    return spelling(name) in _PLURAL or is_listed
