"""A CPU's attention for one new token in each sequence. It copies nothing of the cache."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agentgym_train.data.tree import Nodes
from agentgym_train.model.attention.runs import Rule, Run

SCORES_AT_ONCE = 2**20


class Sparse:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.queries, self._runs = len(runs), runs
        self._patterns: dict[tuple[int | None, int, int], list[_Pattern]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        window, heads, key_heads = name = rule.window, queries.shape[1], keys.shape[1]
        if name not in self._patterns:
            paths = [run.path[-window:] if window else run.path for run in self._runs]
            size = max(1, SCORES_AT_ONCE // (heads * max(map(len, paths))))
            parts = (paths[start : start + size] for start in range(0, len(paths), size))
            self._patterns[name] = [_Pattern(part, heads, key_heads) for part in parts]
        patterns = self._patterns[name]
        if len(patterns) == 1:
            return patterns[0].attend(queries, keys, values, rule)
        pairs = zip(patterns, queries.split(patterns[0].queries), strict=True)
        return torch.cat([pattern.attend(part, keys, values, rule) for pattern, part in pairs])


class _Pattern:
    """For each head of some queries, the rows of the cache that it reads."""

    def __init__(self, paths: Sequence[Nodes], heads: int, key_heads: int) -> None:
        own = (np.arange(heads) // (heads // key_heads))[:, None]
        lengths = np.repeat([len(path) for path in paths], heads)
        columns = np.concatenate([(path * key_heads + own).ravel() for path in paths])
        self.queries, self._columns = len(paths), torch.from_numpy(columns)
        self._offsets = torch.from_numpy(np.concatenate([[0], lengths.cumsum()]))
        self._key_rows = (max(int(path[-1]) for path in paths) + 1) * key_heads
        size, zeros = (len(lengths), self._key_rows), torch.zeros(len(columns))
        with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
            self._sparse = torch.sparse_csr_tensor(
                self._offsets, self._columns, zeros, size, check_invariants=False
            )
        # Room for the scores as a rectangle, and their places in it.
        filled = np.arange(lengths.max()) < lengths[:, None]
        self._padded = torch.full(filled.shape, -torch.inf)
        self._places = torch.from_numpy(np.flatnonzero(filled))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, rule: Rule) -> Tensor:
        keys = keys.flatten(0, 1)[: self._key_rows]
        scores = torch.sparse.sampled_addmm(
            self._sparse, queries.flatten(0, 1).float(), keys.T, beta=0, alpha=rule.scale
        ).values()
        scores = torch.tanh(scores / rule.cap) * rule.cap if rule.cap else scores
        weights = self._padded.put_(self._places, scores).softmax(-1).take(self._places)
        output = nn.functional.embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return output.view(*queries.shape[:2], -1)
