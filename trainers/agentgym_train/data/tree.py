"""The token tree: sequences that start alike share their nodes."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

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


def pack_sequences(sequences: Sequence[Sequence[int]], budget: int) -> Iterator[Pack]:
    """Trees of at most `budget` nodes. A sequence that is longer gets a tree to itself."""
    pack = Pack()
    previous: Sequence[int] = ()
    nodes = np.empty(0, dtype=np.int64)
    # In this order a sequence shares the most with the one before, and follows its continuations.
    for index in sorted(range(len(sequences)), key=lambda i: list(sequences[i]), reverse=True):
        sequence = sequences[index]
        shared = shared_length(previous, sequence)
        if shared < len(sequence):
            if pack.paths and len(pack.tree) + len(sequence) - shared > budget:
                yield pack
                pack, shared = Pack(), 0
            pack.leaves.append(index)
        below = int(nodes[shared - 1]) if shared else ROOT
        nodes = np.concatenate([nodes[:shared], pack.tree.add(sequence[shared:], below)])
        pack.paths[index], previous = nodes, sequence
    if pack.paths:
        yield pack


def deal_packs(
    sequences: Sequence[Sequence[int]], budget: int, rank: int, ranks: int
) -> Iterator[Pack]:
    """One rank's packs. All ranks get equally many, and those of a round are about equally large.

    Ranks go through each layer in step, so one that has run out gets a pack of no sequence.
    """
    ordered = sorted(map(list, sequences), reverse=True)
    shared = [shared_length(*pair) for pair in itertools.pairwise([[], *ordered])]

    def count(limit: int) -> int:
        packs = size = 0
        for sequence, known in zip(ordered, shared, strict=True):
            size += (new := len(sequence) - known)
            if new and (not packs or size > limit):
                packs, size = packs + 1, len(sequence)
        return packs

    places = math.ceil(count(budget) / ranks) * ranks
    smallest = bisect.bisect_left(range(budget), True, key=lambda limit: count(limit) <= places)
    packs = sorted(pack_sequences(sequences, smallest), key=lambda pack: -len(pack.tree))
    for place in range(rank, math.ceil(len(packs) / ranks) * ranks, ranks):
        if place < len(packs):
            yield packs[place]
        else:
            tree = TokenTree()
            yield Pack(tree, {IDLE: tree.add([0])}, [IDLE])


def shared_length(first: Sequence[int] | Nodes, second: Sequence[int] | Nodes) -> int:
    length = min(len(first), len(second))
    differs = np.asarray(first[:length]) != np.asarray(second[:length])
    return int(differs.argmax()) if differs.any() else length
