"""A tool of your own is one typed function. From the repository's root:

agentgym play tools/task-v0 --set tasks=examples/units/tasks.csv \
    --set tools=examples/units/convert.py:convert
"""

from typing import Literal

from agentgym import ToolError, tool

METRES = {"m": 1, "km": 1000, "foot": 0.3048, "mile": 1609.344}
Unit = Literal["m", "km", "foot", "mile"]


@tool(read_only=True)
def convert(length: float, unit: Unit, to: Unit) -> float:
    """Converts a length, to two decimals."""
    if length < 0:
        raise ToolError("A length cannot be negative.")
    return round(length * METRES[unit] / METRES[to], 2)
