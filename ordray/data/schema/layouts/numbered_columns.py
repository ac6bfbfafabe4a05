"""Rankings with a column for each response, such as `answer_1`, `answer_2` and `answer_3`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.raters import rater_columns
from ordray.data.schema.columns.roles import AB, spelling
from ordray.data.schema.layouts import expansion
from ordray.data.schema.layouts.layout import Layout
from ordray.data.schema.layouts.orders import ORDER_NAMES, RESPONSE_NOUNS, first_cell, has_order, order_columns
from ordray.errors import BadRow

_SUFFIX = r"(\d+|[a-h])"


def numbered(names: Iterable[str], nouns: Iterable[str] = RESPONSE_NOUNS) -> dict[str, str]:
    """Return a series of numbered or lettered columns in order, such as {"1": "answer_1", "2": "answer_2"}; else {}.

    The series is that of the first of `nouns` that has at least two columns. For the noun `rank`, they may be named
    like `rank_1`, `rank_answer_1` or `answer_1_rank`.
    """
    by_spelling = {spelling(name): name for name in names}
    response = f"(?:{'|'.join(RESPONSE_NOUNS)})"
    for noun in nouns:
        pattern = re.compile(f"{noun}{response}?{_SUFFIX}|{response}{_SUFFIX}{noun}")
        by_suffix = {}
        for spelt, name in by_spelling.items():
            match = pattern.fullmatch(spelt)
            if match:
                by_suffix[match[1] or match[2]] = name
        if len(by_suffix) > 1:
            in_order = sorted(by_suffix, key=lambda suffix: (len(suffix), suffix))  # 2 comes before 10
            return {suffix: by_suffix[suffix] for suffix in in_order}
    return {}


def suffix_of(word: str) -> str:
    """Return the number or letter that ends a name such as `Response 2` or `model_b`, or ""."""
    match = re.search(f"{_SUFFIX}$", spelling(word))
    return match[0] if match else ""


def in_numbered_columns(clues: Clues) -> Layout | None:
    """Return the layout of a file with a numbered column for each response, or None if it is no such ranking.

    `clues` holds the file's first rows and the user's settings, and `clues.named` the roles whose column the user
    named.
    """
    is_configured_as_pairs = clues.data.votes or clues.columns.raters or clues.named & {"response_a", "label", "vote"}
    responses = numbered(clues.cells)
    if is_configured_as_pairs or not responses:
        return None
    if len(responses) == 2 and (clues.has_labels or rater_columns(clues)):  # a labelled pair
        return None
    if clues.data.list_order:
        return wide_layout(clues.data.list_order, responses, orders=[])
    ordered = _with_order_per_response(clues, responses) or _with_order_in_one_column(clues, responses)
    if ordered:
        return ordered
    scores_one_by_one = clues.options.lists == "each"
    accepts_unordered_lists = clues.options.lists == "any"
    needs_no_order = scores_one_by_one or (accepts_unordered_lists and not clues.has_labels)
    is_pair = len(responses) == 2 and clues.has(*AB)  # they were recognised as responses A and B
    if needs_no_order and not is_pair:
        return wide_layout("unordered", responses, orders=[])
    return None


def _with_order_per_response(clues: Clues, responses: dict[str, str]) -> Layout | None:
    """Return the layout if each response has a column of ranks, or of ratings, with its number; else None."""
    if has_order(clues.roles):
        return None
    for by, nouns in ORDER_NAMES.items():
        columns = numbered(clues.cells, nouns)
        are_oracle_scores = len(columns) == 2 and clues.roles.get("score_a") in columns.values()
        if columns.keys() == responses.keys() and not are_oracle_scores:
            return wide_layout(by, responses, list(columns.values()))
    return None


def _with_order_in_one_column(clues: Clues, responses: dict[str, str]) -> Layout | None:
    """Return the layout if one column orders all the responses, in a text such as `B > A = C` or a list; else None."""
    if len(responses) > 2:
        others = [name for name in clues.cells if name not in (*responses.values(), clues.roles.get("prompt"))]
        chain = next((name for name in others if _is_chain(first_cell(clues, name))), None)
        if chain:
            return wide_layout("ranks", responses, orders=[chain])
    lists = [name for name in clues.cells if isinstance(first_cell(clues, name), list)]
    for role, column in (order_columns(lists) | clues.roles).items():
        if role in ORDER_NAMES:
            return wide_layout(role, responses, orders=[column])
    return None


def wide_layout(by: str, responses: dict[str, str], orders: list[str]) -> Layout:
    """Return a ranking layout with a column for each response. A response with no text and no rank is left out.

    `by` says what orders them: "ranks", "ratings", "best-first" or "unordered". `responses` maps each number or letter
    to its column. `orders` has the columns of ranks or ratings: one for each response, one for all, or none.
    """
    has_one_column_for_all = len(orders) == 1 and len(responses) > 1

    def derive(row: Row) -> Row:
        """Gather the row's columns into a list of responses, and a list of their ranks or ratings."""
        texts = [row.get(name) for name in responses.values()]
        if not orders:
            return {"responses": list(filter(None, texts)), by: []}
        if has_one_column_for_all:
            places = _places_in(row.get(orders[0]), list(responses))
        else:
            places = [row.get(name) for name in orders]
        if not isinstance(places, list) or len(places) != len(texts):  # reported when the row is made into pairs
            return {"responses": texts, by: places}
        present = [(text, place) for text, place in zip(texts, places, strict=True) if text or place not in (None, "")]
        return {"responses": [text for text, _ in present], by: [place for _, place in present]}

    reads = {"responses": list(responses.values())}
    if orders:
        reads[by] = orders
    return replace(expansion.layout(by), derive=derive, reads=reads)


def _places_in(cell: Any, suffixes: list[str]) -> Any:
    """Parse a cell that orders all of a row's responses: a text such as `B > A = C`, or a list."""
    if _is_chain(cell):
        return _chain_ranks(str(cell), suffixes)
    return cells.nested(cell)


def _is_chain(cell: Any) -> bool:
    """Return whether the cell is a ranking written like `B > A = C`."""
    return isinstance(cell, str) and bool(re.fullmatch(r"[\w ]{1,20}((>|=)[\w ]{1,20})+", cell))


def _chain_ranks(cell: str, suffixes: list[str]) -> list[int | None]:
    """Return the rank that a text such as `B > A = C` gives each suffix, from 0, or None for one that it omits."""
    ranks = {suffix_of(word): rank for rank, tied in enumerate(cell.split(">")) for word in tied.split("=")}
    if not ranks.keys() <= set(suffixes):
        raise BadRow(f"the ranking {cells.shown(cell)} names other responses than {', '.join(suffixes)}")
    return [ranks.get(suffix) for suffix in suffixes]
