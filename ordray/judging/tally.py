"""Reading a judge's cached replies to each question, and turning them into votes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.cache.verdicts import VerdictCache
from ordray.config.schema import Judge
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply

_VOTE_SCHEMA = pa.schema(
    {"id": pa.string(), "rater": pa.string(), "vote": pa.float64(), "swapped": pa.bool_(), "model_labelled": pa.bool_()}
)
_MAX_EXAMPLES = 3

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
    """Return the cached answers: the mean level from probabilities if usable, else `judge.samples` sampled verdicts."""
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


def votes_of(answers: list[Answers], ids: np.ndarray, rater: str) -> tuple[pa.Table, dict[str, int]]:
    """Return the table of votes, and the counts of the pairs and of the questions by outcome.

    `answers` has two items for each pair in `ids`: as it is, then swapped. A question with requests still to make is
    `unanswered`, and one whose replies gave no verdict is `missing`.
    """
    rows = []
    counts = {"pairs": len(ids), "votes": 0, "missing": 0, "unanswered": 0}
    for number, (levels, _, lacking) in enumerate(answers):
        outcome = "unanswered" if lacking else "votes" if levels else "missing"
        counts[outcome] += 1
        if outcome == "votes":
            pair, swapped = divmod(number, 2)
            vote = 1 - np.mean(levels) if swapped else np.mean(levels)
            rows.append(dict(zip(_VOTE_SCHEMA.names, (ids[pair], rater, vote, bool(swapped), True), strict=True)))
    return pa.Table.from_pylist(rows, _VOTE_SCHEMA), counts


def unclear_warning(answers: list[Answers], cache_entry: str) -> list[str]:
    """Return one warning, with examples and advice, if over a fifth of the replies gave no verdict; else none."""
    unclear = [reply for answer in answers for reply in answer.unclear]
    total = len(unclear) + sum(len(answer.levels) for answer in answers)
    if 5 * len(unclear) <= total:
        return []
    endings = dict.fromkeys(f"\n  {reply.text[-160:]!r}{' (cut off)' if reply.is_cut else ''}" for reply in unclear)
    advice = "Use a stronger judge.model, or a judge.prompt that asks for no other form of answer."
    if 2 * sum(reply.is_cut for reply in unclear) > len(unclear):
        advice = (
            "Most were cut off or filtered. Give the model a longer context and answer, on a server (judge.url), "
            f"and forget these answers with `ordray cache {cache_entry}`."
        )
    examples = "".join(list(endings)[:_MAX_EXAMPLES])
    return [f"{len(unclear):,} of {total:,} answers do not end in a verdict on a line of its own:{examples}\n{advice}"]
