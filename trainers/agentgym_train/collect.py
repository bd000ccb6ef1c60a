"""Groups of episodes, each group on one task."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass

from agentgym.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.policy import Policy
from agentgym.runner import Rollout, run_episodes
from agentgym.seeding import derive_seed
from agentgym_train.config import Config

Group = list[Episode]


@dataclass(frozen=True)
class Collected:
    groups: list[Group]
    """To learn from."""
    played: list[Episode]
    """To report: all of them, so that a filter cannot flatter the score."""


class GroupCollector:
    """Goes through the tasks in shuffled passes. `drawn` is all the state that it has."""

    def __init__(
        self, config: Config, policy: Policy, num_tasks: int | None, stream: str = "train"
    ):
        self.config, self.policy, self.num_tasks, self.stream = config, policy, num_tasks, stream
        self.drawn = 0

    async def collect(self, groups: int, size: int) -> list[Group]:
        config = self.config
        rollouts = [
            Rollout(
                config.env.id,
                seed=derive_seed(self.stream, config.seed, group),
                policy_seed=derive_seed(self.stream, config.seed, group, member),
                task=self._task(group),
                options=config.env.options,
            )
            for group in range(self.drawn, self.drawn + groups)
            for member in range(size)
        ]
        self.drawn += groups
        episodes = await play(rollouts, self.policy, config)
        return [episodes[start : start + size] for start in range(0, len(episodes), size)]

    async def collect_mixed(self, groups: int, size: int, rounds: int) -> Collected:
        """DAPO's dynamic sampling: draw until `groups` groups have both successes and failures."""
        kept: list[Group] = []
        played: list[Episode] = []
        for _ in range(rounds):
            for group in await self.collect(groups, size):
                played += group
                kept += [group] if is_mixed(group) else []
            if len(kept) >= groups:
                return Collected(kept[:groups], played)
        successes = sum(episode.success for episode in played)
        raise AgentGymError(
            f"Dynamic sampling found {len(kept)} of {groups} groups with mixed outcomes in "
            f"{rounds} rounds ({successes} of {len(played)} episodes succeeded). The tasks are "
            "too easy or too hard for it. Resume with algorithm.dynamic_sampling=false to go on."
        )

    def _task(self, group: int) -> int | None:
        if not self.num_tasks:
            return None
        epoch, index = divmod(group, self.num_tasks)
        return _shuffled(self.num_tasks, derive_seed("tasks", self.config.seed, epoch))[index]


def is_mixed(group: Group) -> bool:
    """By success, not by reward: shaping would let a group of failures through."""
    return len({episode.success for episode in group if episode.scored}) > 1


async def play(rollouts: Sequence[Rollout], policy: Policy, config: Config) -> list[Episode]:
    episodes = await run_episodes(
        rollouts, policy, config.limits, deterministic=config.deterministic
    )
    errors = [episode for episode in episodes if not episode.scored]
    if len(errors) > config.max_error_rate * len(episodes):
        raise AgentGymError(
            f"{len(errors)} of {len(episodes)} episodes failed after {config.limits.retries} "
            f"retries, which is over max_error_rate={config.max_error_rate:g}. "
            f"The first failed with {errors[0].reason}"
        )
    return episodes


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
