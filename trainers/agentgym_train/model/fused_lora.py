"""The same arithmetic as `peft`'s LoRA, with fewer tensors made and kept for the backward pass."""

import functools
from typing import Any, NamedTuple

import torch
from peft.tuners import lora
from torch import Tensor, nn

_SWIGLU_CLASSES = {"LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP"}


class _Weights(NamedTuple):
    frozen: Tensor  # [out, in]
    bias: Tensor | None
    down: Tensor  # [rank, in]
    up: Tensor  # [out, rank]
    scale: float

    def apply(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Shape: [n, in] -> [n, out], and the [n, rank] that `backward` needs."""
        low = (x @ self.down.T).mul_(self.scale)
        return nn.functional.linear(x, self.frozen, self.bias).addmm_(low, self.up.T), low

    def backward(
        self, grad: Tensor, x: Tensor, low: Tensor, total: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        """The gradient of `x`, added to `total` if given, and those of this tuple's fields."""
        grad_low = (grad @ self.up).mul_(self.scale)
        grad_x = grad @ self.frozen if total is None else total.addmm_(grad, self.frozen)
        own = None, None, grad_low.T @ x, (low.T @ grad).T, None
        return grad_x.addmm_(grad_low, self.down), own


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *fields: Any) -> Tensor:
        ctx.weights = _Weights(*fields)
        output, low = ctx.weights.apply(x)
        ctx.save_for_backward(x, low)
        return output  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        grad_x, own = ctx.weights.backward(grad, *ctx.saved_tensors)
        return grad_x, *own


class _SwiGLU(torch.autograd.Function):
    """down(silu(gate(x)) * up(x)). Keeps two of its four wide tensors, and remakes the others."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *fields: Any) -> Tensor:
        size = len(_Weights._fields)
        ctx.weights = gate, up, down = [_Weights(*fields[i * size :][:size]) for i in range(3)]
        (gates, gate_low), (ups, up_low) = gate.apply(x), up.apply(x)
        output, down_low = down.apply(nn.functional.silu(gates).mul_(ups))
        ctx.save_for_backward(x, gates, ups, gate_low, up_low, down_low)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        gate, up, down = ctx.weights
        x, gates, ups, gate_low, up_low, down_low = ctx.saved_tensors
        activated = nn.functional.silu(gates)
        grad_product, down_own = down.backward(grad, activated * ups, down_low)
        grad_x, up_own = up.backward(activated.mul_(grad_product), x, up_low)
        grad_gates = torch.ops.aten.silu_backward(grad_product.mul_(ups), gates)
        grad_x, gate_own = gate.backward(grad_gates, x, gate_low, grad_x)
        return grad_x, *gate_own, *up_own, *down_own


def fuse_lora(network: nn.Module) -> None:
    """For float32 networks whose only trainable weights are one plain adapter."""
    module: Any
    for module in network.modules():
        if _is_adapted(module):
            module.forward = functools.partial(_forward, _Linear, [module])
        elif type(module).__name__ in _SWIGLU_CLASSES and module.config.hidden_act == "silu":
            parts = [module.gate_proj, module.up_proj, module.down_proj]
            if all(map(_is_adapted, parts)):
                module.forward = functools.partial(_forward, _SwiGLU, parts)


def _is_adapted(module: Any) -> bool:
    return isinstance(module, lora.Linear) and type(module.base_layer) is nn.Linear


def _forward(function: Any, layers: list[Any], x: Tensor) -> Tensor:
    fields: list[Any] = []
    for layer in layers:
        base, down, up = layer.base_layer, layer.lora_A["default"], layer.lora_B["default"]
        fields += _Weights(base.weight, base.bias, down.weight, up.weight, layer.scaling["default"])
    output: Tensor = function.apply(x.flatten(0, -2), *fields)
    return output.unflatten(0, x.shape[:-1])
