"""Joining the pairs of `data.sources`. Ids, raters and groups get their source's name as a prefix."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ordray import hashing
from ordray.data.splits import joined_groups
from ordray.data.types import Pairs, Reading, Votes
from ordray.errors import UserError

_KINDS_OF_LABEL = 5


def mix(sources: dict[str, Pairs], kept: np.ndarray) -> Pairs:
    """Join the sources' pairs into one `Pairs`. `kept` masks the concatenated pairs that `data.max_pairs` keeps.

    Each pair keeps its `key`, so its random draws are the same as when its source is read alone.
    """
    for name, pairs in sources.items():
        if not pairs.has_texts:
            raise UserError(f"data.sources.{name} has votes but no texts. Give them as its `votes`, beside its pairs.")
    ends = np.cumsum([len(pairs) for pairs in sources.values()])[:-1]
    named = [
        _prefixed_source(pairs, name, number, np.flatnonzero(mask))
        for number, ((name, pairs), mask) in enumerate(zip(sources.items(), np.split(kept, ends), strict=True))
    ]
    arrays = {name: np.concatenate([getattr(pairs, name) for pairs in named]) for name in max(named, key=len).arrays}
    # Only a prompt that several sources have joins groups, so that each source otherwise keeps its own.
    prompts, counts = np.unique(np.concatenate([np.unique(pairs.prompt_key) for pairs in named]), return_counts=True)
    is_shared = np.isin(arrays["prompt_key"], prompts[counts > 1])
    arrays["group"] = joined_groups(arrays["group"], [(is_shared, arrays["prompt_key"])])
    return Pairs(
        **arrays,
        given=_joined_votes([pairs.given for pairs in named], named),
        votes=_joined_votes([pairs.votes for pairs in named], named),
        has_texts=True,
        is_ranking=any(pairs.is_ranking for pairs in named),
        has_model_labels=any(pairs.has_model_labels for pairs in named),
        fingerprint=hashing.digest({name: pairs.fingerprint for name, pairs in sources.items()}),
        layout="+".join(sorted({pairs.layout for pairs in named})),
        counts=dict(sum((Counter(pairs.counts) for pairs in named), Counter[str]())),
        reading=_joined_readings(dict(zip(sources, named, strict=True))),
    )


def _prefixed_source(whole: Pairs, name: str, number: int, rows: np.ndarray) -> Pairs:
    """Return these rows of source `number`, with its name prefixed to ids, raters and the groups that it names."""
    pairs, prefix = whole.take(rows), f"{name}/"
    votes = pairs.votes and replace(
        pairs.votes,
        raters=tuple(prefix + rater for rater in pairs.votes.raters),
        models=frozenset(prefix + rater for rater in pairs.votes.models),
        scales={prefix + rater: levels for rater, levels in pairs.votes.scales.items()},
    )
    return replace(
        pairs,
        id=prefix + pairs.id,
        group=np.where(pairs.own_group, prefix + pairs.group, pairs.group),
        source=np.full(len(pairs), name, object),
        part=_KINDS_OF_LABEL * number + (pairs.part if len(pairs.part) else np.zeros(len(pairs), np.int64)),
        votes=votes,
        counts=dict(Counter(pairs.counts) + Counter(max_pairs=len(whole) - len(rows))),
    )


def _joined_votes(votes: list[Votes | None], sources: list[Pairs]) -> Votes | None:
    """Concatenate the sources' votes, offsetting their pair indices. Return None if there are none."""
    starts = np.cumsum([0, *map(len, sources)])
    shifted = [replace(part, pair=part.pair + start) for part, start in zip(votes, starts, strict=False) if part]
    return Votes.join(shifted) if shifted else None


def _joined_readings(sources: dict[str, Pairs]) -> Reading:
    """Merge the sources' reports of how they were read, prefixing each note with its source's name."""
    readings: dict[str, Any] = {name: pairs.reading for name, pairs in sources.items()}
    joined: Any = {
        key: [f"{name}: {line}" for name, reading in readings.items() for line in reading[key]]
        for key in ("notes", "warnings", "bad_rows", "unused_columns", "rater_columns")
    }
    return joined | {
        "files": [file for reading in readings.values() for file in reading["files"]],
        "format": "+".join(sorted({reading["format"] for reading in readings.values()})),
        "columns": {role: name for one in reversed(readings.values()) for role, name in one["columns"].items()},
        "labels": " ".join(f"{name}: {reading['labels']}" for name, reading in readings.items()),
        "example": next(iter(readings.values()))["example"],
        **{key: sum(reading[key] for reading in readings.values()) for key in ("rows", "duplicates")},
        "zero_one": any(reading["zero_one"] for reading in readings.values()),
        "sources": {
            name: {
                "layout": pairs.layout,
                "columns": pairs.reading["columns"],
                "rows": pairs.reading["rows"],
                "counts": pairs.counts | {"used": len(pairs)},
            }
            for name, pairs in sources.items()
        },
    }
