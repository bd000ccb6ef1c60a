"""Plays episodes concurrently, for training and evaluation alike."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import Field
from pydantic_core import to_jsonable_python

from agentgym.actions import cut_at_stop
from agentgym.env import Observation, Step
from agentgym.episode import Episode, Message, Turn
from agentgym.errors import AgentGymError
from agentgym.lockstep import Lockstep
from agentgym.policy import ContextFullError, Policy, Reply, Request
from agentgym.registry import env_factory
from agentgym.seeding import derive_seed
from agentgym.session import Session
from agentgym.settings import Settings
from agentgym.user_code import locate

T = TypeVar("T")
logger = logging.getLogger("agentgym")


class Limits(Settings):
    concurrency: int = Field(64, ge=1)
    """Episodes in flight."""
    max_turns: int = Field(200, ge=1)
    """An episode that is still running then is truncated, and scored."""
    step_seconds: float = Field(120, gt=0)
    """For each call to the environment. Past it, the attempt is an error."""
    episode_seconds: float | None = Field(None, gt=0)
    """For a whole attempt, the policy's time included. Past it, the attempt is an error."""
    retries: int = Field(2, ge=0)
    """An episode with side effects is retried only if it failed before its first action."""
    retry_seconds: float = Field(0.1, ge=0)
    """The pause before the first retry. It doubles each time."""


@dataclass(frozen=True)
class Rollout:
    """An episode to be played."""

    env: str
    seed: int
    """The environment's. The episodes of a group share it."""
    policy_seed: int
    task: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


async def run_episodes(
    rollouts: Sequence[Rollout],
    policy: Policy,
    limits: Limits | None = None,
    *,
    deterministic: bool = False,
    on_episode: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """Play each rollout, and return the episodes in the same order."""
    limits = limits or Limits()
    workers = min(limits.concurrency, len(rollouts))
    lockstep = Lockstep(workers) if deterministic else None
    queue = enumerate(rollouts)
    episodes: dict[int, Episode] = {}

    async def work() -> None:
        for index, rollout in queue:
            wait = functools.partial(lockstep.wait, index) if lockstep else None
            episodes[index] = await _play_with_retries(rollout, policy, limits, wait)
            if on_episode:
                on_episode(episodes[index])
        if lockstep:
            lockstep.leave()

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(work())
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
    return [episodes[index] for index in range(len(rollouts))]


async def _play_with_retries(
    rollout: Rollout, policy: Policy, limits: Limits, wait: Callable[[], Awaitable[None]] | None
) -> Episode:
    factory = env_factory(rollout.env, rollout.options)
    for attempt in range(limits.retries + 1):
        if attempt:
            await asyncio.sleep(limits.retry_seconds * 2 ** (attempt - 1))
        episode = Episode(
            env=rollout.env,
            options=_as_json(rollout.options),
            seed=rollout.seed,
            task=rollout.task,
            status="error",
            attempts=attempt + 1,
        )
        session = None
        try:
            session = Session(factory)
            playing = _play(episode, session, rollout.policy_seed, policy, limits, wait)
            await _within(limits.episode_seconds, "the episode", playing)
            break
        except AgentGymError:
            raise
        except Exception as error:
            logger.debug("Attempt %d at %s failed", attempt + 1, rollout.env, exc_info=True)
            episode.status, episode.success, episode.reason = "error", False, locate(error)
            if session and session.may_have_written:
                episode.reason += " It is not retried, as that would repeat its side effects."
                break
    return episode


async def _play(
    episode: Episode,
    session: Session,
    policy_seed: int,
    policy: Policy,
    limits: Limits,
    wait: Callable[[], Awaitable[None]] | None,
) -> None:
    """Fill in `episode` turn by turn, so that a failed attempt keeps what led up to it."""
    timed = functools.partial(_within, limits.step_seconds)
    states: dict[int, object] = {}
    try:
        observation = await timed("reset", session.reset(episode.seed, episode.task))
        _tell(episode, observation, session.env.system_prompt)
        while len(episode.turns) < limits.max_turns:
            player = observation.player
            request = Request(
                messages=[message for message in episode.messages if message.player == player],
                seed=derive_seed(policy_seed, len(episode.turns)),
                choices=observation.choices,
                stop=session.env.stop,
                state=states.get(player),
                ask_expert=lambda: timed("the expert", session.expert()),
            )
            if wait:
                await wait()
            try:
                reply = await policy.act(request)
            except ContextFullError as error:
                episode.status, episode.reason = "truncated", str(error)
                return
            if not isinstance(reply, Reply):
                raise AgentGymError(f"A policy returns an agentgym.Reply, not {reply!r:.80}.")
            states[player] = reply.state
            action = cut_at_stop(reply.text, (*request.stop, *reply.stop))
            step = await timed("step", session.step(action))
            episode.turns.append(
                Turn(
                    message=len(episode.messages),
                    action=action,
                    player=player,
                    policy_version=reply.policy_version,
                    rewards=_rewards(step, player),
                    invalid=bool(step.info.get("invalid", False)),
                    tool_calls=int(step.info.get("tool_calls", 0)),
                    tokens=reply.tokens,
                )
            )
            episode.messages.append(Message(role="assistant", content=reply.text, player=player))
            observation = step.observation
            _tell(episode, observation, session.env.system_prompt)
            if step.done:
                episode.status = "terminated" if step.terminated else "truncated"
                if "success" not in step.info:
                    _warn_once_of_no_success(episode.env)
                episode.success = bool(step.info.get("success", episode.total_reward() > 0))
                episode.info = _as_json(step.info)
                return
        episode.status, episode.reason = "truncated", f"the limit of {limits.max_turns} turns"
    finally:
        # The episode's outcome stands even if tidying up fails.
        with contextlib.suppress(Exception):
            await timed("close", session.close())


@functools.cache
def _warn_once_of_no_success(env_id: str) -> None:
    logger.warning("%s puts no 'success' in its last info, so a return above 0 counts.", env_id)


def _tell(episode: Episode, observation: Observation, system_prompt: str | None) -> None:
    player = observation.player
    if system_prompt and not any(message.player == player for message in episode.messages):
        episode.messages.append(Message(role="system", content=system_prompt, player=player))
    role, images = observation.role, tuple(observation.images)
    episode.messages.append(
        Message(role=role, content=observation.text, images=images, player=player)
    )


def _rewards(step: Step, player: int) -> dict[int, dict[str, float]]:
    parts = dict(step.reward_parts)
    rest = step.reward - sum(parts.values())
    if not parts or abs(rest) > 1e-9:
        parts["task"] = parts.get("task", 0.0) + rest
    others = {other: {"task": reward} for other, reward in step.other_rewards.items()}
    return {**others, player: parts}


async def _within(seconds: float | None, what: str, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await work
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"{what} took more than {seconds:g} s") from None
        raise


def _as_json(data: Mapping[str, Any]) -> Any:
    def convert(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    return to_jsonable_python(dict(data), bytes_mode="base64", fallback=convert)
