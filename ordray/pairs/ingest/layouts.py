"""The layouts of preference data: how to tell each, and where it keeps its texts and its judgements."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ordray import hashing
from ordray.pairs import cells, turns
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import label_studio
from ordray.pairs.ingest.labels import LabelReader, meaning
from ordray.pairs.schema import Turns

Texts = tuple[Turns, Turns, Turns]
Vote = tuple[str, float | None]
"""A rater, or an empty string, and the label that they gave, if any."""
Judgement = tuple[float | None, list[Vote]]
"""The row's own label, and its raters' votes."""

_WINNERS = ("winner_model_a", "winner_model_b", "winner_tie")
_WORKERS = ("normal_worker_annotations", "expert_worker_annotations")
_REWARDBENCH_SUBSET = re.compile(r"(alpacaeval|mt-bench|llmbar|refusals|xstest|hep)-.+|donotanswer|math-prm")


def _prompt(row: Row) -> Turns:
    cell = row.get("prompt")
    if isinstance(cell, dict) and "messages" in cell:  # OpenAI's request
        if cell.get("tools"):
            raise BadRow("its input has tools, which ordray cannot pass on to the model")
        cell = cell["messages"]
    if more := cells.text(row.get("input")):
        cell = f"{cells.text(cell)}\n{more}"
    prompt = turns.prompt(cell)
    system = cells.text(row.get("system"))
    return [turns.turn("system", system), *prompt] if system and not turns.has_system(prompt) else prompt


def _sides(a: str, b: str, read: Callable[[Any], Turns] = turns.response) -> Callable[[Row], Texts]:
    return lambda row: turns.divide(_prompt(row), read(row[a]), read(row[b]))


_a_and_b = _sides("response_a", "response_b")
_chosen_first = _sides("chosen", "rejected")


def _helpsteer_texts(row: Row) -> Texts:
    return _a_and_b({**row, "prompt": turns.helpsteer_prompt(row.get("prompt"))})


def _multipref_texts(row: Row) -> Texts:
    return _a_and_b({"prompt": row.get("text"), **row})


def _swift_texts(row: Row) -> Texts:
    """The conversation ends in the chosen response. The rejected one stands alone, or ends a conversation too."""
    chosen, rejected = _prompt(row), turns.response(row["rejected"])
    if not chosen or chosen[-1]["role"] != "assistant":
        raise BadRow("its messages do not end in the assistant's chosen response")
    return turns.divide([], chosen, rejected) if len(rejected) > 1 else (chosen[:-1], chosen[-1:], rejected)


def _kaggle_texts(row: Row) -> Texts:
    """Each cell is a JSON list, with an item for each round of the conversation."""
    columns = [cells.nested(row.get(column)) for column in ("prompt", "response_a", "response_b")]
    if not all(isinstance(column, list) and column for column in columns):
        return _a_and_b(row)
    if len(set(map(len, columns))) > 1:
        raise BadRow("its prompt and responses have different numbers of rounds")
    a: Turns = []
    b: Turns = []
    for asked, *answers in zip(*columns, strict=True):
        for side, answer in zip((a, b), answers, strict=True):
            side += [turns.turn("user", cells.text(asked)), turns.turn("assistant", cells.text(answer))]
    return turns.divide([], a, b)


def _labelled(row: Row, read: LabelReader) -> Judgement:
    return read(row.get("label")), []


def _chosen(row: Row, read: LabelReader) -> Judgement:
    return 1.0, []


def _kaggle_flags(row: Row, read: LabelReader) -> Judgement:
    flags = [cells.name(row.get(column)).lower() for column in _WINNERS]
    raised = [label for label, flag in zip((1.0, 0.0, 0.5), flags, strict=True) if flag in ("1", "1.0", "true")]
    if len(raised) != 1:
        raise BadRow("exactly one of winner_model_a, winner_model_b and winner_tie must be 1")
    return raised[0], []


def _strength(cell: Any) -> float | None:
    """HelpSteer's -3 (response 1 is much better) to 3. Its -100 says that neither response is valid."""
    strength = cells.number(cell, "the preference")
    if strength != strength or strength == -100:
        return None
    if abs(strength) > 3:
        raise BadRow(f"the preference {strength:g} is outside -3 to 3")
    return (3 - strength) / 6


def _helpsteer(overall: str, each: str, key: str) -> Callable[[Row, LabelReader], Judgement]:
    def judgement(row: Row, read: LabelReader) -> Judgement:
        votes = [("", _strength(vote.get(key))) for vote in cells.records(row.get(each), each)]
        return _strength(row.get(overall)), votes

    return judgement


def _multipref_votes(row: Row, read: LabelReader) -> Judgement:
    votes = [vote for column in _WORKERS for vote in cells.records(row.get(column), column)]
    return None, [(cells.name(vote.get("evaluator")), read(vote.get("overall_pref"))) for vote in votes]


def _counted_from(first: int, column: str) -> Callable[[Row, LabelReader], Judgement]:
    """The winner's number, or for a judge that is unsure a number in between."""

    def judgement(row: Row, read: LabelReader) -> Judgement:
        winner = cells.number(row.get(column), "the winner")
        if not first <= winner <= first + 1 and winner == winner:
            raise BadRow(f"the winner {winner:g} is outside {first} to {first + 1}")
        return None if winner != winner else round(first + 1 - winner, 12), []

    return judgement


def _whole(row: Row) -> Iterator[Row]:
    yield row


def _within_subset(row: Row) -> Iterator[Row]:
    """RewardBench's ids repeat across its subsets."""
    yield {**row, "id": f"{cells.name(row.get('subset'))}/{cells.name(row['id'])}"} if "id" in row else row


def _each_against_each(row: Row) -> Iterator[Row]:
    """RewardBench 2 lists several right and wrong responses in a row."""
    right, wrong = cells.nested(row["chosen"]), cells.nested(row["rejected"])
    if not (isinstance(right, list) and isinstance(wrong, list) and 0 < len(right) * len(wrong) <= 10_000):
        raise BadRow("chosen and rejected must be lists of responses that make 1 to 10,000 pairs")
    name = cells.name(row.get("id")) or hashing.digest(turns.plain(_prompt(row)))
    group = f"{cells.name(row.get('subset'))}/{name}"
    for (i, chosen), (j, rejected) in itertools.product(enumerate(right), enumerate(wrong)):
        yield {**row, "id": f"{group}/{i}/{j}", "group": group, "chosen": chosen, "rejected": rejected}


@dataclass(frozen=True)
class Layout:
    name: str
    sides: tuple[str, ...]
    """The columns that a row cannot do without."""
    texts: Callable[[Row], Texts]
    judgement: Callable[[Row, LabelReader], Judgement]
    labels: str = ""
    """How it reads labels, where the label reader does not."""
    more: tuple[str, ...] = ()
    """The columns that it reads, besides its sides and those that any layout may have."""
    pairs: Callable[[Row], Iterator[Row]] = _whole


_AB, _CR = ("response_a", "response_b"), ("chosen", "rejected")
_CHOSEN = "The chosen response is A, and has the label 1."
_STRENGTH = "Read -3 (response 1 is much better) as 1, 0 as 0.5 and 3 as 0, in equal steps."
_FLAGS = "Read winner_model_a as 1, winner_tie as 0.5 and winner_model_b as 0."
_HELPSTEER_2 = ("preference_strength", "all_preferences_unprocessed")
_HELPSTEER_3 = ("overall_preference", "individual_preference")


ALPACAEVAL = Layout("alpacaeval", _AB, _a_and_b, _counted_from(1, "label"), "Read 1 as 1 and 2 as 0.", ("label",))


def of_label_studio(question: str | None) -> Layout:
    def judgement(row: Row, read: LabelReader) -> Judgement:
        return None, label_studio.votes(row.get("annotations"), question, read)

    return Layout("label-studio", _AB, _a_and_b, judgement, more=("annotations",))


def recognise(row: Row, theirs: dict[str, str], named: set[str]) -> Layout | None:
    """The layout of a file, from a renamed row with a value for each column, and the columns that the user named."""
    names_a_side = isinstance(row.get("chosen"), str) and meaning(row["chosen"][:80]) is not None
    if {*_CR} <= row.keys() and not ({*_AB} <= row.keys() and (names_a_side or named & {*_AB, "label", "vote"})):
        layout = _chosen_and_rejected(row)
        # Beside chosen and rejected, a column called `label` is as often a topic or a harm as a preference.
        return replace(layout, judgement=_labelled, labels="", more=("label",)) if "label" in named else layout
    if "rejected" in row and theirs.get("prompt") == "messages" and row.keys().isdisjoint(_AB):
        return Layout("ms-swift", ("prompt", "rejected"), _swift_texts, _chosen, _CHOSEN)
    return _two_responses(row, theirs) if {*_AB} <= row.keys() else None


def _two_responses(row: Row, theirs: dict[str, str]) -> Layout:
    if row.keys().isdisjoint(("label", "vote")):
        if "preference_strength" in row:
            judgement = _helpsteer(*_HELPSTEER_2, "strength")
            return Layout("helpsteer2", _AB, _helpsteer_texts, judgement, _STRENGTH, _HELPSTEER_2)
        if "overall_preference" in row:
            return Layout("helpsteer3", _AB, _a_and_b, _helpsteer(*_HELPSTEER_3, "score"), _STRENGTH, _HELPSTEER_3)
        if "winner_model_a" in row:
            return Layout("arena-kaggle", _AB, _kaggle_texts, _kaggle_flags, _FLAGS, _WINNERS)
        if not row.keys().isdisjoint(_WORKERS):
            return Layout("multipref", _AB, _multipref_texts, _multipref_votes, more=("text", *_WORKERS))
        if isinstance(row.get("annotations"), list):
            return of_label_studio(None)
        if "better_response_id" in row and theirs["response_a"].endswith("0"):
            judgement, labels = _counted_from(0, "better_response_id"), "Read better_response_id 0 as 1, and 1 as 0."
            return Layout("safe-rlhf", _AB, _a_and_b, judgement, labels, ("better_response_id",))
    name = "arena" if theirs["response_a"].lower().startswith("conversation") else "ordray"
    return Layout(name, _AB, _a_and_b, _labelled, more=("label",))


def _chosen_and_rejected(row: Row) -> Layout:
    if isinstance(subset := row.get("subset"), str) and _REWARDBENCH_SUBSET.fullmatch(subset):
        return Layout("rewardbench", _CR, _chosen_first, _chosen, _CHOSEN, pairs=_within_subset)
    chosen = row["chosen"]
    chosen = cells.nested(chosen) if {"id", "subset"} <= row.keys() else chosen
    if isinstance(chosen, list) and chosen and isinstance(chosen[0], str):
        return Layout("rewardbench-2", _CR, _chosen_first, _chosen, _CHOSEN, pairs=_each_against_each)
    if turns.is_transcript(chosen):
        return Layout("hh", _CR, _sides(*_CR, turns.transcript), _chosen, _CHOSEN)
    if "score_a" in row:
        name = "scored"
    elif isinstance(chosen, dict) and "from" in chosen:
        name = "sharegpt"
    else:
        name = "trl" if "prompt" in row else "trl-implicit"
    return Layout(name, _CR, _chosen_first, _chosen, _CHOSEN)
