"""Expansion of a prompt's responses into every pair of them or, to score them one by one, each with itself."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.label_rules import LabelReader
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layouts import Judgement, Layout
from ordray.data.types import Texts
from ordray.errors import BadRow

MAX_RESPONSES = 100

_PER_PAIR_ROLES = ("id", "label", "vote", "gold", "score_a", "score_b", "model_a", "model_b")
_LABEL_DESCRIPTIONS = {
    "ranks": "The lower rank wins, and equal ranks tie.",
    "ratings": "The higher rating wins, and equal ratings tie.",
    "best-first": "The lists are best-first.",
    "unordered": "",
}

Standings = list[float]
"""One rater's value for each response: lower is better, and NaN means not judged."""
GENERATIONS = "generations"


def layout(by: str, name: str = "ranking") -> Layout:
    """Return the layout of rankings ordered `by` ranks, ratings, or a value of `data.list_order`."""

    def pairs(row: Row) -> Iterator[Row]:
        return _pairs(row, by)

    return Layout(name, ("responses",), texts.helpsteer, _outcome, _LABEL_DESCRIPTIONS[by], (by, "models"), pairs=pairs)


def standing(cell: Any, by: str) -> float:
    """Return a rank as it is or a rating negated, so that lower is better; NaN if the cell is empty."""
    word = cells.name(cell).lower()
    cells.refuse_thousands(word, f"one of its {by}")
    if by == "ratings":
        return -float(word == "true") if word in ("true", "false") else -cells.number(cell, "a rating")
    if (rank := cells.number(cell, "a rank")) < 0:
        raise BadRow(f"a rank is {word}; leave it empty if that response was not ranked")
    return rank


def _pairs(row: Row, by: str) -> Iterator[Row]:
    """Yield a row for each pair of a row's responses, with its label or votes under `outcome`.

    The judged pairs' weights add up to 1, so that a prompt counts the same however many responses it has.
    """
    responses = cells.nested(row["responses"])
    if not isinstance(responses, list) or not 1 <= len(responses) <= MAX_RESPONSES:
        count = len(responses) if isinstance(responses, list) else "no list of"
        raise BadRow(f"it has {count} responses, where 1 to {MAX_RESPONSES} belong")
    if len(responses) == 1:
        return
    orders = _orders(row, by, len(responses))
    raters = cells.nested(row.get("rater"))
    if isinstance(raters, list) and len(raters) != len(orders):
        raise BadRow(f"it has {len(orders)} rankings for {len(raters)} raters")
    if not isinstance(raters, list) and len(orders) > 1:
        raise BadRow(f"it has several lists of {by}, and no list of their raters")
    labels = {
        (a, b): [_label(order[a], order[b]) for order in orders]
        for a, b in itertools.combinations(range(len(responses)), 2)
    }
    judged = sum(any(label is not None for label in by_rater) for by_rater in labels.values()) or len(labels)
    models = cells.nested(row.get("models"))
    models = models if isinstance(models, list) and len(models) == len(responses) else [None] * len(responses)
    common = {name: cell for name, cell in row.items() if name not in _PER_PAIR_ROLES} | {"ranking_weight": 1 / judged}
    # Raters may list one id's responses in different orders, so their pairs get ids from the texts instead.
    name = cells.name(row.get("id")) if isinstance(raters, list) or not raters else ""
    for (a, b), pair_labels in labels.items():
        votes = list(zip(map(cells.name, raters), pair_labels, strict=True)) if isinstance(raters, list) else None
        yield common | {
            "id": name and f"{name}/{a}/{b}",
            "response_a": responses[a],
            "response_b": responses[b],
            "model_a": models[a],
            "model_b": models[b],
            "outcome": (pair_labels[0], []) if votes is None else (None, votes or [("", None)]),
        }


def _orders(row: Row, by: str, count: int) -> list[Standings]:
    """Return the standings of a row's `count` responses, one list for each rater."""
    if by in ("best-first", "unordered"):
        return [[float(place) if by == "best-first" else math.nan for place in range(count)]]
    cell = row.get(by)
    if cell == [] and row.get("rater") == []:
        return []
    parsed = [None] * count if cells.is_empty(cell) else cells.nested(cell)
    orders = parsed if isinstance(parsed, list) and all(isinstance(item, list) for item in parsed) else [parsed]
    if any(not isinstance(order, list) or len(order) != count for order in orders):
        raise BadRow(f"it has {count} responses, but its {by} are {cells.shown(cell)}")
    return [[standing(value, by) for value in order] for order in orders]


def _label(a: float, b: float) -> float | None:
    """Return 1 if A's standing is better (lower), 0 if B's is, 0.5 for a tie, or None if either is not judged."""
    return None if math.isnan(a) or math.isnan(b) else 0.5 if a == b else float(a < b)


def _outcome(row: Row, read: LabelReader) -> Judgement:
    """Return the label and the votes that `_pairs` stored in the row."""
    label, votes = row.get("outcome", (None, []))
    return label, list(votes)


def each_by_itself(ranking: Layout) -> Layout:
    """Return a variant of a ranking layout that pairs each response with itself, without labels."""

    def doubled(row: Row) -> Iterator[Row]:
        if ranking.has_row_per_response and "response" not in row:
            raise BadRow("it has no response")
        responses = [row["responses"]] if ranking.has_row_per_response else cells.nested(row["responses"])
        if not isinstance(responses, list) or not responses:
            raise BadRow("it has no list of responses")
        return (row | {"id": None, "response_a": response, "response_b": response} for response in responses)

    base = replace(
        ranking,
        name=GENERATIONS,
        texts=_texts_by_itself,
        judgement=lambda row, read: (None, []),
        labels="",
        pairs=doubled,
    )
    return replace(base, labels_are_optional=True, has_row_per_response=False, lists_generations=True)


def _texts_by_itself(pair: Row) -> Texts:
    """Return the turns of a response that is paired with itself.

    If there is a prompt, a text response is never parsed as messages, because a policy wrote it.
    """
    if isinstance(pair["response_a"], str):
        prompt, response, _ = texts.helpsteer(pair | {"response_b": "plain text"})
        if prompt:
            return prompt, response, response
    return texts.helpsteer(pair)
