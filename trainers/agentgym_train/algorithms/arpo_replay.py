"""ARPO, Agentic Replay Policy Optimization: a group that only failed gets an earlier success."""

import dataclasses
import itertools
import logging
import random
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from pydantic import Field, model_validator

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError, warn_once
from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.advantages import Row
from agentgym_train.algorithms.base import AlgorithmState, Metrics, section
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.algorithms.hooks import Hooks
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.rollouts.collector import Collected, Collector
from agentgym_train.rollouts.tasks import Source, TaskStream, task_key
from agentgym_train.rollouts.worker import Group

logger = logging.getLogger("agentgym")


class _Rehearsed(list[Episode]):
    """A stored success, as a group of its own."""


class ReplayARPO(GRPO):
    class Settings(GRPO.Settings):
        fixed = ("select_tries",)

        clip_high: float = Field(0.3, gt=0)
        store: int = Field(8, ge=1)
        format_penalty: float = Field(0.5, ge=0)
        select_tries: int = Field(0, ge=0)
        rehearse: int = Field(0, ge=0)
        unsolved_weight: int = Field(1, ge=1, le=64)

        @model_validator(mode="after")
        def _keeps_failed_groups(self) -> Self:
            if self.success_filter:
                raise ValueError(
                    "arpo-replay learns from groups in which all failed, and algorithm.difficulty "
                    "and algorithm.dynamic_sampling throw those away. Use one or the other."
                )
            return self

    settings: Settings
    needs_repeated_tasks = True

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.algorithm.group_size == 1:
            warn_once("With algorithm.group_size=1, no episode has another to be compared with.")
        if config.algorithm_as(cls.Settings).select_tries and Hooks(config.method).has(
            "env_options"
        ):
            raise AgentGymError(
                "Tasks are selected under the recipe's options, which the method changes. Set "
                "algorithm.select_tries=0."
            )

    def setup(self) -> None:
        self.successes: dict[str, deque[Episode]] = {}
        self.selected: dict[str, list[int]] = {}

    async def start(self, collector: Collector) -> list[Episode]:
        """Task selection: keep the tasks that the starting policy solves at least once."""
        tries, stream, played = self.settings.select_tries, collector.tasks, list[Episode]()
        for name, source in stream.sources.items() if tries else ():
            rollouts = [
                stream.rollouts(source, t, tries, f"select {name} {t}") for t in source.tasks
            ]
            groups = await collector.backend.rollouts(rollouts)
            solved = [any(episode.success for episode in group) for group in groups]
            if any(solved):
                self.selected[name] = list(itertools.compress(source.tasks, solved))
            else:
                logger.warning(
                    "The starting policy solved none of the %d tasks of %s in %d tries each, so "
                    "all are kept. A longer warm-up would give replay some successes to start on.",
                    len(solved),
                    source.env.id,
                    tries,
                )
            played += itertools.chain(*groups)
        self._store(played)
        return played

    async def collect(self, collector: Collector) -> Collected:
        sources = collector.tasks.sources
        for name, tasks in self.selected.items():
            sources[name] = dataclasses.replace(sources[name], tasks=tasks)
        if self.settings.unsolved_weight > 1:
            current = collector.curriculum_sources or sources
            weighted = {
                name: self._weighted(each, collector.tasks) for name, each in current.items()
            }
            collector = dataclasses.replace(collector, curriculum_sources=weighted)
        return await super().collect(collector)

    def _weighted(self, source: Source, stream: TaskStream) -> Source:
        """With each task that has no stored success listed several times."""
        specs = ((task, stream.rollouts(source, task, 1, 0)[0]) for task in source.tasks)
        unsolved = [task for task, spec in specs if task_key(spec) not in self.successes]
        more = unsolved * (self.settings.unsolved_weight - 1)
        return dataclasses.replace(source, tasks=[*source.tasks, *more])

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        """`groups` are left as they were played, so the reported success has no replay in it."""
        generator = random.Random(derive_seed("replay", self.seed, number))
        drawn = {
            index: generator.choice(stored)
            for index, group in enumerate(groups)
            if all_failed(group) and (stored := self.successes.get(task_key(group[0])))
        }
        others = sorted(self.successes.keys() - {task_key(group[0]) for group in groups})
        chosen = generator.sample(others, min(self.settings.rehearse, len(others)))
        rehearsed = [generator.choice(self.successes[task]) for task in chosen]
        copies = self.rescored([*drawn.values(), *rehearsed])
        replays = dict(zip(drawn, copies, strict=False))
        swapped = [[replays.get(i, group[0]), *group[1:]] for i, group in enumerate(groups)]
        alone = [_Rehearsed([episode]) for episode in copies[len(drawn) :]]
        metrics = super().update([*swapped, *alone], lr, number)
        self._store(itertools.chain(*groups))
        if alone:  # Of the groups that were played.
            metrics["flat_groups"] *= 1 + len(alone) / len(groups)
        return {**metrics, "replayed": len(copies), "solved_tasks": len(self.successes)}

    def advantages(self, group: Group) -> list[Row]:
        """A rehearsed success gets what it would in a group that otherwise failed."""
        if not isinstance(group, _Rehearsed):
            return super().advantages(group)
        (episode,), failures = group, [0.0] * (self.settings.group_size - 1)
        rows = []
        for player in episode.players:
            returns = [max(0.0, *self.returns(group, player)), *failures]
            advantage = self._normalise(returns, self._min_std(group, player))[0]
            rows.append(Row(episode, player, [advantage] * len(episode.turns)))
        return rows

    def returns(self, scored: Group, player: int) -> list[float]:
        penalty = self.settings.format_penalty
        return [
            total - penalty * any(turn.invalid and turn.player == player for turn in episode.turns)
            for episode, total in zip(scored, super().returns(scored, player), strict=True)
        ]

    def rescored(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Copies with today's log-probs as their old ones. Clipping would silence stale ones."""
        copies, batch = [episode.model_copy(deep=True) for episode in episodes], Batch()
        rows = [(episode, player) for episode in copies for player in episode.players]
        for episode, player in rows:
            batch.add_episode(episode, player)
        for target, logp in zip(batch.targets, self.learner.logprobs(batch).tolist(), strict=True):
            tokens = rows[target.row][0].turns[target.turn].tokens
            assert tokens
            tokens.logprobs[target.position + 1 - tokens.reused - len(tokens.context)] = logp
        return copies

    def state_dict(self) -> AlgorithmState:
        selected = {f"selected:{name}": torch.tensor(t) for name, t in self.selected.items()}
        return AlgorithmState(selected, list(itertools.chain(*self.successes.values())))

    def load_state_dict(self, state: AlgorithmState) -> None:
        self.selected = {name: t.tolist() for name, t in section(state.tensors, "selected").items()}
        self._store(state.episodes)

    def _store(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            if episode.success:
                empty: deque[Episode] = deque(maxlen=self.settings.store)
                self.successes.setdefault(task_key(episode), empty).append(episode)


def all_failed(group: Group) -> bool:
    return {episode.success for episode in group if episode.scored} == {False}
