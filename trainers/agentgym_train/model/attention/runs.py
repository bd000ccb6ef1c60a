"""The nodes that a pass has to compute, as stretches of single branches."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentgym_train.data.tree import Nodes

RUN_LENGTH = 128


class Run(NamedTuple):
    """The last `length` nodes of `path`."""

    path: Nodes
    length: int

    @property
    def depths(self) -> Nodes:
        return np.arange(len(self.path) - self.length, len(self.path))


class Rule(NamedTuple):
    """How a layer scores its keys."""

    scale: float
    cap: float | None
    window: int | None


def take_missing(paths: Sequence[Nodes], done: NDArray[np.bool_]) -> list[Run]:
    """Each node of `paths` that is not `done`, once, and after its ancestors. Marks them done."""
    runs = []
    for path in paths:
        start = bisect.bisect_left(path, True, key=lambda node: not done[node])
        done[path[start:]] = True
        for first in range(start, len(path), RUN_LENGTH):
            end = min(first + RUN_LENGTH, len(path))
            runs.append(Run(path[:end], end - first))
    return runs


def split_runs(runs: Sequence[Run], budget: int, shortest: int = 1) -> Iterator[list[Run]]:
    """A run of several tokens counts as at least the `shortest`."""
    chunk: list[Run] = []
    size = 0
    for run in runs:
        length = max(run.length, shortest) if run.length > 1 else 1
        if chunk and size + length > budget:
            yield chunk
            chunk, size = [], 0
        chunk.append(run)
        size += length
    if chunk:
        yield chunk
