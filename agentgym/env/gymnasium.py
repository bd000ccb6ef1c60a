"""Gymnasium in both directions: `GymEnv` offers its interface, `FromGymnasium` takes its envs."""

import asyncio
import functools
import os
import shutil
import string
import tempfile
import threading
import weakref
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import utils as vector
from pydantic import ConfigDict, TypeAdapter

from agentgym.env.base import Env, Observation, Step
from agentgym.env.session import Session
from agentgym.errors import AgentGymError
from agentgym.util.seeding import PrivateRandom, derive_seed
from agentgym.util.threads import call, run_sync

T = TypeVar("T")
_FACTS = ("system_prompt", "stop", "reads_thoughts", "num_tasks", "fork_kind", "side_effects")


class GymEnv(gymnasium.Env[Observation, str]):
    def __init__(self, session: Session, spec: EnvSpec | None) -> None:
        self._session = session
        self.spec = spec
        self._is_started = False
        self.observation_space = ObservationSpace()
        self.action_space: ActionSpace = ActionSpace()

    @property
    def num_tasks(self) -> int | None:
        return self._session.env.num_tasks

    @property
    def system_prompt(self) -> str | None:
        return self._session.env.system_prompt

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if unknown := set(options or ()) - {"task"}:
            raise AgentGymError(f"reset's only option is 'task'. Give {unknown.pop()!r} to make().")
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**32))
        self._is_started = True
        observation = _wait(self._session.reset(seed, (options or {}).get("task")))
        self.action_space.choices = tuple(observation.choices or ())
        return observation, {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        step = _wait(self._session.step(action))
        self.action_space.choices = tuple(step.observation.choices or ())
        ended = bool(step.terminated), bool(step.truncated)
        return step.observation, float(step.reward), *ended, _copied(step.info)

    def fork(self) -> "GymEnv":
        """An independent copy of the episode so far. Raises `ForkError` if there can be none."""
        forked = GymEnv(_wait(self._session.fork()), self.spec)
        forked._is_started = True
        forked.action_space.choices = self.action_space.choices
        forked.np_random.bit_generator.state = self.np_random.bit_generator.state
        return forked

    def expert(self) -> str:
        """The scripted expert's next action."""
        return _wait(self._session.expert())

    def close(self) -> None:
        # `AsyncVectorEnv` closes an unused one before it forks, which no thread should outlive.
        (_wait if self._is_started else run_sync)(self._session.close())


class ObservationSpace(gymnasium.Space[Observation]):
    def contains(self, x: Any) -> bool:
        return isinstance(x, Observation)

    def sample(self, mask: Any = None, probability: Any = None) -> Observation:
        return Observation(_random_word(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObservationSpace)


class ActionSpace(gymnasium.Space[str]):
    """Any text. `sample` draws from the choices that `mask` lists, or from the current ones."""

    choices: tuple[str, ...] = ()

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if choices := self.choices if mask is None else tuple(mask):
            return choices[self.np_random.integers(len(choices))]
        return _random_word(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionSpace)


class _WorkerObservations(Sequence[Observation]):
    """The latest from each worker of an `AsyncVectorEnv`, which by default wants shared memory.

    Text and images have no fixed size, so each worker writes a temporary file instead.
    """

    def __init__(self, space: ObservationSpace, folder: str, n: int = 1) -> None:
        self._files = tuple(Path(folder, str(index)) for index in range(n))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return _codec().validate_json(self._files[index].read_bytes())

    def __deepcopy__(self, memo: object) -> tuple[Observation, ...]:
        """This is what `reset` and `step` return."""
        return tuple(self)


def _make_folder(space: ObservationSpace, n: int = 1, ctx: object = None) -> Any:
    return tempfile.mkdtemp(prefix="agentgym-vector-")


def _write(space: ObservationSpace, index: int, value: Observation, folder: str) -> None:
    Path(folder, str(index)).write_bytes(_codec().dump_json(value))


@functools.cache
def _codec() -> TypeAdapter[Any]:
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(Observation | None, config=config)  # A bare dataclass takes no config.


vector.create_shared_memory.register(ObservationSpace, _make_folder)
vector.write_to_shared_memory.register(ObservationSpace, _write)
vector.read_from_shared_memory.register(ObservationSpace, _WorkerObservations)  # type: ignore[arg-type]


def _copied(info: dict[str, Any]) -> dict[str, Any]:
    """Gymnasium's users keep and change what they are given."""
    return {key: _copied(each) if isinstance(each, dict) else each for key, each in info.items()}


def _random_word(space: gymnasium.Space[Any]) -> str:
    return "".join(space.np_random.choice(list(string.ascii_lowercase), size=8))


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _background_loop(os.getpid())).result()


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop a process, as a forked worker inherits no thread.

    It outlives each call, so an environment can hold connections, and it works in a notebook.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="agentgym-envs").start()
    return loop


class FromGymnasium(Env):
    """Calls run in threads, so a slow environment holds up no other.

    A class whose first `reset` touches the global random generators gets a private state for each
    episode. The price is that its calls take turns.
    """

    _uses_global_random: ClassVar[dict[type, bool]] = {}

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        for name in _FACTS:
            if hasattr(env.unwrapped, name):
                setattr(self, name, getattr(env.unwrapped, name))
        self._random = PrivateRandom(0)

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        # Not `seed` itself, or a call to `random.seed(seed)` would go unnoticed.
        self._random = PrivateRandom(derive_seed("global", seed))
        options = None if task is None else {"task": task}
        # numpy's global generator takes only 32 bits, and environments pass the seed on to it.
        text, info = await self._call(lambda: self.env.reset(seed=seed % 2**32, options=options))
        self._uses_global_random.setdefault(type(self.env.unwrapped), self._random.used)
        return _observation(text, info)

    async def step(self, action: str) -> Step:
        text, reward, terminated, truncated, info = await self._call(lambda: self.env.step(action))
        if "is_success" in info:
            info = {"success": info["is_success"], **info}
        observation = _observation(text, info)
        return Step(observation, float(reward), terminated, truncated, dict(info))

    async def close(self) -> None:
        await call(self.env.close)

    async def _call(self, function: Callable[[], Any]) -> Any:
        def isolated() -> Any:
            with self._random.active():
                return function()

        isolate = self._uses_global_random.get(type(self.env.unwrapped), True)
        return await call(isolated if isolate else function)


def _observation(text: object, info: dict[str, Any]) -> Observation:
    if isinstance(text, Observation):
        return text
    if not isinstance(text, str):
        raise AgentGymError(
            f"Only text environments can be used, and this one observes {type(text).__name__}."
        )
    return Observation(text, choices=info.get("choices"))
