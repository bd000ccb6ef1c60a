"""What the code environments share: the Python tool, and generated tasks in two splits."""

from collections.abc import Mapping
from typing import Any

from agentgym import AgentGymError
from agentgym.seeding import derive_seed
from agentgym.settings import validate
from agentgym_envs.tools.task_env import TaskEnv
from agentgym_tools.sandbox import SandboxSettings

_TEST_SHARE = 8


class CodeEnv(TaskEnv):
    def __init__(
        self,
        *,
        sandbox: str | Mapping[str, Any] = "auto",
        split: str = "train",
        tools: Any = "python",
        **options: Any,
    ) -> None:
        """
        sandbox: a backend's name, or the fields of `SandboxSettings`.
        split: `train` or `test`. No generated task is in both.
        """
        if split not in ("train", "test"):
            raise AgentGymError(f"split must be train or test, not {split!r}.")
        if split != "train" and options.get("tasks") is not None:
            raise AgentGymError("split is for generated tasks. Give the test file as tasks.")
        self.split = split
        settings = sandbox if isinstance(sandbox, Mapping) else {"backend": sandbox}
        self.sandbox = validate(SandboxSettings, settings)
        listed = tools if isinstance(tools, list | tuple) else [tools]
        tools = [{"python": settings} if each == "python" else each for each in listed]
        super().__init__(tools=tools, **options)

    def in_split(self, question: str) -> bool:
        """It goes by the text, as two seeds can give the same question."""
        return (derive_seed("split", question) % _TEST_SHARE == 0) == (self.split == "test")
