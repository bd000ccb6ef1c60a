"""The episodes of one server, and the answer to each message."""

import asyncio
import contextlib
import hashlib
import json
import logging
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from agentgym.env.base import Env, Step
from agentgym.env.session import Session
from agentgym.errors import AgentGymError
from agentgym.registry import env_factory
from agentgym.remote import wire
from agentgym.remote.wire import Data, WireError
from agentgym.rollout.retries import is_infrastructure
from agentgym.tasks.recorded import short_columns
from agentgym.tasks.sources import TaskInfo
from agentgym.util.redaction import redact_error
from agentgym.util.settings import Settings
from agentgym.util.threads import call
from agentgym.util.user_code import locate

CLOSE_SECONDS = 60
TASKS_IN_A_REPLY = 500
logger = logging.getLogger("agentgym")


class ServerSettings(Settings):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    capacity: int = Field(1024, ge=1)
    """Open episodes, unclaimed forks included."""
    message_mb: float = Field(4, gt=0)
    idle_seconds: float = Field(1800, gt=0)
    fork_seconds: float = Field(30, gt=0)
    origins: list[str] = Field(default_factory=list)
    expert: bool = False
    """Off by default, as an expert may give the answer away."""


@dataclass
class _Episode:
    session: Session
    id: str = ""
    steps: int = 0
    last: Step | None = None
    """None unless the episode can go on, or has come to its proper end."""
    sends_digest: bool = False


class Host:
    def __init__(self, env_id: str, options: Mapping[str, Any], settings: ServerSettings) -> None:
        self.name, self.settings = wire.public_name(env_id), settings
        self.options = options
        self.open_episodes = 0
        self.factory = env_factory(env_id, options)
        self._forks: dict[str, tuple[_Episode, float]] = {}
        self._tasks: Sequence[TaskInfo] | None = None

    def facts(self, env: Env) -> Data:
        return {**wire.facts_of(env), "has_expert": self.settings.expert and env.has_expert}

    async def describe_tasks(self, start: object) -> Sequence[TaskInfo]:
        if type(start) is not int or start < 0:
            raise AgentGymError("start must be a task's number.")
        if self._tasks is None:
            async with Session(self.factory) as session:
                self._tasks = await call(session.env.describe_tasks) or ()
        return self._tasks[start : start + TASKS_IN_A_REPLY]

    def take_slot(self) -> None:
        if self.open_episodes >= (capacity := self.settings.capacity):
            message = f"The server is at its capacity of {capacity} episodes."
            counts = {"active_sessions": self.open_episodes, "max_sessions": capacity}
            raise WireError("CAPACITY_REACHED", message, counts)
        self.open_episodes += 1

    async def release(self, episode: _Episode) -> None:
        try:
            await asyncio.wait_for(episode.session.close(), CLOSE_SECONDS)
        except Exception as error:
            logger.warning("Closing an episode failed with %s", locate(error))
        finally:
            self.open_episodes -= 1

    def offer(self, branch: _Episode) -> str:
        token = secrets.token_urlsafe(24)
        self._forks[token] = branch, asyncio.get_running_loop().time() + self.settings.fork_seconds
        return token

    def claim(self, token: object) -> _Episode:
        if not isinstance(token, str) or token not in self._forks:
            raise AgentGymError("That fork token is unknown, used or expired.")
        return self._forks.pop(token)[0]

    def expired_forks(self, now: float) -> list[_Episode]:
        return [self.claim(token) for token, (_, due) in list(self._forks.items()) if due <= now]


class ServerSession:
    """One connection, which holds at most one episode."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._episode: _Episode | None = None
        self._facts_sent: Data | None = None
        self.idle_since = asyncio.get_running_loop().time()
        """Infinite while the environment is at work."""

    async def answer(self, kind: str, data: Data) -> bytes:
        """The reply, or a `WireError`."""
        try:
            match kind:
                case "step":
                    return await self._step(data)
                case "reset":
                    return await self._reset(data)
                case "state":
                    return wire.encode("state", self._state())
                case "fork":
                    return wire.encode("fork", await self._fork())
                case "expert":
                    return wire.encode("expert", {"text": await self._expert()})
                case "tasks":
                    tasks = await self._host.describe_tasks(data.get("start"))
                    return wire.encode("tasks", {"tasks": tasks})
                case "compare":
                    return wire.encode("compare", {"different": self._different(data)})
        except WireError:
            raise
        except AgentGymError as error:
            raise WireError("VALIDATION_ERROR", self._without_secrets(str(error))) from error
        except (Exception, SystemExit) as error:
            logger.warning("An episode's %s failed with %s", kind, locate(error))
            details = {"infrastructure": is_infrastructure(error)}
            message = self._without_secrets(locate(error))
            raise WireError("EXECUTION_ERROR", message, details) from error
        raise WireError("UNKNOWN_TYPE", f"Unknown message type: {kind:.80}")

    async def close(self) -> None:
        episode, self._episode = self._episode, None
        if episode:
            await self._host.release(episode)

    async def _reset(self, data: Data) -> bytes:
        if unknown := data.keys() - {"seed", "task", "episode_id", "fork"}:
            raise AgentGymError(
                f"reset takes seed, task, episode_id or fork, not {min(unknown)!r:.80}. "
                "Options are set where the server is started."
            )
        seed, task, name = data.get("seed"), data.get("task"), data.get("episode_id")
        if any(type(number) not in (int, type(None)) for number in (seed, task)):
            raise AgentGymError("seed and task must be whole numbers.")
        if not isinstance(name, str | None):
            raise AgentGymError("episode_id must be text.")
        self._facts_sent = None
        if "fork" in data:
            branch = self._host.claim(data["fork"])
            earlier, self._episode = self._episode, branch
            if earlier:
                await self._host.release(earlier)
            assert branch.last
            return await self._report(branch, branch.last)
        episode = self._episode = self._episode or self._open()
        episode.id, episode.steps, episode.last = name or secrets.token_hex(16), 0, None
        has_digest = type(episode.session.env).digest is not Env.digest
        # A digest can be guessed at, which is harmless only to one who can replay the seed anyway.
        episode.sends_digest = seed is not None and has_digest
        first = await episode.session.reset(secrets.randbits(32) if seed is None else seed, task)
        # They may hint at the answer, so the same holds for them.
        columns = None if seed is None else getattr(episode.session.env, "task_columns", None)
        return await self._report(episode, Step(first), short_columns(columns))

    def _open(self) -> _Episode:
        self._host.take_slot()
        try:
            return _Episode(Session(self._host.factory))
        except Exception as error:
            self._host.open_episodes -= 1
            raise WireError("FACTORY_ERROR", locate(error)) from error

    async def _step(self, data: Data) -> bytes:
        action, episode = wire.action_from_data(data), self._running()
        episode.last = None  # A step that fails leaves a state that nobody can vouch for.
        step = await episode.session.step(action)
        episode.steps += 1
        return await self._report(episode, step)

    async def _report(self, episode: _Episode, step: Step, columns: Data | None = None) -> bytes:
        env, digest = episode.session.env, None
        if episode.sends_digest:
            state = str(await call(env.digest)).encode(errors="replace")
            digest = hashlib.sha256(state).hexdigest()
        facts = self._host.facts(env)
        changed, self._facts_sent = facts if facts != self._facts_sent else None, facts
        data = wire.step_to_data(step, facts=changed, digest=digest)
        if columns:  # Not in the observation, which another client may show to its agent whole.
            data["metadata"] = {**data["metadata"], "columns": columns}
        reply = wire.encode("observation", data)
        episode.last = step
        return reply

    async def _fork(self) -> Data:
        if not (parent := self._episode) or not parent.last:
            raise AgentGymError("There is nothing to fork before reset.")
        self._host.take_slot()
        try:
            session = await parent.session.fork()
        except BaseException:
            self._host.open_episodes -= 1
            raise
        name = secrets.token_hex(16)
        branch = _Episode(session, name, parent.steps, parent.last, parent.sends_digest)
        return {"token": self._host.offer(branch), "seconds": self._host.settings.fork_seconds}

    async def _expert(self) -> str:
        if not self._host.settings.expert:
            raise AgentGymError("This server was started without --expert.")
        return await self._running().session.expert()

    def _state(self) -> Data:
        if not self._episode:
            return {"episode_id": None, "step_count": 0}
        return {"episode_id": self._episode.id, "step_count": self._episode.steps}

    def _different(self, expected: Data) -> list[str]:
        """Which options are not as the client expects. Their values are never sent."""
        ours = json.loads(wire.to_json(dict(self._host.options)))
        return [name for name in expected if name not in ours or ours[name] != expected[name]]

    def _running(self) -> _Episode:
        if not (episode := self._episode) or not episode.last or episode.last.done:
            raise AgentGymError("No episode is running. Send reset first.")
        return episode

    def _without_secrets(self, message: str) -> str:
        if self._episode:
            with contextlib.suppress(Exception):  # There may be none before a reset has worked.
                for secret in filter(None, self._episode.session.env.secrets()):
                    message = message.replace(secret, "[hidden]")
        return redact_error(message)
