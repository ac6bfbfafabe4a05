"""Rankings with a list of responses in each row, or with a row for each response."""

import re
from dataclasses import replace

from ordray.data import messages
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.roles import find, spelling
from ordray.data.schema.layouts import expansion
from ordray.data.schema.layouts.layout import Layout
from ordray.data.schema.layouts.numbered_columns import wide_layout
from ordray.data.schema.layouts.orders import (
    ORDER_NAMES,
    RESPONSE_NOUNS,
    choose_order,
    find_name,
    first_cell,
    has_order,
    order_columns,
)
from ordray.errors import UserError

_PLURAL = (
    *(f"{noun}s" for noun in RESPONSE_NOUNS),
    *("replies", "generatedresponses", "modelresponses", "rankedresponses"),
)
_RESPONSE = re.compile(f"(model|generated|assistant)?({'|'.join(RESPONSE_NOUNS)})")
_PREDICTION = re.compile("(model)?(pred|predict(ed|ion)?|generated|hypothesis|sample)(answer|output|response|text)?s?")
_MODEL_TEXT = re.compile(r"(?!.*(ref|gold|true|correct|expected|ground|target))\w+(answer|output|response|completion)")
_REFERENCES = ("answer", "output", "answers", "outputs")


def configured_layout(clues: Clues) -> Layout | None:
    """Return the layout of the responses that `data.columns.response` or `responses` names, or None if unset."""
    if clues.columns.lists.get("responses"):
        return _in_named_columns(clues)
    if clues.named & {"response", "responses"}:
        return in_lists_or_rows(clues)
    return None


def _in_named_columns(clues: Clues) -> Layout:
    """Return the layout of a file for which `data.columns.responses` lists a column for each response."""

    def in_file(requested: str) -> str:
        return find(requested, tuple(clues.cells)) or requested

    responses = {str(number): in_file(name) for number, name in enumerate(clues.columns.lists["responses"], 1)}
    columns_of = {by: [clues.roles[by]] for by in ORDER_NAMES if clues.has(by)} | clues.columns.lists
    by = choose_order(clues, [by for by in ORDER_NAMES if by in columns_of])
    return wide_layout(by, responses, [in_file(name) for name in columns_of.get(by, ())])


def in_lists_or_rows(clues: Clues) -> Layout | None:
    """Return the layout of a file with a list of responses in each row, or a row for each response; else None.

    `clues` holds the file's first rows. A role is what a column holds: `responses` for a list of them, `response` for
    one, or `ranks`, `ratings` and `models`.
    """
    roles = _infer_roles(clues)
    if not roles:
        return None
    clues = clues.with_roles(roles)
    by = choose_order(clues, [role for role in ORDER_NAMES if clues.has(role)])  # what orders them, such as "ranks"
    if "responses" in roles:
        return replace(expansion.layout(by), roles=roles)
    column = clues.roles["response"]
    layout = expansion.layout(by, name="response-rows")
    return replace(
        layout,
        more=(*layout.more, "response"),  # the further roles that the layout reads
        derive=lambda row: {"responses": row.get(column)},  # a list, once a ranking's rows have been gathered
        roles=roles,
        has_row_per_response=True,
    )


def _infer_roles(clues: Clues) -> dict[str, str]:
    """Infer the columns of a ranking, by role: its responses, and any ranks, ratings and models not yet assigned.

    Return {} if no column holds responses, and raise UserError if several could. `clues.cells` has the sampled cells of
    every column, and `clues.roles` the columns that have a role already; the others are free.
    """
    free = [name for name in clues.cells if name not in clues.roles.values()]
    free_lists = [name for name in free if isinstance(first_cell(clues, name), list)]
    open_orders = []  # which of the roles "ranks" and "ratings" to look for: not one that the user has set to null
    if not has_order(clues.roles):
        open_orders = [by for by in ORDER_NAMES if by not in clues.columns.chosen]

    list_column = clues.roles.get("responses")
    if not list_column and not clues.roles.get("response"):
        list_column = _find_list_of_responses(clues, free, free_lists)
    if list_column:
        return _roles_beside_list(clues, list_column, free_lists, open_orders)
    return _roles_of_one_response(clues, free, open_orders)


def _find_list_of_responses(clues: Clues, free: list[str], free_lists: list[str]) -> str | None:
    """Return the column among `free_lists` that lists each row's responses, or None.

    `free` are the columns that have no role yet, and `free_lists` those of them that hold lists. An unordered list
    named like `answers` may hold reference answers, so raise UserError if another column may hold the model's.
    """
    file = clues.sample.name
    is_ordered = bool(clues.data.list_order) or has_order(order_columns(free_lists))
    column = _only([name for name in free_lists if _lists_responses(clues, name, is_ordered)], "responses", file)
    if not column or is_ordered or spelling(column) not in _REFERENCES:
        return column
    for rival in free:
        if rival != column and (_RESPONSE.fullmatch(spelling(rival)) or _PREDICTION.fullmatch(spelling(rival))):
            role = "responses" if rival in free_lists else "response"
            raise UserError(
                f"In {file}, {column} may be reference answers. Say what to read: "
                f"data.columns.{role}={rival}, or data.columns.responses={column}."
            )
    return column


def _roles_beside_list(clues: Clues, column: str, free_lists: list[str], open_orders: list[str]) -> dict[str, str]:
    """Return the roles of a file whose `column` lists the responses, as texts or as objects.

    Ranks, ratings and models may be keys of those objects, which become dotted paths, or lists in other columns.
    `free_lists` are the columns of lists that have no role yet. `open_orders` are those of "ranks" and "ratings" that
    are still to be looked for.
    """
    listed = first_cell(clues, column)
    first_object: Row = {}
    if isinstance(listed, list) and listed and isinstance(listed[0], dict):
        first_object = listed[0]

    roles_in_objects = {}
    for role, key in order_columns(list(first_object), open_orders).items():
        roles_in_objects[role] = f"{column}.{key}"
        if isinstance(first_object[key], list):
            raise UserError(
                f"{clues.sample.name} has a list in each {roles_in_objects[role]}. "
                "Give each response one number, or a row for each rater."
            )
    still_open = [] if has_order(roles_in_objects) else open_orders
    roles_in_other_columns = order_columns(free_lists, still_open)  # this finds the models too

    text_key = find_name((*RESPONSE_NOUNS, "content"), first_object)
    if text_key and not messages.is_message(first_object):
        column = f"{column}.{text_key}"
    return {"responses": column} | roles_in_other_columns | roles_in_objects


def _roles_of_one_response(clues: Clues, free: list[str], open_orders: list[str]) -> dict[str, str]:
    """Return the roles of a file with one response in each row, or {} if no column holds one."""
    column = clues.roles.get("response") or _only(_response_columns(clues, free), "response", clues.sample.name)
    if not column:
        return {}
    roles = {"response": column}
    label_words = {str(cell).strip().lower() for cell in clues.filled("label")}
    is_kto = clues.has("label") and label_words and label_words <= {"true", "false"}
    if is_kto and open_orders:
        roles["ratings"] = clues.roles["label"]
    return roles | order_columns(free, open_orders)


def _response_columns(clues: Clues, free: list[str]) -> list[str]:
    """Return the columns among `free` that may hold a row's one response.

    Beside a model's prediction, an `answer` or an `output` is as likely to be the reference, so both are returned.
    """
    candidates = [name for name in free if _RESPONSE.fullmatch(spelling(name))]
    if not set(map(spelling, candidates)) <= set(_REFERENCES):
        return candidates
    rivals = [_PREDICTION]
    if candidates and clues.options.lists != "ordered":
        rivals.append(_MODEL_TEXT)
    return candidates + [name for name in free if any(rival.fullmatch(spelling(name)) for rival in rivals)]


def _only(names: list[str], role: str, file: str) -> str | None:
    """Return the one candidate column for `role`, or None if there is none. Raise UserError if there are several."""
    if len(names) > 1:  # one may be the reference answer
        raise UserError(f"In {file}, both {names[0]} and {names[1]} could be the {role}. Set data.columns.{role}=NAME.")
    return next(iter(names), None)


def _lists_responses(clues: Clues, name: str, is_ordered: bool) -> bool:
    """Return whether a column of lists holds several responses, judging by its name and first cell.

    Under a singular name, messages are one response. So is a text that only looks like a list, unless `is_ordered`.
    """
    if spelling(name) in _PLURAL:
        return True
    is_list = isinstance(clues.cells[name][0], list) or is_ordered
    return spelling(name) in RESPONSE_NOUNS and is_list and not any(map(messages.is_message, first_cell(clues, name)))
