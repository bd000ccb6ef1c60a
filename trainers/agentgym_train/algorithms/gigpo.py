"""GiGPO: GRPO, plus credit for doing better than the others who saw the same observation."""

import difflib
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.errors import AgentGymError
from agentgym_train.algorithms.advantages import Baseline, Row, discounted_returns
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.algorithms.hooks import Hooks
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.worker import Group

Step = tuple[int, int]
"""A row, and one of its episode's turns."""


class GiGPO(GRPO):
    class Settings(GRPO.Settings):
        baseline: Baseline = "mean"
        gamma: float = Field(0.95, ge=0, le=1)
        omega: float = Field(1.0, ge=0)
        invalid_penalty: float = Field(0.1, ge=0)
        episode_statistics: Literal["episode", "step"] = "episode"
        similarity: float | None = Field(None, gt=0, le=1)

    settings: Settings

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        by_step = config.algorithm_as(cls.Settings).episode_statistics == "step"
        if by_step and Hooks(config.method).has("advantages"):
            raise AgentGymError(
                "The method's advantages would be replaced by GiGPO's statistics over steps. Set "
                "algorithm.episode_statistics=episode."
            )

    def advantages(self, group: Group) -> list[Row]:
        rows = super().advantages(group)
        for player in {row.player for row in rows}:
            own = [row for row in rows if row.player == player]
            min_std = self._min_std([row.episode for row in own], player)
            if self.settings.episode_statistics == "step":
                self._weigh_episodes_by_length(own, min_std)
            self._add_step_advantages(own, min_std)
        return rows

    def returns(self, scored: Group, player: int) -> list[float]:
        penalty = self.settings.invalid_penalty
        return [
            total - penalty * sum(turn.invalid and turn.player == player for turn in episode.turns)
            for episode, total in zip(scored, super().returns(scored, player), strict=True)
        ]

    def _weigh_episodes_by_length(self, rows: Sequence[Row], min_std: float) -> None:
        """As the authors' code does: an episode counts in the baseline once for each step."""
        returns = self.returns([row.episode for row in rows], rows[0].player)
        steps = [index for index, row in enumerate(rows) for _ in _moves(row)]
        for index, advantage in zip(
            steps, self._normalise([returns[i] for i in steps], min_std), strict=True
        ):
            rows[index].advantages[:] = [advantage] * len(rows[index].advantages)

    def _add_step_advantages(self, rows: Sequence[Row], min_std: float) -> None:
        settings, returns, seen = self.settings, dict[Step, float](), dict[Step, Message]()
        for index, row in enumerate(rows):
            turns, moves = row.episode.turns, _moves(row)
            # All that the player was paid until its next move, less the price of an invalid one.
            rewards = [
                sum(turn.reward(row.player) for turn in turns[start:end])
                - settings.invalid_penalty * turns[start].invalid
                for start, end in zip(moves, [*moves[1:], len(turns)], strict=False)
            ]
            for move, value in zip(moves, discounted_returns(rewards, settings.gamma), strict=True):
                returns[index, move] = value
                seen[index, move] = last_observation(row.episode, turns[move])
        for bucket in buckets(seen, settings.similarity):
            advantages = self._normalise([returns[step] for step in bucket], min_std)
            for (index, move), advantage in zip(bucket, advantages, strict=True):
                rows[index].advantages[move] += settings.omega * advantage


def last_observation(episode: Episode, turn: Turn) -> Message:
    """As the environment gave it. A prompt holds history too, and would match no other."""
    return next(
        message
        for message in reversed(episode.messages[: turn.message])
        if message.player == turn.player
        and message.role != "assistant"
        and not message.from_context
    )


def buckets(seen: dict[Step, Message], similarity: float | None) -> list[list[Step]]:
    """Steps by observation. With `similarity`, a text joins the first that is so like it."""
    found: dict[tuple[str, tuple[bytes, ...]], list[Step]] = {}
    for step, message in seen.items():
        key = message.content, message.images
        if similarity and key not in found:
            alike = (k for k in found if k[1] == key[1] and _is_like(k[0], key[0], similarity))
            key = next(alike, key)
        found.setdefault(key, []).append(step)
    return list(found.values())


def _is_like(first: str, second: str, similarity: float) -> bool:
    matcher = difflib.SequenceMatcher(None, first, second)
    return matcher.quick_ratio() >= similarity and matcher.ratio() >= similarity


def _moves(row: Row) -> list[int]:
    turns = enumerate(row.episode.turns)
    return [index for index, turn in turns if turn.player == row.player and turn.kind == "action"]
