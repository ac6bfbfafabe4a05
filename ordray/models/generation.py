"""Generating responses to prompts with a policy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ordray.data.messages import turn
from ordray.data.types import Turns
from ordray.models.files.source import ModelSource
from ordray.models.files.weights import load_frozen

_BATCH_SIZE = 16


class Answer(NamedTuple):
    text: str
    tokens: int
    is_finished: bool
    """True if the model emitted an end-of-sequence token within `max_new_tokens`."""


def answer(
    source: ModelSource, prompts: Sequence[Turns], max_length: int, max_new_tokens: int, precision: str, device: str
) -> list[Answer]:
    """Load a policy and generate a response to each prompt, greedily, so that two policies differ only by weights."""
    model = load_frozen(source, "logprob", precision, device).model
    max_new_tokens = min(max_new_tokens, source.longest // 2)
    pair_tokenizer = source.pair_tokenizer(min(max_length, source.longest - max_new_tokens))
    encoded = pair_tokenizer.encode(prompts, [[[turn("assistant", "a")]]] * len(prompts))
    prompt_ids = [ids[:start].tolist() for ids, start in (row.sides[0] for row in encoded)]
    return generate(model, pair_tokenizer.tokenizer, prompt_ids, max_new_tokens, seed=None)


@torch.no_grad()
def generate(model: Any, tokenizer: Any, seqs: list[list[int]], max_new_tokens: int, seed: int | None) -> list[Answer]:
    """Continue each list of token ids, in left-padded batches of similar lengths; greedily if `seed` is None."""
    if do_sample := seed is not None:
        torch.manual_seed(seed)
    eos = model.generation_config.eos_token_id
    ends = list({tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])} - {None})
    options = {"do_sample": do_sample, "max_new_tokens": max_new_tokens, "eos_token_id": ends, "pad_token_id": ends[0]}
    answers = {}
    for rows in torch.tensor(list(map(len, seqs))).argsort(stable=True).split(_BATCH_SIZE):
        width = len(seqs[rows[-1]])
        ids = torch.tensor([[ends[0]] * (width - len(seqs[row])) + seqs[row] for row in rows], device=model.device)
        mask = torch.tensor([[0] * (width - len(seqs[row])) + [1] * len(seqs[row]) for row in rows]).to(ids)
        generated = model.generate(input_ids=ids, attention_mask=mask, **options)[:, width:]
        for row, new in zip(rows.tolist(), generated.tolist(), strict=True):
            size = next((index for index, token in enumerate(new) if token in ends), len(new))
            answers[row] = Answer(tokenizer.decode(new[:size]).strip(), size, size < len(new))
    return [answers[row] for row in range(len(seqs))]
