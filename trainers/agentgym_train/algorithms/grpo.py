"""GRPO: play each task several times, and move towards the episodes that did better."""

import statistics
from collections.abc import Sequence

import torch
from pydantic import Field

from agentgym.contexts.base import PENALTY_PREFIX
from agentgym_train.algorithms.advantages import (
    Baseline,
    Row,
    fewest_correct_calls,
    group_advantages,
    shaped_rewards,
)
from agentgym_train.algorithms.base import Metrics, mean_metrics
from agentgym_train.algorithms.clipped import Clipped
from agentgym_train.rollouts.worker import Group

MIN_STD_WITH_PENALTIES = 0.25
"""The spread of one success in 16. Without a floor, any penalty would count as a failure does."""


class GRPO(Clipped):
    """Each episode is judged against the others of its group."""

    class Settings(Clipped.Settings):
        baseline: Baseline = "standardize"
        min_std: float | None = Field(None, ge=0)
        mask_truncated: bool = False

    settings: Settings
    method_hooks = ("env_options", "advantages", "token_loss")

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        grouped = [self.advantages(group) for group in groups]
        steps = []
        for rows in self.minibatches(grouped, number):
            # SUPO's overlong mask. Such an episode still counts in its group's baseline.
            cut_short = [i for i, row in enumerate(rows) if row.episode.status == "truncated"]
            masked = cut_short if self.settings.mask_truncated else []
            steps.append(self.train_on(rows, lr, number, masked))
        flat = [not any(any(row.advantages) for row in rows) for rows in grouped]
        return {**mean_metrics(steps), "flat_groups": statistics.fmean(flat or [True])}

    def advantages(self, group: Group) -> list[Row]:
        """A row for each player of each scored episode."""
        scored = [episode for episode in group if episode.scored]
        rows = []
        for player in sorted({player for episode in scored for player in episode.players}):
            advantages = self._against_baseline(scored, self.returns(scored, player), player)
            rows += [Row(e, player, a) for e, a in zip(scored, advantages, strict=True)]
        return rows

    def _against_baseline(
        self, scored: Group, returns: list[float], player: int
    ) -> list[list[float]]:
        """Shape: [episodes] -> [episodes][turns]."""
        if self.hooks.has("advantages"):
            return self.hooks.advantages(scored, returns, player)
        values = self._normalise(returns, self._min_std(scored, player))
        return [[value] * len(each.turns) for each, value in zip(scored, values, strict=True)]

    def _normalise(self, returns: Sequence[float], min_std: float) -> list[float]:
        exact = torch.tensor(returns, dtype=torch.float64)
        return group_advantages(exact, self.settings.baseline, min_std).tolist()

    def _min_std(self, scored: Group, player: int) -> float:
        if self.settings.min_std is not None:
            return self.settings.min_std
        parts = (p for e in scored for turn in e.turns for p in turn.rewards.get(player, ()))
        return MIN_STD_WITH_PENALTIES if any(p.startswith(PENALTY_PREFIX) for p in parts) else 0.0

    def returns(self, scored: Group, player: int) -> list[float]:
        """Each episode's total reward, after the shaping that the settings ask for."""
        fewest = fewest_correct_calls(scored, player)
        return [sum(shaped_rewards(episode, player, self.settings, fewest)) for episode in scored]
