"""What the episode runner asks of whoever chooses the actions."""

import random
import string
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from agentgym.env.tools import Tool
from agentgym.episodes.episode import Message, Shortfall, Tokens


@dataclass(frozen=True)
class Reply:
    """What a policy says in one turn. Only `text` is needed."""

    text: str
    _: KW_ONLY
    tokens: Tokens | None = None
    policy_version: int = 0
    stop: Sequence[str] = ()
    """Stop strings that the policy used besides the environment's."""
    state: object = None
    """The policy's own, handed back with the same player's next request. Never changed in place."""
    entropy: float | None = None
    """How unsure the policy was of this reply, where a trainer has asked for that."""
    prompt_tokens: int = 0
    """As an API reports them. A bounded context is measured by these."""
    reply_tokens: int = 0
    cached_tokens: int = 0
    """Part of `prompt_tokens`."""
    reasoning_tokens: int = 0
    """Part of `reply_tokens`."""
    shortfall: Shortfall | None = None


@dataclass(frozen=True)
class Request:
    """What a policy is shown in one turn."""

    messages: Sequence[Message]
    seed: int
    """All of this turn's randomness comes from here."""
    choices: Sequence[str] | None = None
    _: KW_ONLY
    stop: Sequence[str] = ()
    state: object = None
    ask_expert: Callable[[], Awaitable[str]] | None = None
    max_tokens: int | None = None
    """The room that a bounded context leaves for the reply."""
    summary: bool = False
    """A summary is wanted. It may fill `max_tokens`, whatever the policy's limit on an action."""
    tools: Sequence[Tool] = ()
    """What the prompt describes, for a policy that has its own way to be told of tools."""
    from_agent: bool = False
    """An outside agent wrote the prompt, which may continue any earlier turn, or none."""


class Policy(Protocol):
    """Whoever chooses the actions.

    One with a tokenizer may also have `count_tokens(messages, state)`, for exact contexts.
    """

    async def act(self, request: Request) -> Reply: ...


class ApiError(Exception):
    """The service's fault, so the episode is an error and not a failure."""


class ContextFullError(Exception):
    """Raised by a policy when the conversation no longer fits. The episode is truncated."""


class RandomPolicy:
    """A uniform draw from the choices, or a random word where there are none."""

    async def act(self, request: Request) -> Reply:
        generator = random.Random(request.seed)
        if request.choices:
            return Reply(generator.choice(request.choices))
        return Reply("".join(generator.choices(string.ascii_lowercase, k=8)))


class ExpertPolicy:
    """The environment's scripted expert."""

    async def act(self, request: Request) -> Reply:
        assert request.ask_expert is not None
        return Reply(await request.ask_expert())
