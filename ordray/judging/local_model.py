"""A causal model in this process as the judge."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MAX_NEW_TOKENS = 2048
_MIN_NEW_TOKENS = 16


def ask(model: Frozen, source: ModelSource, settings: Judge, questions: list[Question], cache: VerdictCache) -> None:
    """Cache each question's verdict probabilities, then sample and cache answers where those are off or unusable."""
    form = Form.of(settings)
    if settings.probabilities == "auto":
        replies = first_tokens(model, source, form, [question.text for question in questions])
        cache.add({question.key(): reply.to_json() for question, reply in zip(questions, replies, strict=True)})
    lacking = {}  # the text to sample a reply to, by that reply's cache key
    for question in questions:
        for sample in answers_to(question, form, settings, cache).lacking:
            lacking[question.key(sample)] = question.sampled_text
    if lacking:
        replies = _sample_replies(model, source, list(lacking.values()), seed=min(lacking))
        cache.add({key: reply.to_json() for key, reply in zip(lacking, replies, strict=True)})


def first_tokens(model: Frozen, source: ModelSource, form: Form, texts: Sequence[str]) -> list[Reply]:
    """Return a reply to each question in `texts`, with the probability that the answer starts with each verdict.

    The verdicts are `form.options`. A question that is too long for the model is not scored in a truncated form: all
    its probabilities are 0.
    """
    encoder = source.pair_tokenizer(source.longest)
    prompts = [[turn("user", text)] for text in texts]
    answers = [[turn("assistant", verdict)] for verdict in form.options]
    spellings = [_one_token_spellings(encoder.tokenizer, verdict) for verdict in form.options]

    # The model scores one sequence for each question and each token that spells a verdict.
    sequences = []
    cells = []  # the (question, verdict) to which each sequence's probability is added
    for row, encoded in enumerate(encoder.encode(prompts, [answers] * len(texts))):
        if encoded.cut:
            continue
        # The verdict is the first token at which the answers differ, after any empty reasoning the template writes.
        start = common_prefix(encoded.sides[0].ids, encoded.sides[1].ids)
        for option, answer in enumerate(encoded.sides):  # one side for each verdict
            template_spelling = int(answer.ids[start])
            for token in sorted({template_spelling, *spellings[option]}):
                ids = np.append(answer.ids[:start], token).astype(answer.ids.dtype)
                sequences.append(Tokens(ids, start))
                cells.append((row, option))

    probabilities = np.zeros((len(texts), len(answers)))
    if sequences:
        log_probabilities = model(sequences).astype(float)
        rows, options = np.transpose(cells)
        np.add.at(probabilities, (rows, options), np.exp(log_probabilities))
    return [_one_token_reply(list(form.options), row) for row in probabilities.tolist()]


def _one_token_spellings(tokenizer: "PreTrainedTokenizerBase", verdict: str) -> set[int]:
    """Return the tokens that spell the whole verdict, with or without a space before it."""
    encodings = [tokenizer.encode(text, add_special_tokens=False) for text in (verdict, f" {verdict}")]
    return {ids[0] for ids in encodings if len(ids) == 1}


def _one_token_reply(verdicts: list[str], probabilities: list[float]) -> Reply:
    """Return what a server would reply if it were asked for one token and its logprobs."""
    likeliest = verdicts[probabilities.index(max(probabilities))]
    return Reply(likeliest, finish_reason="length", first_token=tuple(zip(verdicts, probabilities, strict=True)))


def _sample_replies(model: Frozen, source: ModelSource, texts: list[str], seed: int) -> list[Reply]:
    """Generate a reply to each question. If a question nearly fills the context, its reply is empty and cut off."""
    encoder = source.pair_tokenizer(source.longest)
    prompts = [encoder.generation_prompt([turn("user", text)]) for text in texts]
    rows = [row for row, ids in enumerate(prompts) if len(ids) + _MIN_NEW_TOKENS <= source.longest]
    replies = [Reply("", finish_reason="length")] * len(texts)
    if not rows:
        return replies
    fitting_prompts = [prompts[row] for row in rows]
    max_new = min(_MAX_NEW_TOKENS, source.longest - max(map(len, fitting_prompts)))
    model.scorer.use(ComputePath())  # transformers' own attention, which keeps a cache of keys and values
    answers = generate(model.scorer.model, encoder.tokenizer, fitting_prompts, max_new, seed)
    model.scorer.use(model.compute_path)
    for row, answer in zip(rows, answers, strict=True):
        replies[row] = Reply(answer.text, finish_reason="stop" if answer.is_finished else "length")
    return replies
