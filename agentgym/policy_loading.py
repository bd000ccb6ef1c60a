"""A policy from whatever a user gives as a model."""

import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentgym.errors import AgentGymError
from agentgym.policy import ExpertPolicy, Policy, RandomPolicy
from agentgym.training import trainer_function

_MODELS_FILE = re.compile(r"(.+?\.ya?ml)(?::(.*))?", re.IGNORECASE)


def load_policy(model: str | os.PathLike[str] | Policy, sampling: Mapping[str, Any]) -> Policy:
    """A model's name or folder, a run, `models.yaml:NAME`, `random`, `expert` or a policy."""
    if not isinstance(model, str | os.PathLike):
        if not inspect.iscoroutinefunction(getattr(model, "act", None)):
            raise AgentGymError("A policy needs the method `async def act(self, request)`.")
        return model
    if model == "random":
        return RandomPolicy()
    if model == "expert":
        return ExpertPolicy()
    if found := _MODELS_FILE.fullmatch(os.fspath(model)):
        from agentgym.api_policy import ApiPolicy, read_api_model

        return ApiPolicy(read_api_model(Path(found[1]).expanduser(), found[2] or ""), sampling)
    policy: Policy = trainer_function("load_policy")(os.fspath(model), sampling)
    return policy


def trained_context(model: str | os.PathLike[str] | Policy) -> dict[str, Any]:
    """The context settings that a run is evaluated with. Other models have none."""
    if not isinstance(model, str | os.PathLike) or not Path(model).expanduser().is_dir():
        return {}
    context: dict[str, Any] = trainer_function("trained_context")(os.fspath(model))
    return context
