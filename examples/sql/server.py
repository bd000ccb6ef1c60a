"""An MCP server with a SQLite database in memory. Each episode starts its own."""

import sqlite3
import time
from pathlib import Path

from mcp.types import ToolAnnotations

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:  # mcp 1.x
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError

MAX_ROWS = 20
MAX_SECONDS = 5

server = MCPServer("sql")
database = sqlite3.connect(":memory:", isolation_level=None)


@server.tool()
async def load(name: str) -> str:
    """Fill the database from NAME.sql. It is the set-up call, so the agent does not get it."""
    database.executescript(Path(__file__).with_name(f"{name}.sql").read_text())
    # The agent's SQL must reach no file, and must not fill the memory.
    database.execute("PRAGMA hard_heap_limit = 100000000")
    database.execute("PRAGMA temp_store = MEMORY")
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
    denied = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)
    database.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_DENY if action in denied else sqlite3.SQLITE_OK
    )
    return "Loaded."


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
async def tables() -> str:
    """Shows the tables."""
    return await sql("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")


@server.tool()
async def sql(statement: str) -> str:
    """Runs one SQLite statement. Changes last until the episode ends."""
    deadline = time.monotonic() + MAX_SECONDS
    database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        cursor = database.execute(statement)
        rows = cursor.fetchmany(MAX_ROWS + 1)
    except (sqlite3.Error, MemoryError) as error:
        raise ToolError(str(error) or "out of memory") from error
    if cursor.description is None:
        return f"Done. Rows changed: {max(cursor.rowcount, 0)}."
    lines = [" | ".join(map(str, row)) for row in rows[:MAX_ROWS]]
    return "\n".join(lines + ["(and more)"] * (len(rows) > MAX_ROWS)) or "No rows."


if __name__ == "__main__":
    server.run()
