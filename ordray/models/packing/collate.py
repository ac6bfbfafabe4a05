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

    @property
    def sizes(self) -> list[int]:
        return [segment.size for segment in self.segments]


@dataclass
class Padded(Batch):
    mask: Tensor
    in_response: Tensor
    pad_id: int


class _Node(NamedTuple):
    """A node of a prefix tree: tokens that all the sequences below it share."""

    ids: np.ndarray
    position: int
    """Position of its first token in those sequences."""
    parent: int | None


class _Reading(NamedTuple):
    """The fields of a `Batch` that say where its results are."""

    read: Tensor
    targets: Tensor
    counts: list[int]


def pack(sequences: Sequence[Tokens], every_token: bool) -> Pack:
    """Pack sequences into one row: the nodes of their prefix tree, depth first.

    Each node becomes a segment of the row. The pack also records which final hidden states are to be read: with
    `every_token` those that predict each response token, and otherwise each sequence's last.
    """
    nodes, last_nodes = _prefix_tree([ids for ids, _ in sequences])
    sizes = np.array([len(node.ids) for node in nodes])
    begins = np.cumsum(sizes) - sizes
    total = sizes.sum()

    # A sequence's tokens are at the indices of its last node and of that node's ancestors.
    own_indices = np.split(np.arange(total), begins[1:])
    paths = with_ancestors([node.parent for node in nodes], own_indices, np.concatenate)
    reading = _reading(sequences, [paths[last] for last in last_nodes], every_token)

    # Count each node's leading tokens whose states are not read, which the last layer can skip.
    needed = np.unique(reading.read.numpy())  # the sorted indices that are read
    needed_then_end = np.append(needed, total)
    next_needed = needed_then_end[np.searchsorted(needed, begins)]  # the first at or after each node's beginning
    unread = np.minimum(next_needed - begins, sizes)

    positions = [node.position + np.arange(len(node.ids)) for node in nodes]
    segments = [Segment(len(node.ids), node.parent, int(count)) for node, count in zip(nodes, unread, strict=True)]
    return Pack(
        ids=_concat_int64([node.ids for node in nodes])[None],
        members=torch.arange(len(sequences)),
        **reading._asdict(),
        positions=_concat_int64(positions)[None],
        needed=torch.from_numpy(needed),
        segments=segments,
    )


def _prefix_tree(sequences: list[np.ndarray]) -> tuple[list[_Node], list[int]]:
    """Return the nodes of the sequences' prefix tree, depth first, and the index of each sequence's last node."""
    nodes: list[_Node] = []
    last_nodes = [0] * len(sequences)
    # Each entry is a group of sequences that agree before a position, with the node that ends there.
    stack: list[tuple[list[int], int, int | None]] = [(list(range(len(sequences))), 0, None)]
    while stack:
        members, position, parent = stack.pop()
        rests = [sequences[member][position:] for member in members]
        shared = min(common_prefix(rests[0], rest) for rest in rests)
        if shared:
            nodes.append(_Node(rests[0][:shared], position, parent))
            parent = len(nodes) - 1
            position += shared

        by_next_token: dict[int, list[int]] = {}
        for member in members:
            if len(sequences[member]) > position:
                by_next_token.setdefault(sequences[member][position], []).append(member)
            else:
                last_nodes[member] = len(nodes) - 1
        for branch in reversed(by_next_token.values()):  # so that the first is taken first
            stack.append((branch, position, parent))
    return nodes, last_nodes


def with_ancestors(parents: Sequence[int | None], parts: Sequence[T], join: Callable[[list[T]], T]) -> list[T]:
    """Return, for each segment, the parts of its ancestors from the root down, joined with its own part."""
    whole: list[T] = []
    for parent, part in zip(parents, parts, strict=True):
        if parent is None:
            whole.append(part)
        else:
            whole.append(join([whole[parent], part]))
    return whole


def pad(sequences: Sequence[Tokens], every_token: bool, pad_id: int | None, allowance: int | None) -> Iterator[Padded]:
    """Yield padded batches of sequences of similar lengths.

    A batch has at most `allowance` tokens of padding, and at most a quarter as many as it has real tokens. Without
    `allowance`, one batch holds all. With `every_token`, the states of whole responses are read, not just the last.
    """
    if pad_id is None:
        # transformers scores the last token that is not `pad_id`, so take an id that ends no sequence. Among the first
        # n + 1 ids, n sequences leave at least one free.
        last_tokens = {int(ids[-1]) for ids, _ in sequences}
        candidates = set(range(len(sequences) + 1))
        pad_id = min(candidates - last_tokens)
    lengths = [len(ids) for ids, _ in sequences]
    longest_first = sorted(range(len(sequences)), key=lambda index: -lengths[index])

    members: list[int] = []
    real_tokens = 0
    for index in longest_first:
        real_tokens += lengths[index]
        if members and allowance is not None:
            width = lengths[members[0]]
            padding = width * (len(members) + 1) - real_tokens  # if this sequence joined the batch
            if padding > min(allowance, real_tokens / 4):
                yield _padded_batch(sequences, members, every_token, pad_id)
                members = []
                real_tokens = lengths[index]
        members.append(index)
    yield _padded_batch(sequences, members, every_token, pad_id)


def _padded_batch(sequences: Sequence[Tokens], members: list[int], every_token: bool, pad_id: int) -> Padded:
    """Pad the sequences at `members` to the length of the first, which must be the longest.

    The batch records which of its flattened hidden states to read: with `every_token` those that predict each response
    token, and otherwise each sequence's last.
    """
    chosen = [sequences[member] for member in members]
    width = len(chosen[0].ids)
    ids = np.full((len(chosen), width), pad_id)
    flat_indices = []
    for row, tokens in enumerate(chosen):
        ids[row, : len(tokens.ids)] = tokens.ids
        flat_indices.append(row * width + np.arange(len(tokens.ids)))

    columns = torch.arange(width)
    lengths = torch.tensor([len(tokens.ids) for tokens in chosen])
    response_starts = torch.tensor([tokens.start for tokens in chosen])
    is_real = columns < lengths[:, None]
    in_response = is_real & (columns >= response_starts[:, None])
    return Padded(
        ids=torch.from_numpy(ids),
        members=torch.tensor(members),
        **_reading(chosen, flat_indices, every_token)._asdict(),
        mask=is_real.long(),
        in_response=in_response.long(),
        pad_id=pad_id,
    )


def _reading(sequences: Sequence[Tokens], flat_indices: list[np.ndarray], every_token: bool) -> _Reading:
    """Return which hidden states of a batch to read, given where in it each sequence's tokens are.

    With `every_token`, those are the states that predict each response token; otherwise each sequence's last.
    """
    read = []
    targets = []
    for (ids, response_start), indices in zip(sequences, flat_indices, strict=True):
        if every_token:
            first_target = max(response_start, 1)  # nothing predicts a sequence's first token
            read.append(indices[first_target - 1 : -1])
            targets.append(ids[first_target:])
        else:
            read.append(indices[-1:])
            targets.append(ids[:0])
    return _Reading(_concat_int64(read), _concat_int64(targets), counts=[len(indices) for indices in read])


def _concat_int64(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts).astype(np.int64))
