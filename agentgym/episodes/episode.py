"""The record of an episode: plain data, with no live environment or cache in it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import to_jsonable_python

from agentgym.util.files import json_fallback

FORMAT_VERSION = 1
TurnKind = Literal["action", "summary", "compress", "recall"]
Shortfall = Literal["refusal", "empty_reply", "reply_limit"]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class Message(Record):
    """One entry of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[bytes, ...] = ()
    player: int = 0
    """Whose conversation this message is part of."""
    from_context: bool = False
    """The context strategy wrote it, or cut it from another message."""
    tools: str = ""
    """On the first message of an outside agent's prompt: the functions that it offers, as JSON."""


class Tokens(Record):
    """The exact ids that one turn was sampled under, and those that it sampled.

    The prompt is the first `reused` ids of the same player's previous turn (its prompt, then
    what it sampled), followed by `context`. A negative id is one token of an image.
    """

    tokenizer: str
    reused: int = 0
    context: list[int]
    sampled: list[int]
    logprobs: list[float]
    """Under the distribution that was sampled: after temperature, and within `allowed`."""
    allowed: list[list[int]] | None = None
    """The ids that each sampled token was drawn from. None means the whole vocabulary."""
    temperature: float = 1.0
    entropies: list[float] | None = None
    """At each sampled token, in the update that learned from it."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        lengths = {len(self.sampled), len(self.logprobs), len(self.allowed or self.sampled)}
        if len(lengths) > 1:
            raise ValueError("sampled, logprobs and allowed must have the same length")
        return self


class Turn(Record):
    """One reply of the policy, and what it earned."""

    message: int
    """Index of the reply in the episode's messages."""
    action: str
    """What was played: the reply, cut after its stop string or at its unfinished thought."""
    kind: TurnKind = "action"
    """Only an action goes to the environment. The context takes the others."""
    prompt: tuple[int, ...] | None = None
    """The indices of the messages that were shown. None means all of this player's so far."""
    choices: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    """The room that the context left for the reply."""
    prompt_tokens: int = 0
    reply_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt that an API had cached."""
    reasoning_tokens: int = 0
    """Those of the reply that an API spent on hidden reasoning."""
    shortfall: Shortfall | None = None
    """How an API's reply fell short. It was played all the same."""
    player: int = 0
    segment: int = 0
    """Counts the contexts that this player has had before the current one."""
    policy_version: int = 0
    rewards: dict[int, dict[str, float]] = {}
    """By player, then by named part."""
    invalid: bool = False
    tool_calls: int = 0
    tool_errors: tuple[str, ...] = ()
    """For each call that failed: its tool, and a line of what the agent was told."""
    tokens: Tokens | None = None
    advantage: float | None = None
    """The mean over its trained tokens, in the update that learned from it."""

    def reward(self, player: int = 0) -> float:
        return sum(self.rewards.get(player, {}).values())


class Episode(Record):
    """All that was said in one episode, and how it ended."""

    version: int = FORMAT_VERSION
    env: str
    options: dict[str, Any] = {}
    seed: int
    task: int | None = None
    columns: dict[str, bool | int | float | str | list[str]] = {}
    """What describes the task, such as its category. No export holds them."""
    repeat: int = 0
    """In an evaluation, which try at this seed it is."""
    messages: list[Message] = []
    turns: list[Turn] = []
    status: Literal["terminated", "truncated", "error"]
    reason: str = ""
    """Which limit truncated it, or what failed."""
    success: bool = False
    attempts: int = 1
    first_failure: str = ""
    """If it was retried: what failed in its first attempt."""
    failed_turn: Turn | None = None
    """For an error: the reply whose step failed. A retry plays it again."""
    raised: int = 0
    """How often that step has raised something other than a fault of the infrastructure."""
    info: dict[str, Any] = {}
    """From the last step."""
    context: dict[str, Any] = {}
    """The context strategy's settings that are not at their defaults."""
    group: int | None = None
    """In training: which of its update's groups it was played in."""
    parent: int | None = None
    """For a branch: the place in its group of the episode that it was forked from."""
    inherited_turns: int = 0
    """The first turns, which that episode played."""
    replayed_tool_calls: int = 0
    """Calls that were run again to make the fork."""
    unplayed_tokens: int = 0
    """Of the replies that a fork took back, as their actions had been tried."""

    @model_validator(mode="after")
    def _turns_point_at_replies(self) -> Self:
        replies = {i for i, message in enumerate(self.messages) if message.role == "assistant"}
        turns = [*self.turns, *filter(None, [self.failed_turn])]
        if any(turn.message not in replies for turn in turns):
            raise ValueError("each turn's message must be the index of an assistant message")
        if any(not 0 <= index < turn.message for turn in turns for index in turn.prompt or ()):
            raise ValueError("each turn's prompt must hold the indices of earlier messages")
        return self

    @property
    def scored(self) -> bool:
        """An error is the infrastructure's fault, and belongs in no score or baseline."""
        return self.status != "error"

    @property
    def players(self) -> list[int]:
        return sorted({turn.player for turn in self.turns}) or [0]

    @property
    def executed_tool_calls(self) -> int:
        """What this episode added to the tools' work. Inherited calls ran once, for its parent."""
        own = self.turns[self.inherited_turns :]
        return sum(turn.tool_calls for turn in own) + self.replayed_tool_calls

    def total_reward(self, player: int | None = None) -> float:
        """The sum of a player's rewards. By default, the lowest-numbered player who acted."""
        player = self.players[0] if player is None else player
        return sum(turn.reward(player) for turn in self.turns)

    def shown(self, turn: Turn) -> list[Message]:
        """The messages that a turn replied to."""
        if turn.prompt is None:
            return [each for each in self.messages[: turn.message] if each.player == turn.player]
        return [self.messages[index] for index in turn.prompt]

    def token_paths(self) -> Iterator[tuple[Turn, Tokens, list[int]]]:
        """Each turn that has tokens, with all its ids: the prompt, then what it sampled."""
        paths: dict[int, list[int]] = {}
        for turn in self.turns:
            if tokens := turn.tokens:
                path = paths.get(turn.player, [])[: tokens.reused] + tokens.context + tokens.sampled
                paths[turn.player] = path
                yield turn, tokens, path


def as_json(data: Mapping[str, Any]) -> Any:
    plain = to_jsonable_python(dict(data), bytes_mode="base64", fallback=json_fallback)
    # Lone surrogates cannot be stored.
    return json.loads(json.dumps(plain, ensure_ascii=False).encode(errors="replace"))
