"""The reward part `rubric`: a judge's score, for tasks with no gold answer."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym import Actor, AgentGymError, Task
from agentgym.policies.judge import Transcript, grade, read_rubric
from agentgym.policies.loading import Model
from agentgym.tasks.columns import find, is_blank

DEFAULT_RUBRIC = "The agent does all that it was asked to do, and what it says is right."


def listed(task: Task, *columns: str) -> Any:
    """A column's value, or None. A table holds a list or a mapping as JSON."""
    value = find(task.fields, *columns)
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise AgentGymError(f"{task.place}: '{columns[0]}' is not valid JSON.") from None
    return value.tolist() if hasattr(value, "tolist") else value


def call_lines(tool: str, arguments: Mapping[str, Any], result: str) -> Transcript:
    written = json.dumps(arguments, ensure_ascii=False, default=str)
    return [("call", f"{tool} {written}"), ("result", result)]


class RubricJudge:
    """The options `judge`, `rubric` and `rank`."""

    def __init__(self, model: Model, rubric: Any, rank: bool) -> None:
        self.actor, self.rank = Actor(model, "judge"), rank
        self._rubric = {} if rubric is None else read_rubric(rubric)

    def rubric(self, task: Task) -> dict[str, float]:
        """The option's criteria, and the task's own."""
        own = listed(task, "rubric", "rubrics")
        if is_blank(own):
            return self._rubric or read_rubric(DEFAULT_RUBRIC)
        try:
            return self._rubric | read_rubric(own)
        except AgentGymError as error:
            raise AgentGymError(f"{task.place}: {error}") from None

    async def score(self, task: Task, transcript: Sequence[tuple[str, str]]) -> float | None:
        """None for a forfeit. Judges are known to pass an empty reply, or a lone colon."""
        said = (text for who, text in transcript if who == "agent")
        if not any(character.isalnum() for text in said for character in text):
            return None
        return await grade(self.actor, transcript, self.rubric(task))
