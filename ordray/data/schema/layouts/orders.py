"""What orders a prompt's responses: a column of ranks or of ratings, or the order in which they are listed."""

from collections.abc import Iterable, Mapping
from typing import Any

from ordray.data import cells
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.roles import RESPONSES, spelling
from ordray.errors import UserError

RESPONSE_NOUNS = (*RESPONSES, "generation", "candidate", "reply")
# A column called `ranking` or `order` may hold ranks, or the responses' numbers from best to worst.
ORDER_NAMES = {
    "ranks": ("rank", "ranks"),
    "ratings": ("rating", "ratings", "overallscore", "score", "scores", "reward", "rewards", "pmscore"),
}
"""The two roles that order responses, each with the names that its column may have."""
_MODEL_NAMES = ("model", "models", "generationmodels")


def choose_order(clues: Clues, order_roles: list[str]) -> str:
    """Return what orders the responses: `ranks`, `ratings`, `best-first` or `unordered`.

    `order_roles` lists which of "ranks" and "ratings" the file has a column for. Raise UserError if it has both, or if
    the command needs an order and nothing gives one.
    """
    file = clues.sample.name
    list_order = clues.data.list_order
    if len(order_roles) > 1:
        both = " and ".join(clues.roles.get(by, by) for by in order_roles)
        raise UserError(f"{file} has both {both}. Leave one out: data.columns.ranks=null or data.columns.ratings=null.")
    if order_roles and list_order != "best-first":
        return order_roles[0]
    if list_order:
        return list_order
    user_named_label_column = "label" in clues.named
    compares_responses = clues.options.lists != "each"  # as opposed to scoring each by itself
    if user_named_label_column and compares_responses:
        raise UserError(
            f"A label cannot order the responses of {file}. For two, name them in data.columns.response_a and "
            "response_b; for more, set data.columns.ranks or data.columns.ratings."
        )
    needs_order = clues.options.lists == "ordered"
    if needs_order:
        raise UserError(
            f"{file} does not say which of its responses are better. Its columns are: "
            f"{', '.join(list(clues.cells)[:30])}. "
            "Set data.columns.ranks=NAME (lowest is best) or data.columns.ratings=NAME (highest is best); or "
            "data.list_order=best-first if they are listed so; or data.list_order=unordered for oracle.model to rank."
        )
    return "unordered"


def order_columns(names: list[str], order_roles: Iterable[str] = ORDER_NAMES) -> dict[str, str]:
    """Return, by role, the column among `names` for the first of `order_roles` that has one, and that of models.

    Ranks are taken before ratings, from which they are usually made.
    """
    found = {}
    for by in order_roles:
        column = find_name(ORDER_NAMES[by], names)
        if column:
            found[by] = column
            break
    models = find_name(_MODEL_NAMES, names)
    if models:
        found["models"] = models
    return found


def has_order(roles: Mapping[str, str]) -> bool:
    """Return whether ranks or ratings are among the roles."""
    return any(by in roles for by in ORDER_NAMES)


def find_name(candidates: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the name whose normalized spelling matches the earliest of `candidates`, or None."""
    spelled = {spelling(name): name for name in names}
    return next((spelled[candidate] for candidate in candidates if candidate in spelled), None)


def first_cell(clues: Clues, column: str) -> Any:
    """Return a column's first filled cell, parsed if it is a list written as text, or None."""
    return cells.nested(next(iter(clues.cells.get(column, ())), None))
