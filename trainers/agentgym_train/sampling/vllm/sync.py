"""Keeping vLLM's servers in step with the learner's weights, and out of its way."""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from agentgym.errors import AgentGymError
from agentgym.rollout.pool import gather
from agentgym.util.atomic import remove
from agentgym_train.config.settings import Config
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.sampling.base import Weights
from agentgym_train.sampling.vllm.checks import Score, check_server, logprob_gap
from agentgym_train.sampling.vllm.client import Server, ServerDownError
from agentgym_train.sampling.vllm.transfer import (
    CLOSE_SECONDS,
    NcclSender,
    checkpoint_tensors,
    nccl_library,
    write_to_memory,
)

SLEEP = "/sleep?level=1"
OnLearner = Callable[..., Awaitable[Any]]
"""Calls a function on the thread that may use the model."""


class WeightSync:
    """Files go by way of `folder`, which the servers must see under the same path."""

    def __init__(self, config: Config, folder: Path) -> None:
        assert config.vllm
        self._config, self._settings, self._folder = config, config.vllm, folder.resolve()
        self.servers = [Server(url, config.vllm) for url in config.vllm.urls]
        self._run, self._base = secrets.token_hex(4), ""
        self._adapters: deque[str] = deque()
        self._nccl: NcclSender | None = None

    async def start(self, renderer: Renderer, device: torch.device) -> None:
        if not self._config.model.lora_rank:
            await self._post("/resume")  # A killed run may have left them paused.
        with _as_fatal():
            names = {await check_server(server, self._config, renderer) for server in self.servers}
            if len(names) > 1:
                listed = ", ".join(sorted(names))
                raise AgentGymError(f"The servers differ in their model: {listed}.")
            if self._settings.transfer == "nccl":
                self._nccl = NcclSender(self.servers, nccl_library(self._settings), device)
                await self._nccl.connect()
        self._base = names.pop()
        self._clear()  # What a killed run left.

    async def send(
        self, version: int, model: LanguageModel, weights: Mapping[str, Tensor], call: OnLearner
    ) -> Weights:
        # Never used twice: vLLM keys its cached prefixes by an adapter's name and path.
        path = self._folder / f"agentgym-{self._run}-{version}"
        if self._config.model.lora_rank:
            await call(model.export, path, weights)
            await self._load_adapter(path)
            return Weights(version, served_as=path.name)
        if self._nccl:
            tensors = await call(checkpoint_tensors, model, weights)
            async with self._paused():
                await self._nccl.send(tensors)
            return Weights(version, served_as=self._base)
        with contextlib.ExitStack() as files:
            files.callback(remove, path)
            if self._settings.transfer == "memory":
                await call(lambda: write_to_memory(path, checkpoint_tensors(model, weights), files))
            else:
                await call(model.export, path, weights)
            async with self._paused():
                arguments = {"weights_path": str(path)}
                await self._post("/collective_rpc", method="reload_weights", kwargs=arguments)
        return Weights(version, served_as=self._base)

    async def compare(
        self, weights: Weights, renderer: Renderer, score: Score, updated: bool
    ) -> None:
        tolerance = self._settings.tolerance
        for server in self.servers:
            with _as_fatal():
                gap = await logprob_gap(server, weights, renderer, score, tolerance)
            if not gap <= tolerance:
                why = (
                    "They agreed at the start, so its log may name trained weights that it skips."
                    if updated
                    else "Does it serve the model of model.name?"
                )
                raise AgentGymError(
                    f"The log-probs of {server.url} are {gap:.3g} from the learner's on "
                    f"average, which is over vllm.tolerance. {why}"
                )

    async def sleep(self) -> None:
        """Under `vllm.share`, the servers and the learner take turns on the same GPUs."""
        if self._settings.share:
            await self._post(SLEEP)

    async def wake(self, free_memory: Callable[[], Awaitable[None]]) -> None:
        if self._settings.share:
            await free_memory()
            await self._post("/wake_up")

    async def aclose(self) -> None:
        if self._nccl:
            await self._nccl.close()
        while self._adapters:
            with contextlib.suppress(AgentGymError):
                await self._unload_oldest()
        self._clear()
        for server in self.servers:
            await server.close()

    @contextlib.asynccontextmanager
    async def _paused(self) -> AsyncIterator[None]:
        """In this mode alone, vLLM holds requests and does not refuse them, whoever sends them.

        Pausing also clears its cache, so a reply that is under way goes on from fresh states.
        """
        try:
            await self._post("/pause?mode=keep&clear_cache=true")
            with _as_fatal():
                yield
        except BaseException:
            with contextlib.suppress(AgentGymError, TimeoutError):  # They would hide the cause.
                await asyncio.wait_for(self._post("/resume"), CLOSE_SECONDS)
            raise
        await self._post("/resume")

    def _clear(self) -> None:
        for weights in self._folder.glob("agentgym-*-*"):
            remove(weights)
        with contextlib.suppress(OSError):
            self._folder.rmdir()

    async def _load_adapter(self, path: Path) -> None:
        self._adapters.append(path.name)
        await self._post("/v1/load_lora_adapter", lora_name=path.name, lora_path=str(path))
        while len(self._adapters) > adapters_in_use(self._config):
            await self._unload_oldest()

    async def _unload_oldest(self) -> None:
        name = self._adapters.popleft()
        await self._post("/v1/unload_lora_adapter", lora_name=name)
        remove(self._folder / name)

    async def _post(self, route: str, **body: object) -> None:
        with _as_fatal():
            await gather(server.post(route, body or None) for server in self.servers)


async def sleep_if_shared(config: Config, urls: list[str]) -> None:
    """Before a learner loads its model. Its backend wakes them as it starts."""
    if config.vllm and config.vllm.share:
        servers = [Server(url, config.vllm) for url in urls]
        try:
            with _as_fatal():
                await gather(server.post(SLEEP) for server in servers)
        finally:
            await gather(server.close() for server in servers)


def adapters_in_use(config: Config) -> int:
    """A request of the oldest batch in flight may still name the version that it began under."""
    return config.staleness + 1


@contextlib.contextmanager
def _as_fatal() -> Iterator[None]:
    try:
        yield
    except ServerDownError as error:
        raise AgentGymError(f"{error}. Check that it is running, or see its log.") from error
