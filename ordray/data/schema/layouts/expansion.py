"""Expansion of a prompt's responses into every pair of them or, to score them one by one, each with itself."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ordray import hashing
from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.layouts import texts
from ordray.data.schema.layouts.layout import Judgement, Layout, no_judgement
from ordray.data.types import Texts
from ordray.errors import BadRow

MAX_RESPONSES = 100
_FEW_PAIRS = 120
"""The most pairs that `with_few_pairs` makes of one ranking: all those of 16 responses."""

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

    return Layout(
        name,
        sides=("responses",),
        texts=texts.helpsteer,
        judgement=_outcome,
        labels=_LABEL_DESCRIPTIONS[by],
        more=(by, "models"),
        pairs=pairs,
    )


def standing(cell: Any, by: str) -> float:
    """Return a rank as it is or a rating negated, so that lower is better; NaN if the cell is empty."""
    word = cells.name(cell).lower()
    cells.refuse_thousands(word, f"one of its {by}")
    if by == "ratings":
        if word in ("true", "false"):
            return -float(word == "true")
        return -cells.number(cell, "a rating")
    rank = cells.number(cell, "a rank")
    if rank < 0:
        raise BadRow(f"a rank is {word}; leave it empty if that response was not ranked")
    return rank


def _pairs(row: Row, by: str) -> Iterator[Row]:
    """Yield a row for each pair of a row's responses, with its (label, votes) under `outcome`.

    `by` says what orders the responses: "ranks", "ratings", "best-first" or "unordered". Each rater gives one order,
    which has a number for each response, lower being better.
    """
    responses = _responses(row)
    if len(responses) == 1:
        return
    orders = _orders(row, by, len(responses))
    raters = cells.nested(row.get("rater"))
    _require_rater_for_each(orders, raters, by)

    worth = _worth(orders, by, len(responses))
    places = list(itertools.combinations(range(len(responses)), 2))
    if row.get("few_pairs") and len(places) > _FEW_PAIRS:
        places = _few_pairs(responses, worth) or places
    labels_of_pair = {}  # a label from each order
    for a, b in places:
        labels_of_pair[a, b] = [_label(order[a], order[b]) for order in orders]
    judged = [labels for labels in labels_of_pair.values() if any(label is not None for label in labels)]
    common = {role: cell for role, cell in row.items() if role not in _PER_PAIR_ROLES}
    # The judged pairs share a weight of 1, so that a prompt counts the same however many responses it has.
    sharing_pairs = len(judged) if judged else len(labels_of_pair)
    common["ranking_weight"] = 1 / sharing_pairs

    models = cells.nested(row.get("models"))
    if not isinstance(models, list) or len(models) != len(responses):
        models = [None] * len(responses)
    # Raters may list one id's responses in different orders, so their pairs get ids from the texts instead.
    is_one_raters_row = bool(raters) and not isinstance(raters, list)
    row_id = "" if is_one_raters_row else cells.name(row.get("id"))

    for (a, b), labels in labels_of_pair.items():
        if isinstance(raters, list):
            votes = list(zip(map(cells.name, raters), labels, strict=True))
            votes = votes or [("", None)]  # an empty vote marks a ranking that no rater made
            outcome: Judgement = (None, votes)
        else:
            outcome = (labels[0], [])  # there is only one order, so the pair has a label and no votes
        yield common | {
            "id": f"{row_id}/{a}/{b}" if row_id else "",
            "response_a": responses[a],
            "response_b": responses[b],
            "model_a": models[a],
            "model_b": models[b],
            "outcome": outcome,
            "worth": (worth[a], worth[b]),
            "is_rated": by == "ratings",
        }


def _worth(orders: list[Standings], by: str, count: int) -> list[float]:
    """Return each response's mean over its raters: of its ratings, or else of its scaled ranks. NaN if it has none."""
    known: list[list[float]] = [[] for _ in range(count)]
    for order in orders:
        judged = sorted(value for value in order if not math.isnan(value))
        for place, value in enumerate(order):
            if math.isnan(value):
                continue
            if by == "ratings":
                known[place].append(-value)
            elif len(judged) > 1:  # the share of the others that it beats, with a tie counting half
                others_ahead = (bisect.bisect_left(judged, value) + bisect.bisect_right(judged, value) - 1) / 2
                known[place].append(1 - others_ahead / (len(judged) - 1))
    return [statistics.fmean(values) if values else math.nan for values in known]


def _few_pairs(responses: list[Any], worth: list[float]) -> list[tuple[int, int]]:
    """Seat the judged responses in a ring, by the hashes of their texts, and pair each with its nearest neighbours."""
    ring = [place for place, value in enumerate(worth) if not math.isnan(value)]
    ring.sort(key=lambda place: hashing.key_of(ascii(responses[place])))
    reach = len(ring) // 2  # far enough for all pairs
    if math.comb(len(ring), 2) > _FEW_PAIRS:
        reach = _FEW_PAIRS // len(ring)
    pairs = set()
    for seat, place in enumerate(ring):
        for step in range(1, reach + 1):
            neighbour = ring[(seat + step) % len(ring)]
            pairs.add((min(place, neighbour), max(place, neighbour)))
    return sorted(pairs)


def with_few_pairs(ranking: Layout) -> Layout:
    """Return a variant of a ranking layout that makes a sample of a long list's pairs, with every response in it."""
    return replace(ranking, pairs=lambda row: ranking.pairs(row | {"few_pairs": True}))


def _responses(row: Row) -> list[Any]:
    """Return the row's list of responses. Raise BadRow if it has none, or too many."""
    responses = cells.nested(row["responses"])
    if not isinstance(responses, list):
        raise BadRow(f"it has no list of responses, where 1 to {MAX_RESPONSES} belong")
    if not 1 <= len(responses) <= MAX_RESPONSES:
        raise BadRow(f"it has {len(responses)} responses, where 1 to {MAX_RESPONSES} belong")
    return responses


def _require_rater_for_each(orders: list[Standings], raters: Any, by: str) -> None:
    """Raise BadRow unless `raters` lists one for each order, or is no list while there is only one order."""
    if isinstance(raters, list):
        if len(raters) != len(orders):
            raise BadRow(f"it has {len(orders)} rankings for {len(raters)} raters")
    elif len(orders) > 1:
        raise BadRow(f"it has several lists of {by}, and no list of their raters")


def _orders(row: Row, by: str, count: int) -> list[Standings]:
    """Return a list for each rater, with a number for each of `count` responses: lower is better, NaN is unjudged."""
    if by == "best-first":
        return [[float(place) for place in range(count)]]
    if by == "unordered":
        return [[math.nan] * count]
    cell = row.get(by)
    if cell == [] and row.get("rater") == []:  # a task that no rater has answered
        return []
    if cells.is_empty(cell):
        return [[math.nan] * count]
    parsed = cells.nested(cell)
    has_list_per_rater = isinstance(parsed, list) and all(isinstance(item, list) for item in parsed)
    orders: list[Any] = parsed if has_list_per_rater else [parsed]
    if any(not isinstance(order, list) or len(order) != count for order in orders):
        raise BadRow(f"it has {count} responses, but its {by} are {cells.shown(cell)}")
    return [[standing(value, by) for value in order] for order in orders]


def _label(a: float, b: float) -> float | None:
    """Return 1 if A's standing is better (lower), 0 if B's is, 0.5 for a tie, or None if either is not judged."""
    if math.isnan(a) or math.isnan(b):
        return None
    if a == b:
        return 0.5
    return float(a < b)


def _outcome(row: Row, read: LabelReader) -> Judgement:
    """Return the label and the votes that `_pairs` stored in the row."""
    label, votes = row.get("outcome", (None, []))
    return label, list(votes)


def each_by_itself(ranking: Layout) -> Layout:
    """Return a variant of a ranking layout that pairs each response with itself, without labels.

    This is how responses that are to be scored one by one pass through code that reads pairs. Their rows are not
    gathered by prompt, and each gets its id from its texts.
    """

    def doubled(row: Row) -> Iterator[Row]:
        if ranking.has_row_per_response:
            if "response" not in row:
                raise BadRow("it has no response")
            responses = [row["responses"]]  # in this layout, "responses" is a copy of the row's one response
        else:
            responses = cells.nested(row["responses"])
            if not isinstance(responses, list) or not responses:
                raise BadRow("it has no list of responses")
        unread = {"id": None, "gold": None}  # here `gold` is a reference answer or a rating, not a pair's label
        return (row | unread | {"response_a": response, "response_b": response} for response in responses)

    return replace(
        ranking,
        name=GENERATIONS,
        texts=_texts_by_itself,
        judgement=no_judgement,
        labels="",
        pairs=doubled,
        labels_are_optional=True,
        has_row_per_response=False,
        lists_generations=True,
    )


def _texts_by_itself(pair: Row) -> Texts:
    """Return the turns of a response that is paired with itself.

    If there is a prompt, a text response is never parsed as messages, because a policy wrote it.
    """
    if isinstance(pair["response_a"], str):
        prompt, response, _ = texts.helpsteer(pair | {"response_b": "plain text"})
        if prompt:
            return prompt, response, response
    return texts.helpsteer(pair)
