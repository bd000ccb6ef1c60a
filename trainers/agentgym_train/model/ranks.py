"""The learner's processes. With only one, every call here gives back what it was given."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from agentgym.errors import AgentGymError

T = TypeVar("T")
R = TypeVar("R")
# The other ranks wait here for as long as the first one samples.
_PATIENCE = timedelta(days=30)


class LostRankError(AgentGymError):
    """The one error of its kind that a restart may put right."""


class Ranks:
    """What passes between them is tensors and JSON."""

    def __init__(self, joined: bool = False) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        self._group = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.size > 1 else None

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """Or a rank that is lost while a checkpoint is gathered would pass for a broken disk."""
        try:
            yield
        except RuntimeError as error:
            raise LostRankError(f"The ranks could not exchange data: {error}") from error

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def total(self, number: float) -> float:
        tensor = torch.tensor(number, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(tensor, group=self._group)
        return tensor.item()

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Of weights that each rank has a whole copy of. A rank may have had no use for some."""
        for parameter in parameters if self.size > 1 else ():
            if self.total(parameter.grad is not None):
                own = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = self.sum(own)

    def broadcast(self, data: bytes = b"", source: int = 0) -> bytes:
        if self.size == 1:
            return data
        size = torch.tensor(len(data))
        with self.communicating():
            dist.broadcast(size, source, self._group)
            buffer = bytearray(data) if self.rank == source else bytearray(int(size))
            if buffer:
                dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source, self._group)
        return bytes(buffer)

    def split(self, work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
        """Each rank does `work` on its part of the items, and all get all the results, as JSON."""
        if self.size == 1:
            return work(items)
        own = json.dumps(work(items[self.rank :: self.size])).encode()
        parts = [json.loads(self.broadcast(own, source)) for source in range(self.size)]
        return [parts[index % self.size][index // self.size] for index in range(len(items))]


ALONE = Ranks()
