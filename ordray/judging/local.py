"""A causal model in this process as the judge."""

from collections.abc import Sequence

import numpy as np

from ordray.cache.verdicts import VerdictCache
from ordray.config.schema import Judge
from ordray.judging.answers import answers_to
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply
from ordray.models.generation import generate
from ordray.models.inference import Frozen
from ordray.models.packing.compute_path import ComputePath
from ordray.models.source import ModelSource
from ordray.pairs.messages import turn
from ordray.tokens.tokenizer import Tokens, common_prefix

_NEW_TOKENS = 2048
_LEAST_NEW_TOKENS = 16


def ask(model: Frozen, source: ModelSource, settings: Judge, questions: list[Question], cache: VerdictCache) -> None:
    """Cache the verdicts' probabilities for each question, and sampled answers where those are of no use."""
    form = Form.of(settings)
    if settings.probabilities == "auto":
        replies = first_tokens(model, source, form, [question.text for question in questions])
        cache.add({question.key(): reply.to_json() for question, reply in zip(questions, replies, strict=True)})
    lacking = {
        question.key(sample): question.sampled_text
        for question in questions
        for sample in answers_to(question, form, settings, cache).lacking
    }
    if lacking:
        replies = _sampled(model, source, list(lacking.values()), seed=min(lacking))
        cache.add({key: reply.to_json() for key, reply in zip(lacking, replies, strict=True)})


def first_tokens(model: Frozen, source: ModelSource, form: Form, texts: Sequence[str]) -> list[Reply]:
    """For each question, the verdicts' probabilities; all 0 for one that is too long for the model. None is cut."""
    reader = source.pair_tokenizer(source.longest)
    answers = [[turn("assistant", verdict)] for verdict in form.options]
    spellings = [
        {
            ids[0]
            for text in (verdict, f" {verdict}")
            if len(ids := reader.tokenizer.encode(text, add_special_tokens=False)) == 1
        }
        for verdict in form.options
    ]
    sequences, owners = [], []
    for row, encoded in enumerate(reader.encode([[turn("user", text)] for text in texts], [answers] * len(texts))):
        # The verdict stands where the answers part, which is after any empty reasoning that the template writes.
        start = common_prefix(encoded.sides[0].ids, encoded.sides[1].ids)
        for option, (ids, _) in enumerate(() if encoded.cut else encoded.sides):
            for token in sorted({int(ids[start]), *spellings[option]}):
                sequences.append(Tokens(np.append(ids[:start], token).astype(ids.dtype), start))
                owners.append((row, option))
    probabilities = np.zeros((len(texts), len(answers)))
    if sequences:
        np.add.at(probabilities, tuple(np.transpose(owners)), np.exp(model(sequences).astype(float)))
    tops = [dict(zip(form.options, row, strict=True)) for row in probabilities.tolist()]
    return [Reply(max(top, key=top.__getitem__), "length", first_token=tuple(top.items())) for top in tops]


def _sampled(model: Frozen, source: ModelSource, texts: list[str], seed: int) -> list[Reply]:
    """A question that leaves no room for an answer gets an empty one that is cut off."""
    reader = source.pair_tokenizer(source.longest)
    asked = [reader.generation_prompt([turn("user", text)]) for text in texts]
    rows = [row for row, ids in enumerate(asked) if len(ids) + _LEAST_NEW_TOKENS <= source.longest]
    replies = [Reply("", "length")] * len(texts)
    if rows:
        room = min(_NEW_TOKENS, source.longest - max(len(asked[row]) for row in rows))
        model.scorer.use(ComputePath())  # transformers' own attention, which keeps a cache of keys and values
        answers = generate(model.scorer.model, reader.tokenizer, [asked[row] for row in rows], room, seed)
        model.scorer.use(model.compute_path)
        for row, answer in zip(rows, answers, strict=True):
            replies[row] = Reply(answer.text, "stop" if answer.is_finished else "length")
    return replies
