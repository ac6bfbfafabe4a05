"""Generating responses to prompts with a policy."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
    # Each prompt is encoded with a dummy response, and cut where that starts, so that it reads as in training.
    dummy_response = [turn("assistant", "a")]
    encoded = pair_tokenizer.encode(prompts, [[dummy_response]] * len(prompts))
    sequences = [row.sides[0] for row in encoded]
    prompt_ids = [ids[:start].tolist() for ids, start in sequences]
    return generate(model, pair_tokenizer.tokenizer, prompt_ids, max_new_tokens, seed=None)


@torch.no_grad()
def generate(model: Any, tokenizer: Any, seqs: list[list[int]], max_new_tokens: int, seed: int | None) -> list[Answer]:
    """Continue each list of token ids, in left-padded batches of similar lengths; greedily if `seed` is None."""
    if seed is not None:
        torch.manual_seed(seed)
    end_ids = _end_ids(model, tokenizer)
    pad_id = end_ids[0]
    by_length = sorted(range(len(seqs)), key=lambda row: len(seqs[row]))
    answers = {}
    for begin in range(0, len(seqs), _BATCH_SIZE):
        rows = by_length[begin : begin + _BATCH_SIZE]
        ids, mask = _left_padded([seqs[row] for row in rows], pad_id, model.device)
        generated = model.generate(
            input_ids=ids,
            attention_mask=mask,
            do_sample=seed is not None,
            max_new_tokens=max_new_tokens,
            eos_token_id=end_ids,
            pad_token_id=pad_id,
        )
        continuations = generated[:, ids.shape[1] :].tolist()
        for row, continuation in zip(rows, continuations, strict=True):
            said = list(itertools.takewhile(lambda token: token not in end_ids, continuation))
            text = tokenizer.decode(said).strip()
            answers[row] = Answer(text, tokens=len(said), is_finished=len(said) < len(continuation))
    return [answers[row] for row in range(len(seqs))]


def _end_ids(model: Any, tokenizer: Any) -> list[int]:
    """Return the tokens that end a response, by the tokenizer and by the model's generation config."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return list({tokenizer.eos_token_id, *configured} - {None})


def _left_padded(seqs: list[list[int]], pad_id: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the input ids and attention mask of a batch."""
    width = max(len(seq) for seq in seqs)
    ids = [[pad_id] * (width - len(seq)) + seq for seq in seqs]
    mask = [[0] * (width - len(seq)) + [1] * len(seq) for seq in seqs]
    return torch.tensor(ids, device=device), torch.tensor(mask, device=device)
