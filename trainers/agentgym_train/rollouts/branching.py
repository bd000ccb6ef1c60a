"""Groups whose episodes fork in mid-play, within the group's fixed budget."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from agentgym.episodes.episode import Episode
from agentgym.errors import ForkError, warn_once
from agentgym.policies.base import Policy
from agentgym.rollout.episode_runner import EpisodeRunner
from agentgym.rollout.pool import gather, play_all
from agentgym.rollout.spec import Limits, RolloutSpec
from agentgym_train.config.settings import Config
from agentgym_train.sampling.base import EntropyProbe


@dataclass(frozen=True)
class AfterRoots:
    """Forks that wait until the roots have ended, and so can go to the best of all their turns."""

    priority: Callable[[EpisodeRunner], float | None]
    """Of a turn whose reply is about to be played. None if it is no place for a fork."""
    turns: int
    """How many of each root's turns share the slots."""
    draws: int = 1
    """How often a fork may be asked, until it has an action that is new to its turn."""


@dataclass(frozen=True)
class Branching:
    roots: int
    """How many of a group's rollouts start from the prompt. The others are slots for forks."""
    choose: Callable[[Sequence[EpisodeRunner]], list[EpisodeRunner]]
    """Of a group's running paths, those to fork, the most wanted first.

    Each has been asked for its next reply, and has not played it. A fork is asked for its own.
    """
    probe: EntropyProbe | None = None
    """What the policy has to measure for that."""
    after_roots: AfterRoots | None = None
    """For the slots that `choose` has left."""


async def play_branching(
    groups: Sequence[Sequence[RolloutSpec]], policy: Policy, branching: Branching, config: Config
) -> list[Episode]:
    """An episode for each rollout, in the same order."""
    limits = config.limits
    trees = [_Tree(rollouts, branching, limits) for rollouts in groups]
    at_once = max(1, limits.concurrency // max(map(len, groups)))
    if config.deterministic:  # In step, so that the model's batches do not depend on timing.
        for start in range(0, len(trees), at_once):
            await _grow(trees[start : start + at_once], policy)
    else:
        queue = iter(trees)

        async def work() -> None:
            for tree in queue:
                await _grow([tree], policy)

        await gather(work() for _ in range(at_once))

    rollouts = [rollout for group in groups for rollout in group]
    paths = [tree.paths.get(slot) for tree in trees for slot in range(len(tree.rollouts))]
    episodes = {index: path.episode for index, path in enumerate(paths) if path}
    again = {
        index: path.retry() if path else EpisodeRunner(rollouts[index], limits)
        for index, path in enumerate(paths)
        if not path or path.can_be_retried
    }
    workers = min(limits.concurrency, len(again))
    played = await play_all(again.values(), policy, workers, config.deterministic)
    episodes.update(zip(again, played, strict=True))
    return [episodes[index] for index in range(len(rollouts))]


@dataclass(frozen=True)
class _Turn:
    """One of a root's, kept for forks."""

    priority: float
    snapshot: EpisodeRunner
    actions: set[str]
    """Those that have been played in it."""


class _Tree:
    """One group's paths, by slot. A slot whose fork failed stays empty, and is not tried again."""

    def __init__(
        self, rollouts: Sequence[RolloutSpec], branching: Branching, limits: Limits
    ) -> None:
        self.rollouts, self.branching, self.limits = rollouts, branching, limits
        self.paths: dict[int, EpisodeRunner] = {}
        self._free = list(range(branching.roots, len(rollouts)))
        self._kept: dict[int, list[_Turn]] = {slot: [] for slot in range(branching.roots)}
        """By root, the most wanted first."""

    def plant(self) -> list[EpisodeRunner]:
        roots = self.rollouts[: self.branching.roots]
        self.paths = {slot: EpisodeRunner(each, self.limits) for slot, each in enumerate(roots)}
        return list(self.paths.values())

    async def branch(self) -> list[EpisodeRunner]:
        slots = {path: slot for slot, path in sorted(self.paths.items()) if path.running}
        chosen = list(zip(self.branching.choose(list(slots)), self._free, strict=False))
        del self._free[: len(chosen)]
        await gather(self._fork(parent, slots[parent], slot) for parent, slot in chosen)
        await gather(self._keep(slot) for slot in slots.values() if slot in self._kept)
        return [self.paths[slot] for _, slot in chosen if slot in self.paths]

    async def branch_after_roots(self) -> dict[EpisodeRunner, set[str]]:
        """The forks, each with the actions of its turn."""
        ranked = [
            (root, turns[rank])
            for rank in range(max(map(len, self._kept.values())))
            for root, turns in self._kept.items()
            if rank < len(turns) and self.paths[root].episode.scored
        ]
        chosen = list(zip(itertools.cycle(ranked), self._free, strict=False))
        del self._free[: len(chosen)]
        for (root, turn), slot in chosen:  # An environment is never called twice at once.
            await self._fork(turn.snapshot, root, slot)
        await self.close_snapshots()
        return {self.paths[slot]: turn.actions for (_, turn), slot in chosen if slot in self.paths}

    async def close_snapshots(self) -> None:
        kept, self._kept = self._kept, {}
        await gather(turn.snapshot.close() for turns in kept.values() for turn in turns)

    async def _keep(self, root: int) -> None:
        """Only the best turns so far have a copy of the environment."""
        rule, path, kept = self.branching.after_roots, self.paths[root], self._kept[root]
        if not (rule and self._free) or (priority := rule.priority(path)) is None:
            return
        if len(kept) == rule.turns:
            if priority < kept[-1].priority:
                return
            await kept.pop().snapshot.close()
        with _unless_fork_fails():
            kept.insert(0, _Turn(priority, await path.snapshot(), {path.action}))
            kept.sort(key=lambda turn: -turn.priority)  # Of equals the later, which costs less.

    async def _fork(self, parent: EpisodeRunner, parent_slot: int, slot: int) -> None:
        with _unless_fork_fails():
            self.paths[slot] = await parent.fork(self.rollouts[slot].policy_seed)
            self.paths[slot].episode.parent = parent_slot


@contextmanager
def _unless_fork_fails() -> Iterator[None]:
    try:
        yield
    except ForkError as error:
        warn_once(f"A fork failed, so its slot starts from the prompt. {error}")


async def _grow(trees: Sequence[_Tree], policy: Policy) -> None:
    """In rounds of one turn, so that a group's paths can be compared before any of them acts."""
    closed: set[EpisodeRunner] = set()

    async def close(keep: Sequence[EpisodeRunner]) -> None:
        ended = {path for tree in trees for path in tree.paths.values()} - closed - set(keep)
        closed.update(ended)
        await gather(path.close() for path in ended)

    async def play(paths: list[EpisodeRunner]) -> None:
        while paths := [path for path in paths if path.running]:
            await close(keep=paths)
            await gather(path.ask(policy) for path in paths)
            forks = [path for new in await gather(t.branch() for t in trees) for path in new]
            await gather(path.ask(policy) for path in forks)
            paths += forks
            await gather(path.act() for path in paths)
        await close(keep=())

    try:
        roots = [path for tree in trees for path in tree.plant()]
        await gather(path.start() for path in roots)
        await play(roots)
        if rule := trees[0].branching.after_roots:
            by_tree = await gather(tree.branch_after_roots() for tree in trees)
            forks = {path: actions for each in by_tree for path, actions in each.items()}
            await _ask_for_new(forks, policy, rule.draws)
            await gather(path.act() for path in forks)
            await play(list(forks))
    finally:
        await close(keep=())
        await gather(tree.close_snapshots() for tree in trees)


async def _ask_for_new(forks: Mapping[EpisodeRunner, set[str]], policy: Policy, draws: int) -> None:
    """A fork that repeats an action would run the rest of its calls to compare nothing."""
    waiting = list(forks)
    for left in reversed(range(draws)):
        await gather(path.ask(policy) for path in waiting)
        asked, waiting = [path for path in waiting if path.running], []
        for path in asked:
            if left and path.action in forks[path]:
                path.take_back()
                waiting.append(path)
            forks[path].add(path.action)
