"""The tools of any MCP server."""

from agentgym import extras

extras.require("mcp")

from agentgym_tools.mcp.toolset import McpTools  # noqa: E402

__all__ = ["McpTools"]
