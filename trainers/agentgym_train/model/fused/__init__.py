"""Quicker forms of the usual layers for a CPU, put in place where a model has them.

Between the matrix products, a CPU spends its time on making and reading temporary tensors. These
forms do the same arithmetic with fewer of them, and keep fewer for the backward pass. In bfloat16
only the products with weights are lowered. Norms, attention and the residual stream are float32.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import torch
from peft.tuners import lora
from torch import Tensor, nn

from agentgym_train.model.fused.layer import FusedLayer
from agentgym_train.model.fused.linear import Linear, Packed
from agentgym_train.model.kernels import keep_freed_memory
from agentgym_train.model.language_model import LanguageModel, checkpointed

T = TypeVar("T")
FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")
MAX_PACKED_BYTES = 4 * 2**30
"""Packed weights are a second copy. The layers beyond this sample as they train."""


def fuse(model: LanguageModel) -> bool:
    """For a model that runs on trees. Says whether all of its layers could be fused.

    In layers of other kinds, only the linear maps change.
    """
    keep_freed_memory()
    dtype, room = model.dtype, MAX_PACKED_BYTES
    head = model.network.get_output_embeddings()
    if _is_linear(head):
        packed = _kept(model, partial(Packed, head, dtype=dtype), head.weight.requires_grad)
        model.head, room = partial(_head, head, packed, dtype), room - head.weight.nbytes
    module: Any
    for module in filter(_is_linear, model.network.modules()):
        module.forward = partial(_linear, module, dtype)
    for index, layer in enumerate(model.layers):
        if _is_usual(layer):
            layer.forward = fused = FusedLayer(layer, dtype, layer is model.layers[-1])
            if (room := room - sum(each.nbytes for each in layer.parameters())) > 0:
                fused.packed = _kept(model, fused.pack, bool(fused.trainable))
            if model.settings.checkpointing and index >= model.frozen_layers:
                layer.forward = partial(checkpointed, fused)
    return all(map(_is_usual, model.layers))


def _kept(model: LanguageModel, pack: Callable[[], T], is_trained: bool) -> Callable[[], T]:
    """Packed when it is first used, and again after its weights have changed."""
    latest = lru_cache(maxsize=1)(lambda stamp: pack())
    return lambda: latest(model.weights_stamp() if is_trained else None)


def _head(
    head: Any, packed: Callable[[], Packed], dtype: torch.dtype, hidden: Tensor, sampling: bool
) -> Tensor:
    return packed()(hidden.to(dtype))[0] if sampling else _linear(head, dtype, hidden)


def _is_linear(module: Any) -> bool:
    return type(module.base_layer if isinstance(module, lora.Linear) else module) is nn.Linear


def _is_usual(layer: Any) -> bool:
    is_known = type(layer).__name__ in {f"{family}DecoderLayer" for family in FAMILIES}
    if not is_known or layer.mlp.config.hidden_act != "silu":
        return False
    parts = (*layer.self_attn.named_children(), *layer.mlp.named_children())
    return all(_is_linear(module) for name, module in parts if name.endswith("_proj"))


def _linear(module: Any, dtype: torch.dtype, x: Tensor) -> Tensor:
    output: Tensor = Linear.apply(x.flatten(0, -2).to(dtype), module, *module.parameters())
    return output.view(*x.shape[:-1], -1)
