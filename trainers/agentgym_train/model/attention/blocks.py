"""Attention in blocks of queries, each of which reads only its own ancestors.

One mask over a whole tree would cost the square of its size, however little its branches share.
Scores are float32. The backward pass makes them again, so memory is linear in a branch's length.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agentgym_train.data.tree import Nodes, shared_length
from agentgym_train.model import kernels
from agentgym_train.model.attention.runs import Rule, Run

# Costs, in units of one query meeting one key.
COPYING_A_KEY = 16
STARTING_A_BLOCK = {"cpu": 2_000, "cuda": 250_000}
LARGEST_BLOCK = 2**19
LARGE_HEAD = 6_000_000
"""In multiplications. From here on, a CPU is faster with one key head at a time."""


@dataclass
class Block:
    runs: list[Run] = field(default_factory=list)
    key_nodes: list[Nodes] = field(default_factory=list)
    queries: int = 0
    keys: int = 0

    def add(self, run: Run, shared: int) -> None:
        self.runs.append(run)
        self.key_nodes.append(run.path[shared:])
        self.queries += run.length
        self.keys += len(run.path) - shared

    def visible(self, window: int | None) -> NDArray[np.bool_]:
        """[queries, the last keys]. All queries see the keys before those."""
        lengths = [len(run.path) for run in self.runs]
        starts = [end - len(nodes) for end, nodes in zip(lengths, self.key_nodes, strict=True)]
        common = min(*starts[1:], *(len(run.path) - run.length for run in self.runs), lengths[0])
        first = 0 if window and max(lengths) > window else common
        nodes = np.concatenate(self.key_nodes)[first:]
        depths = np.concatenate(list(map(np.arange, starts, lengths)))[first:]
        rows = []
        for run in self.runs:
            on_branch = run.path.take(depths, mode="clip") == nodes
            distance = run.depths[:, None] - depths
            rows.append(on_branch & (distance >= 0) & (distance < (window or len(run.path))))
        return np.concatenate(rows)


class Blocks:
    """For `runs` in depth-first order. Shapes: [queries or nodes, heads, dim]."""

    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self.blocks, self._device = _join(runs, STARTING_A_BLOCK[device.type]), device
        self.queries = sum(block.queries for block in self.blocks)
        self._layouts: dict[tuple[int | None, int], list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        output: Tensor = _Attend.apply(queries, keys, values, self, rule)
        return output

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        stacked = _stack(queries, keys.shape[1], rule.scale)
        output = stacked.new_empty(*stacked.shape[:-1], values.shape[2])
        for here, _, k, v, mask in self._parts(stacked, keys, values, rule):
            weights = _scores(stacked[here], k, mask, rule)[0].softmax(-1)
            _rows(output[here]).copy_(_product(weights, v.mT))
        return _unstack(output)

    def backward(
        self, grad: Tensor, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule
    ) -> tuple[Tensor, Tensor, Tensor]:
        stacked, grad = _stack(queries, keys.shape[1], rule.scale), _stack(grad, keys.shape[1], 1)
        of_queries = torch.empty_like(stacked)
        of_keys, of_values = (stacked.new_zeros(each.shape) for each in (keys, values))
        for here, rows, k, v, mask in self._parts(stacked, keys, values, rule):
            q, g = _rows(stacked[here]), _rows(grad[here])
            scores, bent = _scores(stacked[here], k, mask, rule)
            weights = scores.softmax(-1)
            of_scores = kernels.softmax_backward(_product(g, v), weights)
            if bent is not None:
                of_scores.mul_(1 - bent.square_())
            _rows(of_queries[here]).copy_(_product(of_scores, k.mT))
            for total, left, right in ((of_keys, q, of_scores), (of_values, g, weights)):
                part = _product(left.mT, right.mT).mT.flatten(0, -2)
                total.flatten(0, 1).index_add_(0, rows, part)
        return _unstack(of_queries.mul_(rule.scale)), of_keys, of_values

    def _parts(
        self, stacked: Tensor, keys: Tensor, values: Tensor, rule: Rule
    ) -> Iterator[tuple[tuple[int | slice, slice], Tensor, Tensor, Tensor, Tensor]]:
        """Its place among the queries, its rows of the keys, its keys, values and mask."""
        (key_heads, _, group, dim), start = stacked.shape, 0
        keys, values = keys.flatten(0, 1), values.flatten(0, 1)
        if (name := (rule.window, key_heads)) not in self._layouts:
            self._layouts[name] = [self._lay_out(block, *name) for block in self.blocks]
        for block, (table, mask) in zip(self.blocks, self._layouts[name], strict=True):
            queries = slice(start, start := start + block.queries)
            is_large = block.queries * group * block.keys * dim >= LARGE_HEAD
            is_apart = is_large and keys.is_cpu and kernels.choice(torch.float32).plain
            heads: Sequence[int | slice] = range(key_heads) if is_apart else [slice(None)]
            for head in heads:
                shape, rows = table[head].shape, table[head].flatten()
                k, v = (x.index_select(0, rows).float().view(*shape, -1) for x in (keys, values))
                yield (head, queries), rows, k, v, mask

    def _lay_out(self, block: Block, window: int | None, key_heads: int) -> tuple[Tensor, Tensor]:
        rows = np.concatenate(block.key_nodes) * key_heads + np.arange(key_heads)[:, None]
        visible = torch.from_numpy(block.visible(window)).to(self._device)
        return torch.from_numpy(rows).to(self._device), torch.where(visible, 0.0, -torch.inf)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, blocks: Blocks, rule: Rule) -> Tensor:
        ctx.blocks, ctx.rule = blocks, rule
        ctx.save_for_backward(q, k, v)
        return blocks.forward(q, k, v, rule)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *ctx.blocks.backward(grad, *ctx.saved_tensors, ctx.rule), None, None


def _stack(x: Tensor, key_heads: int, scale: float) -> Tensor:
    """Heads that share keys become more queries. Shape: [key heads, queries, group, dim]."""
    x = x.unflatten(1, (key_heads, -1)).transpose(0, 1).float()
    return torch.mul(x, scale, out=x.new_empty(x.shape))


def _unstack(x: Tensor) -> Tensor:
    return x.transpose(0, 1).flatten(1, 2)


def _rows(x: Tensor) -> Tensor:
    return x.view(*x.shape[:-3], -1, x.shape[-1])


def _product(x: Tensor, y: Tensor) -> Tensor:
    return kernels.product(x, y) if x.dim() == 2 else x @ y.mT


def _scores(q: Tensor, k: Tensor, mask: Tensor, rule: Rule) -> tuple[Tensor, Tensor | None]:
    """And, if they are capped, their share of the cap."""
    scores, bent = _product(_rows(q), k), None
    if rule.cap:
        bent = scores.div_(rule.cap).tanh_()
        scores = bent * rule.cap
    scores.view(*q.shape[:-1], -1)[..., -mask.shape[1] :].add_(mask[:, None])
    return scores, bent


def _join(runs: Sequence[Run], starting_cost: int) -> list[Block]:
    """A run joins the block before it, unless a block of its own is cheaper."""

    def cost(queries: int, keys: int) -> int:
        return starting_cost + (queries + COPYING_A_KEY) * keys

    blocks: list[Block] = []
    for run in runs:
        if blocks:
            last = blocks[-1]
            shared = shared_length(last.runs[-1].path, run.path)
            joined = cost(last.queries + run.length, last.keys + len(run.path) - shared)
            apart = cost(last.queries, last.keys) + cost(run.length, len(run.path))
            if joined <= min(apart, starting_cost + LARGEST_BLOCK):
                last.add(run, shared)
                continue
        blocks.append(Block())
        blocks[-1].add(run, 0)
    return blocks
