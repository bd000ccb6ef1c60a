"""The sampler's activations, kept so that the update need not compute them again."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from agentgym_train.data.tree import Nodes

MAX_BYTES = 2 * 2**30
Keep = Callable[[int, Mapping[str, Tensor]], None]
"""Takes a layer's index, and its activations by name."""
Read = Callable[[int, str], Tensor]


class Recording:
    """Of one tree under one set of weights. Past its limits it drops all, and keeps no more."""

    def __init__(self, max_nodes: int) -> None:
        self._max_nodes = max_nodes
        self.restart(None)

    def restart(self, source: object) -> None:
        self.source, self._nbytes = source, 0
        self._rows: dict[int, int] = {}
        self._parts: dict[tuple[int, str], list[Tensor]] = defaultdict(list)

    def keeper(self, source: object, nodes: Nodes) -> Keep | None:
        """For a pass over nodes that it does not have yet."""
        if source != self.source:
            self.restart(source)
        if len(self._rows) + len(nodes) > self._max_nodes:
            self._give_up()
        if self._nbytes > MAX_BYTES:
            return None
        self._rows.update({node: row for row, node in enumerate(nodes.tolist(), len(self._rows))})
        return self._keep

    def reader(self, source: object, nodes: list[int]) -> Read | None:
        """If it has them all. If not, the memory is better spent on computing them."""
        rows = [self._rows.get(node, -1) for node in nodes]
        if source != self.source or -1 in rows or not self._parts:
            self._give_up()
            return None
        parts, index = self._parts, torch.from_numpy(np.array(rows))

        def read(layer: int, name: str) -> Tensor:
            # Joined anew each time: kept, the whole could not reuse its pieces' scattered memory.
            return torch.cat(parts[layer, name]).index_select(0, index)

        return read

    def _keep(self, layer: int, activations: Mapping[str, Tensor]) -> None:
        self._nbytes += sum(each.nbytes for each in activations.values())
        if self._nbytes > MAX_BYTES:
            return self._give_up()
        for name, tensor in activations.items():
            self._parts[layer, name].append(tensor)

    def _give_up(self) -> None:
        self.restart(self.source)
        self._nbytes = MAX_BYTES + 1
