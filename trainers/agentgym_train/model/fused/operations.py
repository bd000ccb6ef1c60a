"""The fused operations, each with its backward pass written out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function

from agentgym_train.model.linear import linear


class Weights(NamedTuple):
    """A frozen linear map with a LoRA adapter."""

    frozen: Tensor  # [out, in]
    bias: Tensor | None
    down: Tensor  # [rank, in]
    up: Tensor  # [out, rank]
    scale: float

    def apply(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Shape: [n, in] -> [n, out], and the [n, rank] that `backward` needs."""
        low = (x @ self.down.T).mul_(self.scale)
        return linear(x, self.frozen, self.bias).addmm_(low, self.up.T), low

    def backward(
        self, grad: Tensor, x: Tensor, low: Tensor, total: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        """The gradient of `x`, added to `total` if given, and those of this tuple's fields."""
        grad_low = (grad @ self.up).mul_(self.scale)
        grad_x = grad @ self.frozen if total is None else total.addmm_(grad, self.frozen)
        own = None, None, grad_low.T @ x, (low.T @ grad).T, None
        return grad_x.addmm_(grad_low, self.down), own


def _weights(fields: Sequence[Any]) -> list[Weights]:
    size = len(Weights._fields)
    return [Weights(*fields[start : start + size]) for start in range(0, len(fields), size)]


class Linears(Function):
    """Several adapted maps of one input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *fields: Any) -> tuple[Tensor, ...]:
        ctx.weights = _weights(fields)
        outputs, lows = zip(*(weights.apply(x) for weights in ctx.weights), strict=True)
        ctx.save_for_backward(x, *lows)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, *lows = ctx.saved_tensors
        grad_x, fields = None, []
        for weights, grad, low in zip(ctx.weights, grads, lows, strict=True):
            grad_x, own = weights.backward(grad, x, low, grad_x)
            fields += own
        return grad_x, *fields


class SwiGLU(Function):
    """down(silu(gate(x)) * up(x)). Keeps two of its four wide tensors, and remakes the others."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *fields: Any) -> Tensor:
        ctx.weights = gate, up, down = _weights(fields)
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
        grad_gates = grad_product.mul_(ups)
        torch.ops.aten.silu_backward.grad_input(grad_gates, gates, grad_input=grad_gates)
        grad_x, gate_own = gate.backward(grad_gates, x, gate_low, grad_x)
        return grad_x, *gate_own, *up_own, *down_own


class RMSNorm(Function):
    """With a frozen weight that has no zero. Keeps only its output, as the next layer does too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = length.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        output = torch.mul(x, scale).mul_(weight)
        ctx.save_for_backward(output, weight, scale)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        output, weight, scale = ctx.saved_tensors
        along_x = (grad * output).mean(-1, keepdim=True)
        grad_x = (output / -weight).mul_(along_x).addcmul_(grad, weight)
        return grad_x.mul_(scale), None, None


class Rotate(Function):
    """Rotary positions. The gradient turns by the same angles, the other way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _turn(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        cos, sin = ctx.saved_tensors
        return _turn(grad, cos, sin, -1), None, None


def _turn(x: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    half = x.shape[-1] // 2  # Both halves of `sin` hold the same angles.
    turned = x * cos
    turned[..., :half].addcmul_(x[..., half:], sin[..., :half], value=-sign)
    turned[..., half:].addcmul_(x[..., :half], sin[..., :half], value=sign)
    return turned
