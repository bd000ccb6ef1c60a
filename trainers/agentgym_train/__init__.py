"""The trainer. Reach it through `agentgym.train`. Importing this package loads no torch."""
