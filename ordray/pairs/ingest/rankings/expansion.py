"""A prompt's responses as every pair of them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import texts
from ordray.pairs.ingest.labels import LabelReader
from ordray.pairs.ingest.layouts import Judgement, Layout

MOST_RESPONSES = 100

_OF_ONE_PAIR = ("id", "label", "vote", "gold", "score_a", "score_b", "model_a", "model_b")
_SENTENCES = {
    "ranks": "The lower rank wins, and equal ranks tie.",
    "ratings": "The higher rating wins, and equal ratings tie.",
    "best-first": "The lists are best-first.",
    "unordered": "",
}

Standings = list[float]
"""For each response: lower is better, and NaN is not judged."""


def layout(by: str, name: str = "ranking") -> Layout:
    """`by` is the column that orders the responses, or the value of `data.list_order`."""

    def pairs(row: Row) -> Iterator[Row]:
        return _pairs(row, by)

    return Layout(name, ("responses",), texts.helpsteer, _outcome, _SENTENCES[by], (by, "models"), pairs=pairs)


def standing(cell: Any, by: str) -> float:
    word = cells.name(cell).lower()
    cells.refuse_thousands(word, f"one of its {by}")
    if by == "ratings":
        return -float(word == "true") if word in ("true", "false") else -cells.number(cell, "a rating")
    if (rank := cells.number(cell, "a rank")) < 0:
        raise BadRow(f"a rank is {word}; leave it empty if that response was not ranked")
    return rank


def _pairs(row: Row, by: str) -> Iterator[Row]:
    """The pairs share the weight of one, so that a prompt counts the same however many responses it has."""
    responses = cells.nested(row["responses"])
    if not isinstance(responses, list) or not 1 <= len(responses) <= MOST_RESPONSES:
        count = len(responses) if isinstance(responses, list) else "no list of"
        raise BadRow(f"it has {count} responses, where 1 to {MOST_RESPONSES} belong")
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
    judged = sum(any(label is not None for label in each) for each in labels.values()) or len(labels)
    models = cells.nested(row.get("models"))
    models = models if isinstance(models, list) and len(models) == len(responses) else [None] * len(responses)
    shared = {name: cell for name, cell in row.items() if name not in _OF_ONE_PAIR} | {"ranking_weight": 1 / judged}
    # Raters may list one id's responses in different orders, so that only the texts can name their pairs.
    name = cells.name(row.get("id")) if isinstance(raters, list) or not raters else ""
    for (a, b), given in labels.items():
        votes = list(zip(map(cells.name, raters), given, strict=True)) if isinstance(raters, list) else None
        yield shared | {
            "id": name and f"{name}/{a}/{b}",
            "response_a": responses[a],
            "response_b": responses[b],
            "model_a": models[a],
            "model_b": models[b],
            "outcome": (given[0], []) if votes is None else (None, votes or [("", None)]),
        }


def _orders(row: Row, by: str, count: int) -> list[Standings]:
    """One for each rater."""
    if by in ("best-first", "unordered"):
        return [[float(place) if by == "best-first" else math.nan for place in range(count)]]
    cell = row.get(by)
    if cell == [] and row.get("rater") == []:
        return []
    listed = [None] * count if cells.is_empty(cell) else cells.nested(cell)
    orders = listed if isinstance(listed, list) and all(isinstance(each, list) for each in listed) else [listed]
    if any(not isinstance(order, list) or len(order) != count for order in orders):
        raise BadRow(f"it has {count} responses, but its {by} are {cells.shown(cell)}")
    return [[standing(value, by) for value in order] for order in orders]


def _label(a: float, b: float) -> float | None:
    return None if math.isnan(a) or math.isnan(b) else 0.5 if a == b else float(a < b)


def _outcome(row: Row, read: LabelReader) -> Judgement:
    label, votes = row.get("outcome", (None, []))
    return label, list(votes)
