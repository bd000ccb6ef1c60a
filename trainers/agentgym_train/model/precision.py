"""Weights in another number type than the one that they are stored in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


class Lowered:
    """16-bit copies of the trainable weights. Autocast would make them anew for every token."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._stamp = dtype, object()
        self._copies: dict[Tensor, Tensor] = {}
        self._is_used = False

    def serve(self, layer: nn.Module) -> None:
        """Only its linear maps, as those are what autocast lowers for the learner."""
        maps = (each for each in layer.modules() if isinstance(each, nn.Linear | Conv1D))
        weights = [p for each in maps for p in each.parameters() if p.requires_grad]
        layer.forward = partial(self._call, layer.forward, weights)

    def use_for(self, stamp: object | None) -> None:
        """The weights' stamp. `None` gives the copies' memory back, and makes no more."""
        if stamp != self._stamp:
            self._copies, self._stamp = {}, stamp
        self._is_used = stamp is not None

    def of(self, weight: Tensor) -> Tensor:
        if not self._is_used or weight.dtype == self._dtype:
            return weight
        if weight not in self._copies:
            self._copies[weight] = weight.detach().to(self._dtype)
        return self._copies[weight]

    def _call(
        self, forward: Callable[..., Any], weights: Sequence[Tensor], *args: Any, **kwargs: Any
    ) -> Any:
        if not self._is_used or torch.is_grad_enabled():
            return forward(*args, **kwargs)
        with replaced(weights, self.of):
            return forward(*args, **kwargs)


@contextmanager
def replaced(weights: Iterable[Tensor], change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    own = [(weight, weight.data) for weight in weights]
    try:
        for weight, _ in own:
            weight.data = change(weight)
        yield
    finally:
        for weight, data in own:
            weight.data = data


@contextmanager
def widened(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Each is in float32 only while it runs, as all at once would double the model's memory."""

    def call(module: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with replaced((p for p in module.parameters() if p.is_floating_point()), Tensor.float):
            return forward(*args, **kwargs)

    with ExitStack() as undo:
        for module in modules:
            attributes = vars(module)
            if "forward" in attributes:
                undo.callback(attributes.update, forward=module.forward)
            else:
                undo.callback(attributes.pop, "forward")
            module.forward = partial(call, module, module.forward)
        yield
