"""The token tree: sequences that start alike share their nodes."""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROOT, ABSENT = -1, -2
IDLE = -1
"""In place of a sequence's index."""
Nodes = NDArray[np.int64]


class TokenTree:
    """One node a token. Nodes are only ever appended, so a node's number can index a tensor."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Sequence[int], below: int = ROOT) -> Nodes:
        """The nodes that spell `tokens`, made where they do not exist yet."""
        nodes, node = [], below
        for token in tokens:
            parent = node
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
            nodes.append(node)
        return np.array(nodes, dtype=np.int64)

    def follow(self, tokens: Iterable[int], below: int = ROOT) -> list[int]:
        """The nodes that spell `tokens`, as far as they exist."""
        nodes = []
        for token in tokens:
            if (below := self._children.get((below, token), ABSENT)) == ABSENT:
                break
            nodes.append(below)
        return nodes

    def find(self, other: "TokenTree") -> list[int]:
        """For each node of `other`, the same one here, or `ABSENT`."""
        nodes: list[int] = []
        for token, parent in zip(other.tokens, other.parents, strict=True):
            below = ROOT if parent == ROOT else nodes[parent]
            nodes.append(self._children.get((below, token), ABSENT))
        return nodes

    def path(self, node: int) -> Nodes:
        """From the root down to `node`."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return np.array(nodes[::-1], dtype=np.int64)


@dataclass
class Pack:
    """A tree that is small enough for one forward pass. Its nodes are in depth-first order."""

    tree: TokenTree = field(default_factory=TokenTree)
    paths: dict[int, Nodes] = field(default_factory=dict)
    """The nodes of each sequence, by the sequence's index."""
    leaves: list[int] = field(default_factory=list)
    """The sequences that no other continues. Together they cover the tree."""


class _Entry(NamedTuple):
    """A sequence, in an order in which it shares the most with the one before."""

    number: int
    length: int
    shared: int


def pack_sequences(sequences: Sequence[Sequence[int]], budget: int) -> Iterator[Pack]:
    """Trees of at most `budget` nodes. A sequence that is longer gets a tree to itself."""
    return (_build(sequences, part) for part in _cut(_ordered(sequences), budget))


def deal_packs(
    sequences: Sequence[Sequence[int]], budget: int, rank: int, ranks: int
) -> Iterator[Pack]:
    """One rank's packs. All ranks get equally many, and those of a round are about equally large.

    Ranks go through each layer in step, so one that has run out gets a pack of no sequence. The
    packs are cut by their lengths alone, and a rank builds only the trees of its own.
    """
    entries = _ordered(sequences)
    places = math.ceil(len(_cut(entries, budget)) / ranks) * ranks
    smallest = bisect.bisect_left(
        range(budget), True, key=lambda limit: len(_cut(entries, limit)) <= places
    )
    parts = sorted(_cut(entries, smallest), key=lambda p: -sum(e.length - e.shared for e in p))
    for place in range(rank, math.ceil(len(parts) / ranks) * ranks, ranks):
        if place < len(parts):
            yield _build(sequences, parts[place])
        else:
            tree = TokenTree()
            yield Pack(tree, {IDLE: tree.add([0])}, [IDLE])


def _ordered(sequences: Sequence[Sequence[int]]) -> list[_Entry]:
    """Each sequence follows its continuations."""
    lists = [each if isinstance(each, list) else list(each) for each in sequences]
    entries, previous = [], list[int]()
    for number in sorted(range(len(lists)), key=lists.__getitem__, reverse=True):
        tokens = lists[number]
        is_prefix = previous[: len(tokens)] == tokens  # As most are. Lists compare quickly.
        shared = len(tokens) if is_prefix else shared_length(previous, tokens)
        entries.append(_Entry(number, len(tokens), shared))
        previous = tokens
    return entries


def _cut(entries: Sequence[_Entry], budget: int) -> list[list[_Entry]]:
    parts: list[list[_Entry]] = []
    size = 0
    for entry in entries:
        size += (new := entry.length - entry.shared)
        if not parts or (new and size > budget):
            parts.append([entry._replace(shared=0)])
            size = entry.length
        else:
            parts[-1].append(entry)
    return parts


def _build(sequences: Sequence[Sequence[int]], entries: Sequence[_Entry]) -> Pack:
    pack, nodes = Pack(), np.empty(0, dtype=np.int64)
    for number, length, shared in entries:
        if shared < length:
            pack.leaves.append(number)
        below = int(nodes[shared - 1]) if shared else ROOT
        nodes = np.concatenate([nodes[:shared], pack.tree.add(sequences[number][shared:], below)])
        pack.paths[number] = nodes
    return pack


def shared_length(first: Sequence[int] | Nodes, second: Sequence[int] | Nodes) -> int:
    length = min(len(first), len(second))
    differs = np.asarray(first[:length]) != np.asarray(second[:length])
    return int(differs.argmax()) if differs.any() else length
