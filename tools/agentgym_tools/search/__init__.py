"""Search over a corpus, a retrieval service or the web."""

from agentgym import extras

extras.require("search")

from agentgym_tools.search.toolsets import SearchTools, WebTools  # noqa: E402

__all__ = ["SearchTools", "WebTools"]
