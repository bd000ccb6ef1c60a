"""The connection to Docker."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from agentgym import extras
from agentgym.errors import AgentGymError

API_SECONDS = 600  # Committing a large layer is one request.


def engine() -> Any:
    """The SDK's low-level client, for the engine that `DOCKER_HOST` names or the local one."""
    return _connect(os.getpid())


def docker_problem() -> str | None:
    """Why Docker cannot be used here, or None if it can."""
    try:
        with explained("Docker does not answer"):
            engine().ping()
    except AgentGymError as error:
        return str(error)
    return None


@contextlib.contextmanager
def explained(what_failed: str) -> Iterator[None]:
    """Turns the SDK's errors into ours."""
    extras.require("docker")
    from docker.errors import DockerException

    try:
        yield
    except (DockerException, OSError) as error:
        reason = getattr(error, "explanation", None) or error
        raise AgentGymError(f"{what_failed}: {reason}") from error


@functools.cache
def _connect(pid: int) -> Any:
    """One client a process, as a forked worker must not share its parent's connections."""
    with explained("Docker is not running, or this user may not use it"):
        import docker

        return docker.from_env(timeout=API_SECONDS).api
