"""Task files and corpora: one reader for every family."""

from agentgym.tasks.columns import Task
from agentgym.tasks.loading import read_tasks
from agentgym.tasks.rows import read_rows

__all__ = ["Task", "read_rows", "read_tasks"]
