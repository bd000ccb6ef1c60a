"""A GPU's attention: FlexAttention, given just the tiles that hold an ancestor.

No mask is ever made whole. Sizes are padded away from the cases that torch compiles apart, as it
gives up after eight compiles of one function.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from agentgym_train.data.tree import ROOT, Nodes
from agentgym_train.model.attention.pages import PAGE, Pages
from agentgym_train.model.attention.runs import RUN_LENGTH, Rule, Run

TILE = 128
NO_WINDOW = 2**30
# Its kernel for short queries is compiled anew for each size of batch. The usual one is not.
FEW_QUERIES: Any = {"FORCE_USE_FLEX_ATTENTION": True, "BLOCK_M": 16}


class TreeTiles:
    """For a whole tree. In depth-first order, a node's descendants are those that follow it."""

    def __init__(self, parents: Sequence[int], depths: Nodes, device: torch.device) -> None:
        self.queries, self._device = len(parents), device
        size = max(2, -(-len(parents) // TILE)) * TILE  # The padding is roots with no children.
        ends = list(range(1, size + 1))
        for node in reversed(range(len(parents))):
            if (parent := parents[node]) != ROOT and ends[node] > ends[parent]:
                ends[parent] = ends[node]
        self._ends, self._depths = np.array(ends), np.pad(depths, (0, size - len(depths)))
        self._masks: dict[int | None, BlockMask] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        extra = (0, 0, 0, 0, 0, len(self._ends) - self.queries)
        # Under autocast, rotary positions can leave two of them in 32 bits.
        parts = [pad(each.to(values.dtype), extra).contiguous() for each in (queries, keys, values)]
        if any(each.requires_grad for each in parts):  # Each other mix would be compiled apart.
            parts = [each.requires_grad_() for each in parts]
        q, k, v = (each.transpose(0, 1)[None] for each in parts)
        kernel = compiled(_on_tree, q.device.type)
        output = kernel(q, k, v, _capping(rule.cap), self.mask(rule.window), rule.scale)
        return output[0].transpose(0, 1)[: self.queries]

    def mask(self, window: int | None) -> BlockMask:
        if window not in self._masks:
            self._masks[window] = self._mask(window or NO_WINDOW)
        return self._masks[window]

    def _mask(self, window: int) -> BlockMask:
        ends, depths = self._ends.reshape(-1, TILE), self._depths.reshape(-1, TILE)
        starts = np.arange(len(ends)) * TILE
        # Shape of each: [tile of queries, tile of keys].
        some = (starts <= starts[:, None]) & (ends.max(1) > starts[:, None])
        some &= depths.min(1)[:, None] - depths.max(1) < window
        full = (starts < starts[:, None]) & (ends.min(1) >= starts[:, None] + TILE)
        full &= depths.max(1)[:, None] - depths.min(1) < window
        end, depth, reach = (_ints(x, self._device) for x in (self._ends, self._depths, window))

        def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < end[key]) & (depth[query] - depth[key] < reach)

        lists = (*self._listed(some & ~full), *self._listed(full))
        return BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=TILE, mask_mod=visible)

    def _listed(self, tiles: NDArray[np.bool_]) -> tuple[Tensor, Tensor]:
        counts, columns = tiles.sum(1), np.argsort(~tiles, axis=1, kind="stable")
        return _ints(counts[None, None], self._device), _ints(columns[None, None], self._device)


class Paged:
    """For runs that read the cache in place. Each is a row of the batch, with its own pages."""

    def __init__(self, runs: Sequence[Run], pages: Pages, device: torch.device) -> None:
        lengths = np.array([run.length for run in runs])
        self.queries, self._width = int(lengths.sum()), 1 if lengths.max() == 1 else RUN_LENGTH
        places = np.flatnonzero(np.arange(self._width) < lengths[:, None])
        self._places = torch.from_numpy(places).to(device)
        runs = [*runs, *runs][: max(2, len(runs))]
        tables = [pages.table(run.path[-1]) for run in runs]
        counts = np.array([len(table) for table in tables])
        rows, columns = np.nonzero(np.arange(counts.max()) < counts[:, None])
        row, column, slot = _ints(np.stack([rows, columns, np.concatenate(tables)]), device)

        # Where it is not compiled, it computes a score for every slot that it is given.
        size = len(pages.shifts) if device.type == "cuda" else pages.used // PAGE
        self._last, self._pages = (
            slot.new_full((len(runs), size), -1),
            slot.new_zeros(len(runs), size),
        )
        self._last[row, slot // PAGE], self._pages[row, column] = slot, slot // PAGE
        self._counts, self._shifts = _ints(counts, device), _ints(pages.shifts[:size], device)
        self._starts = _ints([len(run.path) - run.length for run in runs], device)
        self._masks: dict[tuple[int | None, int], BlockMask] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        (_, heads, dim), key_heads, (rows, size) = queries.shape, keys.shape[1], self._last.shape
        padded = values.new_zeros(rows * self._width, heads, dim)
        padded.index_copy_(0, self._places, queries.to(values.dtype))
        # Heads that share keys are stacked as more queries, so that a page is read once.
        q = padded.view(rows, self._width, key_heads, -1, dim).transpose(1, 2).flatten(2, 3)
        k, v = (each[: size * PAGE].transpose(0, 1)[None] for each in (keys, values))
        mask = self.mask(rule.window, heads // key_heads)
        kernel = compiled(_on_tokens if self._width == 1 else _on_runs, q.device.type)
        output = kernel(q, k, v, _capping(rule.cap), mask, rule.scale)
        by_token: Tensor = output.unflatten(2, (self._width, -1)).transpose(1, 2)
        return by_token.reshape(rows * self._width, heads, -1).index_select(0, self._places)

    def mask(self, window: int | None, group: int) -> BlockMask:
        if (window, group) not in self._masks:
            self._masks[window, group] = self._mask(window or NO_WINDOW, group)
        return self._masks[window, group]

    def _mask(self, window: int, group: int) -> BlockMask:
        last, shifts, starts, length = self._last, self._shifts, self._starts, self._width * group
        reach, tiles = _ints(window, last.device), -(-length // TILE)

        def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            distance: Tensor = starts[batch] + query // group - shifts[key // PAGE] - key
            is_on_path: Tensor = key <= last[batch, key // PAGE]
            return is_on_path & (distance >= 0) & (distance < reach)

        mask: BlockMask = BlockMask.from_kv_blocks(
            self._counts[:, None, None].repeat(1, 1, tiles),
            self._pages[:, None, None].repeat(1, 1, tiles, 1),
            BLOCK_SIZE=(TILE, PAGE),
            mask_mod=visible,
            seq_lengths=(length, len(shifts) * PAGE),
            compute_q_blocks=False,
        )
        return mask


# Three functions, since compiles are counted for each.
def _on_tree(q: Tensor, k: Tensor, v: Tensor, cap: Any, mask: BlockMask, scale: float) -> Any:
    return flex_attention(q, k, v, cap, mask, scale, enable_gqa=True)


def _on_runs(q: Tensor, k: Tensor, v: Tensor, cap: Any, mask: BlockMask, scale: float) -> Any:
    return flex_attention(q, k, v, cap, mask, scale)


def _on_tokens(q: Tensor, k: Tensor, v: Tensor, cap: Any, mask: BlockMask, scale: float) -> Any:
    return flex_attention(q, k, v, cap, mask, scale, kernel_options=FEW_QUERIES)


@functools.cache
def compiled(kernel: Callable[..., Tensor], device: str) -> Callable[..., Tensor]:
    return torch.compile(kernel, fullgraph=True) if device == "cuda" else kernel


def _capping(cap: float | None) -> Callable[..., Tensor] | None:
    return None if cap is None else lambda score, *_: torch.tanh(score / cap) * cap


def _ints(values: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int32)).to(device)
