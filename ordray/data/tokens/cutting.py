"""Fitting token sequences to a length: a prompt loses its beginning, and a response its end or becomes pieces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LEAST_TRAINING_LIMIT = 1024
HELD_IN_TRAINING = 0.99
"""The share of texts that training reads whole, unless `data.max_length` is set."""


class Tokens(NamedTuple):
    """Token ids of a prompt followed by one response."""

    ids: np.ndarray
    start: int
    """Position of the response's first token."""


@dataclass(frozen=True)
class Cutter:
    """Cuts sequences to `limit` tokens. It keeps their `opening` tokens, such as BOS, and their `closing` ones."""

    limit: int
    opening: int
    closing: int

    @property
    def least_prompt(self) -> int:
        """Return the length below which no prompt is cut."""
        return self.limit // 2

    def with_shorter_prompt(self, sides: list[Tokens]) -> list[Tokens]:
        """Cut the beginning off the prompt that the sequences share, to make room for their longest response."""
        prompt = min(side.start for side in sides)
        excess = max(len(side.ids) for side in sides) - self.limit
        removed = min(excess, prompt - self.least_prompt)
        if removed <= 0:
            return sides
        gap = slice(self.opening, self.opening + removed)
        return [Tokens(np.delete(ids, gap), start - removed) for ids, start in sides]

    def with_shorter_response(self, side: Tokens) -> Tokens:
        """Cut the end off a response that does not fit."""
        ids, start = side
        if len(ids) <= self.limit:
            return side
        gap = slice(self.limit - self.closing, len(ids) - self.closing)
        return Tokens(np.delete(ids, gap), min(start, self.limit - 1))

    def pieces(self, side: Tokens) -> list[Tokens]:
        """Divide a response that does not fit into pieces of full length, each with the prompt and closing tokens.

        The prompt must be short already. The last piece overlaps the one before it.
        """
        ids, start = side
        if len(ids) <= self.limit:
            return [side]
        prompt, response, closing = np.split(ids, [start, len(ids) - self.closing])
        room = self.limit - start - self.closing
        last = len(response) - room
        begins = [*range(0, last, room), last]
        return [Tokens(np.concatenate([prompt, response[begin : begin + room], closing]), start) for begin in begins]


def training_limit(lengths: np.ndarray) -> int:
    """Return the limit that holds nearly all texts of these lengths. The few longest would decide a step's memory."""
    return max(int(np.quantile(lengths, HELD_IN_TRAINING, method="higher")), LEAST_TRAINING_LIMIT)
