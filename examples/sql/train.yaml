# Questions answered by SQL, through an MCP server. From the repository's root:
#   agentgym train examples/sql/train.yaml --out runs/sql
# To run it in Docker, add: --set 'runtime=docker?mount=examples/sql'
base: grpo
env:
  id: tools/task-v0
  options:
    tasks: examples/sql/tasks.jsonl
    tools:
      - mcp:
          command: python examples/sql/server.py
          contained: true  # The database is the episode's own, so forks and retries are safe.
          set_up:
            - {tool: load, arguments: {name: "{fields.database}"}}
    reward: {match: 1.0, format: 0.1}
    max_turns: 6
limits:
  concurrency: 8  # Each episode runs a server.
