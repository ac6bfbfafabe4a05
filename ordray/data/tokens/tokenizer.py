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
from ordray.data.tokens.templates import chat_of, render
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
    if len(differs):
        return int(differs[0])
    return size


def _distinct(rows: list[list[Text]]) -> list[Text]:
    """Return the texts of all rows, each once."""
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def _has_escapes(text: str | tuple[str, str]) -> bool:
    """Return whether a text, or either of a pair of texts, has an escaped special token."""
    if isinstance(text, str):
        return BREAK in text
    return any(BREAK in part for part in text)


def _characters(turns: Turns) -> int:
    return sum(len(item["content"]) + len(item.get("more") or "") for item in turns)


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
            len(sides) * _characters(prompt) + sum(map(_characters, sides))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        batch_of_prompt = np.cumsum(sizes) // _CHARACTERS_AT_ONCE
        _, batch_starts = np.unique(batch_of_prompt, return_index=True)

        encode_batch = self._chats if self.causal else self._text_pairs
        encoded = []
        for begin, end in itertools.pairwise([*batch_starts, len(prompts)]):
            encoded += encode_batch(prompts[begin:end], responses[begin:end])
        return encoded

    def generation_prompt(self, prompt: Turns) -> list[int]:
        """Return the untruncated token ids from which a causal model generates its response.

        The template needs some response to render, and gives the prompt with its generation header first.
        """
        chat = chat_of(self.tokenizer, prompt, responses=[[turn("assistant", "a")]])
        text, _ = render(self.tokenizer, self._escaper.escape_chat(chat))
        return self._ids([text])[text].tolist()

    @functools.cached_property
    def _escaper(self) -> SpecialTokenEscaper:
        return SpecialTokenEscaper(self.tokenizer)

    def _chats(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize each prompt with its responses by the chat template of a causal model, and truncate them.

        A special token that is typed in a text, such as `<|im_end|>`, is escaped first so that it stays plain text.
        """
        chats = [
            self._escaper.escape_chat(chat_of(self.tokenizer, prompt, sides))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        # A chat's texts are its generation prompt, and then the whole conversation with each response.
        rendered = [render(self.tokenizer, chat) for chat in chats]
        # Only a huge text loses its middle, which would be tokenized just to be truncated.
        shortened = [self._chat_without_middles(texts) for texts in rendered]
        ids_of_text = self._ids(_distinct(shortened))

        encoded = []
        for chat, texts, short_texts in zip(chats, rendered, shortened, strict=True):
            prompt_ids, *sequences = (ids_of_text[text] for text in short_texts)
            # The responses start at the first token where any conversation departs from the generation prompt.
            departure = min(common_prefix(prompt_ids, ids) for ids in sequences)
            start = min(departure, min(map(len, sequences)) - 1)  # each response has at least one token
            has_bos = start > 0 and sequences[0][0] == self.tokenizer.bos_token_id
            truncated = self._truncate(sequences, start, lead=int(has_bos), tail=0)  # keeps the BOS token
            encoded.append(
                truncated._replace(
                    cut=truncated.cut or short_texts != texts,
                    lost=templates.loses_text(chat, texts),
                    typed_marks=any(map(_has_escapes, texts)),
                )
            )
        return encoded

    @property
    def _reach(self) -> int:
        """Return the distance in characters from the ends of a prompt or response within which tokens may be kept."""
        return max(_CHARACTERS_PER_TOKEN * self.max_length, _LEAST_REACH)

    def _without_middle(self, text: str) -> str:
        """Remove the middle of a huge prompt or response, whose tokens would take gigabytes only to be cut."""
        if len(text) <= 2 * self._reach:
            return text
        return text[: self._reach] + text[-self._reach :]

    def _chat_without_middles(self, rendered: list[str]) -> list[str]:
        """Shorten the prompt, which the texts that `render` gave begin with, and what follows it in each."""
        if max(map(len, rendered)) <= 2 * self._reach:
            return rendered
        prompt = os.path.commonprefix(rendered)  # noqa: RUF071 (they are texts, not paths)
        return [self._without_middle(prompt) + self._without_middle(text[len(prompt) :]) for text in rendered]

    def _ids(self, texts: list[str]) -> dict[str, np.ndarray]:
        """Map each rendered text to its token ids, adding no special tokens."""
        if self.tokenizer.is_fast:  # same ids as calling the tokenizer, without the cost of tracking offsets
            encodings = self._encodings(
                texts, lambda backend, batch: backend.encode_batch_fast(batch, add_special_tokens=False)
            )
            return {text: np.array(row.ids, np.int32) for text, row in encodings.items()}

        # A slow tokenizer cannot drop the escapes itself, so it reads the pieces between them one by one.
        ids_of = {}
        for text in texts:
            pieces = self.tokenizer(text.split(BREAK), add_special_tokens=False, verbose=False)
            ids_of[text] = np.concatenate(pieces["input_ids"]).astype(np.int32)
        return ids_of

    def _encodings(self, texts: list[Text], encode: Callable[[Any, list[Text]], list[Any]]) -> dict[Text, Any]:
        """Map each text to its result from `encode(backend, texts)`. Escaped texts use the unescaping backend."""
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        escaped = [text for text in texts if _has_escapes(text)]
        by_text: dict[Text, Any] = {}
        if escaped:  # the unescaping backend is built only when it is needed
            by_text = dict(zip(escaped, encode(self._escaper.unescaper, escaped), strict=True))
        others = [text for text in texts if text not in by_text]
        return by_text | dict(zip(others, encode(backend, others), strict=True))

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize prompts with their responses for an encoder, as in `[CLS] prompt [SEP] response [SEP]`.

        A special token that is typed in a text is escaped first so that it stays plain text.
        """
        rows = []  # for each prompt, a (prompt, response) pair of texts for each response
        shortened = []  # the same, but a huge text loses its middle, which would be tokenized just to be truncated
        for prompt, sides in zip(prompts, responses, strict=True):
            question = self._escaper.escape(plain(prompt))
            answers = [self._escaper.escape(plain(side)) for side in sides]
            rows.append([(question, answer) for answer in answers])
            shortened.append([(self._without_middle(question), self._without_middle(answer)) for answer in answers])
        encodings = self._encodings(_distinct(shortened), lambda backend, batch: backend.encode_batch(batch))

        # The special tokens stand in the same places around any two texts, even empty ones.
        # `sequence_ids` has 0 for a token of the prompt, 1 for one of the response, and None for a special one.
        layout = self.tokenizer(["a"], ["a"]).sequence_ids(0)
        lead = layout.index(0)  # special tokens before the prompt
        tail = layout[::-1].index(1)  # and after the response
        between = layout.count(None) - lead - tail

        encoded = []
        for row, short_row in zip(rows, shortened, strict=True):
            prompt_length = encodings[short_row[0]].sequence_ids.count(0)  # the same with every response
            sequences = [np.array(encodings[pair].ids, np.int32) for pair in short_row]
            truncated = self._truncate(sequences, start=lead + prompt_length + between, lead=lead, tail=tail)
            is_cut = truncated.cut or short_row != row
            encoded.append(truncated._replace(cut=is_cut, typed_marks=any(map(_has_escapes, row))))
        return encoded

    def _truncate(self, sequences: list[np.ndarray], start: int, *, lead: int, tail: int) -> Tokenized:
        """Cut one prompt's sequences, whose responses begin at `start`, to `max_length`. All keep the same prompt.

        The first `lead` and the last `tail` tokens are special ones, such as BOS and SEP, and are always kept.
        """
        longest = max(map(len, sequences))
        if longest <= self.max_length:
            return Tokenized([Tokens(ids, start) for ids in sequences], cut=False)

        # The prompt loses its beginning to make room for the longest response, but is not cut below half of the limit.
        half = self.max_length // 2
        longest_response = longest - start
        prompt_room = max(self.max_length - longest_response, half)
        prompt_length = min(start, prompt_room)  # with the `lead` tokens
        begin = start - prompt_length + lead  # the first token that is kept after the `lead` ones
        # The responses then lose their ends.
        response_room = self.max_length - prompt_length - tail
        sides = []
        for ids in sequences:
            tail_start = len(ids) - tail
            end = min(tail_start, start + response_room)
            sides.append(Tokens(np.concatenate([ids[:lead], ids[begin:end], ids[tail_start:]]), prompt_length))

        if prompt_length == start:  # the prompt is whole
            return Tokenized(sides, cut=True)
        # Different prompts may be cut to the same text. So that callers can tell, hash the end of the prompt that is
        # kept however long the responses are.
        always_kept = sequences[0][start - half + lead : start]
        return Tokenized(sides, cut=True, prompt_end=hashing.key_of(always_kept.tobytes()))


class TemplateCheck:
    """A callable that raises `BadRow` for a pair that the chat template refuses."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._escaper = SpecialTokenEscaper(tokenizer)
        self._can_raise = "raise_exception" in str(tokenizer.chat_template)
        self._passed: set[tuple[object, ...]] = set()

    def __call__(self, prompt: Turns, *responses: Turns) -> None:
        # A template without `raise_exception` can fail on the order of roles, or on tools, but not on the text.
        # So one pair of plain turns is rendered for each order of roles.
        sides = (prompt, *responses)
        roles = tuple(tuple(item["role"] for item in side) for side in sides)
        is_plain = not any("more" in item or "tool" in item["role"] for side in sides for item in side)
        if is_plain and roles in self._passed:
            return
        render(self._tokenizer, self._escaper.escape_chat(chat_of(self._tokenizer, prompt, responses)))
        if is_plain and not self._can_raise:
            self._passed.add(roles)
