"""Joining the pairs of `data.sources`. Ids, raters and groups get their source's name as a prefix."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np

from ordray import hashing
from ordray.data.splits import joined_groups
from ordray.data.types import Pairs, Reading, SourceReading, Votes
from ordray.errors import UserError

_KINDS_OF_LABEL = 5
"""The number of kinds that `assembly` tells apart, counting 0 for no label."""


def mix(sources: dict[str, Pairs], kept: np.ndarray) -> Pairs:
    """Join the sources' pairs into one `Pairs`. `kept` masks the concatenated pairs that `data.max_pairs` keeps.

    Ids get their source's name as a prefix. Each pair keeps its `key`, the hash that seeds its random draws, so those
    are the same as when its source is read alone.
    """
    for name, pairs in sources.items():
        if not pairs.has_texts:
            raise UserError(f"data.sources.{name} has votes but no texts. Give them as its `votes`, beside its pairs.")
    ends = np.cumsum([len(pairs) for pairs in sources.values()])
    masks = np.split(kept, ends[:-1])
    prefixed = [
        _prefixed_source(pairs, name, number, np.flatnonzero(masks[number]))
        for number, (name, pairs) in enumerate(sources.items())
    ]
    largest = max(prefixed, key=len)  # `arrays` omits empty arrays, so a source with no pair kept would name no field
    fields = largest.arrays.keys()
    arrays = {field: np.concatenate([getattr(pairs, field) for pairs in prefixed]) for field in fields}

    # A group of pairs stays in one split. Merge the groups of a prompt that several sources have, so it cannot leak.
    is_shared = np.isin(arrays["prompt_key"], _shared_prompts(prefixed))
    arrays["group"] = joined_groups(arrays["group"], [(is_shared, arrays["prompt_key"])])
    return Pairs(
        **arrays,
        given=_joined_votes([pairs.given for pairs in prefixed], prefixed),
        votes=_joined_votes([pairs.votes for pairs in prefixed], prefixed),
        has_texts=True,
        is_ranking=any(pairs.is_ranking for pairs in prefixed),
        has_model_labels=any(pairs.has_model_labels for pairs in prefixed),
        fingerprint=hashing.digest({name: pairs.fingerprint for name, pairs in sources.items()}),
        layout="+".join(sorted({pairs.layout for pairs in prefixed})),
        counts=_summed([pairs.counts for pairs in prefixed]),
        reading=_joined_readings(dict(zip(sources, prefixed, strict=True))),
    )


def _shared_prompts(sources: list[Pairs]) -> np.ndarray:
    """Return the keys of the prompts that are in more than one source."""
    once_per_source = np.concatenate([np.unique(pairs.prompt_key) for pairs in sources])
    prompts, source_counts = np.unique(once_per_source, return_counts=True)
    return prompts[source_counts > 1]


def _summed(counts: list[dict[str, int]]) -> dict[str, int]:
    """Add up counts by name, leaving out those that come to 0."""
    return dict(sum(map(Counter, counts), Counter[str]()))


def _prefixed_source(whole: Pairs, name: str, source_index: int, rows: np.ndarray) -> Pairs:
    """Return these `rows` of one source's pairs, renamed so that nothing in them clashes with another source's.

    Ids and raters get the source's name as a prefix. So do groups that the file itself names (`own_group`); the others
    are hashes of prompts, which mean the same in every source.
    """
    pairs = whole.take(rows)
    prefix = f"{name}/"
    votes = _of_source(pairs.votes, name)
    if votes:
        votes = replace(
            votes,
            raters=tuple(prefix + rater for rater in votes.raters),
            models=frozenset(prefix + rater for rater in votes.models),
            scales={prefix + rater: levels for rater, levels in votes.scales.items()},
        )
    # Within a source, `part` is the kind of label, or empty if there is only one. Give each source its own range.
    kind_of_label = pairs.part if len(pairs.part) else np.zeros(len(pairs), np.int64)
    return replace(
        pairs,
        id=prefix + pairs.id,
        group=np.where(pairs.own_group, prefix + pairs.group, pairs.group),
        source=np.full(len(pairs), name, object),
        part=_KINDS_OF_LABEL * source_index + kind_of_label,
        given=_of_source(pairs.given, name),
        votes=votes,
        counts=_summed([pairs.counts, {"max_pairs": len(whole) - len(rows)}]),  # pairs left out, by reason
    )


def _of_source(votes: Votes | None, name: str) -> Votes | None:
    """Return the votes with their files marked as those of the source `name`."""
    if votes is None:
        return None
    return replace(votes, files=tuple(file._replace(source=name) for file in votes.files))


def _joined_votes(votes: list[Votes | None], sources: list[Pairs]) -> Votes | None:
    """Concatenate the sources' votes, offsetting their pair indices. Return None if there are none."""
    starts = np.cumsum([0, *map(len, sources)])
    shifted = [replace(part, pair=part.pair + start) for part, start in zip(votes, starts, strict=False) if part]
    if not shifted:
        return None
    return Votes.join(shifted)


def _joined_readings(sources: dict[str, Pairs]) -> Reading:
    """Merge the sources' reports of how they were read, prefixing each note with its source's name."""
    readings = [pairs.reading for pairs in sources.values()]

    def prefixed(key: Literal["notes", "warnings", "bad_rows", "unused_columns", "rater_columns"]) -> list[str]:
        return [f"{name}: {line}" for name, pairs in sources.items() for line in pairs.reading[key]]

    columns: dict[str, str] = {}
    for reading in reversed(readings):  # so that the first source's column for a role wins
        columns |= reading["columns"]
    return {
        "notes": prefixed("notes"),
        "warnings": prefixed("warnings"),
        "bad_rows": prefixed("bad_rows"),
        "unused_columns": prefixed("unused_columns"),
        "rater_columns": prefixed("rater_columns"),
        "files": [file for reading in readings for file in reading["files"]],
        "format": "+".join(sorted({reading["format"] for reading in readings})),
        "columns": columns,
        "labels": " ".join(f"{name}: {pairs.reading['labels']}" for name, pairs in sources.items()),
        "example": readings[0]["example"],
        "rows": sum(reading["rows"] for reading in readings),
        "duplicates": sum(reading["duplicates"] for reading in readings),
        "zero_one": any(reading["zero_one"] for reading in readings),
        "sources": {name: _source_reading(pairs) for name, pairs in sources.items()},
    }


def _source_reading(pairs: Pairs) -> SourceReading:
    return {
        "layout": pairs.layout,
        "columns": pairs.reading["columns"],
        "rows": pairs.reading["rows"],
        "counts": pairs.counts | {"used": len(pairs)},
    }
