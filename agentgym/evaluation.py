"""Scoring a policy on seeds that training never draws."""

import logging
import numbers
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from agentgym.contexts.settings import FULL, ContextSettings, overlay
from agentgym.episode import Episode
from agentgym.episode_files import write_episodes
from agentgym.errors import AgentGymError
from agentgym.policy import Policy
from agentgym.policy_loading import load_policy, trained_context
from agentgym.registry import env_factory
from agentgym.results import Result, summarize
from agentgym.rollout import Limits, Rollout
from agentgym.runner import run_episodes
from agentgym.seeding import derive_seed
from agentgym.session import Session
from agentgym.settings import validate
from agentgym.threads import run_sync

logger = logging.getLogger("agentgym")


def evaluate(
    env_id: str,
    model: str | os.PathLike[str] | Policy,
    *,
    episodes: int = 100,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    sampling: Mapping[str, Any] | None = None,
    context: str | Mapping[str, Any] | None = None,
    limits: Mapping[str, Any] | None = None,
    save: str | os.PathLike[str] | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> Result:
    """Score a model's name or folder, a run, `models.yaml:NAME`, `random`, `expert` or a policy.

    `sampling`, `context` and `limits` take the keys of a recipe's sections of those names. `save`
    is a file for the episodes.
    """
    if not isinstance(episodes, numbers.Integral) or episodes < 1:
        raise AgentGymError(f"episodes must be a whole number above 0, not {episodes!r}.")
    checked_limits = validate(Limits, limits or {})
    changes = {"name": context} if isinstance(context, str) else context or {}
    strategy = validate(ContextSettings, overlay(trained_context(model), changes))
    rollouts = run_sync(evaluation_rollouts(env_id, options or {}, episodes, seed, strategy))
    policy = load_policy(model, sampling or {})
    strategy.check_fits(getattr(policy, "max_context", None))
    played = run_sync(run_episodes(rollouts, policy, checked_limits, on_episode=on_episode))
    if save is not None:
        write_episodes(save, played)
    reasons = Counter(each.reason for each in played if each.status == "truncated" and each.reason)
    for reason, count in reasons.most_common(1):
        hint = " That is limits.max_turns." if reason.endswith(" turns") else ""
        logger.warning("%d of %d episodes were cut short: %s.%s", count, episodes, reason, hint)
    return summarize(played)


async def evaluation_rollouts(
    env_id: str,
    options: Mapping[str, Any],
    episodes: int,
    seed: int,
    context: ContextSettings = FULL,
) -> list[Rollout]:
    """Numbered tasks are taken in turn, so that each gets an equal share."""
    tasks = await count_tasks(env_id, options)
    return [
        Rollout(
            env_id,
            seed=derive_seed("evaluation", seed, index),
            policy_seed=derive_seed("evaluation policy", seed, index),
            task=index % tasks if tasks else None,
            options=options,
            context=context,
        )
        for index in range(episodes)
    ]


async def count_tasks(env_id: str, options: Mapping[str, Any]) -> int | None:
    """Builds the environment, and so also refuses a bad id or option before any model loads."""
    session = Session(env_factory(env_id, options))
    await session.close()
    if session.env.num_tasks == 0:
        raise AgentGymError(f"{env_id} has no tasks.")
    return session.env.num_tasks
