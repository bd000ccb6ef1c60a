"""Attention over a tree, plugged into unmodified `transformers` models."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from agentgym_train.model.plan import Plan

NAME = "agentgym_tree"
KNOWN_LAYER_TYPES = {"full_attention", "sliding_attention"}

Remember = Callable[[str, Tensor, Tensor], Tensor]
"""Stores rows under a name at the given slots, and returns all rows of that name."""


def tree_attention(
    module: nn.Module,
    query: Tensor,  # [1, heads, tokens, dim]
    key: Tensor,  # [1, key heads, tokens, dim]
    value: Tensor,
    attention_mask: None,
    *,
    tree_plan: Plan,
    tree_remember: Remember | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    plan = tree_plan
    plan.layers_attended += 1
    _, heads, _, dim = query.shape
    key_heads = key.shape[1]
    scale = dim**-0.5 if scaling is None else scaling
    # [nodes, key heads, dim]. Without a cache, the pass holds the whole tree in node order.
    keys, values = key[0].transpose(0, 1), value[0].transpose(0, 1)
    if tree_remember:
        keys = tree_remember(f"keys {module.layer_idx}", plan.slots, keys)
        values = tree_remember(f"values {module.layer_idx}", plan.slots, values)

    masks = plan.masks(_window(module), heads // key_heads, query.dtype)
    queries = query.split([block.queries for block in plan.blocks], dim=2)
    gathered = [
        rows.index_select(0, plan.key_slots).split([block.keys for block in plan.blocks])
        for rows in (keys, values)
    ]
    outputs = []
    for block, block_keys, block_values, mask in zip(queries, *gathered, masks, strict=True):
        # Heads that share keys are stacked as more queries, so that no key is copied for each.
        q = block.reshape(1, key_heads, -1, dim)
        k, v = block_keys.transpose(0, 1)[None], block_values.transpose(0, 1)[None]
        if softcap is None:
            output = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
        else:
            scores = torch.tanh(q @ k.mT * (scale / softcap)) * softcap + mask
            output = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
        outputs.append(output.reshape(1, heads, block.shape[2], -1).transpose(1, 2))
    return torch.cat(outputs, dim=1), None  # [1, tokens, heads, dim]


def _window(module: Any) -> int | None:
    layer_types = getattr(module.config, "layer_types", None)
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return getattr(module.config, "sliding_window", None)


AttentionInterface.register(NAME, tree_attention)
