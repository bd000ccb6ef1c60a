"""Where a run's episodes are played, and how new weights get there."""

import asyncio
import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import safetensors.torch
from torch import Tensor

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.policies.base import Policy
from agentgym.rollout.pool import gather
from agentgym_train.config.settings import Config
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.rollouts.branching import Branching
from agentgym_train.rollouts.worker import Group, OnEpisode, RolloutJob, RolloutWorker, Specs
from agentgym_train.sampling.base import TokenPolicy, Weights
from agentgym_train.sampling.local import Sampler, load_sampler
from agentgym_train.sampling.vllm.sampler import connect
from agentgym_train.sampling.vllm.sync import WeightSync

T = TypeVar("T")


class RolloutBackend(ABC):
    def __init__(self, config: Config) -> None:
        self.config = config

    async def rollouts(
        self,
        groups: Specs,
        *,
        training: bool = True,
        branch: bool = False,
        on_episode: OnEpisode = None,
    ) -> list[Group]:
        """An episode for each spec. With `branch`, groups fork where the algorithm has them."""
        episodes = await self._play(RolloutJob(groups, training, branch), on_episode)
        _check_errors(episodes, self.config)
        in_order = iter(episodes)
        return [list(itertools.islice(in_order, len(group))) for group in groups]

    @abstractmethod
    async def _play(self, job: RolloutJob, on_episode: OnEpisode) -> list[Episode]: ...

    async def start(self) -> None:  # noqa: B027
        pass

    async def load_weights(self) -> None:  # noqa: B027
        """From here on, episodes are played with the learner's present weights."""

    @contextlib.asynccontextmanager
    async def asleep(self) -> AsyncIterator[None]:
        """Inside, a sampler that shares the learner's GPUs has given up its memory."""
        yield

    async def aclose(self) -> None:  # noqa: B027
        pass


class InProcess(RolloutBackend):
    """The default: the learner's own model samples. Only here can timing be kept out of batches."""

    def __init__(self, config: Config, policy: Policy, branching: Branching | None = None) -> None:
        super().__init__(config)
        self._policy, self._branching = policy, branching

    async def _play(self, job: RolloutJob, on_episode: OnEpisode) -> list[Episode]:
        policy = self._policy
        if not job.training and isinstance(policy, Sampler):
            # With a cache of its own, evaluating leaves no trace in what is learned.
            policy = Sampler(policy.forward.fresh(), policy.renderer)
        return await RolloutWorker(self.config, policy, self._branching).play(job, on_episode)


class Workers(Protocol):
    """A `RolloutWorker`, or several of them on a cluster."""

    async def play(self, job: RolloutJob) -> list[Episode]: ...

    async def load(self, weights: Weights) -> None: ...

    async def close(self) -> None: ...


class WeightSource(Protocol):
    """The `TrainWorker`, as a backend sees it."""

    model: LanguageModel
    renderer: Renderer
    branching: Branching | None

    async def call(self, work: Callable[..., T], *args: Any) -> T: ...

    @property
    def weights(self) -> Callable[[], dict[str, Tensor]]: ...

    @property
    def score(self) -> Callable[[list[int], list[int], float], list[float]]: ...

    @property
    def free_memory(self) -> Callable[[], None]: ...


class Streaming(RolloutBackend):
    """Workers with their own copy of the model play `limits.concurrency` episodes at a time, across
    batches. The first to come is served.
    """

    def __init__(self, config: Config, source: WeightSource, workers: Workers) -> None:
        super().__init__(config)
        self._source, self._workers, self.loaded = source, workers, Weights(-1)
        self._slots, self._queue = asyncio.Semaphore(config.limits.concurrency), asyncio.Lock()
        self._numbers = itertools.count()

    async def start(self) -> None:
        await self.load_weights()

    async def load_weights(self) -> None:
        source = self._source
        if (version := source.model.version) != self.loaded.version:
            weights = await self._export(version, await source.call(source.weights))
            await self._workers.load(weights)
            self.loaded = weights

    async def aclose(self) -> None:
        await self._workers.close()

    async def _export(self, version: int, tensors: dict[str, Tensor]) -> Weights:
        return Weights(version, await self._source.call(safetensors.torch.save, tensors))

    async def _play(self, job: RolloutJob, on_episode: OnEpisode) -> list[Episode]:
        """Each episode is a job of its own, unless its group may branch."""
        branch = job.branch and self._source.branching is not None
        parts = [
            RolloutJob([part], job.training, branch, number)
            for group, number in zip(job.groups, self._numbers, strict=False)
            for part in ([group] if branch else [[spec] for spec in group])
        ]
        played = await gather(self._play_in_turn(part, on_episode) for part in parts)
        return list(itertools.chain(*played))

    async def _play_in_turn(self, job: RolloutJob, on_episode: OnEpisode) -> list[Episode]:
        async with contextlib.AsyncExitStack() as held:
            async with self._queue:
                for _ in range(min(len(job.specs), self.config.limits.concurrency)):
                    await held.enter_async_context(self._slots)
            episodes = await self._workers.play(job)
        for episode in episodes:
            if on_episode:
                on_episode(episode)
        return episodes


class Vllm(Streaming):
    """The workers are clients of vLLM's servers, which get the weights from a `WeightSync`."""

    def __init__(self, config: Config, source: WeightSource, workers: Workers, folder: Path):
        super().__init__(config, source, workers)
        self._sync, self._loads = WeightSync(config, folder / ".served"), 0

    async def start(self) -> None:
        await self._wake()
        await self._sync.start(self._source.renderer, self._source.model.device)
        await super().start()

    @contextlib.asynccontextmanager
    async def asleep(self) -> AsyncIterator[None]:
        await self._sync.sleep()
        try:
            yield
        finally:
            await self._wake()

    async def _wake(self) -> None:
        await self._sync.wake(lambda: self._source.call(self._source.free_memory))

    async def aclose(self) -> None:
        async with contextlib.aclosing(self._sync):
            await super().aclose()

    async def _export(self, version: int, tensors: dict[str, Tensor]) -> Weights:
        source = self._source
        weights = await self._sync.send(version, source.model, tensors, source.call)
        # At the start, and after 1, 2, 4, ... updates: weights that vLLM skips show as they grow.
        if self._loads.bit_count() <= 1:
            score = functools.partial(source.call, source.score)
            await self._sync.compare(weights, source.renderer, score, updated=self._loads > 0)
        self._loads += 1
        return weights


def worker_policy(config: Config) -> TokenPolicy:
    """Clients of vLLM, or a second copy of the model. Neither has the run's weights yet."""
    return connect(config) if config.vllm else load_sampler(config)


def _check_errors(episodes: Sequence[Episode], config: Config) -> None:
    errors = [episode for episode in episodes if not episode.scored]
    if len(errors) > config.max_error_rate * len(episodes):
        raise AgentGymError(
            f"{len(errors)} of {len(episodes)} episodes failed after {config.limits.retries} "
            f"retries, which is over max_error_rate={config.max_error_rate:g}. "
            f"The first failed with {errors[0].reason}"
        )
    if episodes and all(each.status == "truncated" and not each.turns for each in episodes):
        raise AgentGymError(
            f"No episode got as far as its first turn: {episodes[0].reason}. Raise context.tokens "
            "or sampling.max_context, or shorten the task."
        )
