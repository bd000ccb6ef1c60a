"""ArCHer: critics learn the value of whole utterances off policy, and the policy follows them."""

import copy
import random
from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from agentgym.errors import warn_once
from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.base import (
    Metrics,
    mean_metrics,
    step_metrics,
)
from agentgym_train.algorithms.critics.heads import TokenHead, TwinCritic
from agentgym_train.algorithms.critics.readers import (
    EncoderReader,
    FrozenReader,
    Reader,
    check_frozen_layers,
)
from agentgym_train.algorithms.replay_buffer import OffPolicy, Transition
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Scores
from agentgym_train.rollouts.worker import Group


class ArCHer(OffPolicy):
    class Settings(OffPolicy.Settings):
        fixed = ("critic_width", "encoder", "token_baseline", "offline")

        groups: int = Field(128, ge=1)
        group_size: int = Field(1, ge=1)
        gamma: float = Field(0.95, ge=0, le=1)
        tau: float = Field(0.1, gt=0, le=1)
        batch_size: int = Field(256, ge=1)
        critic_steps: int = Field(50, ge=1)
        actor_steps: int = Field(3, ge=0)
        critic_warmup: int = Field(20, ge=0)
        critic_lr: float = Field(1e-3, gt=0)
        critic_width: int = Field(256, ge=1)
        encoder: str | None = None
        token_baseline: bool = False
        expectile: float = Field(0.9, gt=0, lt=1)
        beta: float = Field(1.0, ge=0)
        max_weight: float | None = Field(None, gt=0)

        @model_validator(mode="after")
        def _offline_samples_nothing(self) -> Self:
            if self.offline and (self.token_baseline or self.success_filter):
                raise ValueError(
                    "Offline ArCHer samples nothing, so it has no use for "
                    "algorithm.token_baseline, algorithm.difficulty or algorithm.dynamic_sampling."
                )
            return self

        def plays_before(self, update: int) -> bool:
            return not self.offline

    settings: Settings

    @classmethod
    def check(cls, config: Config) -> None:
        settings = config.algorithm_as(cls.Settings)
        if 0 < config.updates <= settings.critic_warmup:
            warn_once(
                f"The policy will not move: it waits for algorithm.critic_warmup="
                f"{settings.critic_warmup} updates, and the run has {config.updates}."
            )
        if not settings.encoder:
            check_frozen_layers(config, ", or algorithm.encoder=FacebookAI/roberta-base")

    def setup(self) -> None:
        super().setup()
        settings, learner = self.settings, self.learner
        self.device = learner.model.device
        self.reader: Reader = (
            EncoderReader(settings.encoder, self.sampler.renderer.codec, self.device)
            if settings.encoder
            else FrozenReader(learner.forward)
        )
        self.critic = TwinCritic(self.reader.encoder, self.reader.width, settings.critic_width)
        self.critic_optimizer = self.add_critic("critic", self.critic, split=True)
        self.parts["target"] = self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.parts["scales"] = self.reader.scales.to(self.device)
        if settings.token_baseline:
            self.baseline = TokenHead(learner.model.config.hidden_size, settings.critic_width)
            self.baseline_optimizer = self.add_critic("baseline", self.baseline, split=True)

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        settings = self.settings
        self.buffer.extend(episode for group in groups for episode in group)
        if not (replay := self.buffer.transitions):
            return {}
        generator = random.Random(derive_seed("archer", self.seed, number))
        metrics = self.fit_critics(replay, generator)
        step = self._awr_step if settings.offline else self._policy_gradient_step
        steps = [
            step(generator.choices(replay, k=settings.batch_size), generator, lr, number)
            for _ in range(settings.actor_steps if number > settings.critic_warmup else 0)
        ]
        return {**metrics, **mean_metrics(steps), "buffer": len(replay)}

    def fit_critics(self, replay: Sequence[Transition], generator: random.Random) -> Metrics:
        """The policy stands still meanwhile, so each transition is read and resampled once."""
        settings, reader, ranks = self.settings, self.reader, self.learner.ranks
        draws = generator.choices(range(len(replay)), k=settings.critic_steps * settings.batch_size)
        distinct, batches = torch.tensor(draws, device=self.device).unique(return_inverse=True)
        drawn = [replay[index] for index in distinct.tolist()]
        prompts = [each.state for each in drawn]
        states, actions = reader.states(prompts), reader.actions(prompts, [t.action for t in drawn])
        nexts = reader.states([t.state if t.next_state is None else t.next_state for t in drawn])
        rewards = torch.tensor([each.reward for each in drawn], device=self.device)
        done = torch.tensor([each.next_state is None for each in drawn], device=self.device)
        # V is the value of what the policy would say now, or offline, of what was said.
        followed = actions
        if not settings.offline:
            followed = reader.actions(prompts, self.resample(drawn, generator))

        steps = []
        for batch in batches.view(settings.critic_steps, -1):
            totals = torch.zeros(3, device=self.device)
            own = batch[ranks.rank :: ranks.size]
            for i in own.split(reader.rows_per_pass) if len(own) else ():
                with torch.no_grad():
                    q_goal = q_targets(rewards[i], done[i], self.target.v(nexts[i]), settings.gamma)
                    v_goal, _ = self.target(states[i], followed[i])
                q, v = self.critic(states[i], actions[i])
                expectile = settings.expectile if settings.offline else None
                loss = regression_loss(q, q_goal) + regression_loss(v, v_goal, expectile)
                (loss * len(i) / len(batch)).backward()
                totals += torch.stack([loss, q.mean(), v.mean()]).detach() * len(i) / len(batch)
            self.critic_optimizer.step(settings.critic_lr)
            move_target(self.target, self.critic, settings.tau)
            means = ranks.sum(totals).tolist()
            steps.append(dict(zip(("critic_loss", "q", "v"), means, strict=True)))
        return mean_metrics(steps)

    @torch.no_grad()
    def values(
        self, drawn: Sequence[Transition], actions: Sequence[list[int]]
    ) -> tuple[Tensor, Tensor]:
        """The online critic's Q and V. Shape of each: [head, n]."""
        reader, prompts = self.reader, [each.state for each in drawn]
        rows = reader.states(prompts), reader.actions(prompts, actions)
        passes = zip(*(each.split(reader.rows_per_pass) for each in rows), strict=True)
        q, v = zip(*(self.critic(*each) for each in passes), strict=True)
        return torch.cat(q, dim=1), torch.cat(v, dim=1)

    def _policy_gradient_step(
        self, drawn: Sequence[Transition], generator: random.Random, lr: float, number: int
    ) -> Metrics:
        actions = self.resample(drawn, generator)
        return self.actor_step(drawn, actions, advantage(*self.values(drawn, actions)), lr, number)

    def _awr_step(
        self, drawn: Sequence[Transition], generator: random.Random, lr: float, number: int
    ) -> Metrics:
        settings, actions = self.settings, [each.action for each in drawn]
        advantages = advantage(*self.values(drawn, actions))
        weights = awr_weights(advantages, settings.beta, settings.max_weight)
        return self.actor_step(drawn, actions, weights, lr, number)

    def actor_step(
        self,
        drawn: Sequence[Transition],
        actions: Sequence[list[int]],
        weights: Tensor,
        lr: float,
        number: int,
    ) -> Metrics:
        """Minimise -mean(weight * log p(action)), with no ratio, clipping or whitening."""
        settings, batch = self.settings, Batch()
        for each, action in zip(drawn, actions, strict=True):
            each.add_to(batch, action, self.sampler.renderer, self.sampler.temperature)
        if not batch.targets:
            return {}
        rows = torch.tensor(batch.targets.column("row"), device=self.device)
        cells = batch.rows * int(rows.bincount().max())  # As if the rows were padded.
        bonus, baseline_losses = settings.entropy_bonus_at(number), []

        def loss(scores: Scores) -> Tensor:
            advantages = weights[rows[scores.index]]
            if settings.token_baseline:
                advantages = advantages - self.baseline(scores.hidden)
                share = advantages.square().sum() / cells
                share.backward()
                baseline_losses.append(share.item())
            objective = advantages.detach() * scores.logp + bonus * scores.entropy
            return -objective.sum() / batch.rows

        metrics = step_metrics(self.learner.step(batch, loss, lr))
        if settings.token_baseline:
            self.baseline_optimizer.step(settings.critic_lr)
            metrics["baseline_loss"] = self.learner.ranks.total(sum(baseline_losses))
        return metrics


def q_targets(rewards: Tensor, done: Tensor, next_values: Tensor, gamma: float) -> Tensor:
    """Head k follows head k. Shape: [n], [n], [head, n] -> [head, n]."""
    return rewards + gamma * next_values * ~done


def regression_loss(values: Tensor, goals: Tensor, expectile: float | None = None) -> Tensor:
    """Summed over the heads. A high `expectile` leans V towards the best stored actions."""
    gaps = goals - values
    weights = 1.0 if expectile is None else torch.where(gaps > 0, expectile, 1 - expectile)
    return (weights * gaps.square()).mean(1).sum()


def advantage(q: Tensor, v: Tensor) -> Tensor:
    """The only place where the twins meet. Shape: [head, n] -> [n]."""
    return q.amin(0) - v.amin(0)


def awr_weights(advantages: Tensor, beta: float, cap: float | None) -> Tensor:
    weights = (beta * advantages).exp()
    return weights if cap is None else weights.clamp(max=cap)


@torch.no_grad()
def move_target(target: torch.nn.Module, online: torch.nn.Module, tau: float) -> None:
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.lerp_(fast, tau)
