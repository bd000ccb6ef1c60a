# The same questions, with indexed memory. From the repository's root:
#   agentgym train examples/sql/memex.yaml --out runs/sql-memex
base: train.yaml
context:
  name: indexed
  tokens: 1024
limits:
  max_turns: 12  # Calls to the memory count here, and not in the environment's max_turns.
