"""Quicker float32 forms of the usual layers, put in place where a model has them.

Between the matrix products, a CPU spends its time on making and reading temporary tensors. These
forms do the same arithmetic with fewer of them, and keep fewer for the backward pass.
"""

from functools import partial
from typing import Any

from peft.tuners import lora
from torch import Tensor, nn

from agentgym_train.model.attention import tree_attention
from agentgym_train.model.fused.operations import Linears, RMSNorm, Rotate, SwiGLU, Weights
from agentgym_train.model.linear import linear


def _classes(part: str, families: str) -> set[str]:
    return {family + part for family in families.split()}


_NORMS = _classes("RMSNorm", "Llama Mistral Qwen2 Qwen3")
_SWIGLUS = _classes("MLP", "Llama Mistral Qwen2 Qwen3")
_ATTENTIONS = _classes("Attention", "Llama Mistral Qwen2")


def fuse(network: nn.Module) -> None:
    """For a float32 network that runs on trees. Layers of other kinds stay as they are."""
    module: Any
    for module in network.modules():
        kind = type(module).__name__
        if _is_adapted(module):
            module.forward = partial(_adapted_linear, module)
        elif _is_plain(module):
            module.forward = partial(linear, weight=module.weight, bias=module.bias)
        elif kind in _NORMS and not module.weight.requires_grad and _can_divide(module.weight):
            module.forward = partial(_norm, module)
        elif kind in _ATTENTIONS:
            module.forward = partial(_attention, module)
        elif kind in _SWIGLUS and module.config.hidden_act == "silu":
            parts = [module.gate_proj, module.up_proj, module.down_proj]
            if all(map(_is_adapted, parts)):
                module.forward = partial(_swiglu, parts)


def _can_divide(weight: Tensor) -> bool:
    return bool(weight.abs().min() > 1e-12)


def _is_plain(module: Any) -> bool:
    return type(module) is nn.Linear


def _is_adapted(module: Any) -> bool:
    return isinstance(module, lora.Linear) and _is_plain(module.base_layer)


def _fields(layers: list[Any]) -> list[Any]:
    """Flat, as autograd tracks only tensors that are arguments of their own."""
    fields: list[Any] = []
    for layer in layers:
        base, down, up = layer.base_layer, layer.lora_A["default"], layer.lora_B["default"]
        fields += Weights(base.weight, base.bias, down.weight, up.weight, layer.scaling["default"])
    return fields


def _adapted_linear(layer: Any, x: Tensor) -> Tensor:
    output: Tensor = Linears.apply(x.flatten(0, -2), *_fields([layer]))[0]
    return output.view(*x.shape[:-1], -1)


def _swiglu(layers: list[Any], x: Tensor) -> Tensor:
    output: Tensor = SwiGLU.apply(x.flatten(0, -2), *_fields(layers))
    return output.view(*x.shape[:-1], -1)


def _norm(module: Any, x: Tensor) -> Tensor:
    output: Tensor = RMSNorm.apply(x, module.weight, module.variance_epsilon)
    return output


def _attention(
    module: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], **tree: Any
) -> tuple[Tensor, None]:
    x = hidden_states[0]  # A tree is one row.
    layers = [module.q_proj, module.k_proj, module.v_proj]
    if all(map(_is_adapted, layers)):
        projected = Linears.apply(x, *_fields(layers))
    else:
        projected = [layer(x) for layer in layers]
    q, k, v = (part.view(1, len(x), -1, module.head_dim) for part in projected)
    cos, sin = (angles[:, :, None] for angles in position_embeddings)
    q, k = Rotate.apply(q, cos, sin), Rotate.apply(k, cos, sin)
    heads_first = (part.transpose(1, 2) for part in (q, k, v))
    output, _ = tree_attention(module, *heads_first, scaling=module.scaling, **tree)
    return module.o_proj(output.flatten(2)), None
