"""One live episode of an environment: holds both sides to the protocol, and forks."""

import hashlib
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

from agentgym.env.actions import strip_reasoning
from agentgym.env.base import Env, Observation, Step
from agentgym.errors import AgentGymError, ForkError
from agentgym.util.redaction import describe
from agentgym.util.threads import call


class Session:
    def __init__(self, factory: Callable[[], Env], env: Env | None = None) -> None:
        self.factory = factory
        self.env = factory() if env is None else env
        self.replayed_tool_calls = 0
        self.may_have_written = False
        """An action has gone to an environment with side effects, whatever came of it."""
        self.gives_thoughts = False
        """To any environment, whether it asks for them or not."""
        self._prompt_asks_for_thoughts = False
        self._start: tuple[int, int | None] | None = None
        self._actions: list[str] = []
        self._seen = hashlib.blake2b()
        self._done = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        self._check_task(task)
        observation = await call(self.env.reset, seed, task)
        if not isinstance(observation, Observation):
            raise self._wrong_type("reset", "Observation", observation)
        self._start, self._actions, self._done = (seed, task), [], False
        self._prompt_asks_for_thoughts = "<think>" in f"{self.env.system_prompt}{observation.text}"
        self._seen = hashlib.blake2b()
        self._note(observation)
        return observation

    async def step(self, action: str) -> Step:
        if self._start is None or self._done:
            raise AgentGymError("No episode is running. Call reset() first.")
        if not isinstance(action, str):
            raise AgentGymError(f"An action is text, not {type(action).__name__}.")
        self.may_have_written |= bool(self.env.side_effects)
        step = await call(self.env.step, self._as_given(action))
        if not isinstance(step, Step):
            raise self._wrong_type("step", "Step", step)
        if problem := _misreading(step):
            raise AgentGymError(f"{type(self.env).__name__}.step gave {problem}.")
        self._actions.append(action)
        self._done = step.done
        self._note((step.observation, step.reward, step.done))
        return step

    async def expert(self) -> str:
        if not self.env.has_expert:
            raise AgentGymError(
                "This environment has no scripted expert with these options. Some take one as the "
                "option expert. A server has none if it was started without --expert."
            )
        return str(await call(self.env.expert))

    def why_no_fork(self) -> str | None:
        if self.env.fork_kind == "none":
            return (
                "This environment cannot be forked. Set its fork_kind to 'native' or 'replay' if a "
                "copy is safe."
            )
        if self.env.fork_kind == "replay" and self.env.side_effects:
            return "A fork by replay would repeat this environment's side effects."
        return None

    async def fork(self) -> "Session":
        if self._start is None:
            raise ForkError("There is nothing to fork before reset().")
        if reason := self.why_no_fork():
            raise ForkError(reason)
        try:
            if self.env.fork_kind == "replay":
                return await self._replay(*self._start)
            forked = Session(self.factory, self._as_copy(await call(self.env.fork)))
        except ForkError:
            raise
        except Exception as error:
            raise ForkError(f"The fork failed with {describe(error)}") from error
        forked._start, forked._actions = self._start, list(self._actions)
        forked._prompt_asks_for_thoughts = self._prompt_asks_for_thoughts
        forked._seen, forked._done = self._seen.copy(), self._done
        return forked

    async def snapshot(self) -> "Session":
        """Only to be forked later, and closed. Where forks replay, nothing is played until then."""
        if self.env.fork_kind != "replay" or self.why_no_fork():
            return await self.fork()
        return _Recorded(self, await self._digest())

    async def close(self) -> None:
        await call(self.env.close)

    def _as_given(self, action: str) -> str:
        """Without its thoughts, or an environment would act on a move that was only considered."""
        if self.gives_thoughts or self._prompt_asks_for_thoughts or self.env.reads_thoughts:
            return action
        said = strip_reasoning(action, self.env.stop)
        return action if said == action.strip() else said

    def _as_copy(self, env: object) -> Env:
        if env is None or env is self.env:
            got = "None" if env is None else "the environment itself"
            raise ForkError(f"{type(self.env).__name__}.fork must return a copy, not {got}.")
        return cast(Env, env)

    async def _replay(self, seed: int, task: int | None) -> "Session":
        forked = Session(self.factory)
        try:
            await forked.reset(seed, task)
            for action in self._actions:
                forked.replayed_tool_calls += (await forked.step(action)).info.get("tool_calls", 0)
            if await forked._digest() != await self._digest():
                raise ForkError("Replaying the seed and the actions led to a different state.")
        except BaseException:
            await forked.close()
            raise
        return forked

    async def _digest(self) -> tuple[bytes, str]:
        return self._seen.digest(), await call(self.env.digest)

    def _note(self, outcome: object) -> None:
        if self.env.fork_kind == "replay":
            self._seen.update(repr(outcome).encode())

    def _check_task(self, task: Any) -> None:
        count = self.env.num_tasks
        if task is None:
            return
        if count is None:
            raise AgentGymError("This environment has no numbered tasks. The seed makes the task.")
        if not isinstance(task, numbers.Integral) or not 0 <= int(task) < count:
            raise AgentGymError(f"There is no task {task!r}. Tasks run from 0 to {count - 1}.")

    def _wrong_type(self, method: str, wanted: str, got: object) -> AgentGymError:
        return AgentGymError(
            f"{type(self.env).__name__}.{method} must return an agentgym.{wanted}, "
            f"not {type(got).__name__}."
        )


class _Recorded(Session):
    """The actions that led to a state, with no environment of its own."""

    def __init__(self, live: Session, digest: tuple[bytes, str]) -> None:
        super().__init__(live.factory, live.env)
        self._start, self._actions, self._state = live._start, list(live._actions), digest

    async def close(self) -> None:
        pass

    async def _digest(self) -> tuple[bytes, str]:
        return self._state


def _misreading(step: Step) -> str | None:
    """A value that would be read as something that it does not say, such as "False" as a win."""
    info = step.info
    flags = [
        ("terminated", step.terminated),
        ("truncated", step.truncated),
        ("info['invalid']", info.get("invalid")),
    ]
    for name, value in flags:
        if value is not False and not _is_flag(value):
            return f"{name} = {value!r:.80}. It must be True or False"
    if step.done and not _is_flag(success := info.get("success")):
        return f"info['success'] = {success!r:.80}. It must be True or False"
    calls = _plain(info["tool_calls"]) if "tool_calls" in info else 0
    if not (isinstance(calls, int | float) and calls >= 0 and calls % 1 == 0):
        return f"info['tool_calls'] = {calls!r:.80}. It must be a count"
    if step.done and isinstance(scores := info.get("scores"), Mapping):
        for name, score in scores.items():
            if isinstance(_plain(score), float) and not math.isfinite(score):
                return f"info['scores'][{name!r}] = {score!r}. It must be finite"
    return None


def _is_flag(value: Any) -> bool:
    """None is no, as from `match and ...`."""
    return value is None or (isinstance(value := _plain(value), int | float) and value in (0, 1))


def _plain(value: Any) -> Any:
    """NumPy's and torch's scalars as Python's."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value
