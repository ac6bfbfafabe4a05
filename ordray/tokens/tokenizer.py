"""The one way from text to tokens, for every command."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ordray.pairs.schema import Turns
from ordray.pairs.turns import plain
from ordray.tokens.templates import render

_CHARACTERS_AT_ONCE = 1 << 20  # until they are cut, a text's tokens take some 30 times its size


class Tokens(NamedTuple):
    """A prompt and one response."""

    ids: np.ndarray
    start: int
    """Where the response begins."""


class Tokenized(NamedTuple):
    sides: list[Tokens]
    cut: bool
    """`max_length` removed tokens."""


def common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    size = min(len(first), len(second))
    differs = np.flatnonzero(first[:size] != second[:size])
    return int(differs[0]) if len(differs) else size


@dataclass(frozen=True)
class PairTokenizer:
    """Causal models read their chat template; encoders read the prompt and the response as a pair of texts.

    Responses to one prompt are cut together, so that they keep the same prompt: it loses its beginning, down to half
    of `max_length`, and then the responses lose their ends.
    """

    tokenizer: Any
    causal: bool
    max_length: int

    def encode(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """For each prompt, the tokens of each of its responses."""
        sizes = [
            sum(len(str(turn.get("content"))) for side in sides for turn in (*prompt, *side))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        _, firsts = np.unique(np.cumsum(sizes) // _CHARACTERS_AT_ONCE, return_index=True)
        tokenize = self._chats if self.causal else self._text_pairs
        batches = itertools.pairwise([*firsts, len(sizes)])
        return [row for first, end in batches for row in tokenize(prompts[first:end], responses[first:end])]

    def _chats(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        rendered = []
        for prompt, sides in zip(prompts, responses, strict=True):
            prompt = prompt or [{"role": "user", "content": ""}]
            whole_texts = (render(self.tokenizer, prompt + side, prompt_only=False) for side in sides)
            rendered.append([render(self.tokenizer, prompt, prompt_only=True), *whole_texts])
        texts = list(dict.fromkeys(text for row in rendered for text in row))
        tokens = {text: np.array(ids, np.int32) for text, ids in zip(texts, self._ids(texts), strict=True)}
        encoded = []
        for prompt_text, *side_texts in rendered:
            whole = [tokens[text] for text in side_texts]
            start = min(min(common_prefix(tokens[prompt_text], ids), len(ids) - 1) for ids in whole)
            lead = int(start > 0 and whole[0][0] == self.tokenizer.bos_token_id)
            encoded.append(self._fit(whole, lead, start, 0))
        return encoded

    def _ids(self, texts: list[str]) -> list[list[int]]:
        if not self.tokenizer.is_fast:
            return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        # The same ids, without the cost of tracking each token's place in the text.
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        return [row.ids for row in backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        rows = [
            [(plain(prompt), plain(side)) for side in sides] for prompt, sides in zip(prompts, responses, strict=True)
        ]
        texts = list(dict.fromkeys(text for row in rows for text in row))
        batch = self.tokenizer(*map(list, zip(*texts, strict=True)), return_attention_mask=False, verbose=False)
        place = {text: index for index, text in enumerate(texts)}
        # The special tokens stand in the same places around any two texts, even empty ones.
        frame = self.tokenizer(["a"], ["a"]).sequence_ids(0)
        lead, tail = frame.index(0), frame[::-1].index(1)
        between = frame.count(None) - lead - tail
        encoded = []
        for row in rows:
            start = lead + batch.sequence_ids(place[row[0]]).count(0) + between
            whole = [np.array(batch["input_ids"][place[text]], np.int32) for text in row]
            encoded.append(self._fit(whole, lead, start, tail))
        return encoded

    def _fit(self, whole: list[np.ndarray], lead: int, start: int, tail: int) -> Tokenized:
        """Cut to `max_length`, sparing the first `lead` and the last `tail` tokens."""
        longest = max(map(len, whole))
        if longest <= self.max_length:
            return Tokenized([Tokens(ids, start) for ids in whole], False)
        kept = min(start, max(self.max_length - (longest - start), self.max_length // 2))
        sides = []
        for ids in whole:
            end = min(len(ids) - tail, start + self.max_length - kept - tail)
            parts = ids[:lead], ids[start - kept + lead : end], ids[len(ids) - tail :]
            sides.append(Tokens(np.concatenate(parts), kept))
        return Tokenized(sides, True)
