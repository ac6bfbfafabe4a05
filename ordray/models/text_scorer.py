"""Scoring texts in one process, for both `RewardModel` and the server."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordray.data import cells, markup, messages, turns
from ordray.data.messages import Message
from ordray.data.tokens.special_tokens import BREAK
from ordray.data.tokens.tokenizer import LosesText, Tokenized, Tokens
from ordray.data.types import Turn, Turns
from ordray.errors import BadRow
from ordray.logs import log
from ordray.metrics.length import log_ratio
from ordray.models.inference import Frozen
from ordray.models.process import emulates_bf16
from ordray.models.scoring_model import ScoringModel

Text = str | list[Message]

_LEADING_SPECIAL_TOKEN = re.compile(r"(<s>|<bos>)?\s*([<〈][|｜][\w▁]+[|｜][>〉]|\[[A-Z]+_[A-Z_]+\])")
_TURN_OVERHEAD = 32
"""Characters charged for the special tokens around each turn when a conversation is clipped."""


class Conversation(NamedTuple):
    prompt: Turns
    responses: list[Turns]

    @classmethod
    def of(cls, tools: object, prompt: Text, *responses: Text) -> "Conversation":
        """Parse a caller's tools, prompt and responses into turns. Raises `BadRow` if they cannot be read.

        The prompt is messages, plain text, a `Human: ... Assistant: ...` transcript, or text that a known chat template
        has rendered. In the last case, the template's tokens are removed, also from responses that are strings.

        A response given as a string stays one turn even if it looks like several, because a policy wrote it.
        """
        answers = [_read(response, "assistant") for response in responses]
        prompt_text = _text_or_empty(prompt)
        templated = markup.parse_templated(prompt_text, [_text_or_empty(response) for response in responses])
        if templated:
            history, bare_answers = templated
            for index, response in enumerate(responses):
                if isinstance(response, str):
                    answers[index] = bare_answers[index]
        else:
            if _LEADING_SPECIAL_TOKEN.match(prompt_text):
                _warn_of_unknown_template()
            history = turns.prompt(prompt) if turns.is_transcript(prompt) else _read(prompt, "user")
        tool_turns = messages.offer(tools)  # one turn that declares the tools, or none
        return cls(tool_turns + history, answers)

    def with_prompt_end(self, most: int) -> "Conversation":
        """Return a copy with about the last `most` characters of the prompt."""
        latest_first = _leading(self.prompt[::-1], most, clip=lambda text, size: text[-size:])
        prompt = latest_first[::-1]
        lost_turns = len(prompt) < len(self.prompt)
        if lost_turns and prompt[0]["role"] != "user":  # many templates want a conversation to begin with the user
            prompt = [messages.turn("user", ""), *prompt]
        return Conversation(prompt, self.responses)

    def with_response_starts(self, most: int) -> "Conversation":
        """Return a copy with about the first `most` characters of each response."""
        responses = [_leading(response, most, clip=lambda text, size: text[:size]) for response in self.responses]
        return Conversation(self.prompt, responses)

    def with_think_tags_as_text(self) -> "Conversation":
        """Return a copy in whose responses no chat template finds a `<think>` or `</think>`."""

        def as_text(item: Turn) -> Turn:
            return item | {"content": item["content"].replace("think>", f"think{BREAK}>")}

        return Conversation(self.prompt, [list(map(as_text, response)) for response in self.responses])


class TextScorer:
    """A loaded scoring model with its tokenizer.

    One thread at a time may encode, and one may score: a forward pass leaves its state on the model.
    """

    def __init__(
        self,
        model: ScoringModel,
        device: str,
        standardize: bool = False,
        gpus: float = 1,
        precision: str | None = None,
        max_length: int | None = None,
    ) -> None:
        """Load the model. It reads all of a response, unless texts are to be cut to `max_length` tokens."""
        source = model.source
        if precision is None:
            precision = "fp32" if device == "cpu" or emulates_bf16() else "bf16"
        self.model = model
        self.calibration = source.metadata.get("calibration", 1.0)
        self._mean = 0.0
        self._spread = 1.0
        if standardize:
            self._mean, self._spread = model.mean_and_std()
        # With a tokenizer of its own, since one cannot be used by two threads at once.
        self.tokenizer = dataclasses.replace(source.pair_tokenizer(max_length), tokenizer=source.tokenizer())
        longest = self.tokenizer.max_length
        self._frozen = [Frozen(term, model.output, precision, longest, device, gpus) for _, term in model.terms]

    def encode(self, conversations: Sequence[Conversation]) -> list[Tokenized]:
        """Tokenize the conversations. Raises `BadRow` for one of which the model cannot read all."""
        encoded = self.tokenizer.encode(
            [chat.prompt for chat in conversations], [chat.responses for chat in conversations]
        )
        return [self._whole(chat, row) for chat, row in zip(conversations, encoded, strict=True)]

    def _whole(self, chat: Conversation, encoded: Tokenized) -> Tokenized:
        """Return a conversation's tokens once it is sure that they hide nothing from the model."""
        source = self.model.source
        if encoded.lost:  # some templates drop what stands before a think tag, which a policy may write anywhere
            chat = chat.with_think_tags_as_text()
            (encoded,) = self.tokenizer.encode([chat.prompt], [chat.responses])
        if encoded.lost:
            raise LosesText(source.name)
        if encoded.response_cut and self.tokenizer.in_pieces and self.model.output == "logprob":
            raise BadRow(
                f"{source.name} is a policy, and cannot score a response that does not fit its {source.longest:,} "
                "positions (a max_length would cut it)"
            )
        return encoded

    def scores(self, sides: Sequence[Tokens]) -> np.ndarray:
        """Return the score of each side that `encode` gave. One that is read in pieces gets the lowest of theirs."""
        pieces_by_side = [self.tokenizer.pieces(side) for side in sides]
        pieces = [piece for own in pieces_by_side for piece in own]
        starts = np.array([start for _, start in pieces])
        lengths = np.array([len(ids) for ids, _ in pieces])
        piece_scores = self.model.scores([frozen(pieces) for frozen in self._frozen], starts, lengths)
        first_pieces = np.cumsum([0, *map(len, pieces_by_side[:-1])])
        lowest = np.minimum.reduceat(piece_scores, first_pieces)
        return (lowest - self._mean) / self._spread

    def preferences(self, conversations: Sequence[Conversation], scores: np.ndarray, calibration: float) -> np.ndarray:
        """Return the calibrated share for A of each pair, from scores that alternate between A and B."""
        margin = self._spread * (scores[0::2] - scores[1::2])
        length_a = np.array([_characters(chat.responses[0]) for chat in conversations])
        length_b = np.array([_characters(chat.responses[1]) for chat in conversations])
        margin += self.model.source.metadata.get("length_weight", 0) * log_ratio(length_a, length_b)
        return expit(calibration * margin)


def _characters(response: Turns) -> int:
    return sum(len(messages.said(item)) for item in response)


def _leading(conversation: Turns, limit: int, clip: Callable[[str, int], str]) -> Turns:
    """Return the leading turns that fit in `limit` characters, and a clipped part of the next as plain text."""
    for index, item in enumerate(conversation):
        size = len(item["content"]) + len(item.get("more") or "")
        if size > limit:
            role = "user" if item["role"] == messages.TOOLS else item["role"]
            part = clip(messages.said(item), max(limit, 1))
            return [*conversation[:index], messages.turn(role, part)]
        limit -= size + _TURN_OVERHEAD
    return conversation


@functools.cache
def _warn_of_unknown_template() -> None:
    log.warning("A prompt has special tokens of a chat template that ordray does not know. They are scored as text.")


def _read(text: Text, role: str) -> Turns:
    if isinstance(text, str):
        return turns.read(text, role)
    return turns.read(list(text), role)


def _text_or_empty(text: Text) -> str:
    """Return a string as it is read, and nothing for a list of messages, which has no template to undo."""
    return cells.text(text) if isinstance(text, str) else ""
