"""A writable container for one episode, which outlives neither it nor this process.

Its first process is a bash that nothing inside can signal. That takes orders to kill others, with
builtins alone, so it works when the agent has used up the processes or deleted the programs.
"""

import asyncio
import base64
import contextlib
import errno
import functools
import json
import os
import secrets
import shutil
import socket
import subprocess
import tarfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from agentgym import AgentGymError
from agentgym.containers.container import OWNER_LABEL, engine
from agentgym.rollout.deadlines import Deadline
from agentgym.util.threads import call
from agentgym_tools.terminal.cgroup import memory_cgroup, was_killed_for_host
from agentgym_tools.terminal.stream import MARK, Mark, Stream

T = TypeVar("T")
START_SECONDS = 60
ENTRYPOINT_SECONDS = 3
"""For an image's ENTRYPOINT to come to its command. One that is itself a server never does."""
_KILL_POLLS = 20
_END_SECONDS = 2
"""For the end of a container to show, once something in it has failed."""
_DISK_POLL_SECONDS = 0.25
_DISK_MEASURE_SECONDS = 5
_DISK_MEASURE_SHARE = 0.02
"""Of an episode's time, the most that goes to measuring its files for no reason."""
_MIN_FREE_BYTES = 2**26
_REAPER_LABEL = "agentgym.reaper"
_calls = threading.BoundedSemaphore(8)
"""The SDK closes connections that are about to be used, if many requests are in flight."""
_reaper_lock = threading.Lock()
_reapers: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}

_INIT = f"""
if [ $# = 0 ]; then {MARK} started $$
else {{ "$@" || {MARK} failed $?; }} </dev/null &
fi
trap '' HUP INT QUIT TERM
while read -r order session shell newest; do
  case $order in
  all) kill -KILL -1 ;;
  shell) kill -KILL "$shell" ;;
  command)
    kill -USR1 "$shell"
    for file in /proc/[0-9]*/stat; do
      read -r -d '' line <"$file"
      pid=${{line%% *}}
      set -- ${{line##*) }}
      if [ "$4" != "$session" ] || [ "$pid" = "$session" ] || [ "$pid" = "$shell" ]; then :
      elif [ "$3" = "$session" ]; then kill -KILL "$pid"
      elif [ "$3" -gt "$newest" ]; then kill -KILL -- "-$3"
      fi
    done ;;
  esac
done 2>/dev/null
"""
_AFTER_ENTRYPOINT = ("bash", "-c", f"{MARK} started; exec sleep 2147483647")
# Root in a container can keep its input from ending, so a process outside sees to the end too.
_REAPER = """cat
for attempt in 1 2; do
  docker ps --all --quiet --filter "label=$0" | xargs -r docker rm --force --volumes
  sleep 2
done"""


class ContainerError(Exception):
    """Docker answers, but the container cannot do what was asked."""


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    memory_mb: int
    cpus: float
    processes: int
    disk_mb: int
    network: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    no_new_privileges: bool = False


class TaskContainer:
    """Call `start`, and in any case `close`.

    One that is `beside` another shares its processes and its network. It has a capability more, so
    it can reach the other's files through `/proc`, and the other cannot reach its own.
    """

    def __init__(self, spec: ContainerSpec, beside: "TaskContainer | None" = None) -> None:
        self.spec, self._beside = spec, beside
        self.name = f"agentgym-episode-{secrets.token_hex(8)}"
        self.is_over_disk = False
        self.image_config: dict[str, Any] = {}
        self._streams: list[Stream] = []
        self._creating: asyncio.Future[socket.socket] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[bool] | None = None
        self._is_paused = False
        self._cgroup: Path | None = None
        self._born = time.time()

    @property
    def workdir(self) -> str:
        return self.spec.workdir or self.image_config.get("WorkingDir") or "/"

    def is_root(self, user: str) -> bool:
        """An empty name stands for the image's user."""
        return (user or self.image_config.get("User") or "0").partition(":")[0] in ("0", "root")

    async def start(self) -> None:
        # Shielded, or a container whose start was cancelled would appear after its removal.
        self._creating = asyncio.ensure_future(self._ask(self._create))
        self._init = await self._open(await asyncio.shield(self._creating))
        await self._ask(lambda api: api.start(self.name))
        has_entrypoint = bool(self._entrypoint())
        mark = await self._init.next_mark(ENTRYPOINT_SECONDS if has_entrypoint else START_SECONDS)
        if mark.word != "started" and not (has_entrypoint and mark.word == "late"):
            raise ContainerError(f"it did not start ({mark.word}): {mark.output[-500:].strip()}")
        found = await self._ask(lambda api: api.inspect_container(self.name))
        self._cgroup = memory_cgroup(found["State"]["Pid"], found["Id"])
        self._watching = asyncio.create_task(self._watch_disk())
        self._ending = asyncio.create_task(self._watch_end())

    async def spawn(
        self, script: str, *arguments: str, user: str = "", variables: Mapping[str, str] = {}
    ) -> Stream:
        """Runs a bash script, with `arguments` from `$1` on."""
        # It waits for a line, as the SDK loses what arrives together with Docker's answer.
        command = ["bash", "-c", f"exec 2>&1; read -r _; {script}", "bash", *arguments]

        def start(api: Any) -> socket.socket:
            made = api.exec_create(
                self.name, command, stdin=True, user=user, environment=dict(variables), workdir="/"
            )
            return _detached(api.exec_start(made["Id"], socket=True))

        stream = await self._open(await self._ask(start))
        stream.send("\n")
        return stream

    async def run(self, script: str, *arguments: str, seconds: float, **options: Any) -> Mark:
        """Up to the script's first mark."""
        stream = await self.spawn(script, *arguments, **options)
        try:
            return await stream.next_mark(seconds)
        finally:
            stream.close()

    async def kill_all(self) -> None:
        """Docker has to confirm it, as root can intercept an order."""
        for poll in range(_KILL_POLLS):
            self._init.send("all\n")
            if await self.count_processes() == 1:
                return
            await asyncio.sleep(poll / 20)
        raise ContainerError("its processes could not be killed")

    def kill_shell(self, shell: int) -> None:
        self._init.send(f"shell 0 {shell}\n")

    def kill_command(self, session: int, shell: int, newest: int) -> None:
        """The shell's subshells, and its jobs that began after the process `newest`."""
        self._init.send(f"command {session} {shell} {newest}\n")

    async def count_processes(self) -> int:
        return len((await self._ask(lambda api: api.top(self.name)))["Processes"] or ())

    async def changes(self) -> dict[str, bool]:
        """The paths that differ from the image's, each with whether it is new."""
        found = await self._ask(lambda api: api.diff(self.name))
        return {each["Path"]: each["Kind"] == 1 for each in found or ()}

    async def put(self, archive: bytes) -> None:
        """Docker unpacks it at the root, with no program of the container's."""
        await self._ask(lambda api: api.put_archive(self.name, "/", archive))

    async def read(self, path: str, reader: Callable[[tarfile.TarFile], T]) -> T:
        """`reader` gets an archive of the path, which it can only read from start to end."""

        def get(api: Any) -> T:
            url, plain = self._files_url(api), {"Accept-Encoding": "identity"}
            with api.get(url, params={"path": path}, headers=plain, stream=True) as response:
                if not response.ok:
                    raise ContainerError(f"{path} cannot be read")
                with tarfile.open(fileobj=response.raw, mode="r|") as archive:
                    return reader(archive)

        return await self._ask(get)

    async def link_target(self, path: str) -> str | None:
        """Where the path leads in the end. Empty if it is no link, and None if it is missing."""
        response = await self._ask(
            lambda api: api.head(self._files_url(api), params={"path": path})
        )
        status = response.headers.get("X-Docker-Container-Path-Stat")
        return str(json.loads(base64.b64decode(status))["linkTarget"]) if status else None

    async def pause(self) -> None:
        await self._ask(lambda api: api.pause(self.name))
        self._is_paused = True

    async def unpause(self) -> None:
        await self._ask(lambda api: api.unpause(self.name))
        self._is_paused = False

    async def raise_outside_fault(self) -> None:
        """After a failure, raises if the cause was outside. If not, it was the agent's doing."""
        if self.is_over_disk:
            return
        if _free_bytes() < _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, "Docker's disk is full")
        self.raise_if_host_lacked_memory()
        await self.raise_if_frozen()
        with contextlib.suppress(TimeoutError):
            await Deadline(_END_SECONDS, "its end").run(self._init.ended.wait())
        assert self._ending
        was_killed = self._init.ended.is_set() and await asyncio.shield(self._ending)
        if was_killed or await self._was_killed():
            raise ConnectionError("the episode's container was killed from outside")

    async def raise_if_frozen(self) -> None:
        """Nothing inside a container can pause it."""
        with contextlib.suppress(ContainerError):
            found = await self._ask(lambda api: api.inspect_container(self.name))
            if found["State"]["Paused"] and not self._is_paused:
                raise ConnectionError("the episode's container was paused from outside")

    def raise_if_host_lacked_memory(self) -> None:
        if self._cgroup and was_killed_for_host(self._cgroup):
            raise ConnectionError("the host ran out of memory, and killed a process of the episode")

    async def close(self) -> None:
        for task in filter(None, (self._watching, self._ending)):
            task.cancel()
        if creating := self._creating:
            await asyncio.shield(asyncio.ensure_future(self._remove(creating)))
            self._creating = None

    async def _remove(self, creating: "asyncio.Future[socket.socket]") -> None:
        await asyncio.wait([creating])
        try:
            with contextlib.suppress(ContainerError):  # Gone already, or on its way.
                await self._ask(lambda api: api.remove_container(self.name, v=True, force=True))
        finally:
            if not creating.exception() and not self._streams:
                creating.result().close()
            for stream in self._streams:
                stream.close()

    def _create(self, api: Any) -> socket.socket:
        from docker.types import Ulimit

        spec, shared = self.spec, self._beside and f"container:{self._beside.name}"
        self.image_config = api.inspect_image(spec.image)["Config"]
        # Leaving room, so that one episode cannot fill the disk and turn its score into an error.
        self._disk_bytes = min(spec.disk_mb * 2**20, _free_bytes() // 2)
        api.create_container(
            spec.image,
            name=self.name,
            entrypoint=["bash", "-c", _INIT, "init"],
            command=self._entrypoint(),
            stdin_open=True,
            hostname=None if shared else "terminal",
            environment=dict(spec.variables),
            working_dir=spec.workdir,
            healthcheck={"Test": ["NONE"]},
            labels={
                OWNER_LABEL: f"{socket.gethostname()}:{os.getpid()}",
                _REAPER_LABEL: _reaper_label(),
            },
            host_config=api.create_host_config(
                auto_remove=True,
                network_mode=shared or ("bridge" if spec.network else "none"),
                pid_mode=shared,
                cap_add=["SYS_PTRACE"] if shared else [],
                security_opt=["no-new-privileges"] if spec.no_new_privileges else [],
                mem_limit=spec.memory_mb * 2**20,
                memswap_limit=spec.memory_mb * 2**20,
                nano_cpus=int(min(spec.cpus, _engine_info()["NCPU"]) * 1e9),
                pids_limit=spec.processes,
                ulimits=[
                    Ulimit(name="fsize", soft=self._disk_bytes, hard=self._disk_bytes),
                    Ulimit(name="core", soft=0, hard=0),
                ],
                log_config={"type": "none"},
            ),
        )
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        return _detached(api.attach_socket(self.name, params=streams))

    def _entrypoint(self) -> Sequence[str]:
        own = None if self._beside else self.image_config.get("Entrypoint")
        return [*own, *_AFTER_ENTRYPOINT] if own and own != [""] else []

    async def _watch_disk(self) -> None:
        """Measuring is slow, so it is done once the disk has lost enough to pass the limit.

        It is also done now and then, since what other programs delete hides that loss.
        """
        room, free = self._disk_bytes, _free_bytes()
        due = time.monotonic() + _DISK_MEASURE_SECONDS
        while not self.is_over_disk:
            await asyncio.sleep(_DISK_POLL_SECONDS)
            before, free = free, _free_bytes()
            room -= max(0, before - free)
            if (began := time.monotonic()) > due or room < 0:
                with contextlib.suppress(ContainerError, OSError):  # It is tried again.
                    used = await self._ask(self._used_bytes)
                    room = max(self._disk_bytes - used, self._disk_bytes // 16)
                    self.is_over_disk = used > self._disk_bytes
                took = time.monotonic() - began
                due = began + max(_DISK_MEASURE_SECONDS, took / _DISK_MEASURE_SHARE)
        with contextlib.suppress(ContainerError, OSError):
            await self._ask(lambda api: api.kill(self.name))

    async def _watch_end(self) -> bool:
        """Whether it was killed. That is read at once, as Docker keeps only its last 256 events."""
        await self._init.ended.wait()
        with contextlib.suppress(ContainerError, OSError):
            await self._ask(lambda api: api.wait(self.name, START_SECONDS, "removed"))
        with contextlib.suppress(ContainerError, OSError):
            return await self._was_killed()
        return False

    async def _was_killed(self) -> bool:
        period = {"since": f"{self._born - 1:.3f}", "until": f"{time.time():.3f}"}
        ends = {"container": self.name, "event": ["kill", "die", "oom"]}
        found = await self._ask(lambda api: list(api.events(filters=ends, decode=True, **period)))
        events = {each["Action"]: each["Actor"]["Attributes"] for each in found}
        # Of all that is inside, only the limit on memory can send the first process a SIGKILL.
        # That of a container beside another is not the first, and the agent can reach it.
        is_out_of_reach = not self._beside and "oom" not in events
        had_sigkill = events.get("die", {}).get("exitCode") == "137"
        return "kill" in events or (had_sigkill and is_out_of_reach)

    def _used_bytes(self, api: Any) -> int:
        found = api.containers(size=True, filters={"name": self.name})
        return sum(each.get("SizeRw", 0) for each in found)

    def _files_url(self, api: Any) -> str:
        return f"{api.base_url}/v{api.api_version}/containers/{self.name}/archive"

    async def _open(self, connection: socket.socket) -> Stream:
        self._streams.append(stream := await Stream.open(connection))
        return stream

    @staticmethod
    async def _ask(request: Callable[[Any], T]) -> T:
        def ask() -> T:
            from docker.errors import APIError

            with _calls:
                try:
                    return request(engine())
                except (APIError, tarfile.TarError) as error:
                    raise ContainerError(getattr(error, "explanation", None) or error) from None

        answer: T = await call(ask)
        return answer


def _detached(attached: Any) -> socket.socket:
    """The connection under the SDK's wrappers."""
    connection = getattr(attached, "_sock", None)
    if not isinstance(connection, socket.socket):
        raise AgentGymError("A terminal needs a Docker engine on this machine.")
    try:
        return socket.socket(fileno=os.dup(connection.fileno()))
    finally:
        attached._response.close()


@functools.cache
def _engine_info() -> dict[str, Any]:
    return dict(engine().info())


def _free_bytes() -> int:
    """Docker's folder may be closed to this user, so the nearest that can be seen stands for it."""
    folder = Path(_engine_info()["DockerRootDir"])
    seen = (each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return shutil.disk_usage(next(seen)).free


def _reaper_label() -> str:
    """The containers that bear it are removed once this process has ended."""
    with _reaper_lock:
        if (pid := os.getpid()) not in _reapers:
            label = secrets.token_hex(8)
            process = subprocess.Popen(
                ["/bin/sh", "-c", _REAPER, f"{_REAPER_LABEL}={label}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            _reapers[pid] = label, process
        return _reapers[pid][0]
