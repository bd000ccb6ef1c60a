"""One attempt at an episode, a turn at a time, between an environment and a policy."""

import contextlib
import copy
import dataclasses
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from agentgym.contexts.base import Context, Count, Meter, Prompt, TaskTooLongError
from agentgym.contexts.chat import ChatContext
from agentgym.contexts.loading import strategy, strategy_errors
from agentgym.env.actions import to_action
from agentgym.env.base import Observation
from agentgym.env.chat import Action, TurnInfo
from agentgym.env.session import Session
from agentgym.env.tools import Tool, brief_errors
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.errors import AgentGymError, ForkError, warn_once
from agentgym.policies.base import ContextFullError, Policy, Reply, Request
from agentgym.registry import env_factory
from agentgym.rollout.deadlines import Deadline
from agentgym.rollout.recorder import Recorder, step_rewards
from agentgym.rollout.retries import ActionError, EarlierAttempt, is_infrastructure, reply_fields
from agentgym.rollout.spec import Limits, RolloutSpec
from agentgym.tasks.recorded import short_columns
from agentgym.util.seeding import derive_seed
from agentgym.util.user_code import locate

NOT_RETRIED = " It is not retried, as that would repeat its side effects."
MOST_RAISES = 3
"""At one action, however many retries are left."""
T = TypeVar("T")
logger = logging.getLogger("agentgym")


class EpisodeRunner:
    """Call `start`, then `ask` and `act` while it is `running`, then `close`.

    A fault of the infrastructure is not raised. It ends the episode as an error, which keeps what
    led up to it. `retry` then gives the next attempt, which plays the same replies again.
    """

    def __init__(
        self, spec: RolloutSpec, limits: Limits, earlier: EarlierAttempt | None = None
    ) -> None:
        self._spec, self._earlier = spec, earlier
        """`_earlier` is dropped once this attempt has caught up with it, or left its path."""
        self._retries_left = limits.retries
        self.policy_seed, self.limits = spec.policy_seed, limits
        self.running = True
        self.replies: list[Reply] = []
        """One for each turn, and after `ask`, the one that is about to be played."""
        self.prompt: Prompt | None = None
        """What was asked, from `ask` until `act`."""
        self._record = Recorder.of(spec, earlier.episode if earlier else None)
        self._factory = spec.factory or env_factory(spec.env, spec.options)
        self._session: Session | None = None
        self._contexts: dict[int, Context] = {}
        self._meters: dict[int, Meter] = {}
        self._tools: list[Tool] = []
        self._turns_left = limits.max_turns
        self.action = ""
        """After `ask`, what is about to be played."""
        self._deadline = limits.episode_seconds and Deadline(limits.episode_seconds, "the episode")

    @property
    def episode(self) -> Episode:
        return self._record.episode

    @property
    def can_be_retried(self) -> bool:
        return not self.episode.scored and not self._may_have_written and self._retries_left > 0

    @property
    def is_replaying(self) -> bool:
        """Whether the next reply may come from the attempt before, and not from the policy."""
        return bool(self._earlier and len(self.episode.turns) < len(self._earlier.turns))

    @property
    def has_side_effects(self) -> bool:
        return bool(self._session and self._session.env.side_effects)

    @property
    def follows_tool(self) -> bool:
        """Whether the reply that is about to be played is the first move after a tool's result."""
        if not self.prompt or self.prompt.summary:
            return False
        moves = (turn for turn in reversed(self.episode.turns) if turn.kind in ("action", "recall"))
        last = next(moves, None)
        return bool(last and (last.kind == "recall" or self._observation.role == "tool"))

    async def start(self) -> None:
        await self._guarded(self._start())

    async def ask(self, policy: Policy) -> None:
        """Get the next reply. The environment does not see it until `act`."""
        await self._guarded(self._ask(policy))

    async def act(self) -> None:
        """Raises `ActionError` if the environment has raised at this action before."""
        if self.running:
            await self._guarded(self._act())

    def retry(self) -> "EpisodeRunner":
        spec = dataclasses.replace(self._spec, policy_seed=self.policy_seed)
        again = EpisodeRunner(spec, self.limits, EarlierAttempt(self.episode, self.replies))
        again._retries_left = self._retries_left - 1
        return again

    def why_no_fork(self) -> str | None:
        assert self._session
        return self._session.why_no_fork()

    async def fork(self, policy_seed: int) -> "EpisodeRunner":
        """A copy that has the turns played so far, and has yet to be asked for its next."""
        assert self._session
        return await self._copy(self._session.fork(), policy_seed)

    async def snapshot(self) -> "EpisodeRunner":
        """This turn, to be forked once the episode has gone on. It cannot play itself."""
        assert self._session
        return await self._copy(self._session.snapshot(), self.policy_seed)

    def take_back(self) -> None:
        """Drop the reply that was asked for. The next `ask` draws another."""
        self.policy_seed = derive_seed(self.policy_seed, "again")
        self.episode.unplayed_tokens += self.replies.pop().reply_tokens

    async def _copy(
        self, forking: Coroutine[Any, Any, Session], policy_seed: int
    ) -> "EpisodeRunner":
        try:
            session = await self._timed("fork", forking)
        except TimeoutError as error:
            raise ForkError(f"The {error}.") from error
        branch = copy.copy(self)
        branch.policy_seed, branch._session = policy_seed, session
        branch._record = self._record.fork(session.replayed_tool_calls)
        # The record tells messages by their identity, so the copy shares them.
        shared = (*self.episode.messages, *(self.prompt.messages if self.prompt else ()))
        with strategy_errors(self._spec.context.name):
            branch._contexts = copy.deepcopy(self._contexts, {id(each): each for each in shared})
        branch._deadline = copy.copy(self._deadline)
        branch._meters, branch.replies = dict(self._meters), self.replies[: len(self.episode.turns)]
        return branch

    async def close(self) -> None:
        if self._session:
            # The episode's outcome stands even if tidying up fails.
            with contextlib.suppress(Exception):
                await self._timed("close", self._session.close())

    @property
    def _may_have_written(self) -> bool:
        return bool(self._session and self._session.may_have_written)

    async def _start(self) -> None:
        self._session = session = Session(self._factory)
        episode = self.episode
        try:
            self._observe(await self._timed("reset", session.reset(episode.seed, episode.task)))
        finally:  # Tasks of one kind may be those that fail to start.
            episode.columns = short_columns(getattr(session.env, "task_columns", None))
        toolsets = getattr(session.env, "toolsets", ())
        self._tools = [tool for toolset in toolsets for tool in toolset.tools()]

    async def _ask(self, policy: Policy) -> None:
        player, number = self._observation.player, len(self.episode.turns)
        context, meter = self._contexts[player], self._meters[player]
        count = meter.counter(policy)
        try:
            with strategy_errors(self._spec.context.name):
                prompt = self.prompt or context.prompt(self._observation.choices, count)
            if kept := self._earlier and self._earlier.kept(number, prompt):
                reply, self.action = kept
            else:
                self._leave_earlier()
                reply = await policy.act(self._request(prompt, count))
                if not isinstance(reply, Reply):
                    raise AgentGymError(f"A policy returns an agentgym.Reply, not {reply!r:.80}.")
                self.action = to_action(reply.text, (*prompt.stop, *reply.stop))
        except ContextFullError as error:
            if isinstance(error, TaskTooLongError):
                warn_once(f"Episodes of {self.episode.env} are cut short, as {error}.")
            return self._truncate(str(error))
        self._next_meter = meter.after(prompt.messages, reply)
        if prompt.max_tokens and not reply.prompt_tokens:
            reply = dataclasses.replace(reply, prompt_tokens=count(prompt.messages))
        self.prompt = prompt
        self.replies.append(reply)

    def _request(self, prompt: Prompt, count: Count) -> Request:
        assert self._session
        session, player = self._session, self._observation.player
        return Request(
            messages=prompt.messages,
            seed=derive_seed(self.policy_seed, len(self.episode.turns)),
            choices=prompt.choices,
            stop=prompt.stop,
            state=self._meters[player].state,
            ask_expert=lambda: self._contexts[player].teach(
                prompt, lambda: self._timed("expert", session.expert()), count
            ),
            max_tokens=prompt.max_tokens,
            summary=prompt.summary,
            tools=() if prompt.summary else self._tools,
            from_agent=isinstance(self._contexts[player], ChatContext),
        )

    async def _act(self) -> None:
        assert self._session and self.prompt
        prompt, reply, player = self.prompt, self.replies[-1], self._observation.player
        context, self.prompt = self._contexts[player], None
        self._meters[player] = self._next_meter
        said = Message(role="assistant", content=reply.text, player=player)
        appends_only = self._spec.context.appends_only and not isinstance(context, ChatContext)
        shown = None if appends_only else self._record.place(*prompt.messages)
        self.episode.failed_turn = turn = Turn(  # Until its step has come back.
            message=self._record.place(said)[0],
            action=self.action,
            prompt=shown,
            choices=tuple(prompt.choices or ()),
            stop=tuple(prompt.stop),
            max_tokens=prompt.max_tokens,
            player=player,
            segment=context.segment,
            **reply_fields(reply),
        )
        step = None
        with strategy_errors(self._spec.context.name):
            taken = context.take(prompt, said, turn.action)
        if taken:
            turn.kind, turn.invalid = taken.kind, taken.invalid
        else:
            step = await self._timed("step", self._session.step(self._as_played(turn)))
            turn.rewards = step_rewards(step, player)
            turn.invalid = bool(step.info.get("invalid", False))
            turn.tool_calls = int(step.info.get("tool_calls", 0))
            turn.tool_errors = brief_errors(step.info.get("tool_errors"))
            if isinstance(task_type := step.info.get("task_type"), str):
                self.episode.info = {"task_type": task_type}  # Also if our limit ends it.
            with strategy_errors(self._spec.context.name):
                context.add(said)
            self._observe(step.observation)
        turn.tokens, self.episode.failed_turn = reply.tokens, None
        self.episode.turns.append(turn)
        with strategy_errors(self._spec.context.name):
            context.played(turn, step)
        self._turns_left -= not prompt.summary
        if step and step.done:
            self._record.finish(step)
            self._end()
        elif not self._turns_left:
            self._truncate(f"the limit of {self.limits.max_turns} turns")

    def _as_played(self, turn: Turn) -> str:
        if not self._observation.chat:
            return turn.action
        is_cut = turn.shortfall == "reply_limit"
        info = TurnInfo(turn.prompt_tokens, turn.reply_tokens, is_cut, self.limits.step_seconds)
        return Action.of(turn.action, info)

    def _leave_earlier(self) -> None:
        if self._earlier:
            self._record.inherit(self._earlier.episode)
            self._earlier = None

    def _observe(self, observation: Observation) -> None:
        assert self._session
        self._observation, player, env = observation, observation.player, self._session.env
        context, settings = self._contexts.get(player), self._spec.context
        if observation.chat:
            if not isinstance(context, ChatContext):
                context = self._contexts[player] = ChatContext(settings, (), ())
                self._meters[player] = Meter()
            self._record.place(*context.show(observation.chat, player))
            return
        role, images = observation.role, tuple(observation.images)
        messages = [Message(role=role, content=observation.text, images=images, player=player)]
        if context is None and env.system_prompt:
            messages.insert(0, Message(role="system", content=env.system_prompt, player=player))
        with strategy_errors(settings.name):
            if context is None:
                kind = strategy(settings.name)
                self._contexts[player] = kind(settings, tuple(messages), env.stop)
                self._meters[player] = Meter()
            else:
                context.add(*messages)
        self._record.place(*messages)

    def _truncate(self, reason: str) -> None:
        self.episode.status, self.episode.reason = "truncated", reason
        self._end()

    def _end(self) -> None:
        self.running = False
        self._leave_earlier()
        for player, context in self._contexts.items():
            with strategy_errors(self._spec.context.name):
                self._record.add_rewards(player, context.penalties())

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await (self._deadline.run(work) if self._deadline else work)
        except AgentGymError:
            raise
        except Exception as error:
            episode = self.episode
            logger.debug("Attempt %d at %s failed", episode.attempts, episode.env, exc_info=True)
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.running, earlier = False, self._earlier
        if self._session and getattr(error, "has_acted", False):  # An agent's code ran in `reset`.
            self._session.may_have_written |= self.has_side_effects
        raised = self.episode.failed_turn is not None and not is_infrastructure(error)
        reached = len(self.episode.turns) + (self.episode.failed_turn is not None)
        if earlier and reached < len(earlier.turns) and not (raised or self._may_have_written):
            # The attempt before came further, so its replies are the ones to keep.
            self._record.go_back_to(earlier.episode)
            self.replies = earlier.replies
        else:
            if earlier and reached == len(earlier.turns):
                self.episode.raised = earlier.episode.raised
            self.episode.raised += raised
            self._leave_earlier()
        episode = self.episode
        episode.status, episode.success, episode.reason = "error", False, locate(error)
        if self._may_have_written:
            episode.reason += NOT_RETRIED
        most = 1 if self._may_have_written else MOST_RAISES if self._retries_left else 2
        if raised and episode.raised >= most:
            raise ActionError(episode) from error

    async def _timed(self, what: str, work: Coroutine[Any, Any, T]) -> T:
        assert self._session
        name = f"{type(self._session.env).__name__}.{what}"
        return await Deadline(self.limits.step_seconds, what, name).run(work)
