"""Sequences laid out for one forward pass: packed into trees, or padded to a rectangle."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ordray.tokens.tokenizer import Tokens, common_prefix


class Segment(NamedTuple):
    """A run of a pack's tokens. It attends to its parent, if it has one, and causally to itself."""

    size: int
    parent: int | None
    unread: int
    """Its first tokens, whose last hidden state nobody reads."""


@dataclass
class Batch:
    ids: Tensor
    members: Tensor
    """Which of the caller's sequences it holds."""
    read: Tensor
    """Flat places of the hidden states that are needed: each last token, or each token before a response token."""
    targets: Tensor
    """The response token that follows each place read."""
    counts: list[int]
    """How many of the places read belong to each member."""

    def map(self, change: Any) -> Self:
        tensors = {name: change(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return dataclasses.replace(self, **tensors)


@dataclass
class Pack(Batch):
    """One row without padding, in which the prefix that a prompt's responses share stands once."""

    positions: Tensor
    needed: Tensor
    """The distinct places read."""
    segments: list[Segment]
    masks: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Made by the first layer for all."""


@dataclass
class Padded(Batch):
    mask: Tensor
    in_response: Tensor
    pad_id: int


def pack(sequences: Sequence[Tokens], every_token: bool) -> Pack:
    """`every_token` reads the whole response, for its log-probability; otherwise only its end is read."""
    trees: dict[bytes, list[int]] = {}
    for index, (ids, start) in enumerate(sequences):
        trees.setdefault(ids[:start].tobytes(), []).append(index)
    runs: list[tuple[np.ndarray, int, int | None]] = []  # tokens, first position, parent
    places: dict[int, np.ndarray] = {}
    filled = 0
    for members in trees.values():
        branches = [sequences[member].ids for member in members]
        # Each branch keeps a token of its own, so that it has an end to be read at.
        shared = min(min(common_prefix(branches[0], ids), len(ids) - 1) for ids in branches) * (len(members) > 1)
        parent, trunk = len(runs) if shared else None, np.arange(filled, filled + shared)
        if shared:
            runs.append((branches[0][:shared], 0, None))
            filled += shared
        for member, ids in zip(members, branches, strict=True):
            runs.append((ids[shared:], shared, parent))
            places[member] = np.concatenate([trunk, np.arange(filled, filled + len(ids) - shared)])
            filled += len(ids) - shared
    reading = _reading(sequences, [places[index] for index in range(len(sequences))], every_token)
    needed = np.unique(reading["read"].numpy())
    sizes = np.array([len(ids) for ids, _, _ in runs])
    begins = np.cumsum(sizes) - sizes
    unread = np.minimum(np.append(needed, filled)[np.searchsorted(needed, begins)] - begins, sizes)
    return Pack(
        ids=_tensor([ids for ids, _, _ in runs])[None],
        members=torch.arange(len(sequences)),
        **reading,
        positions=_tensor([np.arange(first, first + len(ids)) for ids, first, _ in runs])[None],
        needed=torch.from_numpy(needed),
        segments=[Segment(len(ids), parent, int(skip)) for (ids, _, parent), skip in zip(runs, unread, strict=True)],
    )


def pad(sequences: Sequence[Tokens], every_token: bool, pad_id: int | None, allowance: int | None) -> Iterator[Padded]:
    """Batches of similar lengths, each with at most `allowance` tokens of padding, and a quarter of its own.

    Without an `allowance`, one batch holds all.
    Without a `pad_id`, one is taken that ends no sequence: transformers scores the last token that is not that id.
    """
    if pad_id is None:
        pad_id = min(set(range(len(sequences) + 1)) - {int(ids[-1]) for ids, _ in sequences})
    members: list[int] = []
    tokens = 0
    for index in sorted(range(len(sequences)), key=lambda index: -len(sequences[index].ids)):
        size = len(sequences[index].ids)
        tokens += size
        padding = len(sequences[members[0]].ids) * (len(members) + 1) - tokens if members else 0
        if allowance is not None and padding > min(allowance, tokens / 4):
            yield _rectangle(sequences, members, every_token, pad_id)
            members, tokens = [], size
        members.append(index)
    yield _rectangle(sequences, members, every_token, pad_id)


def _rectangle(sequences: Sequence[Tokens], members: list[int], every_token: bool, pad_id: int) -> Padded:
    chosen = [sequences[member] for member in members]
    width = len(chosen[0].ids)
    ids = np.full((len(chosen), width), pad_id)
    for row, tokens in enumerate(chosen):
        ids[row, : len(tokens.ids)] = tokens.ids
    columns = torch.arange(width)
    mask = columns < torch.tensor([len(tokens.ids) for tokens in chosen])[:, None]
    places = [row * width + np.arange(len(tokens.ids)) for row, tokens in enumerate(chosen)]
    return Padded(
        ids=torch.from_numpy(ids),
        members=torch.tensor(members),
        **_reading(chosen, places, every_token),
        mask=mask.long(),
        in_response=(mask & (columns >= torch.tensor([tokens.start for tokens in chosen])[:, None])).long(),
        pad_id=pad_id,
    )


def _reading(sequences: Sequence[Tokens], places: list[np.ndarray], every_token: bool) -> dict[str, Any]:
    firsts = [max(start, 1) if every_token else len(ids) for ids, start in sequences]
    read = [flat[first - 1 : -1] if every_token else flat[-1:] for flat, first in zip(places, firsts, strict=True)]
    return {
        "read": _tensor(read),
        "targets": _tensor([ids[first:] for (ids, _), first in zip(sequences, firsts, strict=True)]),
        "counts": [len(flat) for flat in read],
    }


def _tensor(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts).astype(np.int64))
