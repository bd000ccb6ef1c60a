"""From returns to advantages."""

import torch
from torch import Tensor

from agentgym_train.config import Baseline

EPS = 1e-6


def group_advantages(returns: Tensor, baseline: Baseline) -> Tensor:
    """Score each episode against the others on its task. Shape: [episodes] -> [episodes]."""
    # Rounding noise over a zero spread would look like signal.
    if len(returns) < 2 or returns.max() == returns.min():
        return torch.zeros_like(returns)
    centred = returns - returns.mean()
    if baseline == "standardize":
        return centred / (returns.std() + EPS)
    if baseline == "leave-one-out":
        return centred * len(returns) / (len(returns) - 1)
    return centred


def overlong_penalty(length: int, limit: int, buffer: int, factor: float) -> float:
    """DAPO's shaping: nothing up to `limit - buffer` tokens, and `-factor` at `limit`."""
    return -factor * max(0, length - (limit - buffer)) / buffer
