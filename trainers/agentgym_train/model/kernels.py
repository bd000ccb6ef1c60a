"""Matrix products at the CPU's best rate. All of the trainer's private torch calls are here.

torch sends float32 products to its BLAS, which on some CPUs runs at a third of the rate of oneDNN,
the other library that torch comes with. Which is faster is timed once on each machine.
"""

import contextlib
import ctypes
import functools
import json
import math
import os
import platform
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from agentgym.errors import AgentGymError
from agentgym.util.atomic import write_atomically
from agentgym.util.cache import cache_folder
from agentgym.util.seeding import derive_seed

FEW_ROWS = range(4, 65)
SMALLEST_PRODUCT = 2**22
"""In multiplications. Below it, oneDNN's cost for a call and for a new shape outweighs its rate."""
SMALLEST_PACKED = 2**13
LARGEST_KEPT = 2**25
"""In bytes. A larger block comes from the system, and goes back to it."""
KERNEL_VARIABLE = "AGENTGYM_CPU_KERNEL"


class Choice(NamedTuple):
    """Where oneDNN is used."""

    packed: bool
    """For weights that are laid out for it beforehand, which pays with few rows."""
    plain: bool


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, with no gradient. `weight` may be packed, or a transposed view."""
    if weight.is_mkldnn:
        return onednn_product(x, weight, bias)
    is_large = x.is_cpu and len(x) * weight.numel() >= SMALLEST_PRODUCT
    if is_large and choice(weight.dtype).plain:
        return onednn_product(x, weight, bias)
    return blas_product(x, weight, bias)


def pack(weight: Tensor) -> Tensor:
    """A weight for many products. Only `product` can read the result."""
    is_large = weight.is_cpu and weight.numel() >= SMALLEST_PACKED
    return onednn_pack(weight) if is_large and choice(weight.dtype).packed else weight


def blas_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (x.is_cpu and len(x) in FEW_ROWS and weight.is_contiguous()):
        return torch.nn.functional.linear(x, weight, bias)
    # A CPU's BLAS copies the right-hand matrix first. With few rows, that had better be `x`.
    output = (weight @ x.T).T.contiguous()
    return output if bias is None else output.add_(bias)


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()  # For other strides it has only a very slow kernel.
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return output


def onednn_gated(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    """`silu(x @ gate.T) * (x @ up.T)`, each step taken while its operand is in the CPU's cache."""
    linear = torch.ops.mkldnn._linear_pointwise
    output: Tensor = linear.binary(
        x, linear.default(x, gate, None, "swish", [], ""), up, None, "mul"
    )
    return output


def softmax_backward(grad: Tensor, output: Tensor) -> Tensor:
    return torch._softmax_backward_data(grad, output, -1, output.dtype)


def silu_backward_(grad: Tensor, x: Tensor) -> Tensor:
    torch.ops.aten.silu_backward.grad_input(grad, x, grad_input=grad)
    return grad


def onednn_pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64)
    return packed


@functools.cache
def choice(dtype: torch.dtype) -> Choice:
    """Kept on disk, as the last bits of a result depend on it, and timings vary."""
    if named := os.environ.get(KERNEL_VARIABLE):
        if named not in ("onednn", "blas"):
            raise AgentGymError(f"{KERNEL_VARIABLE} must be onednn or blas, not '{named}'.")
        return Choice(named == "onednn", named == "onednn")
    machine = platform.node(), torch.backends.cpu.get_cpu_capability(), torch.__version__
    file = cache_folder("kernels") / f"{derive_seed(str(machine), str(dtype)):x}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Choice(**json.loads(file.read_bytes()))
    found = Choice(_onednn_wins(dtype, 16, onednn_pack), _onednn_wins(dtype, 256, Tensor.detach))
    with contextlib.suppress(OSError, AgentGymError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(found._asdict()).encode())
    return found


@torch.no_grad()
def _onednn_wins(dtype: torch.dtype, rows: int, prepare: Callable[[Tensor], Tensor]) -> bool:
    """If it is there, gives the same result, and is clearly faster."""
    values = torch.randn(rows + 1536, 768, generator=torch.Generator().manual_seed(0)).to(dtype)
    x, weight = values[:rows], values[rows:]
    try:
        calls = [(onednn_product, prepare(weight)), (blas_product, weight)]
        ours, theirs = (kernel(x, each).float() for kernel, each in calls)
    except (AttributeError, RuntimeError):
        return False
    best = [math.inf, math.inf]
    for _ in range(10):
        for index, (kernel, each) in enumerate(calls):
            started = time.perf_counter()
            kernel(x, each)
            best[index] = min(best[index], time.perf_counter() - started)
    agrees = (ours - theirs).norm() <= 10 * torch.finfo(dtype).eps * theirs.norm()
    return bool(agrees) and best[0] < 0.9 * best[1]


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each temporary tensor would fault in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, -1), (mmap_threshold, LARGEST_KEPT), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
