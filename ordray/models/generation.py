"""A policy's own answers to prompts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ordray.models.loading import load_frozen
from ordray.models.source import ModelSource
from ordray.pairs.messages import turn
from ordray.pairs.schema import Turns

_AT_ONCE = 16


class Answer(NamedTuple):
    text: str
    tokens: int
    is_finished: bool
    """It ended before the limit."""


def answer(
    source: ModelSource, prompts: Sequence[Turns], max_length: int, max_new_tokens: int, precision: str, device: str
) -> list[Answer]:
    """Decoding is greedy, so that two policies differ by their weights and not by luck."""
    model = load_frozen(source, "logprob", precision, device).model
    max_new_tokens = min(max_new_tokens, source.longest // 2)
    reader = source.pair_tokenizer(min(max_length, source.longest - max_new_tokens))
    encoded = reader.encode(prompts, [[[turn("assistant", "a")]]] * len(prompts))
    asked = [ids[:start].tolist() for ids, start in (each.sides[0] for each in encoded)]
    return generate(model, reader.tokenizer, asked, max_new_tokens, seed=None)


@torch.no_grad()
def generate(model: Any, tokenizer: Any, asked: list[list[int]], max_new_tokens: int, seed: int | None) -> list[Answer]:
    """Continue each list of token ids, in left-padded batches of similar lengths. With no `seed` it is greedy."""
    if do_sample := seed is not None:
        torch.manual_seed(seed)
    stated = model.generation_config.eos_token_id
    ends = list({tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])} - {None})
    options = {"do_sample": do_sample, "max_new_tokens": max_new_tokens, "eos_token_id": ends, "pad_token_id": ends[0]}
    answers = {}
    for rows in torch.tensor(list(map(len, asked))).argsort(stable=True).split(_AT_ONCE):
        width = len(asked[rows[-1]])
        ids = torch.tensor([[ends[0]] * (width - len(asked[row])) + asked[row] for row in rows], device=model.device)
        mask = torch.tensor([[0] * (width - len(asked[row])) + [1] * len(asked[row]) for row in rows]).to(ids)
        made = model.generate(input_ids=ids, attention_mask=mask, **options)[:, width:]
        for row, new in zip(rows.tolist(), made.tolist(), strict=True):
            size = next((place for place, token in enumerate(new) if token in ends), len(new))
            answers[row] = Answer(tokenizer.decode(new[:size]).strip(), size, size < len(new))
    return [answers[row] for row in range(len(asked))]
