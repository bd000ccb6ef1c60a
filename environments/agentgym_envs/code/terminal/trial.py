"""One attempt at a task, as Harbor calls it: a container, the agent's commands, and the tests."""

import asyncio
import dataclasses
import re
import time
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from agentgym import AgentGymError
from agentgym.env.tools import cut_middle
from agentgym.rollout.deadlines import Deadline
from agentgym.util.settings import Settings
from agentgym.util.threads import call
from agentgym_envs.code.terminal.task import (
    Archive,
    File,
    Healthcheck,
    Seconds,
    TerminalTask,
    resolve_variables,
)
from agentgym_envs.code.terminal.verifier import Verdict, Verifier
from agentgym_tools.terminal.container import ContainerError, ContainerSpec, TaskContainer
from agentgym_tools.terminal.shell import Outcome, Shell
from agentgym_tools.terminal.stream import KEPT_BYTES, MARK

_IDS = re.compile(r"[\da-f]{16,}")
_HEALTH = f'cd "$1" && bash -c "$2" >/dev/null </dev/null; {MARK} checked $?'


class ShellSettings(Settings):
    seconds: Seconds = 60
    """For a command that does not ask for longer."""
    output_characters: Annotated[int, Field(ge=1, le=KEPT_BYTES // 4)] = 4000
    processes: Annotated[int, Field(ge=32)] = 1024
    """Threads count too."""
    memory_mb: Annotated[int, Field(ge=16)] | None = None
    """This and the next two are the task's by default."""
    cpus: PositiveFloat | None = None
    disk_mb: PositiveInt | None = None


@dataclasses.dataclass(frozen=True)
class TrialOptions:
    shell: ShellSettings
    network: bool
    build: bool
    services: bool
    restore: bool
    variables: tuple[str, ...]


class Trial:
    """Whatever the agent does to its container ends in a verdict. Only outside faults raise."""

    def __init__(self, task: TerminalTask, options: TrialOptions) -> None:
        self.task, self._options = task, options
        self.seconds_left = task.config.agent.timeout_sec
        """Only its commands' time counts, so that a slow or busy model plays the same episode."""
        self.restored: list[str] = []
        self._container: TaskContainer | None = None
        self._broken, self._turns = "", asyncio.Lock()

    @property
    def is_over(self) -> bool:
        return bool(self._broken) or self.seconds_left <= 0

    async def start(self) -> None:
        task, options, table = self.task, self._options, self.task.config.environment
        spec = ContainerSpec(
            image=await call(task.image, options.build),
            memory_mb=options.shell.memory_mb or table.memory_mb,
            cpus=options.shell.cpus or table.cpus,
            processes=options.shell.processes,
            disk_mb=options.shell.disk_mb or table.storage_mb,
            network=options.network and task.config.network_modes == {"public"},
            variables=resolve_variables(table.env, options.variables),
            workdir=table.workdir,
            no_new_privileges=task.confined_user is not None,
        )
        container = self._container = TaskContainer(spec)
        self._shell = Shell(container, task.config.agent.user)
        try:
            await container.start()
            volumes = container.image_config.get("Volumes") or ()
            if mounted := {"/tests", "/logs/verifier"}.intersection(volumes):
                raise AgentGymError(f"The image of {task.name} must have no VOLUME {min(mounted)}.")
            await container.put(await call(self._first_files, container))
            if table.healthcheck:
                await self._wait_for_health(container, table.healthcheck)
            await self._shell.start()
        except ContainerError as error:
            raise ContainerError(f"The container of {task.name} failed: {error}") from None

    async def run(self, command: str, seconds: float | None = None) -> Outcome:
        """It raises `ToolError` for what is no command."""
        async with self._turns:
            if self.is_over:
                return Outcome("", None, self._broken or "The task's time is up.")
            limit = min(seconds or self._options.shell.seconds, self.seconds_left)
            clock = Deadline(10**9, "the command")
            try:
                outcome = await clock.run(self._shell.run(command, limit))
            except ContainerError as error:
                self._broken = await self._explain(error)
                return Outcome("", None, self._broken)
            assert self._container
            self._container.raise_if_host_lacked_memory()
            self.seconds_left -= limit if outcome.exit_code is None else clock.spent
        output = cut_middle(outcome.output, self._options.shell.output_characters)
        return dataclasses.replace(outcome, output=output)

    async def verify(self) -> Verdict:
        assert self._container
        options = self._options
        variables = resolve_variables(self.task.config.verifier.env, options.variables)
        verifier = Verifier(self.task, self._container, variables)
        try:
            return await verifier.verify(options.services, options.restore)
        except ContainerError as error:
            return Verdict(problem=await self._explain(error))
        finally:
            self.restored = verifier.restored

    async def close(self) -> None:
        if self._container:
            await self._container.close()

    def _first_files(self, container: TaskContainer) -> bytes:
        archive, owner = Archive(), self.task.confined_user
        archive.add_all(container.workdir, self.task.files("environment"), owner or 0)
        if owner is None:
            for folder in ("/logs", "/logs/agent", "/logs/artifacts", "/logs/verifier"):
                archive.add(folder, File(None, 0o777))
            if not container.is_root(self.task.config.agent.user):  # The expert could not make it.
                archive.add("/solution", File(None, 0o777))
        return archive.finish()

    async def _wait_for_health(self, container: TaskContainer, check: Healthcheck) -> None:
        grace_ends, failures = time.monotonic() + check.start_period_sec, 0
        while True:
            is_early = time.monotonic() < grace_ends
            arguments = container.workdir, check.command
            mark = await container.run(_HEALTH, *arguments, seconds=check.timeout_sec)
            if (mark.word, mark.first) == ("checked", 0):
                return
            failures += not is_early
            if not is_early and failures >= check.retries:
                raise ContainerError(f"its healthcheck failed. {mark.output[-200:]}".strip())
            await asyncio.sleep(check.start_interval_sec if is_early else check.interval_sec)

    async def _explain(self, error: ContainerError) -> str:
        assert self._container
        await self._container.raise_outside_fault()
        if self._container.is_over_disk:
            return "The container was stopped, as its files passed the limit on disk."
        # Docker's own messages name the container, which would differ in a replay.
        return f"The container is broken: {_IDS.sub('ID', str(error))}"
