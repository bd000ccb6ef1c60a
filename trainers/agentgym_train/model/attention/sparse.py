"""A CPU's attention for one new token in each sequence. It copies nothing of the cache."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agentgym_train.data.tree import Nodes
from agentgym_train.model.attention.runs import Rule, Run

SCORES_AT_ONCE = 2**20
STARTING_A_GROUP = 1000
"""Its cost, in keys."""


class Sparse:
    """For `runs` from the longest path to the shortest."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.queries, self._runs = len(runs), runs
        self._patterns: dict[tuple[int | None, int, int], list[_Pattern]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        window, heads, key_heads = name = rule.window, queries.shape[1], keys.shape[1]
        if name not in self._patterns:
            paths = [run.path[-window:] if window else run.path for run in self._runs]
            groups = _of_like_length(paths, SCORES_AT_ONCE // heads)
            self._patterns[name] = [_Pattern(group, heads, key_heads) for group in groups]
        patterns = self._patterns[name]
        if len(patterns) == 1:
            return patterns[0].attend(queries, keys, values, rule)
        pairs = zip(patterns, queries.split([each.queries for each in patterns]), strict=True)
        return torch.cat([pattern.attend(part, keys, values, rule) for pattern, part in pairs])


class _Pattern:
    """For each head of some queries, the rows of the cache that it reads.

    Shorter paths are filled up with their last node, so that the scores form a rectangle.
    """

    def __init__(self, paths: Sequence[Nodes], heads: int, key_heads: int) -> None:
        places = np.arange(len(paths[0]))
        nodes = np.stack([path.take(places, mode="clip") for path in paths])
        own = (np.arange(heads) // (heads // key_heads))[:, None]
        columns = torch.from_numpy((nodes[:, None] * key_heads + own).ravel())
        offsets = torch.arange(0, len(columns) + 1, len(places))
        self.queries, self._key_rows = len(paths), (int(nodes.max()) + 1) * key_heads
        size, zeros = (len(offsets) - 1, self._key_rows), torch.zeros(len(columns))
        with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
            self._sparse = torch.sparse_csr_tensor(
                offsets, columns, zeros, size, check_invariants=False
            )
        is_filling = places >= np.array([len(path) for path in paths])[:, None, None]
        self._mask = torch.where(torch.from_numpy(is_filling), -torch.inf, 0.0)
        self._columns, self._offsets = columns, offsets[:-1]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        keys, shape = keys.flatten(0, 1)[: self._key_rows], (*queries.shape[:2], -1)
        scores = torch.sparse.sampled_addmm(
            self._sparse, queries.flatten(0, 1).float(), keys.T, beta=0, alpha=rule.scale
        ).values()
        scores = torch.tanh(scores / rule.cap) * rule.cap if rule.cap else scores
        weights = (scores.view(shape) + self._mask).softmax(-1).view(-1)
        return nn.functional.embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._offsets,
            mode="sum",
            per_sample_weights=weights,
        ).view(shape)


def _of_like_length(paths: Sequence[Nodes], most_keys: int) -> list[list[Nodes]]:
    groups: list[list[Nodes]] = []
    filling = 0
    for path in paths:
        longest = len(groups[-1][0]) if groups else 0
        filling += longest - len(path)
        if not groups or filling > STARTING_A_GROUP or (len(groups[-1]) + 1) * longest > most_keys:
            groups, filling = [*groups, []], 0
        groups[-1].append(path)
    return groups
