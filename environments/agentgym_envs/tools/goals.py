"""A task's goal as tau-bench gives it: the state that gold calls leave, and facts to be told."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym import AgentGymError, Task, ToolError, Toolset
from agentgym.policies.judge import Transcript
from agentgym.tasks.columns import as_text, is_blank
from agentgym.util.settings import as_list
from agentgym.util.threads import call
from agentgym_envs.tools.judging import listed
from agentgym_envs.tools.toolbox import Toolbox


def check_goal(toolbox: Toolbox, task: Task) -> None:
    """Before the episode, so that nothing is played that could not be graded."""
    if toolbox.side_effects:
        raise AgentGymError(
            "The gold actions are really run, so every tool must be read_only, or in a Toolset "
            "that is contained."
        )
    writers = [each for each in toolbox.toolsets if not all(t.read_only for t in each.tools())]
    if not writers or not all(hasattr(each, "state") for each in writers):
        raise AgentGymError(
            "To grade the final state, some tool must write, and each Toolset that does needs "
            "a `state`: an attribute, or a method that returns it."
        )
    _gold_calls(toolbox, task)


async def leaves_gold_state(played: Toolbox, fresh: Toolbox, seed: int, task: Task) -> bool:
    """The gold calls run on tools of their own, which the agent never reaches."""
    await fresh.open(seed, task)
    try:
        for name, arguments in _gold_calls(fresh, task):
            try:
                await fresh.by_name[name].run(arguments)
            except ToolError as error:  # Otherwise, doing nothing would win.
                raise AgentGymError(f"{task.place}: the gold {name} failed: {error}") from None
        return await _states(played.toolsets) == await _states(fresh.toolsets)
    finally:
        await fresh.close()


def tells_outputs(task: Task, transcript: Transcript) -> bool:
    """Each as whole words, so that `4` is not found in `2024`. Case and commas are ignored."""
    outputs = listed(task, "outputs")
    said = "\n".join(text for who, text in transcript if who == "agent").casefold().replace(",", "")
    for output in () if is_blank(outputs) else as_list(outputs):
        wanted = re.escape(as_text(output).casefold().replace(",", "").strip())
        if not re.search(rf"(?<![^\W_])(?<!\d\.){wanted}(?![^\W_]|\.\d*[1-9])", said):
            return False
    return True


def _gold_calls(toolbox: Toolbox, task: Task) -> list[tuple[str, Mapping[str, Any]]]:
    """Those that write."""
    actions, calls = listed(task, "actions"), []
    if not isinstance(actions, list | tuple) or not all(isinstance(a, Mapping) for a in actions):
        raise AgentGymError(
            f"{task.place}: the column 'actions' must list the gold calls, each as {{name, "
            "arguments}, or be [] if nothing may change. Or choose another reward."
        )
    for action in actions:
        name = str(action.get("name"))
        if not (tool := toolbox.by_name.get(name)):
            raise AgentGymError(f"{task.place}: the gold action '{name:.60}' is not a tool.")
        if not tool.read_only:
            try:
                calls.append((name, tool.parse(action.get("arguments", action.get("kwargs", {})))))
            except (ValueError, TypeError) as error:
                raise AgentGymError(f"{task.place}: the gold {name}: {error}.") from None
    return calls


async def _states(toolsets: Sequence[Toolset]) -> list[Any]:
    states = [getattr(each, "state", None) for each in toolsets]
    return [await call(state) if callable(state) else state for state in states]
