"""An environment that runs on a server, and comes through the loss of that server where it can."""

import asyncio
import copy
import dataclasses
import logging
import operator
from typing import Self

from agentgym.env.base import Env, Observation, Step
from agentgym.errors import AgentGymError
from agentgym.remote import wire
from agentgym.remote.connection import Connection, ConnectionLostError, Endpoint
from agentgym.remote.dialects import Dialect, Foreign
from agentgym.remote.wire import Data, WireError
from agentgym.tasks.sources import TaskInfo

MAX_RECOVERIES = 3  # For one call. An action that kills every server must not be sent for ever.
logger = logging.getLogger("agentgym")


class RemoteError(Exception):
    """A fault on the other side, or on the way there."""

    def __init__(self, message: str, infrastructure: bool = True) -> None:
        super().__init__(message)
        self.infrastructure = infrastructure
        """False if the environment itself raised."""


class RemoteEnv(Env):
    """After a lost connection, the seed and the actions are played again on a new one.

    That happens inside the call that found the loss, so the policy is asked nothing twice, and
    the batches of a deterministic run stay as they were.
    """

    reads_thoughts = True  # The server's session decides.
    _has_expert: bool

    def __init__(self, endpoint: Endpoint, dialect: Dialect, wait_seconds: float) -> None:
        self._endpoint, self._dialect, self._wait_seconds = endpoint, dialect, wait_seconds
        self._connection: Connection | None = None
        self._history: list[tuple[str, Data, object]] = []
        """Each request of this episode, with a fingerprint of its reply."""
        self._acted = False
        self._digest = ""
        self._return = 0.0
        self._adopt(dialect.facts)

    @property
    def has_expert(self) -> bool:
        return self._has_expert

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        self._history, self._acted, self._return = [], False, 0.0
        start = self._dialect.start(operator.index(seed), task and operator.index(task))
        return self._record("reset", start, await self._ask("reset", start)).observation

    async def step(self, action: str) -> Step:
        request = self._dialect.action(action)
        try:
            step = self._record("step", request, await self._ask("step", request))
        except AgentGymError as error:
            cause = error.__cause__
            if isinstance(cause, WireError) and (rejected := self._dialect.rejection(cause)):
                return rejected
            raise
        self._return += step.reward
        if step.done and "success" not in step.info and isinstance(self._dialect, Foreign):
            return dataclasses.replace(step, info={**step.info, "success": self._return > 0})
        return step

    async def fork(self) -> Self:
        token = (await self._ask("fork"))["token"]
        assert self._connection
        branch = copy.copy(self)
        branch._history, branch._connection = list(self._history), None
        try:
            branch._connection = await Connection.open(self._connection.address)
            await branch._connection.ask("reset", {"fork": token})
        except BaseException as error:
            # If the server died, the branch's first call rebuilds it by replay.
            branch._drop_connection()
            if not (isinstance(error, ConnectionLostError) and self._may_replay):
                raise
        return branch

    async def digest(self) -> str:
        return self._digest

    async def expert(self) -> str:
        return str((await self._ask("expert"))["text"])

    async def describe_tasks(self) -> list[TaskInfo] | None:
        infos: list[TaskInfo] = []
        while len(infos) < (self.num_tasks or 0):
            if not (page := (await self._ask("tasks", {"start": len(infos)}))["tasks"]):
                return None
            infos += [TaskInfo(**each) for each in page]
        return infos

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    @property
    def _may_replay(self) -> bool:
        return not self._acted or (self.fork_kind != "none" and not self.side_effects)

    async def _ask(self, kind: str, data: Data | None = None) -> Data:
        losses, deadline = 0, None
        while True:
            try:
                connection = self._connection or await self._reconnect()
                self._acted = self._acted or kind == "step"
                return await connection.ask(kind, data)
            except WireError as error:
                if error.code == "CAPACITY_REACHED" and kind != "fork":
                    self._drop_connection()
                    deadline = deadline or _now() + self._wait_seconds
                    await _pause(deadline, f"{error} Lower limits.concurrency, or raise that.")
                    continue
                if not await self._server_died(error):
                    raise _as_exception(error) from error
                lost: Exception = error
            except ConnectionLostError as error:
                lost = error
            except BaseException:
                self._drop_connection()  # Its next reply would answer the wrong request.
                raise
            self._drop_connection()
            losses += 1
            if losses > MAX_RECOVERIES or not self._may_replay:
                raise RemoteError(f"{lost}. {self._why_given_up()}") from lost
            logger.debug("Recovering an episode. %s", lost)

    async def _server_died(self, error: WireError) -> bool:
        """A server can outlive its sandbox for long enough to report the failure."""
        if error.code != "EXECUTION_ERROR" or not self._connection:
            return False
        return await self._endpoint.has_died(self._connection.address)

    async def _reconnect(self) -> Connection:
        if not self._may_replay:
            raise RemoteError(f"The connection is gone. {self._why_given_up()}")
        deadline = _now() + self._wait_seconds
        while not self._connection:
            try:
                self._connection = await Connection.open(await self._endpoint.address())
            except ConnectionLostError as error:
                await _pause(deadline, str(error))
        for number, (kind, request, expected) in enumerate(self._history):
            try:
                reply = await self._connection.ask(kind, request)
            except WireError as error:
                if error.code == "CAPACITY_REACHED":
                    raise
                raise ConnectionLostError(f"The replay failed with {error}") from error
            if _fingerprint(*self._dialect.read(reply)) != expected:
                raise RemoteError(
                    "The connection was lost, and replaying the seed and the actions on a new one "
                    f"led to a different state at turn {number}."
                )
        return self._connection

    def _record(self, kind: str, request: Data, reply: Data) -> Step:
        step, notes = self._dialect.read(reply)
        if "facts" in notes:
            self._adopt(notes["facts"])
        if kind == "reset":
            self.task_columns = notes.get("columns", {})
        self._digest = notes.get("digest", "")
        self._history.append((kind, request, _fingerprint(step, notes)))
        return step

    def _adopt(self, facts: Data) -> None:
        for name, value in wire.read_facts(facts).items():
            setattr(self, f"_{name}" if name == "has_expert" else name, value)
        self.stop = tuple(self.stop)

    def _drop_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.abort()

    def _why_given_up(self) -> str:
        if self._may_replay:
            return f"It was recovered {MAX_RECOVERIES} times, and lost again."
        cause = "it has side effects" if self.side_effects else "its fork_kind is 'none'"
        return f"The episode is not replayed, as {cause}."


def _fingerprint(step: Step, notes: Data) -> object:
    return hash(step.observation), step.reward, step.done, notes.get("digest")


def _as_exception(error: WireError) -> Exception:
    if error.code == "VALIDATION_ERROR":
        return AgentGymError(str(error))
    # OpenEnv's server does not say, and has only this code for what its environment raises.
    raised = error.code == "EXECUTION_ERROR" and not error.details.get("infrastructure")
    return RemoteError(f"On the server: {error}", infrastructure=not raised)


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _pause(deadline: float, problem: str) -> None:
    if _now() >= deadline:
        raise RemoteError(problem)
    await asyncio.sleep(0.2)
