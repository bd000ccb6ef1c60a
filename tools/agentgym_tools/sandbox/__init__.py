"""A Python interpreter for each episode, cut off from the host and from other episodes."""

from agentgym_tools.sandbox.connection import SandboxError
from agentgym_tools.sandbox.interpreter import Interpreter, Outcome, SandboxSettings
from agentgym_tools.sandbox.python_tools import PythonTools

__all__ = ["Interpreter", "Outcome", "PythonTools", "SandboxError", "SandboxSettings"]
