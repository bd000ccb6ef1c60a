"""Attention over a tree, plugged into unmodified `transformers` models."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from agentgym_train.model.attention.plan import Plan
from agentgym_train.model.attention.runs import Rule

NAME = "agentgym_tree"
KNOWN_LAYER_TYPES = {"full_attention", "sliding_attention"}
# Models pass these on to their attention, and the plan or the config already says the same.
KNOWN_KEYWORDS = {"dropout", "sliding_window", "position_ids", "cache_position"}


def tree_attention(
    module: nn.Module,
    query: Tensor,  # [1, heads, tokens, dim]
    key: Tensor,  # [1, key heads, tokens, dim]
    value: Tensor,
    attention_mask: None = None,
    *,
    tree_plan: Plan,
    scaling: float | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name in others.keys() - KNOWN_KEYWORDS:
        if not isinstance(others[name], bool | None):
            raise NotImplementedError(f"its attention takes {name}")
    tree_plan.layers_attended += 1
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    q, k, v = (each[0].transpose(0, 1) for each in (query, key, value))
    with torch.autocast(q.device.type, enabled=False):
        output = tree_plan.attend(module.layer_idx, q, k, v, Rule(scale, softcap, window(module)))  # type: ignore[arg-type]
    return output.to(value.dtype).contiguous()[None], None  # [1, tokens, heads, dim]


def window(module: Any) -> int | None:
    layer_types = getattr(module.config, "layer_types", None)
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return getattr(module.config, "sliding_window", None)


AttentionInterface.register(NAME, tree_attention)
