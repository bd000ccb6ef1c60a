"""The container in which the agent's code runs, apart from the one that holds the answers."""

from collections.abc import Sequence

from agentgym.containers.container import Container, Mount, Resources
from agentgym.containers.images import ensure_image

SOCKET_FOLDER = "/run/agentgym"
SOCKET = f"{SOCKET_FOLDER}/sandbox.sock"
DEFAULT_OWNER = 10001
# For the supervisor alone, which gives each episode a user of its own and ends its processes.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "KILL", "SETGID", "SETUID", "SYS_PTRACE")


def start_sandbox(arguments: Sequence[str] | None = None) -> Container:
    """By default it listens on `SOCKET`, which another container reaches with `volumes_from`."""
    return Container(
        ensure_image("sandbox"),
        arguments,
        resources=Resources(memory_mb=8192),
        capabilities=_CAPABILITIES,
        mounts=[Mount(SOCKET_FOLDER, writable=True)],
        tmpfs={"/episodes": "rw,exec,nosuid,nodev,mode=711,size=2g"},
        shared_memory=False,
    )


def start_sidecar(owner: int) -> Container:
    """A sandbox whose socket only the user `owner` can open."""
    return start_sandbox(["python3", "-m", "inside", "--listen", SOCKET, "--owner", str(owner)])
