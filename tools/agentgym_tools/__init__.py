"""The layer for what an agent calls from inside an environment."""
