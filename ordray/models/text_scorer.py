"""From texts to scores in one process. `RewardModel` and the server are both made of this."""

import functools
import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordray.metrics.length import log_ratio
from ordray.models.inference import Frozen
from ordray.models.scoring_model import ScoringModel
from ordray.pairs import cells, markup, messages, turns
from ordray.pairs.messages import Message
from ordray.pairs.schema import Turns
from ordray.tokens.tokenizer import PairTokenizer, Tokenized, Tokens

log = logging.getLogger("ordray")

Text = str | list[Message]

_OPENS_WITH_A_MARK = re.compile(r"(<s>|<bos>)?\s*([<〈][|｜][\w▁]+[|｜][>〉]|\[[A-Z]+_[A-Z_]+\])")
_CHARACTERS_OF_MARKS = 32
"""What the marks around a turn count for."""


class Conversation(NamedTuple):
    prompt: Turns
    responses: list[Turns]

    @classmethod
    def of(cls, tools: object, prompt: Text, *responses: Text) -> "Conversation":
        """A response that is a text stays one turn, whatever it spells: a policy wrote it. Raises `BadRow`."""
        answers = [_read(text, "assistant") for text in responses]
        texts = [cells.text(text) if isinstance(text, str) else "" for text in (prompt, *responses)]
        if templated := markup.untemplated(texts[0], texts[1:]):
            asked, rows = templated[0], zip(responses, templated[1], answers, strict=True)
            answers = [bare if isinstance(text, str) else read for text, bare, read in rows]
        else:
            if _OPENS_WITH_A_MARK.match(texts[0]):
                _warn_of_unknown_marks()
            asked = turns.prompt(prompt) if turns.is_transcript(prompt) else _read(prompt, "user")
        return cls(messages.offer(tools) + asked, answers)

    def clipped(self, most: int) -> "Conversation":
        """With about `most` characters left of the prompt's end, and of each response's beginning."""
        prompt = _leading(self.prompt[::-1], most, lambda text, size: text[-size:])[::-1]
        if len(prompt) < len(self.prompt):  # many templates want a conversation to begin with the user
            prompt = prompt if prompt[0]["role"] == "user" else [messages.turn("user", ""), *prompt]
        return Conversation(prompt, [_leading(side, most, lambda text, size: text[:size]) for side in self.responses])


class TextScorer:
    """One thread at a time may encode, and one score: a pass leaves its state on the model."""

    def __init__(
        self, model: ScoringModel, device: str, standardize: bool = False, gpus: float = 1, precision: str | None = None
    ) -> None:
        source, precision = model.source, precision or ("fp32" if device == "cpu" else "bf16")
        self.model, self.calibration = model, source.metadata.get("calibration", 1.0)
        self._mean, self._spread = model.mean_and_std() if standardize else (0.0, 1.0)
        longest = source.limit(source.metadata.get("max_length", source.longest))
        self.tokenizer = PairTokenizer(source.tokenizer(), source.causal, longest)
        self._frozen = [Frozen(term, model.output, precision, longest, device, gpus) for _, term in model.terms]

    def encode(self, conversations: Sequence[Conversation]) -> list[Tokenized]:
        """Raises `BadRow` for one that the chat template refuses."""
        return self.tokenizer.encode(
            [each.prompt for each in conversations], [each.responses for each in conversations]
        )

    def scores(self, sequences: Sequence[Tokens]) -> np.ndarray:
        starts, lengths = np.array([(start, len(ids)) for ids, start in sequences]).T
        raw = self.model.scores([frozen(sequences) for frozen in self._frozen], starts, lengths)
        return (raw - self._mean) / self._spread

    def preferences(self, conversations: Sequence[Conversation], scores: np.ndarray, calibration: float) -> np.ndarray:
        """The calibrated share for A, from the scores of two responses each."""
        margin = self._spread * (scores[0::2] - scores[1::2])
        lengths = [sum(len(messages.said(item)) for item in side) for each in conversations for side in each.responses]
        margin += self.model.source.metadata.get("length_weight", 0) * log_ratio(*np.reshape(lengths, (-1, 2)).T)
        return expit(calibration * margin)


def _leading(conversation: Turns, most: int, clip: Callable[[str, int], str]) -> Turns:
    """The turns that fit in `most` characters, and a part of the next as plain text."""
    for place, item in enumerate(conversation):
        if (size := len(item["content"]) + len(item.get("more") or "")) > most:
            role = "user" if item["role"] == messages.TOOLS else item["role"]
            return [*conversation[:place], messages.turn(role, clip(messages.said(item), max(most, 1)))]
        most -= size + _CHARACTERS_OF_MARKS
    return conversation


@functools.cache
def _warn_of_unknown_marks() -> None:
    log.warning("A prompt has the marks of a chat template that ordray does not know, and they are scored as text.")


def _read(text: Text, role: str) -> Turns:
    return turns.read(text if isinstance(text, str) else list(text), role)
