"""Keys, values and hidden states, kept for each node of a token tree."""

import mmap
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agentgym_train.data.tree import ROOT, Nodes, TokenTree
from agentgym_train.model.attention.pages import PAGE, Pages

MAX_NODES = 2**21
"""The tree itself takes about 200 bytes of the host's memory for each."""
ROOM_FOR_NEW = 2 / 3
"""A new sequence must fit in this share of the cache. The rest is for sequences to go on in."""


class Cursor:
    """A growing sequence that remembers its place, so that a new token costs one look-up."""

    def __init__(self, tokens: list[int]) -> None:
        self.tokens, self.known = tokens, 0
        self.tree: TokenTree | None = None
        self._nodes: Nodes = np.empty(0, dtype=np.int64)

    @property
    def nodes(self) -> Nodes:
        return self._nodes[: self.known]

    @property
    def last(self) -> int:
        return int(self._nodes[self.known - 1]) if self.known else ROOT

    def follow(self, tree: TokenTree) -> int:
        """As far as `tree` has its tokens. Returns how many are left."""
        if self.tree is not tree:
            self.tree, self.known = tree, 0
        rest = map(self.tokens.__getitem__, range(self.known, len(self.tokens)))
        if found := tree.follow(rest, self.last):
            self.extend(found)
        return len(self.tokens) - self.known

    def extend(self, nodes: Sequence[int] | Nodes) -> None:
        if (end := self.known + len(nodes)) > len(self._nodes):
            self._nodes = np.pad(self.nodes, (0, 2 * end - self.known))
        self._nodes[self.known : end], self.known = nodes, end


class StateCache:
    """It has a fixed number of slots, so it is never copied to grow.

    Sequences that do not fit wait. When none fits, it starts again, empty. Only one sequence that
    is too long by itself makes it larger.
    """

    def __init__(self, slots: int, paged: bool) -> None:
        self._unit = PAGE if paged else 1
        self.bound = self.capacity = max(1, min(slots, MAX_NODES) // self._unit) * self._unit
        self.rows: dict[str, Tensor] = {}
        self.clear()

    def clear(self, capacity: int = 0) -> None:
        capacity = max(self.bound, -(-capacity // self._unit) * self._unit)
        # A CPU would have to fault its pages in again. A GPU needs the room for the update.
        if capacity != self.capacity or not all(rows.is_cpu for rows in self.rows.values()):
            self.rows = {}
        self.capacity, self.tree = capacity, TokenTree()
        self.pages = Pages(capacity // PAGE) if self._unit == PAGE else None
        self.frozen_done: NDArray[np.bool_] = np.zeros(capacity, dtype=bool)
        self.policy_done: NDArray[np.bool_] = np.zeros(capacity, dtype=bool)
        self.last_done: NDArray[np.bool_] = np.zeros(capacity, dtype=bool)
        self.journal: list[list[int]] = []
        """The last node of each path, for each time that the frozen layers ran."""

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in self.rows.values())

    def admit(self, cursors: Sequence[Cursor]) -> list[int]:
        """The indices of those that now have all their nodes. There is at least one."""
        admitted = [index for index, cursor in enumerate(cursors) if self._admit(cursor)]
        if admitted or not cursors:
            return admitted
        length = len(cursors[0].tokens)
        self.clear(2 * length if length > self.bound else 0)
        self._admit(cursors[0], share=1)
        return self.admit(cursors)

    def in_turns(self, cursors: Sequence[Cursor]) -> Iterator[tuple[list[int], list[Nodes]]]:
        """All of them, by index and with their paths. Each turn may drop the states of the last."""
        waiting = dict(enumerate(cursors))
        while indices := list(waiting):
            admitted = [indices[place] for place in self.admit(list(waiting.values()))]
            yield admitted, [waiting.pop(index).nodes for index in admitted]

    def add(self, tokens: Sequence[int], below: int) -> Nodes:
        """A branch that is new from its first token on."""
        if self.pages:
            self.pages.extend(below, len(tokens))
        return self.tree.add(tokens, below)

    def has_room(self, below: int, nodes: int, share: float = 1) -> bool:
        if not self.pages:
            return len(self.tree) + nodes <= share * self.capacity
        return self.pages.used + self.pages.needed(below, nodes) <= share * self.capacity

    def remember(self, name: str, slots: Tensor, values: Tensor) -> Tensor:
        """Store `values` at `slots`, and return every row of that name."""
        if name not in self.rows:
            self.rows[name] = _zeros(self.capacity, values)
        return self.rows[name].index_copy_(0, slots, values)

    def read(self, name: str, nodes: Nodes) -> Tensor:
        rows = self.rows[name]
        if self.pages:
            nodes = np.array([self.pages.slots[node] for node in nodes.tolist()])
        return rows.index_select(0, torch.from_numpy(nodes).to(rows.device))

    def _admit(self, cursor: Cursor, share: float | None = None) -> bool:
        if cursor.tree is self.tree and cursor.known == len(cursor.tokens):
            return True
        if new := cursor.follow(self.tree):
            share = share or (1 if new <= cursor.known else ROOM_FOR_NEW)
            if not self.has_room(below := cursor.last, new, share):
                return False
            cursor.extend(self.add(cursor.tokens[cursor.known :], below))
        return True


def _zeros(count: int, like: Tensor) -> Tensor:
    """On a CPU, it takes memory only as it is written to."""
    if not like.is_cpu:
        return like.new_zeros(count, *like.shape[1:])
    size = count * like.shape[1:].numel() * like.element_size()
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=like.dtype).view(count, *like.shape[1:])
