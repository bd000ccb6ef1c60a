"""Which nodes a forward pass computes, and by which kernels they attend. All layers share it."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from agentgym_train.data.tree import Pack
from agentgym_train.model.attention.blocks import Blocks
from agentgym_train.model.attention.flex import Paged, TreeTiles
from agentgym_train.model.attention.pages import Pages
from agentgym_train.model.attention.runs import Rule, Run, take_missing
from agentgym_train.model.attention.sparse import Sparse
from agentgym_train.model.recording import Keep, Read

Remember = Callable[[str, Tensor, Tensor], Tensor]
"""Stores rows under a name at the given slots, and returns all rows of that name."""


class Part(Protocol):
    """Attention for some of a pass's queries. Shapes: [queries or slots, heads, dim]."""

    queries: int

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor: ...


class Plan:
    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self.device = device
        self.nodes = np.concatenate([run.path[-run.length :] for run in runs])
        self.depths = np.concatenate([run.depths for run in runs])
        self.positions = torch.from_numpy(self.depths).to(device)
        self.parts: list[Part] = []
        self.cache: tuple[Remember, Tensor] | None = None
        """With these nodes' slots in it. Without one, the pass holds a whole tree in order."""
        self.outputs: Tensor | None = None
        """The rows whose last state will be read, if not all."""
        self.layers_attended = 0
        # For fused layers: their angles, and where activations go to or come from.
        self.rotation: tuple[Tensor, Tensor] | None = None
        self.keep: Keep | None = None
        self.read: Read | None = None

    @classmethod
    def of_pack(cls, pack: Pack, device: torch.device, flex: bool) -> Self:
        leaves = [pack.paths[leaf] for leaf in pack.leaves]
        runs = take_missing(leaves, np.zeros(len(pack.tree), dtype=bool))
        plan = cls(runs, device)
        plan.parts = [
            TreeTiles(pack.tree.parents, plan.depths, device) if flex else Blocks(runs, device)
        ]
        return plan

    @classmethod
    def with_cache(
        cls, runs: Sequence[Run], device: torch.device, remember: Remember, pages: Pages | None
    ) -> Self:
        """`runs` are in depth-first order, but for those of one token that are read in place."""
        in_place = reads_in_place(device, pages)
        singles = [run for run in runs if in_place and run.length == 1]
        singles.sort(key=lambda run: -len(run.path))
        others = [run for run in runs if not (in_place and run.length == 1)]
        plan = cls([*others, *singles], device)
        if pages:
            slots = torch.tensor([pages.slots[node] for node in plan.nodes.tolist()])
            parts: list[Part] = [Paged(each, pages, device) for each in (others, singles) if each]
        else:
            slots, parts = torch.from_numpy(plan.nodes), [Blocks(others, device), Sparse(singles)]
        plan.cache, plan.parts = (remember, slots.to(device)), [p for p in parts if p.queries]
        return plan

    def remember(self, name: str, values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        assert self.cache
        remember, slots = self.cache
        return remember(name, slots[rows], values)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """With autocast off. Shapes: [tokens, heads, dim]."""
        if self.cache:
            remember, slots = self.cache
            dtype = torch.float32 if v.is_cpu else v.dtype  # Sparse products know only float32.
            k = remember(f"keys {layer}", slots, k.to(dtype))
            v = remember(f"values {layer}", slots, v.to(dtype))
        if len(self.parts) == 1:
            return self.parts[0](q, k, v, rule)
        pairs = zip(self.parts, q.split([part.queries for part in self.parts]), strict=True)
        return torch.cat([part(queries, k, v, rule) for part, queries in pairs])


def reads_in_place(device: torch.device, pages: Pages | None) -> bool:
    return device.type == "cpu" or pages is not None
