"""The one way from text to tokens, for every command."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ordray import hashing
from ordray.pairs.messages import turn
from ordray.pairs.schema import Turns
from ordray.pairs.turns import plain
from ordray.tokens import templates
from ordray.tokens.marks import BREAK, Marks

_CHARACTERS_AT_ONCE = 1 << 20  # until they are cut, a text's tokens take some 30 times its size

Text = TypeVar("Text", str, tuple[str, str])


class Tokens(NamedTuple):
    """A prompt and one response."""

    ids: np.ndarray
    start: int
    """Where the response begins."""


class Tokenized(NamedTuple):
    sides: list[Tokens]
    cut: bool
    """`max_length` removed tokens."""
    lost: bool = False
    """The chat template left text out."""
    typed_marks: bool = False
    """Special tokens were typed in it, and are plain text."""
    prompt_end: int = 0
    """If the prompt was cut, a hash of the end that it keeps beside any responses."""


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
    marks_as_text: bool = True
    """The first release took a special token that was typed in a text for that token."""

    def encode(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        """For each prompt, the tokens of each of its responses."""
        sizes = [
            sum(len(each["content"]) + len(each.get("more") or "") for side in sides for each in (*prompt, *side))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        _, firsts = np.unique(np.cumsum(sizes) // _CHARACTERS_AT_ONCE, return_index=True)
        tokenize = self._chats if self.causal else self._text_pairs
        batches = itertools.pairwise([*firsts, len(sizes)])
        return [row for first, end in batches for row in tokenize(prompts[first:end], responses[first:end])]

    def generation_prompt(self, prompt: Turns) -> list[int]:
        """The tokens from which a causal model writes its answer, uncut."""
        chat = templates.Chat(
            *map(self._as_text, templates.chat_of(self.tokenizer, prompt, [[turn("assistant", "a")]]))
        )
        text = templates.render(self.tokenizer, chat)[0]
        return self._ids([text])[text].tolist()

    @functools.cached_property
    def _marks(self) -> Marks:
        return Marks(self.tokenizer)

    def _as_text(self, value: Any) -> Any:
        return self._marks.broken(value) if self.marks_as_text else value

    def _chats(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        chats = [
            templates.Chat(*map(self._as_text, templates.chat_of(self.tokenizer, prompt, sides)))
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        rendered = [templates.render(self.tokenizer, chat) for chat in chats]
        tokens = self._ids(list(dict.fromkeys(text for row in rendered for text in row)))
        encoded = []
        for chat, row in zip(chats, rendered, strict=True):
            asked, *whole = (tokens[text] for text in row)
            start = min(min(common_prefix(asked, ids), len(ids) - 1) for ids in whole)
            lead = int(start > 0 and whole[0][0] == self.tokenizer.bos_token_id)
            lost, typed = templates.loses_text(chat, row), any(BREAK in text for text in row)
            encoded.append(self._fit(whole, lead, start, 0)._replace(lost=lost, typed_marks=typed))
        return encoded

    def _ids(self, texts: list[str]) -> dict[str, np.ndarray]:
        if self.tokenizer.is_fast:  # the same ids as a call's, without the cost of tracking each token's place
            found = self._encodings(
                texts, lambda backend, some: backend.encode_batch_fast(some, add_special_tokens=False)
            )
            return {text: np.array(row.ids, np.int32) for text, row in found.items()}
        pieces = (self.tokenizer(text.split(BREAK), add_special_tokens=False, verbose=False) for text in texts)
        return {
            text: np.concatenate(row["input_ids"]).astype(np.int32) for text, row in zip(texts, pieces, strict=True)
        }

    def _encodings(self, texts: list[Text], encode: Callable[[Any, list[Text]], list[Any]]) -> dict[Text, Any]:
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        broken = [
            text for text in texts if self.marks_as_text and BREAK in (text if isinstance(text, str) else "".join(text))
        ]
        found = dict(zip(broken, encode(self._marks.joining, broken), strict=True)) if broken else {}
        others = [text for text in texts if text not in found]
        return found | dict(zip(others, encode(backend, others), strict=True))

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Tokenized]:
        rows = [
            [(self._as_text(plain(prompt)), self._as_text(plain(side))) for side in sides]
            for prompt, sides in zip(prompts, responses, strict=True)
        ]
        texts = list(dict.fromkeys(text for row in rows for text in row))
        found = self._encodings(texts, lambda backend, some: backend.encode_batch(some))
        # The special tokens stand in the same places around any two texts, even empty ones.
        frame = self.tokenizer(["a"], ["a"]).sequence_ids(0)
        lead, tail = frame.index(0), frame[::-1].index(1)
        between = frame.count(None) - lead - tail
        encoded = []
        for row in rows:
            start = lead + found[row[0]].sequence_ids.count(0) + between
            whole = [np.array(found[text].ids, np.int32) for text in row]
            typed = any(BREAK in text for pair in row for text in pair)
            encoded.append(self._fit(whole, lead, start, tail)._replace(typed_marks=typed))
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
        least = whole[0][start - self.max_length // 2 + lead : start]
        return Tokenized(sides, True, prompt_end=hashing.key_of(least.tobytes()) if kept < start else 0)
