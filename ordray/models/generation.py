"""Generating responses to prompts with a policy."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ordray import hashing
from ordray.data.messages import turn
from ordray.data.tokens.tokenizer import Tokens
from ordray.data.types import Turns
from ordray.models.files.source import ModelSource
from ordray.models.files.weights import load_frozen

_BATCH_SIZE = 16


class Answer(NamedTuple):
    text: str
    tokens: int
    is_finished: bool
    """True if the model emitted an end-of-sequence token within `max_new_tokens`."""


class Writer:
    """A policy that is loaded to answer prompts."""

    def __init__(self, source: ModelSource, max_length: int, max_new_tokens: int, precision: str, device: str) -> None:
        self._model = load_frozen(source, "logprob", precision, device).model
        self._max_new_tokens = min(max_new_tokens, source.longest // 2)
        self._pair_tokenizer = source.pair_tokenizer(min(max_length, source.longest - self._max_new_tokens))

    def answer(self, prompts: Sequence[Turns]) -> list[Answer]:
        """Generate a response to each prompt, greedily, so that two policies differ only by their weights."""
        tokenizer = self._pair_tokenizer.tokenizer
        return generate(self._model, tokenizer, self._prompt_ids(prompts), self._max_new_tokens, seed=None)

    @torch.no_grad()
    def sample(self, prompts: Sequence[Turns]) -> list[Tokens]:
        """Draw a response to each prompt from the policy's own distribution, seeded by the prompt alone."""
        end_ids = _end_ids(self._model, self._pair_tokenizer.tokenizer)
        device = self._model.device
        samples = []
        for begin in range(0, len(prompts), _BATCH_SIZE):
            batch = self._prompt_ids(prompts[begin : begin + _BATCH_SIZE])
            ids, mask = _left_padded(batch, end_ids[0], device)
            generated = self._model.generate(
                input_ids=ids,
                attention_mask=mask,
                do_sample=False,  # which also turns off the model's own temperature, top-k and top-p
                repetition_penalty=1.0,
                logits_processor=[_GumbelNoise(batch, device)],
                max_new_tokens=self._max_new_tokens,
                eos_token_id=end_ids,
                pad_token_id=end_ids[0],
            )
            for prompt, continuation in zip(batch, generated[:, ids.shape[1] :].tolist(), strict=True):
                with_its_end = continuation[: len(_before_end(continuation, end_ids)) + 1]
                samples.append(Tokens(np.array(prompt + with_its_end), len(prompt)))
        return samples

    @torch.no_grad()
    def log_probabilities(self, tokens: Tokens) -> np.ndarray:
        """Return the log-probability of each token of a response."""
        ids = torch.tensor(tokens.ids, device=self._model.device)
        logits = self._model(input_ids=ids[None]).logits[0, tokens.start - 1 : -1]
        return logits.float().log_softmax(-1).gather(1, ids[tokens.start :, None])[:, 0].cpu().numpy()

    def _prompt_ids(self, prompts: Sequence[Turns]) -> list[list[int]]:
        # Each prompt is encoded with a dummy response, and cut where that starts, so that it reads as in training.
        dummy_response = [turn("assistant", "a")]
        encoded = self._pair_tokenizer.encode(prompts, [[dummy_response]] * len(prompts))
        sequences = [row.sides[0] for row in encoded]
        return [sequence.ids[: sequence.start].tolist() for sequence in sequences]


class _GumbelNoise:
    """A logits processor after which the greedy token is a sample. Each row's noise is its own, in any batch."""

    def __init__(self, prompts: list[list[int]], device: torch.device) -> None:
        self._generators = [torch.Generator(device).manual_seed(hashing.key_of(str(ids))) for ids in prompts]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        waits = [torch.empty_like(scores[0]).exponential_(generator=generator) for generator in self._generators]
        return scores - torch.stack(waits).log()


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
            said = _before_end(continuation, end_ids)
            text = tokenizer.decode(said).strip()
            answers[row] = Answer(text, tokens=len(said), is_finished=len(said) < len(continuation))
    return [answers[row] for row in range(len(seqs))]


def _before_end(continuation: list[int], end_ids: list[int]) -> list[int]:
    return list(itertools.takewhile(lambda token: token not in end_ids, continuation))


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
