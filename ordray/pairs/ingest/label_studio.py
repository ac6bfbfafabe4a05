"""The votes in a Label Studio export, whose annotations may answer several questions."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ordray.errors import UserError, suggestion
from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow
from ordray.pairs.ingest.labels import LabelReader


class Answer(NamedTuple):
    rater: str
    question: str
    """Its `from_name`."""
    picks: list[Any]
    is_pairwise: bool


def answers(annotations: Any) -> Iterator[Answer]:
    for annotation in cells.records(annotations, "annotations"):
        if cells.name(annotation.get("was_cancelled")) == "true":
            continue
        rater = annotation.get("completed_by")
        rater = rater.get("id", rater.get("email")) if isinstance(rater, dict) else rater
        for result in cells.records(annotation.get("result"), "result"):
            value = result["value"] if isinstance(result.get("value"), dict) else {}
            picks = [value["selected"]] if value.get("selected") else value.get("choices")
            if isinstance(picks, list) and picks not in ([], ["none"]):
                yield Answer(cells.name(rater), cells.name(result.get("from_name")), picks, "selected" in value)


def votes(annotations: Any, question: str | None, read: LabelReader) -> list[tuple[str, float | None]]:
    """Without a question, of any that is pairwise."""
    every = list(answers(annotations))
    found = [each for each in every if (each.is_pairwise if question is None else each.question == question)]
    if question is None and len(names := dict.fromkeys(each.question for each in found)) > 1:
        raise BadRow(f"it answers several questions ({', '.join(names)}); set data.question")
    for answer in found:
        if len(answer.picks) > 1:
            raise BadRow(f"rater {answer.rater} picked {cells.shown(answer.picks)}, where one choice belongs")
    return [(answer.rater, read(answer.picks[0])) for answer in found]


def preference_question(sample: list[Any], chosen: str | None, read: LabelReader, file: str) -> str | None:
    """The one that is pairwise, else the one that is answered with labels. None if the sample shows neither."""
    found: list[Answer] = []
    for annotations in sample:
        with contextlib.suppress(BadRow):  # reported when the rows are taken
            found += answers(annotations)
    if chosen is not None:
        if found and chosen not in (asked := dict.fromkeys(answer.question for answer in found)):
            raise UserError(f"{file} has no question {chosen} (data.question). {suggestion(chosen, asked)}")
        return chosen
    pairwise = [answer for answer in found if answer.is_pairwise]
    labelled = [answer for answer in found if isinstance(answer.picks[0], str) and read.knows(answer.picks[0])]
    questions = list(dict.fromkeys(answer.question for answer in pairwise or labelled))
    if len(questions) > 1:
        raise UserError(
            f"{file} answers several questions ({', '.join(questions)}). "
            "Say which is the preference: data.question=NAME."
        )
    return next(iter(questions), None)
