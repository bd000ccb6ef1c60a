import os

import pytest

from agentgym.containers import docker_problem
from agentgym.containers.local_base import local_base_problem


@pytest.fixture(scope="module")
def docker():
    """Where a base can be made locally it is, so that the tests need no registry."""
    if problem := docker_problem():
        if os.environ.get("CI"):
            pytest.fail(problem)
        pytest.skip(problem)
    with pytest.MonkeyPatch.context() as patch:
        if "AGENTGYM_BASE_IMAGE" not in os.environ and not local_base_problem():
            patch.setenv("AGENTGYM_BASE_IMAGE", "local")
        yield
