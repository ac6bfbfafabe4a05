"""Sequences laid out for one forward pass: packed into trees, or padded to a rectangle."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ordray.data.tokens.tokenizer import Tokens, common_prefix

T = TypeVar("T")


class Segment(NamedTuple):
    """A run of a pack's tokens. It attends to its ancestors, and causally to itself. Its descendants follow it."""

    size: int
    parent: int | None
    unread: int
    """Number of leading tokens whose last hidden state is never read."""


@dataclass
class Batch:
    """Input of one forward pass, and where to read its results."""

    ids: Tensor
    members: Tensor
    """Indices of the caller's sequences that the batch holds."""
    read: Tensor
    """Flat indices of the hidden states that are needed: each last token, or each token before a response token."""
    targets: Tensor
    """Response token that follows each index in `read`; empty if only last tokens are read."""
    counts: list[int]
    """Number of entries of `read` that belong to each member."""

    def map(self, change: Any) -> Self:
        """Return a copy with `change` applied to every tensor field."""
        tensors = {name: change(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return dataclasses.replace(self, **tensors)


@dataclass
class Pack(Batch):
    """One row without padding, in which any prefix that sequences share stands once."""

    positions: Tensor
    needed: Tensor
    """Sorted distinct values of `read`."""
    segments: list[Segment]
    masks: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Cache of attention masks and layouts, which the first layer fills for the others."""

    @property
    def parents(self) -> list[int | None]:
        return [segment.parent for segment in self.segments]


@dataclass
class Padded(Batch):
    mask: Tensor
    in_response: Tensor
    pad_id: int


def pack(sequences: Sequence[Tokens], every_token: bool) -> Pack:
    """Pack sequences into one row.

    `every_token` reads each whole response, for its log-probability, not just its end.
    """
    runs, ends = _prefix_tree([ids for ids, _ in sequences])
    sizes = np.array([len(ids) for ids, _, _ in runs])
    begins, filled = np.cumsum(sizes) - sizes, sizes.sum()
    paths = with_ancestors([parent for _, _, parent in runs], np.split(np.arange(filled), begins[1:]), np.concatenate)
    read_fields = _read_fields(sequences, [paths[end] for end in ends], every_token)
    needed = np.unique(read_fields["read"].numpy())
    unread = np.minimum(np.append(needed, filled)[np.searchsorted(needed, begins)] - begins, sizes)
    return Pack(
        ids=_concat_int64([ids for ids, _, _ in runs])[None],
        members=torch.arange(len(sequences)),
        **read_fields,
        positions=_concat_int64([np.arange(first, first + len(ids)) for ids, first, _ in runs])[None],
        needed=torch.from_numpy(needed),
        segments=[Segment(len(ids), parent, int(skip)) for (ids, _, parent), skip in zip(runs, unread, strict=True)],
    )


def _prefix_tree(sequences: list[np.ndarray]) -> tuple[list[tuple[np.ndarray, int, int | None]], list[int]]:
    """Return the tree's nodes, depth first, as (tokens, first position, parent), and each sequence's last node."""
    runs: list[tuple[np.ndarray, int, int | None]] = []
    ends = [0] * len(sequences)
    waiting: list[tuple[list[int], int, int | None]] = [(list(range(len(sequences))), 0, None)]
    while waiting:
        members, depth, parent = waiting.pop()
        first = sequences[members[0]][depth:]
        if size := min(common_prefix(first, sequences[member][depth:]) for member in members):
            runs.append((first[:size], depth, parent))
            parent, depth = len(runs) - 1, depth + size
        branches: dict[int, list[int]] = {}
        for member in members:
            if len(sequences[member]) > depth:
                branches.setdefault(sequences[member][depth], []).append(member)
            else:
                ends[member] = len(runs) - 1
        waiting += [(branch, depth, parent) for branch in reversed(branches.values())]
    return runs, ends


def with_ancestors(parents: Sequence[int | None], parts: Sequence[T], join: Callable[[list[T]], T]) -> list[T]:
    """Return, for each segment, the parts of its ancestors from the root down, joined with its own part."""
    whole: list[T] = []
    for parent, part in zip(parents, parts, strict=True):
        whole.append(part if parent is None else join([whole[parent], part]))
    return whole


def pad(sequences: Sequence[Tokens], every_token: bool, pad_id: int | None, allowance: int | None) -> Iterator[Padded]:
    """Yield batches of similar lengths, whose padding is at most `allowance` tokens and a quarter of the real ones.

    Without `allowance`, one batch holds all. Without a `pad_id`, one is taken that ends no sequence: transformers
    scores the last token that is not that id.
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
            yield _padded_batch(sequences, members, every_token, pad_id)
            members, tokens = [], size
        members.append(index)
    yield _padded_batch(sequences, members, every_token, pad_id)


def _padded_batch(sequences: Sequence[Tokens], members: list[int], every_token: bool, pad_id: int) -> Padded:
    """Pad the sequences at `members` to the length of the first, which must be the longest."""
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
        **_read_fields(chosen, places, every_token),
        mask=mask.long(),
        in_response=(mask & (columns >= torch.tensor([tokens.start for tokens in chosen])[:, None])).long(),
        pad_id=pad_id,
    )


def _read_fields(sequences: Sequence[Tokens], indices: list[np.ndarray], every_token: bool) -> dict[str, Any]:
    """Return a batch's `read`, `targets` and `counts`, given the flat indices of each sequence's tokens."""
    firsts = [max(start, 1) if every_token else len(ids) for ids, start in sequences]
    read = [flat[first - 1 : -1] if every_token else flat[-1:] for flat, first in zip(indices, firsts, strict=True)]
    return {
        "read": _concat_int64(read),
        "targets": _concat_int64([ids[first:] for (ids, _), first in zip(sequences, firsts, strict=True)]),
        "counts": [len(flat) for flat in read],
    }


def _concat_int64(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts).astype(np.int64))
