"""Filtered behaviour cloning: imitate the successes in a buffer of episodes."""

import random
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.base import Metrics, mean_metrics, step_metrics
from agentgym_train.algorithms.replay_buffer import OffPolicy, Transition
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Scores
from agentgym_train.rollouts.worker import Group

Chosen = list[tuple[Transition, bool]]
"""Steps to draw from, and whether each is imitated."""


class FilteredBC(OffPolicy):
    class Settings(OffPolicy.Settings):
        fixed: ClassVar[tuple[str, ...]] = ("offline", "buffer")

        groups: int = Field(16, ge=1)
        group_size: int = Field(1, ge=1)
        buffer: int = Field(20_000, ge=1)
        batch_size: int = Field(32, ge=1)
        actor_steps: int = Field(4, ge=0)
        offline_updates: int = Field(10, ge=0)

        def plays_before(self, update: int) -> bool:
            return not self.offline or update > self.offline_updates

    settings: Settings

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        self.buffer.extend(episode for group in groups for episode in group)
        if not self.buffer.sides:
            return {}
        settings, generator = self.settings, random.Random(derive_seed("digirl", self.seed, number))
        chosen, metrics = self.choose(generator)
        steps = [
            self.sft_step(generator.choices(chosen, k=settings.batch_size), lr, number)
            for _ in range(settings.actor_steps if chosen else 0)
        ]
        counts = {"chosen_steps": len(chosen), "buffer": self.buffer.turns}
        return {**metrics, **mean_metrics(steps), **counts}

    def choose(self, generator: random.Random) -> tuple[Chosen, Metrics]:
        won = (side for side in self.buffer.sides if side.has_won)
        return [(step, True) for side in won for step in side.steps], {}

    def sft_step(self, drawn: Chosen, lr: float, number: int) -> Metrics:
        """Rejected steps have no loss, and stay in the denominator."""
        batch, renderer = Batch(), self.sampler.renderer
        for each in (transition for transition, keep in drawn if keep):
            each.add_to(batch, each.action, renderer, renderer.settings.temperature)
        if not batch.targets:
            return {}
        bonus = self.settings.entropy_bonus_at(number)

        def loss(scores: Scores) -> Tensor:
            return -(scores.logp + bonus * scores.entropy).sum() / len(drawn)

        return step_metrics(self.learner.step(batch, loss, lr))
