"""A causal model in this process as the judge."""

from collections.abc import Sequence

import numpy as np

from ordray.cache.verdicts import VerdictCache
from ordray.config.schema import Judge
from ordray.data.messages import turn
from ordray.data.tokens.tokenizer import Tokens, common_prefix
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply
from ordray.judging.tally import answers_to
from ordray.models.files.source import ModelSource
from ordray.models.generation import generate
from ordray.models.inference import Frozen
from ordray.models.packing.attention import ComputePath

_MAX_NEW_TOKENS = 2048
_MIN_NEW_TOKENS = 16


def ask(model: Frozen, source: ModelSource, settings: Judge, questions: list[Question], cache: VerdictCache) -> None:
    """Cache each question's verdict probabilities, then sample and cache answers where those are off or unusable."""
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
        replies = _sample_replies(model, source, list(lacking.values()), seed=min(lacking))
        cache.add({key: reply.to_json() for key, reply in zip(lacking, replies, strict=True)})


def first_tokens(model: Frozen, source: ModelSource, form: Form, texts: Sequence[str]) -> list[Reply]:
    """Return a reply for each question, with the probability of each verdict as the answer's first token.

    A question that is too long for the model is never truncated: all its probabilities are 0.
    """
    encoder = source.pair_tokenizer(source.longest)
    answers = [[turn("assistant", verdict)] for verdict in form.options]
    spellings = [
        {
            ids[0]
            for text in (verdict, f" {verdict}")
            if len(ids := encoder.tokenizer.encode(text, add_special_tokens=False)) == 1
        }
        for verdict in form.options
    ]
    sequences, cells = [], []
    for row, encoded in enumerate(encoder.encode([[turn("user", text)] for text in texts], [answers] * len(texts))):
        # The verdict is the first token at which the answers differ, after any empty reasoning the template writes.
        start = common_prefix(encoded.sides[0].ids, encoded.sides[1].ids)
        for option, (ids, _) in enumerate(() if encoded.cut else encoded.sides):
            for token in sorted({int(ids[start]), *spellings[option]}):
                sequences.append(Tokens(np.append(ids[:start], token).astype(ids.dtype), start))
                cells.append((row, option))
    probabilities = np.zeros((len(texts), len(answers)))
    if sequences:
        np.add.at(probabilities, tuple(np.transpose(cells)), np.exp(model(sequences).astype(float)))
    distributions = [dict(zip(form.options, row, strict=True)) for row in probabilities.tolist()]
    return [Reply(max(row, key=row.__getitem__), "length", first_token=tuple(row.items())) for row in distributions]


def _sample_replies(model: Frozen, source: ModelSource, texts: list[str], seed: int) -> list[Reply]:
    """Generate one reply to each question. One that leaves no room for an answer gets an empty, cut-off reply."""
    encoder = source.pair_tokenizer(source.longest)
    prompts = [encoder.generation_prompt([turn("user", text)]) for text in texts]
    rows = [row for row, ids in enumerate(prompts) if len(ids) + _MIN_NEW_TOKENS <= source.longest]
    replies = [Reply("", "length")] * len(texts)
    if rows:
        max_new = min(_MAX_NEW_TOKENS, source.longest - max(len(prompts[row]) for row in rows))
        model.scorer.use(ComputePath())  # transformers' own attention, which keeps a cache of keys and values
        answers = generate(model.scorer.model, encoder.tokenizer, [prompts[row] for row in rows], max_new, seed)
        model.scorer.use(model.compute_path)
        for row, answer in zip(rows, answers, strict=True):
            replies[row] = Reply(answer.text, "stop" if answer.is_finished else "length")
    return replies
