"""Tokenizing prompts with their responses. Every command gets its tokens from here."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ordray import hashing
from ordray.data.messages import turn
from ordray.data.tokens import templates
from ordray.data.tokens.cutting import Cutter
from ordray.data.tokens.cutting import Tokens as Tokens
from ordray.data.tokens.special_tokens import BREAK, SpecialTokenEscaper
from ordray.data.tokens.templates import chat_of, render
from ordray.data.turns import plain
from ordray.data.types import Turn, Turns
from ordray.errors import BadRow

_CHARACTERS_AT_ONCE = 1 << 20  # while it is tokenized, a text takes some 100 times its size


class Tokenized(NamedTuple):
    """One prompt tokenized with each of its responses, and what that did to the text."""

    sides: list[Tokens]
    """With `in_pieces`, one may be longer than `max_length`, and is then to be read as `PairTokenizer.pieces`."""
    cut: bool
    """True if some side did not fit `max_length`."""
    response_cut: bool = False
    """True if some response did not fit even beside a shortened prompt."""
    lost: bool = False
    """True if the chat template left text out."""
    typed_marks: bool = False
    """True if the text spelled special tokens, which were encoded as plain text."""
    prompt_end: int = 0
    """Hash of the end of a truncated prompt that is kept whatever the responses are; 0 if the prompt is intact."""


class LosesText(BadRow):
    """A conversation of which the chat template leaves something out, so that the model would not see it."""

    def __init__(self, model: str) -> None:
        super().__init__(
            f"the chat template of {model} leaves out its reasoning, tool calls, tools or a turn "
            "(use a model whose template keeps them, or write them into the text)"
        )


def common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    """Return the length of the longest common prefix of two arrays."""
    size = min(len(first), len(second))
    differs = np.flatnonzero(first[:size] != second[:size])
    if len(differs):
        return int(differs[0])
    return size


def _stretches(text: str) -> Iterator[str]:
    """Divide a huge text into stretches to tokenize one by one. Each ends before a space if it has any."""
    begin = 0
    while len(text) - begin > _CHARACTERS_AT_ONCE:
        most = begin + _CHARACTERS_AT_ONCE
        end = text.rfind(" ", begin + 1, most)
        if end < 0:
            end = most
        yield text[begin:end]
        begin = end
    yield text[begin:]


def _characters(turns: Turns) -> int:
    return sum(len(item["content"]) + len(item.get("more") or "") for item in turns)


@dataclass(frozen=True)
class PairTokenizer:
    """Tokenizer for prompts with responses: by chat template for a causal model, as a text pair for an encoder.

    Past `max_length` a prompt loses its beginning, down to half of that. What follows depends on `in_pieces`.
    """

    tokenizer: Any
    causal: bool
    max_length: int
    in_pieces: bool = False
    """If true, a response stays whole, and its tokens do not depend on the prompt's other responses. If false, the
    responses to a prompt keep the same part of it, and then lose their ends."""
    keeps_closing_tokens: bool = True
    """Whether a response that is cut still ends in the tokens with which the chat template closes a turn."""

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

    def pieces(self, side: Tokens) -> list[Tokens]:
        """Return the sequences in which a model reads a side that `encode` gave: itself, unless it is too long."""
        return self._cutter(side).pieces(side)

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
        """Tokenize each prompt with its responses by the chat template of a causal model, and fit them to the limit.

        A special token that is typed in a text, such as `<|im_end|>`, is escaped first so that it stays plain text.
        """
        chats = [
            self._escaper.escape_chat(chat_of(self.tokenizer, prompt, sides))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        # A chat's texts are its generation prompt, and then the whole conversation with each response.
        rendered = [render(self.tokenizer, chat) for chat in chats]
        ids_of_text = self._ids([text for texts in rendered for text in texts])

        encoded = []
        for chat, texts in zip(chats, rendered, strict=True):
            prompt_ids, *sequences = (ids_of_text[text] for text in texts)
            # A response starts where its conversation departs from the generation prompt, and has at least one token.
            sides = [Tokens(ids, min(common_prefix(prompt_ids, ids), len(ids) - 1)) for ids in sequences]
            lost = templates.loses_text(self.tokenizer, chat, texts)
            typed_marks = any(BREAK in text for text in texts)
            encoded.append(self._fitted(sides)._replace(lost=lost, typed_marks=typed_marks))
        return encoded

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """Tokenize prompts with their responses for an encoder, as in `[CLS] prompt [SEP] response [SEP]`.

        A special token that is typed in a text is escaped first so that it stays plain text.
        """
        rows = [  # a prompt's text, and then its responses'
            [self._escaper.escape(plain(turns)) for turns in (prompt, *sides)]
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        ids_of_text = self._ids([text for texts in rows for text in texts])
        before, between, after = self._around_text_pair

        encoded = []
        for texts in rows:
            question, *answers = (ids_of_text[text] for text in texts)
            prompt_ids = np.concatenate([before, question, between])
            sides = [Tokens(np.concatenate([prompt_ids, answer, after]), len(prompt_ids)) for answer in answers]
            encoded.append(self._fitted(sides)._replace(typed_marks=any(BREAK in text for text in texts)))
        return encoded

    @functools.cached_property
    def _around_text_pair(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an encoder's special tokens before a prompt, between it and the response, and after that."""
        sample = self.tokenizer(["a"], ["a"])
        ids = np.array(sample["input_ids"][0], np.int32)
        owner = np.array(sample.sequence_ids(0))  # 0 for a token of the prompt, 1 for the response's, else None
        prompt = np.flatnonzero(owner == 0)
        response = np.flatnonzero(owner == 1)
        return ids[: prompt[0]], ids[prompt[-1] + 1 : response[0]], ids[response[-1] + 1 :]

    def _ids(self, texts: list[str]) -> dict[str, np.ndarray]:
        """Map each text to its token ids, adding no special tokens."""
        ids_of = {}
        usual = []
        for text in dict.fromkeys(texts):
            if len(text) > _CHARACTERS_AT_ONCE or BREAK in text or not self.tokenizer.is_fast:
                ids_of[text] = np.concatenate([self._ids_of_one(stretch) for stretch in _stretches(text)])
            else:
                usual.append(text)
        if usual:
            ids_of |= zip(usual, _encode(self.tokenizer.backend_tokenizer, usual), strict=True)
        return ids_of

    def _ids_of_one(self, text: str) -> np.ndarray:
        """Return the token ids of a text that may have escaped special tokens."""
        if not self.tokenizer.is_fast:  # it cannot drop the escapes itself, so it reads the parts between them
            parts = self.tokenizer(text.split(BREAK), add_special_tokens=False, verbose=False)
            return np.concatenate(parts["input_ids"]).astype(np.int32)
        if BREAK in text:
            return _encode(self._escaper.unescaper, [text])[0]
        return _encode(self.tokenizer.backend_tokenizer, [text])[0]

    def _fitted(self, sides: list[Tokens]) -> Tokenized:
        """Fit one prompt's sequences to `max_length`."""
        if max(len(side.ids) for side in sides) <= self.max_length:
            return Tokenized(sides, cut=False)

        cutter = self._cutter(sides[0])
        if self.in_pieces:
            shortened = [cutter.with_shorter_prompt([side])[0] for side in sides]
            fitted = shortened
        else:
            shortened = cutter.with_shorter_prompt(sides)
            fitted = [cutter.with_shorter_response(side) for side in shortened]
        response_cut = any(len(side.ids) > self.max_length for side in shortened)

        # Different prompts may be cut to the same text. So that callers can tell, hash the end of the prompt that is
        # kept however long the responses are.
        prompt_end = 0
        start = min(side.start for side in sides)
        if min(side.start for side in shortened) < start:
            always_kept = sides[0].ids[start - cutter.least_prompt + cutter.opening : start]
            prompt_end = hashing.key_of(always_kept.tobytes())
        return Tokenized(fitted, cut=True, response_cut=response_cut, prompt_end=prompt_end)

    def _cutter(self, side: Tokens) -> Cutter:
        if not self.causal:
            before, _, after = self._around_text_pair
            return Cutter(self.max_length, opening=len(before), closing=len(after))
        has_bos = side.start > 0 and side.ids[0] == self.tokenizer.bos_token_id
        return Cutter(self.max_length, opening=int(has_bos), closing=self._closing_tokens)

    @functools.cached_property
    def _closing_tokens(self) -> int:
        """Count the tokens that the chat template puts after a response. They leave it room under any limit."""
        if not self.keeps_closing_tokens:
            return 0
        samples = [templates.sample_conversation(self.tokenizer, last_answer) for last_answer in ("a", "b")]
        ids_of = self._ids(samples)
        closing = common_prefix(ids_of[samples[0]][::-1], ids_of[samples[1]][::-1])
        return min(closing, self.max_length // 2 - 1)


def _encode(backend: Any, texts: list[str]) -> list[np.ndarray]:
    """Return the ids that calling a fast tokenizer gives, without the cost of tracking offsets."""
    backend.no_truncation()
    backend.no_padding()
    return [np.array(row.ids, np.int32) for row in backend.encode_batch_fast(texts, add_special_tokens=False)]


class TemplateCheck:
    """A callable that raises `BadRow` for a pair that the chat template refuses, or leaves a part of out."""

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
        is_plain = all(_is_plain_text(item) for side in sides for item in side)
        if is_plain and roles in self._passed:
            return
        chat = self._escaper.escape_chat(chat_of(self._tokenizer, prompt, responses))
        if templates.loses_text(self._tokenizer, chat, render(self._tokenizer, chat)):
            raise LosesText(self._tokenizer.name_or_path)
        if is_plain and not self._can_raise:
            self._passed.add(roles)


def _is_plain_text(item: Turn) -> bool:
    """Return whether a turn has nothing to do with tools or reasoning."""
    return "more" not in item and "tool" not in item["role"] and "think>" not in item["content"]
