"""Which task each group plays."""

import functools
import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agentgym.contexts.base import FULL, ContextSettings
from agentgym.episodes.episode import Episode, as_json
from agentgym.rollout.spec import RolloutSpec
from agentgym.util.seeding import derive_seed
from agentgym_train.config.settings import EnvSettings


@dataclass(frozen=True)
class Source:
    """An environment that training draws from."""

    env: EnvSettings
    numbered: bool
    tasks: Sequence[int]
    """Numbered tasks, or places in a pool of seeds. Empty if every group gets a new seed."""
    context: ContextSettings = field(default_factory=lambda: FULL)


class TaskStream:
    """Goes through each source's tasks in shuffled passes, so the least visited come first.

    The sources take turns in proportion to their weights. `drawn` is all the state that it has.
    """

    def __init__(self, sources: Mapping[str, Source], seed: int, purpose: str = "train") -> None:
        self.sources, self.seed, self.purpose = dict(sources), seed, purpose
        self._counts: Counter[str] = Counter()

    @property
    def drawn(self) -> int:
        return self._counts.total()

    def seek(self, drawn: int) -> None:
        self._counts.clear()
        for _ in range(drawn):
            self._counts[self._next_source()] += 1

    def draw(
        self, size: int, sources: Mapping[str, Source] | None = None
    ) -> tuple[str, list[RolloutSpec]]:
        """The next source's name, and a group's rollouts. `sources` stand in for its own."""
        name, task = self._next_source(), None
        source = (sources or self.sources)[name]
        if tasks := source.tasks:
            epoch, index = divmod(self._counts[name], len(tasks))
            task = tasks[_shuffled(len(tasks), derive_seed("tasks", self.seed, epoch))[index]]
        rollouts = self.rollouts(source, task, size, self.drawn)
        self._counts[name] += 1
        return name, rollouts

    def rollouts(
        self, source: Source, task: int | None, size: int, key: int | str
    ) -> list[RolloutSpec]:
        seed = derive_seed(self.purpose, self.seed, key)
        if task is not None and not source.numbered:
            seed, task = derive_seed("pool", task), None  # The same pool, whatever the run's seed.
        env = source.env
        policy_seeds = (derive_seed(self.purpose, self.seed, key, m) for m in range(size))
        return [
            RolloutSpec(env.id, seed, each, task, env.options, source.context)
            for each in policy_seeds
        ]

    def _next_source(self) -> str:
        """The one that is furthest behind its share."""
        sources = self.sources
        return min(sources, key=lambda name: (self._counts[name] + 0.5) / sources[name].env.weight)


def task_key(episode: Episode | RolloutSpec) -> str:
    """Equal for the episodes of one task, across updates."""
    task = ("seed", episode.seed) if episode.task is None else ("task", episode.task)
    options = episode.options if isinstance(episode, Episode) else as_json(episode.options)
    return json.dumps([episode.env, options, *task], sort_keys=True)


@functools.lru_cache(maxsize=32)
def _shuffled(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
