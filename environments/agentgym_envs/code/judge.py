"""The verdict on a solution. It comes from an interpreter that never runs the agent's code."""

import functools
import json
import re
import textwrap
from contextlib import AsyncExitStack
from importlib import resources

from agentgym_envs.code.suites import Suite
from agentgym_tools.sandbox import Interpreter, SandboxError, SandboxSettings
from agentgym_tools.sandbox.python_tools import unfenced


class _FailedError(Exception):
    pass


async def passes(code: str, suite: Suite, settings: SandboxSettings, seconds: float) -> bool:
    """`seconds` is for everything together, or slow calls could add up to an episode's error."""

    async def call(interpreter: Interpreter, function: str, text: str) -> str:
        nonlocal seconds
        outcome = await interpreter.call(function, text, seconds)
        seconds -= outcome.seconds
        if outcome.value is None or outcome.timed_out or seconds <= 0:
            raise _FailedError
        return outcome.value

    async with AsyncExitStack() as cleanup:
        try:
            solution = await _with_harness(settings, cleanup)
            for part in _program(code, suite):
                await call(solution, "load", part)
            tests = await _with_harness(SandboxSettings(backend=settings.backend), cleanup)
            plan = {"setup": suite.setup, "names": suite.names, "tests": suite.tests}
            said = await call(tests, "begin", json.dumps(plan))
            while said not in ("passed", "failed"):
                said = await call(tests, "resume", await call(solution, "answer", said))
            return said == "passed"
        except _FailedError:
            return False


def _program(code: str, suite: Suite) -> list[str]:
    """After a stub, the answer is either the whole function or just its body."""
    code = unfenced(code)
    if not suite.stub:
        return [code]
    if re.search(rf"^(def\s+)?{suite.names[0]}\s*(?(1)\(|=)", code, re.MULTILINE):
        return [suite.stub, code]
    return [f"{suite.stub}\n{textwrap.indent(textwrap.dedent(code), '    ')}"]


async def _with_harness(settings: SandboxSettings, cleanup: AsyncExitStack) -> Interpreter:
    interpreter = await Interpreter.open(0, settings.model_copy(update={"seconds": 20}))
    cleanup.push_async_callback(interpreter.close)
    if (outcome := await interpreter.run(_harness())).error is not None:
        raise SandboxError(f"The test harness did not load: {outcome.error}")
    return interpreter


@functools.cache
def _harness() -> str:
    return resources.files("agentgym_envs.code").joinpath("harness.py").read_text("utf-8")
