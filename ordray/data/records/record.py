"""A record: what one row says of one pair. Also the hashes by which two records are known to be of the same pair."""

import math
from typing import NamedTuple

from ordray import hashing
from ordray.data.messages import said
from ordray.data.schema.layouts.layout import Judgement
from ordray.data.types import Texts, Turns


class Listing(NamedTuple):
    """One row's description of a pair, apart from its label and votes."""

    id: str
    texts: Texts | None
    group: str = ""
    subset: str = ""
    split: int = 0
    score_a: float = math.nan
    score_b: float = math.nan
    weight: float = 1.0
    model_a: str = ""
    model_b: str = ""
    row_key: int = 0
    """A hash that all the pairs of a row share, if it lists several. It is their group unless the file gives one."""
    source_weight: float = 1.0
    by_rule: bool = False
    worth: tuple[float, float] = (math.nan, math.nan)
    """If the pair is from a ranking, A's and B's ratings, or their ranks scaled from 0 (last) to 1 (first)."""
    is_rated: bool = False

    @property
    def lengths(self) -> list[int]:
        """The character counts of the prompt, response A and response B."""
        return [sum(map(len, map(said, turns))) for turns in self.texts or ([], [], [])]


class Identity(NamedTuple):
    content: int
    """A hash of the texts that does not depend on their sides."""
    prompt: int
    """A hash of the prompt."""
    flipped: bool
    """True if response A sorts after response B."""
    sides: tuple[int, int] = (0, 0)
    """A hash of the prompt with response A, and one of it with B."""


def identify(texts: Texts) -> Identity:
    """Hash a pair's texts with the responses in sorted order, so that swapping A and B gives the same hashes."""
    prompt, a, b = map(_serialised, texts)
    prompt_key = hashing.key_of(prompt)
    flipped = a > b
    low, high = (b, a) if flipped else (a, b)
    content = hashing.key_of(f"{prompt_key}\0{len(low)}\0{low}{high}")
    return Identity(content, prompt_key, flipped, sides=(hashing.key_of(prompt + a), hashing.key_of(prompt + b)))


def _serialised(turns: Turns) -> str:
    """Serialise turns into one NUL-separated string, for hashing and sorting."""
    return "".join([f"{turn['role']}\0{turn['content']}\0{turn.get('more', '')}\0" for turn in turns])


class Record(NamedTuple):
    """A pair as one row lists it, with the row's label, votes and gold label. In a file of votes it has no texts."""

    listing: Listing
    judgement: Judgement
    gold: float | None


def first_label(judgement: Judgement) -> float | None:
    """Return the row's own label, else its first vote that has a value, else None."""
    label, votes = judgement
    if label is not None:
        return label
    return next((value for _, value in votes if value is not None), None)
