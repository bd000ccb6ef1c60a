"""Where a GPU's cache keeps each node: in pages, each of which holds a stretch of one branch."""

import numpy as np

from agentgym_train.data.tree import ROOT, Nodes

PAGE = 128
"""FlexAttention's own tile, which all of its kernels divide."""


class Pages:
    def __init__(self, count: int) -> None:
        self.slots: list[int] = []
        """By node."""
        self.shifts = np.zeros(count, dtype=np.int32)
        """By page: a node's depth, less its slot."""
        self._last: list[int] = []
        self._before: list[Nodes] = []

    @property
    def used(self) -> int:
        return len(self._last) * PAGE

    def needed(self, below: int, nodes: int) -> int:
        """How many slots of new pages a branch takes."""
        slot = -1 if below == ROOT else self.slots[below]
        return -(min(0, self._free_after(slot) - nodes) // PAGE) * PAGE

    def extend(self, below: int, nodes: int) -> None:
        slot = -1 if below == ROOT else self.slots[below]
        while nodes:
            first = slot + 1
            if not self._free_after(slot):
                first, depth = self.used, 0 if slot < 0 else first + self.shifts[slot // PAGE]
                self.shifts[first // PAGE] = depth - first
                self._before.append(np.empty(0, np.int64) if slot < 0 else self._table(slot))
                self._last.append(first)
            taken = min(nodes, PAGE - first % PAGE)
            self.slots += range(first, first + taken)
            slot = self._last[first // PAGE] = first + taken - 1
            nodes -= taken

    def table(self, node: int) -> Nodes:
        """For each page on the way to `node`, the last slot that is on it."""
        return self._table(self.slots[node])

    def _table(self, slot: int) -> Nodes:
        return np.concatenate([self._before[slot // PAGE], [slot]])

    def _free_after(self, slot: int) -> int:
        return PAGE - 1 - slot % PAGE if slot >= 0 and self._last[slot // PAGE] == slot else 0
