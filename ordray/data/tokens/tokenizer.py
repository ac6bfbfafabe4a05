"""Tokenizing and truncating prompts with their responses. Every command gets its tokens from here."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ordray import hashing
from ordray.data.messages import turn
from ordray.data.tokens import templates
from ordray.data.tokens.special_tokens import BREAK, SpecialTokenEscaper
from ordray.data.tokens.templates import Chat, chat_of, render
from ordray.data.turns import plain
from ordray.data.types import Turns

_CHARACTERS_AT_ONCE = 1 << 20  # until they are cut, a text's tokens take some 30 times its size
_CHARACTERS_PER_TOKEN = 64  # far more than any vocabulary averages
_LEAST_REACH = 1 << 18

Text = TypeVar("Text", str, tuple[str, str])


class Tokens(NamedTuple):
    """Token ids of a prompt followed by one response."""

    ids: np.ndarray
    start: int
    """Position of the response's first token."""


class Tokenized(NamedTuple):
    """One prompt tokenized with each of its responses, and what that did to the text."""

    sides: list[Tokens]
    cut: bool
    """True if tokens were removed to fit `max_length`."""
    lost: bool = False
    """True if the chat template left text out."""
    typed_marks: bool = False
    """True if the text spelled special tokens, which were encoded as plain text."""
    prompt_end: int = 0
    """Hash of the end of a truncated prompt that is kept whatever the responses are; 0 if the prompt is intact."""


def common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    """Return the length of the longest common prefix of two arrays."""
    size = min(len(first), len(second))
    differs = np.flatnonzero(first[:size] != second[:size])
    return int(differs[0]) if len(differs) else size


@dataclass(frozen=True)
class PairTokenizer:
    """Tokenizer for prompts with responses: by chat template for a causal model, as a text pair for an encoder.

    Responses to one prompt are truncated together, so that they keep the same prompt: it loses its beginning, down to
    half of `max_length`, and then the responses lose their ends.
    """

    tokenizer: Any
    causal: bool
    max_length: int

    def encode(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize each prompt with each of its responses, and return one `Tokenized` per prompt."""
        sizes = [
            sum(len(item["content"]) + len(item.get("more") or "") for side in sides for item in (*prompt, *side))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        _, firsts = np.unique(np.cumsum(sizes) // _CHARACTERS_AT_ONCE, return_index=True)
        tokenize = self._chats if self.causal else self._text_pairs
        batches = itertools.pairwise([*firsts, len(sizes)])
        return [row for first, end in batches for row in tokenize(prompts[first:end], responses[first:end])]

    def generation_prompt(self, prompt: Turns) -> list[int]:
        """Return the untruncated token ids from which a causal model generates its response.

        The template needs some response to render, and gives the prompt with its generation header first.
        """
        chat = Chat(*map(self._escaper.escape, chat_of(self.tokenizer, prompt, [[turn("assistant", "a")]])))
        text = render(self.tokenizer, chat)[0]
        return self._ids([text])[text].tolist()

    @functools.cached_property
    def _escaper(self) -> SpecialTokenEscaper:
        return SpecialTokenEscaper(self.tokenizer)

    def _chats(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize for a causal model. A response starts where the tokens depart from the generation prompt."""
        chats = [
            Chat(*map(self._escaper.escape, chat_of(self.tokenizer, prompt, sides)))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        rendered = [render(self.tokenizer, chat) for chat in chats]
        shortened = list(map(self._shortened_chat, rendered))
        tokens = self._ids(list(dict.fromkeys(text for row in shortened for text in row)))
        encoded = []
        for chat, row, short in zip(chats, rendered, shortened, strict=True):
            prompt_ids, *whole = (tokens[text] for text in short)
            start = min(min(common_prefix(prompt_ids, ids), len(ids) - 1) for ids in whole)
            lead = int(start > 0 and whole[0][0] == self.tokenizer.bos_token_id)
            lost = templates.loses_text(chat, row)
            typed = any(BREAK in text for text in row)
            pair = self._truncate(whole, lead, start, 0)
            encoded.append(pair._replace(cut=pair.cut or short != row, lost=lost, typed_marks=typed))
        return encoded

    @property
    def _reach(self) -> int:
        """Return the distance in characters from the ends of a prompt or response within which tokens may be kept."""
        return max(_CHARACTERS_PER_TOKEN * self.max_length, _LEAST_REACH)

    def _shortened(self, text: str) -> str:
        """Remove the middle of a huge prompt or response, whose tokens would take gigabytes only to be cut."""
        if len(text) <= 2 * self._reach:
            return text
        return text[: self._reach] + text[-self._reach :]

    def _shortened_chat(self, rendered: list[str]) -> list[str]:
        """Shorten the prompt, which the texts that `render` gave begin with, and what follows it in each."""
        if max(map(len, rendered)) <= 2 * self._reach:
            return rendered
        prompt = os.path.commonprefix(rendered)  # noqa: RUF071 (they are texts, not paths)
        return [self._shortened(prompt) + self._shortened(text[len(prompt) :]) for text in rendered]

    def _ids(self, texts: list[str]) -> dict[str, np.ndarray]:
        """Map each rendered text to its token ids, adding no special tokens."""
        if self.tokenizer.is_fast:  # same ids as calling the tokenizer, without the cost of tracking offsets
            encodings = self._encodings(
                texts, lambda backend, batch: backend.encode_batch_fast(batch, add_special_tokens=False)
            )
            return {text: np.array(row.ids, np.int32) for text, row in encodings.items()}
        pieces = (self.tokenizer(text.split(BREAK), add_special_tokens=False, verbose=False) for text in texts)
        return {
            text: np.concatenate(row["input_ids"]).astype(np.int32) for text, row in zip(texts, pieces, strict=True)
        }

    def _encodings(self, texts: list[Text], encode: Callable[[Any, list[Text]], list[Any]]) -> dict[Text, Any]:
        """Map each text to its result from `encode(backend, texts)`. Escaped texts use the unescaping backend."""
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        escaped = [text for text in texts if BREAK in (text if isinstance(text, str) else "".join(text))]
        by_text = dict(zip(escaped, encode(self._escaper.unescaper, escaped), strict=True)) if escaped else {}
        others = [text for text in texts if text not in by_text]
        return by_text | dict(zip(others, encode(backend, others), strict=True))

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize for an encoder, which reads the prompt and the response as a pair of plain texts."""
        rows = [
            [(self._escaper.escape(plain(prompt)), self._escaper.escape(plain(side))) for side in sides]
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        shortened = [[(self._shortened(prompt), self._shortened(side)) for prompt, side in row] for row in rows]
        texts = list(dict.fromkeys(text for row in shortened for text in row))
        encodings = self._encodings(texts, lambda backend, batch: backend.encode_batch(batch))
        # The special tokens stand in the same places around any two texts, even empty ones.
        layout = self.tokenizer(["a"], ["a"]).sequence_ids(0)
        lead, tail = layout.index(0), layout[::-1].index(1)
        between = layout.count(None) - lead - tail
        encoded = []
        for row, short in zip(rows, shortened, strict=True):
            start = lead + encodings[short[0]].sequence_ids.count(0) + between
            whole = [np.array(encodings[text].ids, np.int32) for text in short]
            typed = any(BREAK in text for sides in row for text in sides)
            pair = self._truncate(whole, lead, start, tail)
            encoded.append(pair._replace(cut=pair.cut or short != row, typed_marks=typed))
        return encoded

    def _truncate(self, whole: list[np.ndarray], lead: int, start: int, tail: int) -> Tokenized:
        """Truncate sequences whose responses begin at `start`, sparing the first `lead` and last `tail` tokens."""
        longest = max(map(len, whole))
        if longest <= self.max_length:
            return Tokenized([Tokens(ids, start) for ids in whole], False)
        kept = min(start, max(self.max_length - (longest - start), self.max_length // 2))
        sides = []
        for ids in whole:
            end = min(len(ids) - tail, start + self.max_length - kept - tail)
            parts = ids[:lead], ids[start - kept + lead : end], ids[len(ids) - tail :]
            sides.append(Tokens(np.concatenate(parts), kept))
        prompt_end = whole[0][start - self.max_length // 2 + lead : start]
        return Tokenized(sides, True, prompt_end=hashing.key_of(prompt_end.tobytes()) if kept < start else 0)


class TemplateCheck:
    """A callable that raises `BadRow` for a pair that the chat template refuses."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._escaper = tokenizer, SpecialTokenEscaper(tokenizer)
        self._can_raise = "raise_exception" in str(tokenizer.chat_template)
        self._passed: set[tuple[object, ...]] = set()

    def __call__(self, prompt: Turns, *responses: Turns) -> None:
        # A template without `raise_exception` can fail on the order of roles, or on tools, but not on the text.
        roles = tuple(tuple(item["role"] for item in side) for side in (prompt, *responses))
        is_plain = not any("more" in item or "tool" in item["role"] for side in (prompt, *responses) for item in side)
        if not (is_plain and roles in self._passed):
            render(self._tokenizer, Chat(*map(self._escaper.escape, chat_of(self._tokenizer, prompt, responses))))
        if is_plain and not self._can_raise:
            self._passed.add(roles)
