"""The one way from text to tokens, for every stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ordray.errors import UserError
from ordray.pairs.schema import Turns
from ordray.pairs.turns import plain

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% else %}{{ eos_token or '' }}{% endif %}"
)
# Llama 3's templates print today's date unless they are given one, and cached tokens must not depend on the day.
_FIXED_DAY = "26 Jul 2024"


class Tokens(NamedTuple):
    """A prompt and one response."""

    ids: np.ndarray
    start: int
    """Where the response begins."""


class Encoded(NamedTuple):
    sides: list[Tokens]
    cut: bool
    """`max_length` removed tokens."""


def ensure_chat_template(tokenizer: Any) -> None:
    """Give a tokenizer without a chat template the plain one. An export keeps it, so others get the same tokens."""
    if not tokenizer.chat_template:
        adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        tokenizer.chat_template = ("{{ bos_token }}" if adds_bos else "") + _PLAIN_TEMPLATE


def common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    size = min(len(first), len(second))
    differs = np.flatnonzero(first[:size] != second[:size])
    return int(differs[0]) if len(differs) else size


@dataclass(frozen=True)
class Encoder:
    """Causal models read their chat template; encoders read the prompt and the response as a pair of texts.

    Responses to one prompt are cut together, so that they keep the same prompt: it loses its beginning, down to half
    of `max_length`, and then the responses lose their ends.
    """

    tokenizer: Any
    causal: bool
    max_length: int

    def encode(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Encoded]:
        """For each prompt, the tokens of each of its responses."""
        return (self._chats if self.causal else self._text_pairs)(prompts, responses)

    def _chats(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Encoded]:
        rendered = []
        for prompt, sides in zip(prompts, responses, strict=True):
            prompt = prompt or [{"role": "user", "content": ""}]
            rendered.append([self._render(prompt, True), *(self._render(prompt + side, False) for side in sides)])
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

    def _render(self, turns: Turns, prompt_only: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=prompt_only, date_string=_FIXED_DAY
            )
        except jinja2.TemplateError as error:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} refuses the conversation that begins "
                f"{turns[0]['content'][:60]!r}: {error}. Mend that row's turns, or use another model."
            ) from None

    def _text_pairs(self, prompts: Sequence[Turns], responses: Sequence[Sequence[Turns]]) -> list[Encoded]:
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

    def _fit(self, whole: list[np.ndarray], lead: int, start: int, tail: int) -> Encoded:
        """Cut to `max_length`, sparing the first `lead` and the last `tail` tokens."""
        longest = max(map(len, whole))
        if longest <= self.max_length:
            return Encoded([Tokens(ids, start) for ids in whole], False)
        kept = min(start, max(self.max_length - (longest - start), self.max_length // 2))
        sides = []
        for ids in whole:
            end = min(len(ids) - tail, start + self.max_length - kept - tail)
            parts = ids[:lead], ids[start - kept + lead : end], ids[len(ids) - tail :]
            sides.append(Tokens(np.concatenate(parts), kept))
        return Encoded(sides, True)
