"""A variant of ArCHer: a ridge critic, and a policy that a KL term holds near its start."""

import random
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import torch
from pydantic import Field, model_validator

from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.base import (
    AlgorithmState,
    Metrics,
    mean_metrics,
    section,
    step_metrics,
)
from agentgym_train.algorithms.critics.reply_features import Reading, ReplyFeatures
from agentgym_train.algorithms.critics.ridge import Fit, Turns, fitted_q
from agentgym_train.algorithms.critics.trained_reader import Features, Histories, TrainedReader
from agentgym_train.algorithms.replay_buffer import OffPolicy, Transition
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Scores
from agentgym_train.rollouts.worker import Group

NEGLIGIBLE = 0.01
"""A reply with less than this share of the likeliest one's weight is not worth a pass."""
READER_EPISODES = 64


class RidgeArCHer(OffPolicy):
    class Settings(OffPolicy.Settings):
        fixed = ("offline", "replies", "max_choices", "reader")

        groups: int = Field(32, ge=1)
        group_size: int = Field(1, ge=1)
        buffer: int = Field(10_000, ge=1)
        gamma: float = Field(1.0, ge=0, le=1)
        ridge: float = Field(60.0, gt=0)
        offset_ridge: float | None = Field(10.0, gt=0)
        kl: float = Field(0.2, gt=0)
        kl_halved_after: int | None = Field(None, ge=1)
        replies: int = Field(4, ge=2)
        max_choices: int = Field(32, ge=0)
        batch_size: int = Field(128, ge=1)
        actor_steps: int = Field(16, ge=0)
        actor_episodes: int | None = Field(None, ge=1)
        reader: Literal["frozen", "trained"] = "frozen"
        reader_steps: int = Field(100, ge=1)
        reader_lr: float = Field(1e-2, gt=0)

        @model_validator(mode="after")
        def _offline_plays_nothing(self) -> Self:
            if self.offline and self.success_filter:
                raise ValueError(
                    "Offline ArCHer plays nothing, so it has no use for algorithm.difficulty or "
                    "algorithm.dynamic_sampling."
                )
            return self

        @property
        def needs_reference(self) -> bool:
            return True

        def plays_before(self, update: int) -> bool:
            return not self.offline

        def kl_at(self, update: int) -> float:
            """Updates count from 1. The more the critic has seen, the further it is followed."""
            halved = self.kl_halved_after
            return self.kl / (1 + (update - 1) / halved) if halved else self.kl

    settings: Settings

    def setup(self) -> None:
        super().setup()
        settings, is_frozen = self.settings, self.settings.reader == "frozen"
        self.features = ReplyFeatures(self, settings.replies, settings.max_choices, is_frozen)
        if not is_frozen:
            self.reader = TrainedReader()
            self.reader_optimizer = self.add_critic("reader", self.reader)

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        settings = self.settings
        self.buffer.extend(episode for group in groups for episode in group)
        if not (replay := self.buffer.transitions):
            return {}
        generator = random.Random(derive_seed("archer-ridge", self.seed, number))
        self.features.read(generator)
        read = self.train_reader(generator, number) if settings.reader == "trained" else None
        turns = self.features.turns(read)
        fit = self.fit_critic(turns, number)

        kept = fit.policy * (fit.policy >= NEGLIGIBLE * fit.policy.amax(1, keepdim=True))
        goals = dict(zip(replay, (kept / kept.sum(1, keepdim=True)).tolist(), strict=True))
        steps = [
            self.actor_step(self._draw(generator), goals, lr) for _ in range(settings.actor_steps)
        ]
        divergence = fit.policy.xlogy(fit.policy) - fit.policy * turns.priors.log_softmax(-1)
        return {
            "critic_loss": (fit.q - fit.goals).square().mean().item(),
            "q": fit.q.mean().item(),
            "v": fit.v.mean().item(),
            "kl": divergence.sum(1).mean().item(),
            **mean_metrics(steps),
            "buffer": len(replay),
        }

    def fit_critic(self, turns: Turns, number: int) -> Fit:
        settings = self.settings
        kl, bonus = settings.kl_at(number), settings.entropy_bonus_at(number)
        return fitted_q(turns, settings.gamma, settings.ridge, kl, settings.offset_ridge, bonus)

    def train_reader(self, generator: random.Random, number: int) -> Features:
        """Q's goals come from a critic on the features that it had so far."""
        replies = [self.features.readings[each].replies for each in self.buffer.transitions]
        histories = Histories(self.buffer.sides, replies, self.learner.model.device)
        goals = self.fit_critic(self.features.turns(self.reader.features(histories)), number).goals
        goals = (goals - goals.mean()) / goals.std(correction=0).clamp(min=1e-6)
        for _ in range(self.settings.reader_steps):
            drawn = generator.choices(histories.episodes, k=READER_EPISODES)
            self.reader.loss(histories, drawn, goals).backward()
            self.reader_optimizer.step(self.settings.reader_lr)
        return self.reader.features(histories)

    def actor_step(
        self, drawn: Sequence[Transition], goals: Mapping[Transition, Sequence[float]], lr: float
    ) -> Metrics:
        """Minimise the cross-entropy from each turn's goal, which is a weight for each reply."""
        alike: dict[Reading, list[Transition]] = {}
        for each in drawn:
            alike.setdefault(self.features.readings[each], []).append(each)
        batch, shares = Batch(), []
        for reading, turns in alike.items():
            for reply, weight in zip(reading.replies, goals[turns[0]], strict=False):
                if weight:
                    turns[0].add_to(batch, reply, self.sampler.renderer, self.sampler.temperature)
                    shares.append(weight * len(turns) / len(drawn))
        if not batch.targets:
            return {}
        by_target = [shares[row] for row in batch.targets.column("row")]
        weights = torch.tensor(by_target, device=self.learner.model.device)

        def loss(scores: Scores) -> torch.Tensor:
            return -(weights[scores.index] * scores.logp).sum()

        return step_metrics(self.learner.step(batch, loss, lr))

    def _draw(self, generator: random.Random) -> list[Transition]:
        """Whole episodes, as their turns share most of their tokens."""
        drawn: list[Transition] = []
        sides = list(self.buffer.sides)[-(self.settings.actor_episodes or 0) :]
        while len(drawn) < self.settings.batch_size:
            drawn += generator.choice(sides).steps
        return drawn

    def state_dict(self) -> AlgorithmState:
        state = super().state_dict()
        state.tensors |= {f"features:{k}": v for k, v in self.features.state_dict().items()}
        return state

    def load_state_dict(self, state: AlgorithmState) -> None:
        super().load_state_dict(state)
        self.features.load_state_dict(section(state.tensors, "features"))
