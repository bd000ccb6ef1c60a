"""A user's own agent, which calls the model through a chat API."""

from agentgym import register


def register_all() -> None:
    register(
        "agents/task-v0",
        "agentgym_envs.agents.env:AgentEnv",
        description="Your own agent, through a chat API. By default, a shop's assistant.",
    )
