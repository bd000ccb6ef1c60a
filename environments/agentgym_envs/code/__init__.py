"""Tasks solved with a Python interpreter."""

from agentgym import register


def register_all() -> None:
    register(
        "code/math-v0",
        "agentgym_envs.code.math_env:MathEnv",
        description="Solve maths problems with a Python interpreter.",
    )
