"""What is known of the pairs, apart from their texts."""

from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

Turn = dict[str, str]
"""A `role` and a `content`; and `more`, the JSON of the message's other keys, if it has tool calls or reasoning."""
Turns = list[Turn]
Texts = tuple[Turns, Turns, Turns]
"""A prompt, and the responses A and B."""

TURNS = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string()), ("more", pa.string())]))
TEXTS = pa.schema([("id", pa.string()), ("prompt", TURNS), ("response_a", TURNS), ("response_b", TURNS)])
"""A prompt is the turns that both sides share. A response is the rest of its side: usually one assistant turn."""

TEXT_RULES = 3
"""The version of the rules by which texts are read. An output folder keeps the one that it began with."""

SPLITS = ("train", "validation", "test")


def split_named(name: str) -> int:
    name = name.lower()
    return SPLITS.index(
        "test" if name.startswith("test") else "validation" if name.startswith(("val", "dev", "eval")) else "train"
    )


@dataclass(frozen=True)
class Votes:
    """Judgements of pairs, in arrays with an entry for each vote."""

    pair: np.ndarray
    """Index of the pair."""
    value: np.ndarray
    """In [0, 1]; 1 says that the pair's A is better, whichever side the rater saw it on."""
    rater: np.ndarray
    """Index into `raters`, or -1 where the file names no rater."""
    swapped: np.ndarray
    """The rater saw the pair's B as A."""
    raters: tuple[str, ...] = ()
    """Rater ids, sorted."""
    models: frozenset[str] = frozenset()
    """The raters that are models, not people."""
    scales: dict[str, list[float]] = field(default_factory=dict)
    """The levels that `ordray judge` asked a model for."""

    def __len__(self) -> int:
        return len(self.pair)

    def where(self, keep: np.ndarray) -> "Votes":
        return replace(self, **{name: getattr(self, name)[keep] for name in ("pair", "value", "rater", "swapped")})

    @classmethod
    def join(cls, every: list["Votes"]) -> "Votes":
        """Several sets of votes on the same pairs as one. A rater is known by their name."""
        raters = sorted({rater for votes in every for rater in votes.raters})
        number = {rater: place for place, rater in enumerate(raters)}
        return cls(
            pair=np.concatenate([votes.pair for votes in every]),
            value=np.concatenate([votes.value for votes in every]),
            rater=np.concatenate([np.array([*map(number.get, votes.raters), -1])[votes.rater] for votes in every]),
            swapped=np.concatenate([votes.swapped for votes in every]),
            raters=tuple(raters),
            models=frozenset(rater for votes in every for rater in votes.models),
            scales={rater: levels for votes in every for rater, levels in votes.scales.items()},
        )

    @property
    def cells(self) -> np.ndarray:
        """For each vote, a number that only its rater's votes on its pair have. Unnamed raters all differ."""
        rater = np.where(self.rater >= 0, self.rater, len(self.raters) + np.arange(len(self)))
        return self.pair.astype(int) * (len(self.raters) + len(self)) + rater

    @property
    def by_model(self) -> np.ndarray:
        """For each vote, whether it is model-labelled."""
        return np.array([*(name in self.models for name in self.raters), False])[self.rater]


class VotesReading(TypedDict):
    files: list[str]
    columns: dict[str, str]
    read: int
    bad_row: int


class SourceReading(TypedDict):
    layout: str
    columns: dict[str, str]
    rows: int
    counts: dict[str, int]


class Reading(TypedDict, total=False):
    """How the data was read, for people to check."""

    files: list[str]
    format: str
    rows: int
    """In the files. A row may list several pairs, or only one response of a ranking."""
    columns: dict[str, str]
    unused_columns: list[str]
    rater_columns: list[str]
    labels: str
    """The meaning that they were given."""
    zero_one: bool
    example: dict[str, object] | None
    notes: list[str]
    warnings: list[str]
    bad_rows: list[str]
    duplicates: int
    votes: VotesReading
    sources: dict[str, SourceReading]


@dataclass(frozen=True)
class Pairs:
    """Arrays with an entry for each pair, in the order in which the data first lists them."""

    id: np.ndarray
    """Strings: the file's own, else a hash of the texts that does not depend on their sides."""
    key: np.ndarray
    """`hashing.key_of` each id within its source, as uint64."""
    flipped: np.ndarray
    """Response A sorts after response B. A label is drawn with the responses in sorted order, then flipped back."""
    group: np.ndarray
    """Strings: the file's own, else a hash of the prompt (of the texts, for a pair without one)."""
    own_group: np.ndarray
    """The file gave the group."""
    has_prompt: np.ndarray
    subset: np.ndarray
    """Strings; empty where the data has none."""
    split: np.ndarray
    """The file's own, as an index into SPLITS; train where it names none."""
    length_a: np.ndarray
    """Characters in response A."""
    length_b: np.ndarray
    score_a: np.ndarray
    """An oracle's score that came with the file, or NaN."""
    score_b: np.ndarray
    gold: np.ndarray
    """A known right answer, or NaN."""
    weight: np.ndarray
    """What the pair counts for, in the loss and in metrics."""
    model_a: np.ndarray
    """Strings: the system that wrote response A, or empty."""
    model_b: np.ndarray
    given: Votes | None
    """The file's labels, one for each row that lists the pair."""
    votes: Votes | None
    """Raters' votes."""
    has_texts: bool
    fingerprint: str
    """A hash of all that was read, which does not depend on the order of the rows."""
    layout: str
    counts: dict[str, int]
    """`read`, and the number left out for each reason: `read` less the rest is the number of pairs."""
    reading: Reading = field(default_factory=Reading)
    content: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of the texts, which does not depend on their sides or on the id."""
    is_ranking: bool = False
    """Some of them were made of a prompt's list of responses."""
    has_model_labels: bool = False
    """The file marks some of its labels as model-labelled."""
    prompt_key: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of the prompt, or of the texts for a pair without one."""
    source: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """The pair's name in `data.sources`. Empty without those."""
    part: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Numbers the sets of pairs that have one source, and files with one kind of label. Empty if all are one."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray) and len(value)}

    def take(self, rows: np.ndarray) -> "Pairs":
        """The pairs at these sorted rows, with their labels and votes."""
        place = np.full(len(self), -1)
        place[rows] = np.arange(len(rows))

        def on_them(votes: Votes | None) -> Votes | None:
            kept = votes and votes.where(place[votes.pair] >= 0)
            return replace(kept, pair=place[kept.pair]) if kept else None

        taken: dict[str, Any] = {name: values[rows] for name, values in self.arrays.items()}
        return replace(self, **taken, given=on_them(self.given), votes=on_them(self.votes))

    @property
    def parts(self) -> list[tuple[np.ndarray, "Pairs"]]:
        """The rows and the pairs of each part."""
        if not len(self.part):
            return [(np.arange(len(self)), self)]
        each = (np.flatnonzero(self.part == part) for part in np.unique(self.part))
        return [(rows, replace(self.take(rows), part=self.part[:0])) for rows in each]

    @property
    def given_margin(self) -> np.ndarray:
        """Of the oracle's scores that came with the file."""
        return self.score_a - self.score_b
