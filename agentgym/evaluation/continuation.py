"""Playing a stored episode again up to a turn, so that another player can go on from there."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym.contexts.base import ContextSettings, Prompt
from agentgym.contexts.bounded import BoundedContext
from agentgym.contexts.loading import BUILT_IN, changes_strategy, read_context, strategy_errors
from agentgym.env.session import Session
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.errors import AgentGymError
from agentgym.evaluation.folder import ResultFolder
from agentgym.evaluation.report import Report
from agentgym.evaluation.trust import trusted_options, without_backends
from agentgym.evaluation.verification import changed_inputs, grading_change, reward_difference
from agentgym.policies.base import Policy, Reply
from agentgym.rollout.episode_runner import EpisodeRunner
from agentgym.rollout.retries import EarlierAttempt
from agentgym.rollout.spec import Limits, RolloutSpec
from agentgym.util.redaction import identity, restore
from agentgym.util.secret_patterns import MARKER

logger = logging.getLogger("agentgym")


@dataclass(frozen=True)
class Allowed:
    """What the user has said of a replay."""

    options: Mapping[str, Any] = field(default_factory=dict)
    context: str | None = None
    """Where the class of an outside context strategy is."""
    trust: bool = False
    side_effects: bool = False
    differences: bool = False


class Continuation(EpisodeRunner):
    """Call `replay` in place of `start`, and then go on as with any runner."""

    def __init__(
        self,
        file: Path,
        stored: Episode,
        turn: int,
        allowed: Allowed,
        limits: Limits,
        policy_seed: int,
    ) -> None:
        """`turn` is the first to be played anew, from 1. `limits.max_turns` counts from there."""
        last = len(stored.turns) + bool(stored.reason)  # The runner ended it, and it could go on.
        if not 1 <= turn <= last:
            raise AgentGymError(f"--turn must be from 1 to {last} for this episode.")
        self._stored, self._allowed, self._report = stored, allowed, _report_beside(file)
        self._options = trusted_options(stored.env, stored.options, allowed.options, allowed.trust)
        self._replayed, self._compared, self._differs = turn - 1, 0, False
        options, context = without_backends(self._options), _context(stored, allowed.context)
        super().__init__(
            RolloutSpec(stored.env, stored.seed, policy_seed, stored.task, options, context),
            limits.model_copy(update={"max_turns": limits.max_turns + turn}),
            _StoredReplies(stored, turn - 1, allowed.trust),
        )
        self._new_turns = limits.max_turns

    async def replay(self, policy: Policy) -> None:
        """`policy` is the one that will go on. It is not asked yet."""
        async with Session(self._factory) as unplayed:
            self._check_side_effects(bool(unplayed.env.side_effects))
        if setup := self._report and self._report.setup:
            change = changed_inputs(setup, self._options)
            if change := change or await grading_change(setup, self._factory, self._spec.options):
                logger.warning("Its grading may have changed: %s.", change[0].lower() + change[1:])
        await self.start()
        self._check_side_effects(self.has_side_effects)  # A server's tools were not known before.
        self._check_replayed()
        assert self._session
        # When format 1 was written, every environment was given a reply's thoughts too.
        self._session.gives_thoughts = bool(self._report and self._report.version == 1)
        for turn in self._stored.turns[: self._replayed]:
            self._show_as_stored(turn, policy)
            await self.ask(policy)
            await self.act()
            self._check_replayed()
        self._session.gives_thoughts, self._turns_left = False, self._new_turns
        if (following := self._following()) and not self._differs:
            self._show_as_stored(following, policy)
        self.episode.inherited_turns = self._replayed
        self.episode.replayed_tool_calls = sum(turn.tool_calls for turn in self.episode.turns)

    def _following(self) -> Turn | None:
        """The stored turn that comes after those played."""
        stored, done = self._stored, len(self.episode.turns)
        return stored.turns[done] if done < len(stored.turns) else stored.failed_turn

    def _show_as_stored(self, turn: Turn, policy: Policy) -> None:
        """What was shown depended on the stored model's token counts, so the record decides.

        The strategy is still asked, as it may keep state.
        """
        if self._spec.context.appends_only:
            return
        player, live = self._observation.player, self.episode.messages
        context, count = self._contexts[player], self._meters[player].counter(policy)
        with strategy_errors(self._spec.context.name):
            is_bounded = isinstance(context, BoundedContext)  # It is to cut nothing by itself.
            own = context.prompt(self._observation.choices, (lambda _: 0) if is_bounded else count)
        context.segment = turn.segment
        # The record tells messages by their identity, so the strategy's own notes are preferred.
        recorded = set(map(id, live))
        notes = [each for each in own.messages if id(each) not in recorded]

        def message(index: int) -> Message:
            if index < len(live):
                return live[index]
            stored = self._stored.messages[index]
            return notes.pop(notes.index(stored)) if stored in notes else stored

        shown = map(message, turn.prompt or ())
        is_summary = turn.kind == "summary"
        self.prompt = Prompt(
            (*shown,), turn.choices or None, turn.stop, turn.max_tokens, is_summary
        )

    def _check_side_effects(self, has_them: bool) -> None:
        if has_them and not self._allowed.side_effects:
            raise AgentGymError(
                "A replay would repeat this environment's side effects. Add --side-effects to "
                "allow that."
            )

    def _check_replayed(self) -> None:
        episode, done = self.episode, len(self.episode.turns)
        when = f"after turn {done}" if done else "at its start"
        if not self.running:
            cause = f"failed {when}, with {episode.reason}" if not episode.scored else None
            raise AgentGymError(f"The replay {cause or f'ended {when}, and the record goes on'}.")
        if self._differs or not (found := self._difference()):
            return
        self._differs, message = True, f"The replay differs from the record {when}: {found}."
        if not self._allowed.differences:
            earlier = f"Start at --turn {done} or before, or add" if done else "Add"
            raise AgentGymError(f"{message} {earlier} --allow-differences to go on all the same.")
        logger.warning("%s", message)

    def _difference(self) -> str | None:
        """In what has been played since the last call."""
        live, stored, start = self.episode, self._stored, self._compared
        self._compared = len(live.messages)
        was, now = (_comparable(e.messages[start : self._compared]) for e in (stored, live))
        for old, new in zip(was, now, strict=False):
            if old != new:
                return _describe(old, new)
        if done := len(live.turns):
            is_last, earned = done == len(stored.turns), live.turns[-1].rewards
            if found := reward_difference(done, stored.turns[done - 1], earned, is_last):
                return found
        if (turn := self._following()) and self._spec.context.appends_only:
            if turn.message != len(live.messages):
                return f"it has {len(live.messages)} messages, and the record has {turn.message}"
            offered = [turn.choices, tuple(self._observation.choices or ())]
            if len(set(identity({"choices": offered})["choices"])) > 1:
                return "it offers other choices"
        return None


class _StoredReplies(EarlierAttempt):
    """Unlike a retry's, they are played whatever is shown."""

    def __init__(self, stored: Episode, count: int, trust: bool) -> None:
        turns = stored.turns[:count]
        # Before the first attempt, and in no group.
        unplayed = {"attempts": 0, "reason": "", "first_failure": "", "raised": 0, "parent": None}
        super().__init__(
            stored.model_copy(update={"turns": turns, "failed_turn": None, **unplayed})
        )
        self._actions = [turn.action for turn in turns]
        if hidden := next((n for n, text in enumerate(self._actions, 1) if MARKER.search(text)), 0):
            if not trust:
                raise AgentGymError(
                    f"A secret was taken out of the action of turn {hidden}. Start at --turn "
                    f"{hidden} or before, or add --trust to read it from your environment."
                )
            self._actions = restore({"action": self._actions})["action"]

    def kept(self, number: int, prompt: Prompt) -> tuple[Reply, str] | None:
        if number >= len(self.turns):
            return None
        reply, action = self.replies[number], self._actions[number]
        text = reply.text.replace(self.turns[number].action, action, 1)
        # Its ids were sampled by another model, and perhaps under another prompt.
        return dataclasses.replace(reply, text=text, tokens=None), action


def _report_beside(file: Path) -> Report | None:
    folder = ResultFolder(file.absolute().parent.parent)
    return folder.report() if folder.report_file.is_file() else None


def _context(stored: Episode, given: str | None) -> ContextSettings:
    """Code is loaded only from where the user says, as a record has just its file's name."""
    section = {key: value for key, value in stored.context.items() if key != "sha256"}
    name = str(section.get("name", "full"))
    if given is None and name not in BUILT_IN:
        raise AgentGymError(
            f"It was played with the context {name!r:.200}. Say where that is, with --context "
            "file.py:Class."
        )
    if given is not None and changes_strategy(section, {"name": given}):
        raise AgentGymError(f"It was played with the context {name!r:.200}, and not {given}.")
    context = read_context({**section, "name": given or name})
    if context.changed().get("sha256") != stored.context.get("sha256"):
        logger.warning("The code of the context %s has changed since it was played.", given)
    return context


def _comparable(messages: list[Message]) -> list[Message]:
    return identity({"messages": messages})["messages"]


def _describe(old: Message, new: Message) -> str:
    if old.content == new.content:
        return f"it shows other {', '.join(k for k, value in old if value != getattr(new, k))}"
    pairs = zip(f"{old.content}\0", f"{new.content}\1", strict=False)
    start = max(0, next((at for at, (a, b) in enumerate(pairs) if a != b), 0) - 40)
    was, now = (each.content[start : start + 160] for each in (old, new))
    return f"it shows {now!r}, where the record has {was!r}"
