"""Docker images, and containers that end with the process that started them."""

from agentgym.containers.container import Container, Mount, Resources
from agentgym.containers.engine import docker_problem
from agentgym.containers.images import ensure_image

__all__ = ["Container", "Mount", "Resources", "docker_problem", "ensure_image"]
