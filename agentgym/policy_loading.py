"""A policy from whatever a user gives as a model."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from agentgym.errors import AgentGymError
from agentgym.policy import ExpertPolicy, Policy, RandomPolicy
from agentgym.training import trainer_function


def load_policy(model: str | os.PathLike[str] | Policy, sampling: Mapping[str, Any]) -> Policy:
    """`model` is a model's name or folder, a run's folder, `random`, `expert` or a policy."""
    if not isinstance(model, str | os.PathLike):
        if not inspect.iscoroutinefunction(getattr(model, "act", None)):
            raise AgentGymError("A policy needs the method `async def act(self, request)`.")
        return model
    if model == "random":
        return RandomPolicy()
    if model == "expert":
        return ExpertPolicy()
    policy: Policy = trainer_function("load_policy")(os.fspath(model), sampling)
    return policy
