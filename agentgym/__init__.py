"""A gym and trainer for multi-turn LLM agents. The names here are the whole public interface."""

from agentgym.env import Env, Observation, Step
from agentgym.episode import Episode
from agentgym.errors import AgentGymError, ForkError
from agentgym.registry import register
from agentgym.to_gymnasium import make

__all__ = [
    "AgentGymError",
    "Env",
    "Episode",
    "ForkError",
    "Observation",
    "Step",
    "make",
    "register",
]
