"""Scoring texts in one process, for both `RewardModel` and the server."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordray.data import cells, markup, messages, turns
from ordray.data.messages import Message
from ordray.data.tokens.tokenizer import PairTokenizer, Tokenized, Tokens
from ordray.data.types import Turns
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

    def clipped(self, most: int) -> "Conversation":
        """Return a copy with about `most` characters of the prompt's end and of each response's beginning."""
        latest_first = _leading(self.prompt[::-1], most, clip=lambda text, size: text[-size:])
        prompt = latest_first[::-1]
        lost_turns = len(prompt) < len(self.prompt)
        if lost_turns and prompt[0]["role"] != "user":  # many templates want a conversation to begin with the user
            prompt = [messages.turn("user", ""), *prompt]
        responses = [_leading(response, most, clip=lambda text, size: text[:size]) for response in self.responses]
        return Conversation(prompt, responses)


class TextScorer:
    """A loaded scoring model with its tokenizer.

    One thread at a time may encode, and one may score: a forward pass leaves its state on the model.
    """

    def __init__(
        self, model: ScoringModel, device: str, standardize: bool = False, gpus: float = 1, precision: str | None = None
    ) -> None:
        source = model.source
        if precision is None:
            precision = "fp32" if device == "cpu" or emulates_bf16() else "bf16"
        self.model = model
        self.calibration = source.metadata.get("calibration", 1.0)
        self._mean = 0.0
        self._spread = 1.0
        if standardize:
            self._mean, self._spread = model.mean_and_std()
        longest = source.limit(source.metadata.get("max_length", source.longest))
        self.tokenizer = PairTokenizer(source.tokenizer(), source.causal, longest)
        self._frozen = [Frozen(term, model.output, precision, longest, device, gpus) for _, term in model.terms]

    def encode(self, conversations: Sequence[Conversation]) -> list[Tokenized]:
        """Tokenize the conversations. Raises `BadRow` for one that the chat template refuses."""
        return self.tokenizer.encode(
            [chat.prompt for chat in conversations], [chat.responses for chat in conversations]
        )

    def scores(self, sequences: Sequence[Tokens]) -> np.ndarray:
        starts = np.array([start for _, start in sequences])
        lengths = np.array([len(ids) for ids, _ in sequences])
        raw = self.model.scores([frozen(sequences) for frozen in self._frozen], starts, lengths)
        return (raw - self._mean) / self._spread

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
