"""The built-in environments, one folder a family. Reach them through `agentgym.make`."""
