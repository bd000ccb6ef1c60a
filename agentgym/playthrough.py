"""One attempt at an episode, a turn at a time, with its record."""

import asyncio
import contextlib
import copy
import functools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from agentgym.actions import cut_at_stop
from agentgym.env import Observation, Step
from agentgym.episode import Episode, Message, Turn
from agentgym.errors import AgentGymError, ForkError
from agentgym.policy import ContextFullError, Policy, Reply, Request
from agentgym.registry import env_factory
from agentgym.rollout import Limits, Rollout
from agentgym.seeding import derive_seed
from agentgym.session import Session
from agentgym.user_code import locate

T = TypeVar("T")
logger = logging.getLogger("agentgym")


class Playthrough:
    """Call `start`, then `ask` and `act` while it is `running`, then `close`.

    A fault of the infrastructure is not raised. It ends the episode as an error, which keeps what
    led up to it.
    """

    observation: Observation

    def __init__(self, rollout: Rollout, limits: Limits, attempt: int = 1) -> None:
        self.policy_seed, self.limits = rollout.policy_seed, limits
        self.episode = Episode(
            env=rollout.env,
            options=_as_json(rollout.options),
            seed=rollout.seed,
            task=rollout.task,
            status="error",
            attempts=attempt,
        )
        self.running = True
        self.replies: list[Reply] = []
        """One for each turn, and after `ask`, the one that is about to be played."""
        self._factory = env_factory(rollout.env, rollout.options)
        self._session: Session | None = None
        self._states: dict[int, object] = {}
        self._started = time.monotonic()

    @property
    def can_be_retried(self) -> bool:
        return not self.episode.scored and not (self._session and self._session.may_have_written)

    async def start(self) -> None:
        async with self._guarded():
            self._session = session = Session(self._factory)
            episode = self.episode
            self._observe(await self._timed("reset", session.reset(episode.seed, episode.task)))
            episode.stop = tuple(session.env.stop)

    async def ask(self, policy: Policy) -> None:
        """Get the next reply. The environment does not see it until `act`."""
        assert self._session
        session, episode, player = self._session, self.episode, self.observation.player
        request = Request(
            messages=[message for message in episode.messages if message.player == player],
            seed=derive_seed(self.policy_seed, len(episode.turns)),
            choices=self.observation.choices,
            stop=session.env.stop,
            state=self._states.get(player),
            ask_expert=lambda: self._timed("the expert", session.expert()),
        )
        async with self._guarded():
            try:
                reply = await policy.act(request)
            except ContextFullError as error:
                return self._truncate(str(error))
            if not isinstance(reply, Reply):
                raise AgentGymError(f"A policy returns an agentgym.Reply, not {reply!r:.80}.")
            self.replies.append(reply)

    async def act(self) -> None:
        if not self.running:
            return
        assert self._session
        episode, reply, player = self.episode, self.replies[-1], self.observation.player
        async with self._guarded():
            self._states[player] = reply.state
            action = cut_at_stop(reply.text, (*self._session.env.stop, *reply.stop))
            step = await self._timed("step", self._session.step(action))
            episode.turns.append(
                Turn(
                    message=len(episode.messages),
                    action=action,
                    choices=tuple(self.observation.choices or ()),
                    player=player,
                    policy_version=reply.policy_version,
                    rewards=_rewards(step, player),
                    invalid=bool(step.info.get("invalid", False)),
                    tool_calls=int(step.info.get("tool_calls", 0)),
                    tokens=reply.tokens,
                )
            )
            episode.messages.append(Message(role="assistant", content=reply.text, player=player))
            self._observe(step.observation)
            if step.done:
                self._finish(step)
            elif len(episode.turns) >= self.limits.max_turns:
                self._truncate(f"the limit of {self.limits.max_turns} turns")

    def why_no_fork(self) -> str | None:
        assert self._session
        return self._session.why_no_fork()

    async def fork(self, policy_seed: int) -> "Playthrough":
        """A copy that has the turns played so far, and has yet to be asked for its next."""
        assert self._session
        try:
            session = await self._timed("fork", self._session.fork())
        except TimeoutError as error:
            raise ForkError(f"The {error}.") from error
        twin, episode = copy.copy(self), self.episode
        twin.policy_seed, twin._session, twin._states = policy_seed, session, dict(self._states)
        twin.replies = self.replies[: len(episode.turns)]
        twin.episode = episode.model_copy(
            update={
                "messages": list(episode.messages),
                "turns": list(episode.turns),
                "inherited_turns": len(episode.turns),
                "replayed_tool_calls": session.replayed_tool_calls,
            }
        )
        return twin

    async def close(self) -> None:
        if self._session:
            # The episode's outcome stands even if tidying up fails.
            with contextlib.suppress(Exception):
                await self._timed("close", self._session.close())

    def _observe(self, observation: Observation) -> None:
        assert self._session
        self.observation, player = observation, observation.player
        messages, system_prompt = self.episode.messages, self._session.env.system_prompt
        if system_prompt and not any(message.player == player for message in messages):
            messages.append(Message(role="system", content=system_prompt, player=player))
        role, images = observation.role, tuple(observation.images)
        messages.append(Message(role=role, content=observation.text, images=images, player=player))

    def _finish(self, step: Step) -> None:
        episode, self.running = self.episode, False
        episode.status = "terminated" if step.terminated else "truncated"
        if "success" not in step.info:
            _warn_once_of_no_success(episode.env)
        episode.success = bool(step.info.get("success", episode.total_reward() > 0))
        episode.info = _as_json(step.info)

    def _truncate(self, reason: str) -> None:
        self.episode.status, self.episode.reason, self.running = "truncated", reason, False

    @contextlib.asynccontextmanager
    async def _guarded(self) -> AsyncIterator[None]:
        episode, spent = self.episode, time.monotonic() - self._started
        try:
            async with _within(self.limits.episode_seconds, "the episode", spent):
                yield
        except AgentGymError:
            raise
        except Exception as error:
            logger.debug("Attempt %d at %s failed", episode.attempts, episode.env, exc_info=True)
            episode.status, episode.success, episode.reason = "error", False, locate(error)
            self.running = False
            if not self.can_be_retried:
                episode.reason += " It is not retried, as that would repeat its side effects."

    async def _timed(self, what: str, work: Awaitable[T]) -> T:
        async with _within(self.limits.step_seconds, what):
            return await work


@functools.cache
def _warn_once_of_no_success(env_id: str) -> None:
    logger.warning("%s puts no 'success' in its last info, so a return above 0 counts.", env_id)


def _rewards(step: Step, player: int) -> dict[int, dict[str, float]]:
    parts = dict(step.reward_parts)
    rest = step.reward - sum(parts.values())
    if not parts or abs(rest) > 1e-9:
        parts["task"] = parts.get("task", 0.0) + rest
    others = {other: {"task": reward} for other, reward in step.other_rewards.items()}
    return {**others, player: parts}


@contextlib.asynccontextmanager
async def _within(seconds: float | None, what: str, spent: float = 0) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds and seconds - spent) as deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"{what} took more than {seconds:g} s") from None
        raise


def _as_json(data: Mapping[str, Any]) -> Any:
    def convert(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    return to_jsonable_python(dict(data), bytes_mode="base64", fallback=convert)
