"""Linear maps with their LoRA adapters: as they are for learning, and packed for sampling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from agentgym_train.model.kernels import onednn_gated, pack, product

Gradients = dict[Tensor, Tensor]
"""By weight."""


class Weights(NamedTuple):
    weight: Tensor  # [out, in]
    bias: Tensor | None
    down: Tensor | None = None  # [rank, in]
    up: Tensor | None = None  # [out, rank]
    scale: float = 1.0

    @classmethod
    def of(cls, module: Any) -> "Weights":
        if isinstance(module, nn.Linear):
            return cls(module.weight, module.bias)
        base, down, up = module.base_layer, module.lora_A["default"], module.lora_B["default"]
        return cls(base.weight, base.bias, down.weight, up.weight, module.scaling["default"])


class Plain:
    """Several maps of one input, for one pass there and back. Products take the input's type."""

    def __init__(self, *modules: Any) -> None:
        self._maps = [Weights.of(module) for module in modules]
        self._lows: dict[int, Tensor] = {}

    def __call__(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for index, (weight, bias, down, up, scale) in enumerate(self._maps):
            output = product(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
            if down is not None and up is not None:
                low = self._lows[index] = product(x, down.to(x.dtype)).mul_(scale)
                output.addmm_(low, up.to(x.dtype).T)
            outputs.append(output)
        return outputs

    def gated(self, x: Tensor) -> Tensor:
        gates, ups = self(x)
        return nn.functional.silu(gates, inplace=True).mul_(ups)

    def backward(
        self, grads: Sequence[Tensor], x: Tensor, found: Gradients, to_input: bool = True
    ) -> Tensor:
        """Puts the weights' gradients in `found`. Returns that of `x`, if it is wanted."""
        total = None
        for index, (weight, bias, down, up, scale) in enumerate(self._maps):
            grad = grads[index].to(x.dtype)
            if to_input:
                own = product(grad, weight.to(x.dtype).T)
                total = own if total is None else total.add_(own)
            if weight.requires_grad:
                found[weight] = product(grad.T, x.T)
            if bias is not None and bias.requires_grad:
                found[bias] = grad.sum(0)
            if down is not None and up is not None:
                low = self._lows.pop(index, None)
                low = product(x, down.to(x.dtype)).mul_(scale) if low is None else low
                grad_low = product(grad, up.to(x.dtype).T).mul_(scale)
                found[down], found[up] = product(grad_low.T, x.T), product(low.T, grad.T).T
                if total is not None:
                    total.addmm_(grad_low, down.to(x.dtype))
        return x.new_empty(0) if total is None else total


class Linear(torch.autograd.Function):
    """One map by itself. Its `parameters` are given, as autograd tracks only arguments."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, module: Any, *parameters: Tensor) -> Tensor:
        ctx.map, ctx.parameters = Plain(module), parameters
        ctx.save_for_backward(x)
        output: Tensor = ctx.map(x)[0]
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        found: Gradients = {}
        of_x = ctx.map.backward([grad], ctx.saved_tensors[0], found)
        return of_x, None, *map(found.get, ctx.parameters)


class Packed:
    """A copy of several maps of one input, laid out for passes with no gradient.

    In float32 the adapters are merged in. In 16 bits, a small change to a weight would round away.
    So their first halves extend the input, and their second halves the weights.
    """

    def __init__(self, *modules: Any, dtype: torch.dtype, as_one: bool = False) -> None:
        maps, self._down = [Weights.of(module) for module in modules], None
        weights = [each.weight.detach().to(dtype) for each in maps]
        downs, ups = zip(*map(_adapter, maps), strict=True)
        if dtype == torch.float32:
            triples = zip(weights, downs, ups, strict=True)
            weights = [product(up, down.T).add_(w) if len(down) else w for w, down, up in triples]
        elif any(map(len, downs)):
            self._down = pack(torch.cat(downs).to(dtype))
            extras = torch.block_diag(*ups).to(dtype).split([len(each) for each in weights])
            weights = [torch.cat(pair, dim=1) for pair in zip(weights, extras, strict=True)]
        biases = [None if each.bias is None else each.bias.detach().to(dtype) for each in maps]
        if as_one:
            present = [each for each in biases if each is not None]
            weights, biases = [torch.cat(weights)], [torch.cat(present) if present else None]
        self._maps = list(zip(map(pack, weights), biases, strict=True))

    def __call__(self, x: Tensor) -> list[Tensor]:
        x = self._extended(x)
        return [product(x, weight, bias) for weight, bias in self._maps]

    def gated(self, x: Tensor) -> Tensor:
        (gate, bias), (up, _) = self._maps
        if gate.is_mkldnn and bias is None:
            return onednn_gated(self._extended(x), gate, up)
        gates, ups = self(x)
        return nn.functional.silu(gates, inplace=True).mul_(ups)

    def _extended(self, x: Tensor) -> Tensor:
        return x if self._down is None else torch.cat([x, product(x, self._down)], dim=1)


def _adapter(weights: Weights) -> tuple[Tensor, Tensor]:
    """Of rank 0, if the map has none."""
    if weights.down is None or weights.up is None:
        return torch.zeros(0, weights.weight.shape[1]), torch.zeros(len(weights.weight), 0)
    return weights.down, weights.up * weights.scale
