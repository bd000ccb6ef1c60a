"""Questions answered by searching."""

from agentgym import register


def register_all() -> None:
    register(
        "search/qa-v0",
        "agentgym_envs.search.qa:SearchQA",
        description="Search, then answer. By default, multi-hop questions about a made-up world.",
    )
