"""Rollout workers as Ray actors: handing them jobs, and replacing those that are lost."""

import asyncio
import contextlib
import json
import logging
from pathlib import Path
from typing import Any

import ray
from pydantic import TypeAdapter
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError

from agentgym.env.session import Session
from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.registry import env_factory
from agentgym.rollout.recorder import Recorder
from agentgym.rollout.spec import RolloutSpec
from agentgym.util.settings import validate
from agentgym_train.algorithms.base import load_algorithm
from agentgym_train.cluster.pools import Pools
from agentgym_train.cluster.session import enter_folder, gpu_options, gpus_for_each
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.backend import Workers, worker_policy
from agentgym_train.rollouts.branching import Branching
from agentgym_train.rollouts.worker import RolloutJob, RolloutWorker
from agentgym_train.sampling.base import Weights

EPISODES = TypeAdapter(list[Episode])
Published = tuple[int, Any]
"""A version, and Ray's reference to its `Weights`. In every call, so new workers catch up."""
LOST = (RayActorError, ObjectLostError, OutOfMemoryError)
logger = logging.getLogger("agentgym")


class RolloutActor:
    """Episodes leave it as JSON, and a refusal as a `str`: Ray would add a traceback to it."""

    async def start(self, config: str, folder: str, pools: list[Any]) -> str | None:
        enter_folder(folder)
        self._version, self._loading = -1, asyncio.Lock()
        try:
            parsed = validate(Config, json.loads(config))
            self._pools = Pools(pools, parsed.cluster.wait_seconds) if pools else None
            policy, settings = worker_policy(parsed), parsed.algorithm
        except AgentGymError as error:
            return str(error)
        branching = load_algorithm(settings.name).branching(settings, policy.renderer.vocabulary)
        place = self._pools.place if self._pools else None
        self._worker = RolloutWorker(parsed, policy, branching, place)
        return None

    async def load(self, published: Published) -> None:
        """Fetches the weights only if they are newer than its own."""
        version, weights = published
        async with self._loading:
            if version > self._version:
                await self._worker.load(await weights)
                self._version = version

    async def play(self, job: RolloutJob, published: Published) -> bytes | str:
        await self.load(published)
        try:
            return EPISODES.dump_json(await self._worker.play(job))
        except AgentGymError as error:
            return str(error)

    async def has_side_effects(self, job: RolloutJob) -> bool:
        rollout = await self._pools.place(job.specs[0]) if self._pools else job.specs[0]
        return await has_side_effects(rollout)


async def has_side_effects(rollout: RolloutSpec) -> bool:
    """Some environments know only once they are running."""
    async with Session(rollout.factory or env_factory(rollout.env, rollout.options)) as session:
        await session.reset(rollout.seed, rollout.task)
        return bool(session.env.side_effects)


def on_ray(config: Config, branching: Branching | None) -> Workers:
    pools = Pools.start(config) if config.cluster.pools else None
    if pools and not config.cluster.workers:
        return _WithPools(config, pools, branching)
    return RayWorkers(config, pools)


class _WithPools(RolloutWorker):
    """It plays in the trainer's process, and only its environments run on the cluster."""

    def __init__(self, config: Config, pools: Pools, branching: Branching | None) -> None:
        super().__init__(config, worker_policy(config), branching, pools.place)
        self._pools = pools

    async def close(self) -> None:
        await super().close()
        await self._pools.close()


class RayWorkers:
    def __init__(self, config: Config, pools: Pools | None) -> None:
        self._config, self._pools = config, pools
        self._kind: Any = ray.remote(RolloutActor).options(
            num_cpus=config.cluster.cpus,
            max_concurrency=config.limits.concurrency + 100,
            scheduling_strategy="SPREAD",
            **gpu_options(0 if config.vllm else gpus_for_each(config)),
        )
        self._all: set[Any] = set()
        self._ready: list[Any] = []
        self._refusal: str | None = None
        self._starting: set[asyncio.Task[None]] = set()
        self._published: Published = (-1, None)
        self._probes: dict[str, asyncio.Task[bool]] = {}
        for _ in range(config.cluster.workers):
            self._add_actor()

    async def load(self, weights: Weights) -> None:
        self._published = weights.version, ray.put(weights)
        self._probes = {key: probe for key, probe in self._probes.items() if not probe.done()}
        for actor in list(self._ready):
            actor.load.remote(self._published)

    async def play(self, job: RolloutJob) -> list[Episode]:
        """Seeds are keyed by the rollout, so any worker would have played it the same way."""
        for attempt in range(self._config.limits.retries + 1):
            actor = await self._worker_for(job)
            try:
                answer = await actor.play.remote(job, self._published)
            except LOST:
                self._lose(actor)
                if await self._may_have_written(job):
                    why = "Its worker was lost. Playing it again would repeat its side effects."
                    return _failed(job, attempt + 1, why)
                continue
            if isinstance(answer, str):
                raise AgentGymError(answer)
            episodes = EPISODES.validate_json(answer)
            for episode in episodes:
                episode.attempts += attempt
            return episodes
        return _failed(job, attempt + 1, "Its worker was lost on every attempt.")

    async def close(self) -> None:
        for task in (*self._starting, *self._probes.values()):
            task.cancel()
        for actor in self._all:
            ray.kill(actor)
        if self._pools:
            await self._pools.close()

    async def _worker_for(self, job: RolloutJob) -> Any:
        """A group stays on one worker, whose cache then holds its prompt."""
        deadline = asyncio.get_running_loop().time() + self._config.cluster.wait_seconds
        while not self._ready:
            if self._refusal:
                raise AgentGymError(f"A rollout worker could not start: {self._refusal}")
            if asyncio.get_running_loop().time() > deadline:
                raise AgentGymError(
                    "No rollout worker started within cluster.wait_seconds. Each needs "
                    "cluster.cpus CPUs, and without vLLM, a GPU if the cluster has any."
                )
            await asyncio.sleep(0.1)
        return self._ready[job.number % len(self._ready)]

    async def _may_have_written(self, job: RolloutJob) -> bool:
        """Asking takes a reset, so a task's episodes ask once. Another task may differ."""
        first = job.specs[0]
        task = repr((first.env, first.options, first.seed, first.task))
        if task not in self._probes:
            self._probes[task] = asyncio.create_task(self._probe(job))
        return await asyncio.shield(self._probes[task])

    async def _probe(self, job: RolloutJob) -> bool:
        for _ in range(self._config.cluster.workers + 1):  # A node takes several with it.
            actor = await self._worker_for(job)
            try:
                return bool(await actor.has_side_effects.remote(job))
            except LOST:
                self._lose(actor)
            except RayError:
                break
        return True

    def _lose(self, actor: Any) -> None:
        if actor in self._all:
            logger.warning("A rollout worker was lost. Another is being started.")
            self._all.remove(actor)
            with contextlib.suppress(ValueError):
                self._ready.remove(actor)
            ray.kill(actor)
            self._add_actor()

    def _add_actor(self) -> None:
        """With no room on the cluster it waits, and the others play on."""
        actor = self._kind.remote()
        self._all.add(actor)
        self._starting.add(task := asyncio.create_task(self._start(actor)))
        task.add_done_callback(self._starting.discard)

    async def _start(self, actor: Any) -> None:
        pools = self._pools.actors if self._pools else []
        try:
            refusal = await actor.start.remote(
                self._config.model_dump_json(), str(Path.cwd()), pools
            )
        except LOST:
            await asyncio.sleep(1)
            return self._lose(actor)
        except RayError as error:
            refusal = str(error).strip().splitlines()[-1]
        if refusal:
            self._refusal = refusal
        else:
            self._ready.append(actor)


def _failed(job: RolloutJob, attempts: int, reason: str) -> list[Episode]:
    episodes = [Recorder.of(rollout).episode for rollout in job.specs]
    return [each.model_copy(update={"reason": reason, "attempts": attempts}) for each in episodes]
