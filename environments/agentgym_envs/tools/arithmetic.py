"""`tools/task-v0`, and the sums that it sets when it is given no tasks."""

import random

from agentgym import Task
from agentgym_envs.tools.task_env import TaskEnv


class ToolTasks(TaskEnv):
    """The sums are too hard to guess, so reward comes from using the calculator."""

    default_tools = ("calculator",)

    async def generate(self, seed: int, number: int | None) -> Task:
        draw = random.Random(seed)
        a, b, c = (draw.randint(101, 999) for _ in range(3))
        expression, value = draw.choice(
            [
                (f"{a} * {b}", a * b),
                (f"{a} * {b} + {c}", a * b + c),
                (f"{a} * {b} - {c}", a * b - c),
                (f"({a} + {b}) * {c}", (a + b) * c),
            ]
        )
        return Task(f"What is {expression}?", (str(value),), {"expression": expression})

    @property
    def has_expert(self) -> bool:
        return self.tasks is None and "calc" in self._toolbox.by_tag

    async def expert(self) -> str:
        expression = self.task.fields["expression"]
        for call in self.calls:
            if call.arguments == {"expression": expression}:
                return f"<answer>{call.result}</answer>"
        return f"<calc>{expression}</calc>"
