"""ARPO, Agentic Reinforced Policy Optimization: branch where a result left the policy unsure."""

import logging
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from agentgym.errors import AgentGymError
from agentgym.rollout.episode_runner import EpisodeRunner
from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.advantages import Row
from agentgym_train.algorithms.base import Metrics
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.branching import AfterRoots, Branching
from agentgym_train.rollouts.worker import Group
from agentgym_train.sampling.base import EntropyProbe

CODE_CANDIDATES = 10
logger = logging.getLogger("agentgym")


class ARPO(GRPO):
    class Settings(GRPO.Settings):
        group_size: int = Field(16, ge=1)
        initial: int | None = Field(None, ge=1)
        rule: Literal["rise", "code", "least-sure", "random"] = "rise"
        fork_turns: int = Field(2, ge=1)
        draws: int = Field(1, ge=1, le=100)
        alpha: float = 0.5
        beta: float = 0.2
        threshold: float = 0.5
        entropy_tokens: int = Field(20, ge=1)
        branch_after: Literal["tool", "any"] = "tool"
        credit: Literal["soft", "hard"] = "soft"

        @model_validator(mode="after")
        def _roots_fit(self) -> Self:
            if self.roots > self.group_size:
                raise ValueError(
                    f"algorithm.initial={self.initial} is more than algorithm.group_size="
                    f"{self.group_size}, which is the whole budget for a task."
                )
            return self

        @property
        def forks_after_roots(self) -> bool:
            return self.rule in ("least-sure", "random")

        @property
        def roots(self) -> int:
            return self.initial or (self.group_size + 1) // 2

    settings: Settings
    needs_fork = True

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        settings = config.algorithm_as(cls.Settings)
        changed = settings.model_dump(include={"alpha", "beta", "threshold"}, exclude_defaults=True)
        if changed and settings.forks_after_roots:
            raise AgentGymError(
                f"algorithm.{min(changed)} has no effect under the rule {settings.rule}. For the "
                "paper's rule, set algorithm.rule=rise."
            )

    @staticmethod
    def branching(settings: Settings, vocabulary: int) -> Branching:
        return EntropyRule(settings, vocabulary).branching

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        episodes = [episode for group in groups for episode in group]
        roles = {message.role for episode in episodes for message in episode.messages}
        if number == 1 and self.settings.branch_after == "tool" and "tool" not in roles:
            logger.warning(
                "No tool has given a result, so nothing branched. If this environment has no "
                "tools, set algorithm.branch_after=any. If it has, warm the model up to call them."
            )
        branches = sum(episode.parent is not None for episode in episodes)
        return {**super().update(groups, lr, number), "branches": branches}

    def advantages(self, group: Group) -> list[Row]:
        """Soft credit is GRPO's. Hard credit gives a shared turn the mean of all that share it."""
        rows = super().advantages(group)
        if self.settings.credit == "soft":
            return rows
        places = {id(episode): place for place, episode in enumerate(group)}

        def keys(row: Row) -> list[tuple[int, int, int]]:
            place, turns = places[id(row.episode)], range(len(row.advantages))
            return [(played_by(group, place, turn), turn, row.player) for turn in turns]

        shared = defaultdict(list)
        for row in rows:
            for key, advantage in zip(keys(row), row.advantages, strict=True):
                shared[key].append(advantage)
        return [
            replace(row, advantages=[statistics.fmean(shared[key]) for key in keys(row)])
            for row in rows
        ]


class EntropyRule:
    """Where to branch."""

    def __init__(self, settings: ARPO.Settings, vocabulary: int) -> None:
        self.settings, self.vocabulary = settings, vocabulary
        top = CODE_CANDIDATES if settings.rule == "code" else None
        probe = EntropyProbe(settings.entropy_tokens, top)
        self.branching = Branching(settings.roots, self.choose, probe)
        if settings.forks_after_roots:
            after = AfterRoots(self.priority, settings.fork_turns, settings.draws)
            self.branching = Branching(settings.roots, lambda _: [], probe, after)

    def can_fork(self, path: EpisodeRunner) -> bool:
        return bool(path.episode.turns) and (
            self.settings.branch_after == "any" or path.follows_tool
        )

    def priority(self, path: EpisodeRunner) -> float | None:
        if not self.can_fork(path):
            return None
        return _coin(path) if self.settings.rule == "random" else path.replies[-1].entropy

    def choose(self, paths: Sequence[EpisodeRunner]) -> list[EpisodeRunner]:
        settings, paths = self.settings, list(filter(self.can_fork, paths))
        if settings.rule == "code":
            # Measured on the turn that made the call, and the first in line get the slots.
            return [p for p in paths if _coin(p) < self.fork_probability(_rise(p, _last_move(p)))]
        # Measured on the reply to the result, and the largest rises get the slots.
        rises = {path: _rise(path, -1) / self.vocabulary for path in paths}
        margin = settings.threshold - settings.alpha  # Added to alpha, a rise would round off.
        unsure = [path for path in paths if settings.beta * rises[path] > margin]
        return sorted(unsure, key=rises.__getitem__, reverse=True)

    def fork_probability(self, rise: float) -> float:
        chance = self.settings.alpha + self.settings.beta * rise / math.log(self.vocabulary)
        return min(1.0, max(0.0, chance))


def played_by(group: Group, place: int, turn: int) -> int:
    """Sharing is by ancestry. Two episodes that happen to say the same share no credit."""
    while (parent := group[place].parent) is not None and turn < group[place].inherited_turns:
        place = parent
    return place


def _rise(path: EpisodeRunner, reply: int) -> float:
    """In entropy since the first reply, which a fork inherits."""
    return (path.replies[reply].entropy or 0.0) - (path.replies[0].entropy or 0.0)


def _last_move(path: EpisodeRunner) -> int:
    """A summary may have come between the call and its result."""
    turns = path.episode.turns
    return next((i for i in reversed(range(len(turns))) if turns[i].kind != "summary"), 0)


def _coin(path: EpisodeRunner) -> float:
    return random.Random(derive_seed("fork", path.policy_seed, len(path.episode.turns))).random()
