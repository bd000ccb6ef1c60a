"""Tasks, tools and a reward."""

from agentgym import register


def register_all() -> None:
    register(
        "tools/task-v0",
        "agentgym_envs.tools.arithmetic:ToolTasks",
        description="Your tasks, tools and reward. By default, sums and a calculator.",
    )
