"""DigiRL: imitate the steps that two success classifiers pick out of a buffer of episodes."""

import random
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from agentgym_train.algorithms.advantages import discounted_returns
from agentgym_train.algorithms.base import AlgorithmState, Metrics, mean_metrics
from agentgym_train.algorithms.critics.success import SuccessCritic, Trajectory
from agentgym_train.algorithms.filtered_bc import Chosen, FilteredBC

STEP_COST = 0.05


class DigiRL(FilteredBC):
    class Settings(FilteredBC.Settings):
        fixed = ("critic_width", "offline", "buffer")

        quantile: float = Field(0.9, ge=0, le=1)
        rule: Literal["doubly-robust", "code"] = "doubly-robust"
        lam: float = Field(0.5, ge=0, le=1)
        horizon: int = Field(10, ge=1)
        gamma: float = Field(0.5, ge=0, le=1)
        critic_steps: int = Field(20, ge=1)
        critic_batch_size: int = Field(64, ge=1)
        critic_lr: float = Field(1e-3, gt=0)
        critic_width: int = Field(256, ge=1)

    settings: Settings
    needs_frozen_layers = True

    def setup(self) -> None:
        super().setup()
        codec, width = self.sampler.renderer.codec, self.settings.critic_width
        self.critic = SuccessCritic(self.learner.forward, codec, width)
        self.critic_optimizer = self.add_critic("critic", self.critic)

    def choose(self, generator: random.Random) -> tuple[Chosen, Metrics]:
        trajectories = self.critic.read(self.buffer)
        metrics = self.fit_critic(trajectories, generator)
        chosen = self.select(trajectories)
        return chosen, {**metrics, "kept_steps": sum(keep for _, keep in chosen)}

    def fit_critic(self, trajectories: Sequence[Trajectory], generator: random.Random) -> Metrics:
        steps, size = [], self.settings.critic_batch_size
        for _ in range(self.settings.critic_steps):
            loss = self.critic.loss(generator.choices(trajectories, k=size))
            loss.backward()
            self.critic_optimizer.step(self.settings.critic_lr)
            steps.append({"critic_loss": loss.item()})
        return mean_metrics(steps)

    @torch.no_grad()
    def select(self, trajectories: Sequence[Trajectory]) -> Chosen:
        """The steps of the episodes that most beat their task's value, and whether each is kept."""
        returns = [float(each.won) for each in trajectories]
        task_values = self.critic.task_values(trajectories).tolist()
        chosen: Chosen = []
        for index in best_episodes(returns, task_values, self.settings.quantile):
            each = trajectories[index]
            # Once it has ended, success is no longer in doubt.
            values = [*self.critic.state_values(each).tolist(), returns[index]]
            chosen += zip(each.steps, kept_steps(each.rewards, values, self.settings), strict=True)
        return chosen

    def state_dict(self) -> AlgorithmState:
        state = super().state_dict()
        state.tensors |= self.critic.stored_rows(self.buffer)
        return state

    def load_state_dict(self, state: AlgorithmState) -> None:
        super().load_state_dict(state)
        self.critic.restore_rows(self.buffer, state.tensors)


def best_episodes(
    returns: Sequence[float], task_values: Sequence[float], quantile: float
) -> list[int]:
    scores = np.subtract(returns, task_values)
    return [int(index) for index in np.flatnonzero(scores >= np.quantile(scores, quantile))]


def step_advantages(
    rewards: Sequence[float], values: Sequence[float], settings: DigiRL.Settings
) -> list[float]:
    """`values` has one more entry than `rewards`, for the state after the last step."""
    gains = [values[t + 1] - values[t] + reward for t, reward in enumerate(rewards)]
    if settings.rule == "code":
        returns = discounted_returns(rewards, settings.gamma)
        return [gain - STEP_COST + later for gain, later in zip(gains, returns, strict=True)]
    # Doubly robust: near the end the outcome is trusted, and far from it the critic.
    outcomes = [settings.lam**left * sum(rewards) for left in reversed(range(len(rewards)))]
    return [z + (1 - z) * gain for z, gain in zip(outcomes, gains, strict=True)]


def kept_steps(
    rewards: Sequence[float], values: Sequence[float], settings: DigiRL.Settings
) -> list[bool]:
    threshold = 0 if settings.rule == "code" else 1 / settings.horizon
    return [advantage > threshold for advantage in step_advantages(rewards, values, settings)]
