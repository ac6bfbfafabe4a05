"""The types of preference data: turns and their Arrow schema, and the arrays that describe pairs and votes."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

Turn = dict[str, str]
"""A `role` and a `content`; and `more`, the JSON of the message's other keys, if it has tool calls or reasoning."""
Turns = list[Turn]
Texts = tuple[Turns, Turns, Turns]
"""A prompt, and the responses A and B."""

TURNS = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string()), ("more", pa.string())]))
TEXTS = pa.schema([("id", pa.string()), ("prompt", TURNS), ("response_a", TURNS), ("response_b", TURNS)])
"""Schema of stored texts. A prompt is the turns common to both sides; a response is the rest, usually one turn."""

SPLITS = ("train", "validation", "test")


def split_index(name: str) -> int:
    """Return the index into SPLITS for a split's name, such as `dev` or `test_prefs`. Other names mean train."""
    name = name.lower()
    if name.startswith("test"):
        return SPLITS.index("test")
    if name.startswith(("val", "dev", "eval")):
        return SPLITS.index("validation")
    return SPLITS.index("train")


class VoteFile(NamedTuple):
    """A file that votes or labels were read from."""

    name: str
    key: str
    """The key of `data` that led to it: `path` or `votes`."""
    has_shown_order: bool
    """Whether A and B are as the raters saw them, which they are not if the file puts the winner first or ranks."""
    source: str = ""
    """Its entry in `data.sources`, if any."""


@dataclass(frozen=True)
class Votes:
    """Judgements of pairs, in arrays with an entry for each vote."""

    pair: np.ndarray
    """Index of the pair."""
    value: np.ndarray
    """The vote, in [0, 1]; 1 says that the pair's A is better, whichever side the rater saw it on."""
    rater: np.ndarray
    """Index into `raters`, or -1 where the file names no rater."""
    swapped: np.ndarray
    """Whether the rater saw the pair's B as A."""
    raters: tuple[str, ...] = ()
    """Rater ids, sorted."""
    models: frozenset[str] = frozenset()
    """The raters that are models, not people."""
    scales: dict[str, list[float]] = field(default_factory=dict)
    """The label levels that `ordray judge` asked each model for, by rater id."""
    file: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """Index into `files`. Both are empty for votes that were not read from files."""
    files: tuple[VoteFile, ...] = ()

    def __len__(self) -> int:
        return len(self.pair)

    def where(self, keep: np.ndarray) -> "Votes":
        """Return the votes that the mask or the indices `keep` select."""
        return replace(
            self,
            pair=self.pair[keep],
            value=self.value[keep],
            rater=self.rater[keep],
            swapped=self.swapped[keep],
            file=self.file[keep] if self.files else self.file,
        )

    @classmethod
    def join(cls, sets: list["Votes"]) -> "Votes":
        """Concatenate several sets of votes on the same pairs. Raters with the same id are one rater."""
        raters = sorted({rater for votes in sets for rater in votes.raters})
        index_of = {rater: index for index, rater in enumerate(raters)}

        def renumbered_raters(votes: Votes) -> np.ndarray:
            new_index = np.array([*(index_of[rater] for rater in votes.raters), -1])  # an unnamed rater, -1, stays -1
            return new_index[votes.rater]

        joined = cls(
            pair=np.concatenate([votes.pair for votes in sets]),
            value=np.concatenate([votes.value for votes in sets]),
            rater=np.concatenate([renumbered_raters(votes) for votes in sets]),
            swapped=np.concatenate([votes.swapped for votes in sets]),
            raters=tuple(raters),
            models=frozenset(rater for votes in sets for rater in votes.models),
            scales={rater: levels for votes in sets for rater, levels in votes.scales.items()},
        )
        if not all(votes.files for votes in sets):
            return joined
        files = tuple(dict.fromkeys(file for votes in sets for file in votes.files))
        place_of = {file: place for place, file in enumerate(files)}
        places = [np.array([place_of[file] for file in votes.files], np.int32)[votes.file] for votes in sets]
        return replace(joined, file=np.concatenate(places), files=files)

    @property
    def cells(self) -> np.ndarray:
        """An integer for each vote that identifies its (pair, rater). Each unnamed vote has a rater of its own."""
        rater = np.where(self.rater >= 0, self.rater, len(self.raters) + np.arange(len(self)))
        return self.pair.astype(int) * (len(self.raters) + len(self)) + rater

    @property
    def by_model(self) -> np.ndarray:
        """A mask of the votes whose rater is a model."""
        is_model = np.array([*(name in self.models for name in self.raters), False])  # the last is for -1, no name
        return is_model[self.rater]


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
    """A record of how the data was read, for people to check."""

    files: list[str]
    format: str
    rows: int
    """Number of rows in the files. A row may list several pairs, or only one response of a ranking."""
    columns: dict[str, str]
    unused_columns: list[str]
    rater_columns: list[str]
    labels: str
    """A description of how the labels were interpreted."""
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
    """The pair's id, a string: the file's, else a hash of the texts that ignores which response is A."""
    key: np.ndarray
    """A uint64 hash (`hashing.key_of`) of the pair's id within its source."""
    flipped: np.ndarray
    """Whether response A sorts after response B. A label is drawn in sorted order, then flipped back."""
    group: np.ndarray
    """The pair's group, a string: the file's, else a hash of the prompt (of the texts, if it has no prompt)."""
    own_group: np.ndarray
    """Whether the group came from the file."""
    has_prompt: np.ndarray
    subset: np.ndarray
    """The subset's name; empty where the data has none."""
    split: np.ndarray
    """The split that the file names, as an index into SPLITS; train where it names none."""
    length_a: np.ndarray
    """Number of characters in response A."""
    length_b: np.ndarray
    score_a: np.ndarray
    """An oracle's score that came with the file, or NaN."""
    score_b: np.ndarray
    gold: np.ndarray
    """A known right answer, or NaN."""
    weight: np.ndarray
    """The pair's weight in the loss and in metrics. `source_weight` multiplies it in the loss."""
    model_a: np.ndarray
    """Name of the system that wrote response A, or an empty string."""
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
    """Number of pairs `read`, and the number left out for each reason. `read` minus the rest is `len(self)`."""
    reading: Reading = field(default_factory=Reading)
    content: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of the texts, which ignores the id and which response is A."""
    is_ranking: bool = False
    """Whether some pairs were expanded from a prompt's list of responses."""
    has_model_labels: bool = False
    """Whether the file says that some of its labels came from a model."""
    prompt_key: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of the prompt, or of the texts for a pair without one."""
    side_a: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of the prompt with response A, which is the same in every pair that has them."""
    side_b: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    worth_a: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Response A's rating, or its rank scaled from 0 (last) to 1 (first); NaN unless a ranking judged both sides."""
    worth_b: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_rated: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """Whether `worth_a` and `worth_b` are ratings."""
    by_rule: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """Whether the pair is an edit from `ordray check`, whose label comes from a rule."""
    trained_on: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """Whether a model that training starts from has trained on the pair's prompt. Empty where that is not asked."""
    source: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """Name of the pair's entry in `data.sources`. The array is empty if that is not set."""
    source_weight: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The weight that the pair's source had when `ordray label` wrote it to a file, else 1."""
    part: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Index of the pair's part: the pairs of one source with the same best kind of label. Empty for one part."""
    unit: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of what `data.max_pairs` keeps or drops as a whole: the pair's ranking or benchmark row, else itself."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The per-pair arrays by field name, without the empty ones."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray) and len(value)}

    def take(self, rows: np.ndarray) -> "Pairs":
        """Return the pairs at the sorted indices `rows`, with their labels and votes."""
        new_index = np.full(len(self), -1)
        new_index[rows] = np.arange(len(rows))

        def reindexed(votes: Votes | None) -> Votes | None:
            if not votes:
                return None
            kept = votes.where(new_index[votes.pair] >= 0)
            if not kept:
                return None
            return replace(kept, pair=new_index[kept.pair])

        selected: dict[str, Any] = {name: values[rows] for name, values in self.arrays.items()}
        return replace(self, **selected, given=reindexed(self.given), votes=reindexed(self.votes))

    @property
    def parts(self) -> list[tuple[np.ndarray, "Pairs"]]:
        """The row indices and the pairs of each part."""
        if not len(self.part):
            return [(np.arange(len(self)), self)]
        part_rows = (np.flatnonzero(self.part == part) for part in np.unique(self.part))
        return [(rows, replace(self.take(rows), part=self.part[:0])) for rows in part_rows]

    @property
    def is_training_only(self) -> np.ndarray:
        """A mask of the edits from `ordray check`. No model is measured or calibrated on them."""
        return self.by_rule

    @property
    def given_margin(self) -> np.ndarray:
        """Score of A minus score of B, from the oracle's scores that came with the file; NaN without them."""
        return self.score_a - self.score_b
