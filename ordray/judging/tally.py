"""Reading a judge's cached replies to each question, and turning them into votes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.cache.verdicts import VerdictCache
from ordray.config.schema import Judge
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply
from ordray.judging.results import Counts

_VOTE_SCHEMA = pa.schema(
    {"id": pa.string(), "rater": pa.string(), "vote": pa.float64(), "swapped": pa.bool_(), "model_labelled": pa.bool_()}
)

PROBABILITIES = None
"""In place of a sample's number: the request for the verdicts' probabilities."""


class Answers(NamedTuple):
    """The cached replies to one question."""

    levels: list[float]
    """The level of the scale from each reply that gave a verdict."""
    unclear: list[Reply]
    """The sampled replies that gave no verdict."""
    lacking: list[int | None]
    """The requests still to make: a sample's number, or PROBABILITIES."""


def answers_to(question: Question, form: Form, settings: Judge, cache: VerdictCache) -> Answers:
    """Return what the cache has of the judge's answers to a question, and the requests that are still lacking.

    A level is a verdict as a number from 0 to 1. If the judge gave usable probabilities of the verdicts, there is one
    level, their mean. Otherwise there is one for each of the `judge.samples` sampled replies that has a verdict.
    """
    replies: dict[int | None, Reply] = {}
    for request in (PROBABILITIES, *range(settings.samples)):
        key = question.key(request)
        if key in cache.replies:
            replies[request] = Reply.from_json(cache.replies[key])

    if settings.probabilities == "auto":
        if not replies:
            return Answers(levels=[], unclear=[], lacking=[PROBABILITIES])
        if PROBABILITIES in replies:
            level = form.mean_level(replies[PROBABILITIES])
            if level is not None:
                return Answers(levels=[level], unclear=[], lacking=[])

    answers = Answers(levels=[], unclear=[], lacking=[])
    for sample in range(settings.samples):
        if sample not in replies:
            answers.lacking.append(sample)
            continue
        level = form.sampled_level(replies[sample], question)
        if level is None:
            answers.unclear.append(replies[sample])
        else:
            answers.levels.append(level)
    return answers


def rater_name(settings: Judge) -> str:
    """Return the judge's name as a rater. A custom rubric adds its hash: one model under two rubrics is two raters."""
    if settings.prompt:
        return f"{settings.model}#{hashing.digest(settings.prompt)[:6]}"
    return str(settings.model)


def votes_of(answers: list[Answers], ids: np.ndarray, rater: str) -> tuple[pa.Table, Counts]:
    """Return the table of votes, and the counts of the pairs and of the questions by outcome.

    `answers` has two items for each pair in `ids`: with its responses in their own order, and then swapped.
    """
    rows = []
    unanswered = 0
    missing = 0
    for number, answer in enumerate(answers):
        if answer.lacking:  # requests remain to be made
            unanswered += 1
        elif not answer.levels:  # the judge replied, but gave no verdict
            missing += 1
        else:
            swapped = number % 2 == 1
            as_shown = np.mean(answer.levels)
            vote = 1 - as_shown if swapped else as_shown
            rows.append(
                {"id": ids[number // 2], "rater": rater, "vote": vote, "swapped": swapped, "model_labelled": True}
            )
    counts = Counts(pairs=len(ids), votes=len(rows), missing=missing, unanswered=unanswered)
    return pa.Table.from_pylist(rows, _VOTE_SCHEMA), counts
