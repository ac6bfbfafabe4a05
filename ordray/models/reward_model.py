"""Using a finished model in any Python program, without Ray."""

import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ordray.data.messages import Message
from ordray.errors import BadRow, UserError
from ordray.models.process import unusable_gpu
from ordray.models.scoring_model import find_scoring_model
from ordray.models.text_scorer import Conversation, Text, TextScorer

Tools = Sequence[list[Message] | str | None] | None
"""JSON schemas of the tools on offer, one entry per prompt."""


class _PicklableLock:
    """Holder of a lock. A copied or unpickled model gets a new, unlocked one."""

    def __init__(self) -> None:
        self.mutex = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _PicklableLock, ()


class RewardModel:
    """A thread-safe scorer. Prompts and responses are strings, or lists of `{"role", "content"}` messages."""

    def __init__(
        self, path: str, device: str, trust_remote_code: bool, standardize: bool = False, max_length: int | None = None
    ) -> None:
        model = find_scoring_model(path, "path", trust_remote_code)
        self._scorer = TextScorer(model, device, standardize, max_length=max_length)
        self.calibration = self._scorer.calibration
        self.__name__ = "ordray_reward"  # TRL names its logs after a reward function
        self._lock = _PicklableLock()

    def score(self, prompts: Sequence[Text], responses: Sequence[Text], *, tools: Tools = None) -> list[float]:
        """Return the score of each response to its prompt."""
        _, scores = self._parse_and_score(prompts, [responses], tools)
        return scores.tolist()

    def preference(
        self, prompts: Sequence[Text], responses_a: Sequence[Text], responses_b: Sequence[Text], *, tools: Tools = None
    ) -> list[float]:
        """Return, for each pair, the calibrated share of people expected to prefer A."""
        conversations, scores = self._parse_and_score(prompts, [responses_a, responses_b], tools)
        return self._scorer.preferences(conversations, scores, self.calibration).tolist()

    def best_of(self, prompt: Text, candidates: Sequence[Text], *, tools: list[Message] | None = None) -> Text:
        """Return the candidate with the highest score, the first in a tie. The prompt is computed once for all."""
        if isinstance(candidates, str) or not len(candidates):
            raise ValueError("Give one prompt, and a list of at least one candidate.")
        scores = self.score([prompt] * len(candidates), candidates, tools=[tools] * len(candidates))
        return candidates[int(np.argmax(scores))]

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], *, tools: Tools = None, **_: Any
    ) -> list[float]:
        """Return the same as `score`, with the signature of a reward function for TRL's trainers."""
        return self.score(prompts, completions, tools=tools)

    def _parse_and_score(
        self, prompts: Sequence[Text], sides: list[Sequence[Text]], tools: Tools
    ) -> tuple[list[Conversation], np.ndarray]:
        """Return the parsed conversations and a flat array of scores, ordered by prompt and then by side.

        `sides` holds one list of responses, or two for pairs, each with a response to every prompt.
        """
        if any(isinstance(texts, str) or len(texts) != len(prompts) for texts in (prompts, *sides)):
            raise ValueError("Give a list of prompts, and lists of responses of the same length.")
        # A dict among the entries is a single tool, where a prompt's list of tools belongs.
        if tools is not None and (len(tools) != len(prompts) or any(isinstance(entry, dict) for entry in tools)):
            raise ValueError("Give a list of tools, or None, for each prompt.")
        if not len(prompts):
            return [], np.empty(0)
        if tools is None:
            tools = [None] * len(prompts)
        rows = zip(tools, prompts, *sides, strict=True)
        with self._lock.mutex:
            try:
                conversations = [Conversation.of(*row) for row in rows]
                encoded = self._scorer.encode(conversations)
            except BadRow as error:
                raise UserError(f"A conversation cannot be scored: {error}.") from None
            sequences = [tokens for row in encoded for tokens in row.sides]
            return conversations, self._scorer.scores(sequences)


def load_reward_model(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    trust_remote_code: bool = False,
    standardize: bool = False,
    max_length: int | None = None,
) -> RewardModel:
    """Load a finished run or sweep, its `model` folder, or any sequence classifier with one output.

    With `standardize`, scores have a mean of 0 and a spread of 1 on the run's held-out responses. All of a response
    counts, unless `max_length` cuts a prompt and its response to so many tokens.
    """
    if max_length is not None and max_length < 8:
        raise ValueError("max_length must be at least 8, or None to cut nothing.")
    return RewardModel(os.fspath(path), device or _default_device(), trust_remote_code, standardize, max_length)


def _default_device() -> str:
    """Return the GPU if torch can use one; otherwise the CPU, with a warning if a GPU is there."""
    fault = unusable_gpu()
    if fault:
        logging.getLogger("ordray").warning("%s Going on with the CPU", fault)
    return "cuda" if torch.cuda.is_available() else "cpu"
