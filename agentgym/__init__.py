"""A gym and trainer for multi-turn LLM agents. The names here are the whole public interface."""

from agentgym.comparison.api import compare
from agentgym.comparison.report import Comparison
from agentgym.contexts.base import Context
from agentgym.env.actions import strip_reasoning
from agentgym.env.base import AnswerKey, Env, Observation, Step, Wrapper
from agentgym.env.tools import Tool, ToolError, Toolset, tool
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.episodes.files import read_episodes
from agentgym.episodes.metrics import Result
from agentgym.errors import AgentGymError, ForkError
from agentgym.evaluation.api import evaluate, evaluate_suite
from agentgym.evaluation.collection import collect
from agentgym.evaluation.report import Report
from agentgym.policies.actor import Actor
from agentgym.policies.base import Policy, Reply, Request
from agentgym.registry import load_plugins_for_gymnasium, make, register
from agentgym.tasks import Task, read_tasks
from agentgym.tasks.sources import TaskInfo
from agentgym.training import Method, Run, sweep, train

__all__ = [
    "Actor",
    "AgentGymError",
    "AnswerKey",
    "Comparison",
    "Context",
    "Env",
    "Episode",
    "ForkError",
    "Message",
    "Method",
    "Observation",
    "Policy",
    "Reply",
    "Report",
    "Request",
    "Result",
    "Run",
    "Step",
    "Task",
    "TaskInfo",
    "Tool",
    "ToolError",
    "Toolset",
    "Turn",
    "Wrapper",
    "collect",
    "compare",
    "evaluate",
    "evaluate_suite",
    "make",
    "read_episodes",
    "read_tasks",
    "register",
    "strip_reasoning",
    "sweep",
    "tool",
    "train",
]

load_plugins_for_gymnasium()
