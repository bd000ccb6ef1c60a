"""REFUEL: two endings of one dialogue. Their first replies' log-odds regress on their rewards."""

import logging
import random
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.rollout.episode_runner import EpisodeRunner
from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.base import Algorithm, Metrics, mean_metrics, step_metrics
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Scores
from agentgym_train.rollouts.branching import Branching
from agentgym_train.rollouts.worker import Group

logger = logging.getLogger("agentgym")


class Pair(NamedTuple):
    first: Episode
    second: Episode
    turn: int
    """The first one that they do not share."""
    player: int

    @property
    def gap(self) -> float:
        return self.first.total_reward(self.player) - self.second.total_reward(self.player)


def cut_at_random(horizon: int) -> Branching:
    """A dialogue that ends before its cut is played again from the start, which is a cut at 0."""

    def choose(paths: Sequence[EpisodeRunner]) -> list[EpisodeRunner]:
        return [
            path
            for path in paths
            if len(path.episode.turns) == derive_seed("cut", path.policy_seed) % horizon
        ]

    return Branching(roots=1, choose=choose)


class REFUEL(Algorithm):
    class Settings(Algorithm.Settings):
        groups: int = Field(32, ge=1)
        group_size: Literal[2] = 2
        horizon: int = Field(5, ge=1)
        eta: float = Field(1.0, gt=0)
        epochs: int = Field(1, ge=1)
        minibatches: int = Field(2, ge=1)

    settings: Settings
    needs_fork = True

    @classmethod
    def check_episode(cls, config: Config, episode: Episode) -> None:
        horizon, turns = config.algorithm_as(cls.Settings).horizon, episode.turns
        first = next((index for index, turn in enumerate(turns) if len(turn.choices) != 1), 0)
        if config.sampling.choices and first >= horizon:
            raise AgentGymError(
                f"refuel trains only the first {horizon} turns, and in those {episode.env} "
                f"leaves no choice. Set algorithm.horizon={len(turns)}."
            )
        if len(turns) > horizon:
            message = "The expert of %s takes %d turns, and refuel trains only the first %s."
            logger.warning(message, episode.env, len(turns), f"algorithm.horizon={horizon}")

    @staticmethod
    def branching(settings: Settings, vocabulary: int) -> Branching:
        return cut_at_random(settings.horizon)

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        pairs = [pair for group in groups if (pair := as_pair(group))]
        steps, parts = [], self.settings.minibatches
        for epoch in range(self.settings.epochs if pairs else 0):
            order = random.Random(derive_seed(self.seed, number, epoch)).sample(pairs, len(pairs))
            steps += [self.step(order[part::parts], lr, number) for part in range(parts)]
        cuts = {"mean_cut": statistics.fmean(pair.turn for pair in pairs)} if pairs else {}
        return {**mean_metrics(steps), "pairs": len(pairs), **cuts}

    def step(self, pairs: Sequence[Pair], lr: float, number: int) -> Metrics:
        batch, device = Batch(), self.learner.model.device
        for pair in pairs:
            for episode in (pair.first, pair.second):
                batch.add_episode(episode, pair.player, only_turn=pair.turn)
        if not batch.targets:
            return {}
        row = torch.tensor(batch.targets.column("row"), device=device)
        old = torch.tensor(batch.targets.column("logprob"), device=device)
        gaps = torch.tensor([pair.gap for pair in pairs], device=device)
        # A pair's tokens may fall into different passes, so its error is found in a pass before.
        moved = old.new_zeros(batch.rows).index_add(0, row, self.learner.logprobs(batch) - old)
        errors = regression_errors(moved.view(-1, 2), gaps, self.settings.eta)
        slopes = (2 * torch.stack([errors, -errors], dim=1) / len(pairs)).flatten()
        bonus = self.settings.entropy_bonus_at(number) / len(pairs)

        def loss(scores: Scores) -> Tensor:
            """It has the gradient of the mean squared error."""
            return (slopes[row[scores.index]] * scores.logp - bonus * scores.entropy).sum()

        report = self.learner.step(batch, loss, lr)
        return {
            **step_metrics(report),
            "loss": errors.square().mean().item(),
        }


def regression_errors(moved: Tensor, gaps: Tensor, eta: float) -> Tensor:
    """`moved` is each reply's change in log-prob. Shape: [pairs, 2], [pairs] -> [pairs]."""
    return moved[:, 0] - moved[:, 1] - eta * gaps


def as_pair(group: Group) -> Pair | None:
    """None unless both were scored, and went on from the very same prompt."""
    first, second = group
    turn = second.inherited_turns
    if not all(episode.scored and turn < len(episode.turns) for episode in group):
        return None
    # A retry may have been shown something else than the episode that was forked.
    if first.shown(first.turns[turn]) != second.shown(second.turns[turn]):
        return None
    return Pair(first, second, turn, first.turns[turn].player)
