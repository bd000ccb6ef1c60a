"""Environment pools: Ray actors that each run environment servers for the workers."""

import asyncio
import contextlib
import dataclasses
import functools
import json
import random
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import ray
from ray.exceptions import RayActorError

from agentgym.env.base import Env
from agentgym.errors import AgentGymError
from agentgym.remote import wire
from agentgym.remote.client import RemoteEnv
from agentgym.remote.connection import Address, ConnectionLostError
from agentgym.remote.dialects import Native
from agentgym.rollout.spec import RolloutSpec
from agentgym.server.app import serving
from agentgym.server.sessions import ServerSettings
from agentgym_train.cluster.session import enter_folder, gpu_options
from agentgym_train.config.settings import Config

ANSWER_SECONDS = 5


class Pool:
    """Listens on its node's Ray address, behind a token that only the run's processes get."""

    def __init__(self, capacity: int, folder: str) -> None:
        enter_folder(folder)
        host = ray.util.get_node_ip_address()
        self._settings = ServerSettings(host=host, port=0, capacity=capacity)
        self._token = secrets.token_urlsafe(32)
        self._urls: dict[bytes, str] = {}
        self._servers, self._starting = contextlib.AsyncExitStack(), asyncio.Lock()

    async def address(self, wanted: bytes) -> dict[str, str]:
        async with self._starting:
            if wanted not in self._urls:
                env_id, options = json.loads(wanted)
                server = serving(env_id, options, self._settings, self._token)
                try:
                    port = await self._servers.enter_async_context(server)
                except AgentGymError as error:
                    return {"refused": str(error)}
                host = self._settings.host
                self._urls[wanted] = f"ws://{f'[{host}]' if ':' in host else host}:{port}"
        return {"url": self._urls[wanted], "token": self._token}

    async def close(self) -> None:
        await self._servers.aclose()


class Pools:
    """Ray restarts a lost pool, and its episodes replay their actions on another."""

    def __init__(self, actors: list[Any], wait_seconds: float) -> None:
        self.actors, self._wait_seconds = actors, wait_seconds
        self._factories: dict[bytes, Callable[[], Env]] = {}

    @classmethod
    def start(cls, config: Config) -> Self:
        cluster = config.cluster
        kind: Any = ray.remote(Pool).options(
            num_cpus=cluster.cpus, max_restarts=-1, scheduling_strategy="SPREAD", **gpu_options(0)
        )
        capacity = 2 * config.limits.concurrency + config.algorithm.group_size
        actors = [kind.remote(capacity, str(Path.cwd())) for _ in range(cluster.pools)]
        return cls(actors, cluster.wait_seconds)

    async def place(self, rollout: RolloutSpec) -> RolloutSpec:
        wanted = wire.to_json([rollout.env, dict(rollout.options)])
        if wanted not in self._factories:
            endpoint = _Endpoint(self.actors, wanted)
            dialect = Native(await self._facts(endpoint))
            build = functools.partial(RemoteEnv, endpoint, dialect, self._wait_seconds)
            self._factories.setdefault(wanted, build)
        return dataclasses.replace(rollout, factory=self._factories[wanted])

    async def close(self) -> None:
        for actor in self.actors:
            with contextlib.suppress(RayActorError, TimeoutError):
                await asyncio.wait_for(actor.close.remote(), ANSWER_SECONDS)
            ray.kill(actor)

    async def _facts(self, endpoint: "_Endpoint") -> Any:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                while True:
                    try:
                        about = await asyncio.to_thread((await endpoint.address()).get, "/metadata")
                        return about["agentgym"]["facts"]
                    except ConnectionLostError:
                        await asyncio.sleep(0.2)
        raise AgentGymError(
            "No environment pool started within cluster.wait_seconds. Are there CPUs to spare?"
        )


class _Endpoint:
    def __init__(self, actors: list[Any], wanted: bytes) -> None:
        self._actors, self._wanted, self._turn = actors, wanted, random.randrange(len(actors))

    async def address(self) -> Address:
        self._turn += 1
        actor = self._actors[self._turn % len(self._actors)]
        try:
            answer = await asyncio.wait_for(actor.address.remote(self._wanted), ANSWER_SECONDS)
        except (RayActorError, TimeoutError) as error:
            raise ConnectionLostError("An environment pool did not answer") from error
        if "refused" in answer:
            raise AgentGymError(f"In an environment pool: {answer['refused']}")
        return Address(**answer)

    async def has_died(self, address: Address) -> bool:
        return False
