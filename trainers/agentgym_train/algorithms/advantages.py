"""From rewards to advantages."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.util.settings import Settings
from agentgym_train.config.algorithm import AlgorithmSettings

EPS = 1e-6
Baseline = Literal["standardize", "mean", "leave-one-out"]


class OverlongSettings(Settings):
    limit: int = Field(ge=1)
    buffer: int = Field(ge=1)
    factor: float = Field(1.0, ge=0)


class ToolCostSettings(Settings):
    limit: int = Field(ge=1)
    alpha: float = Field(1.0, gt=0)


class ShapedSettings(AlgorithmSettings):
    overlong: OverlongSettings | None = None
    tool_cost: ToolCostSettings | None = None


@dataclass
class Row:
    """One player's side of an episode."""

    episode: Episode
    player: int
    advantages: list[float]
    """One for each of the episode's turns. A single number may be given for all of them."""

    def __post_init__(self) -> None:
        turns, given = (
            len(self.episode.turns),
            torch.as_tensor(self.advantages, dtype=torch.float64),
        )
        if given.shape not in ((), (turns,)):
            raise AgentGymError(
                f"A Row needs one advantage, or one for each of its episode's {turns} turns, and "
                f"not the shape {list(given.shape)}."
            )
        self.advantages = given.expand(turns).tolist()


def group_advantages(returns: Tensor, baseline: Baseline, min_std: float = 0.0) -> Tensor:
    """Score each episode against the others on its task. Shape: [episodes] -> [episodes]."""
    # Rounding noise over a zero spread would look like signal.
    if len(returns) < 2 or returns.max() == returns.min():
        return torch.zeros_like(returns)
    centred = returns - returns.mean()
    if baseline == "standardize":
        return centred / (returns.std().clamp(min=min_std) + EPS)
    if baseline == "leave-one-out":
        return centred * len(returns) / (len(returns) - 1)
    return centred


def discounted_returns(rewards: Sequence[float], gamma: float) -> list[float]:
    backwards = itertools.accumulate(reversed(rewards), lambda later, now: now + gamma * later)
    return list(backwards)[::-1]


def gae(rewards: Sequence[float], values: Sequence[float], gamma: float, lam: float) -> list[float]:
    """Tokens that are left out accrue no discount."""
    advantages, next_value, advantage = [], 0.0, 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage = reward + gamma * next_value - value + gamma * lam * advantage
        advantages.append(advantage)
        next_value = value
    return advantages[::-1]


def shaped_rewards(
    episode: Episode, player: int, settings: ShapedSettings, fewest_calls: int = 0
) -> list[float]:
    """One for each turn. What judges the whole episode goes on the last."""
    rewards = [turn.reward(player) for turn in episode.turns]
    if rewards and (cost := settings.tool_cost):
        factor = tool_cost_factor(tool_calls(episode, player), fewest_calls, cost.limit)
        # A product, as a sum would pay for a wrong answer that was given without tools.
        rewards = [0.0] * (len(rewards) - 1) + [cost.alpha * factor * episode.success]
    if rewards and (overlong := settings.overlong):
        own = (turn.tokens for turn in episode.turns if turn.player == player)
        length = sum(len(tokens.sampled) for tokens in own if tokens)
        rewards[-1] += overlong_penalty(length, overlong.limit, overlong.buffer, overlong.factor)
    return rewards


def fewest_correct_calls(group: Sequence[Episode], player: int) -> int:
    return min((tool_calls(episode, player) for episode in group if episode.success), default=0)


def tool_calls(episode: Episode, player: int) -> int:
    return sum(turn.tool_calls for turn in episode.turns if turn.player == player)


def tool_cost_factor(calls: int, fewest: int, limit: int) -> float:
    """OTC: 1 at the `fewest` calls that were enough, and less with each one more."""
    if fewest == 0:
        return math.cos(calls * math.pi / (2 * calls + limit))
    return math.sin(calls * math.pi / (calls + fewest))


def overlong_penalty(length: int, limit: int, buffer: int, factor: float) -> float:
    """DAPO's shaping: nothing up to `limit - buffer` tokens, and `-factor` at `limit`."""
    return -factor * max(0, length - (limit - buffer)) / buffer
