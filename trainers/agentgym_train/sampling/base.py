"""A language model as a policy, apart from what computes its tokens."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from agentgym.env.actions import has_stopped
from agentgym.episodes.episode import Message, Tokens
from agentgym.policies.base import Reply, Request
from agentgym_train.data.choices import ChoiceTrie
from agentgym_train.data.renderer import Renderer, Transcript
from agentgym_train.data.tree import shared_length
from agentgym_train.model.state_cache import Cursor


@dataclass(frozen=True)
class EntropyProbe:
    """A reply's entropy is summed over its first `tokens`, and over the `top` candidates."""

    tokens: int
    top: int | None = None


@dataclass(frozen=True)
class GenerationRequest:
    ids: list[int]
    seed: int
    choices: Sequence[str] | None = None
    stop: Sequence[str] = ()
    max_tokens: int | None = None
    summary: bool = False


@dataclass(frozen=True)
class Weights:
    """One version of the policy, as it travels to whatever samples from it."""

    version: int
    tensors: bytes = b""
    """The trainable weights, as safetensors."""
    served_as: str = ""
    """Or the name that vLLM knows them by."""


@dataclass(eq=False)
class Generation:
    """A reply that is being sampled."""

    cursor: Cursor
    generator: random.Random
    stop: Sequence[str]
    limit: int
    trie: ChoiceTrie | None
    opening: str = ""
    """The marker with which the prompt has opened a thought."""
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[list[int]] = field(default_factory=list)
    entropy: float = 0.0
    done: bool = False

    def append(self, token: int, logprob: float) -> None:
        self.cursor.tokens.append(token)
        self.sampled.append(token)
        self.logprobs.append(logprob)
        if self.trie:
            self.allowed.append(list(self.trie.children))
            self.trie = self.trie.children[token]

    def take_forced_tokens(self) -> None:
        """Where the choices leave one way to go on, the model need not be asked."""
        while self.trie and len(self.trie.children) == 1:
            self.append(next(iter(self.trie.children)), 0.0)
        self.done = self.trie is not None and not self.trie.children


class TokenPolicy(ABC):
    def __init__(self, renderer: Renderer, temperature: float | None = None) -> None:
        self.renderer, self.settings = renderer, renderer.settings
        self.temperature = self.settings.temperature if temperature is None else temperature
        self.probe: EntropyProbe | None = None

    @property
    @abstractmethod
    def version(self) -> int: ...

    @abstractmethod
    async def load(self, weights: Weights) -> None:
        """Replies that are under way may go on under the new weights."""

    @abstractmethod
    async def _finish(self, generation: Generation) -> None: ...

    def for_group(self, number: int) -> Self:
        return self

    def at(self, temperature: float | None) -> Self:
        """The same weights, now and after each `load`. None is the temperature of training."""
        twin = copy.copy(self)
        TokenPolicy.__init__(twin, self.renderer, temperature)
        return twin

    async def close(self) -> None:  # noqa: B027
        pass

    @property
    def max_context(self) -> int:
        return self.renderer.max_context

    def count_tokens(self, messages: Sequence[Message], state: object) -> int:
        return len(self.renderer.prompt(messages, _transcript(state)).ids)

    async def act(self, request: Request) -> Reply:
        previous = _transcript(request.state)
        prompt = self.renderer.prompt(request.messages, previous, branch=request.from_agent)
        ids, version = prompt.ids, self.version
        bounds = request.choices, request.stop, request.max_tokens, request.summary
        generation = self._begin(GenerationRequest(ids, request.seed, *bounds))
        if not generation.done:
            await self._finish(generation)

        text = generation.trie.choice if generation.trie else None
        text = self._text(generation) if text is None else text
        tokens = self._tokens(generation, ids, reused=shared_length(previous.ids, ids))
        dropped = request.stop if request.from_agent else ()
        transcript = self.renderer.with_reply(prompt, text, generation.sampled, dropped)
        entropy = generation.entropy if self.probe else None
        return Reply(
            text,
            tokens=tokens,
            policy_version=version,
            stop=generation.stop,
            state=transcript,
            entropy=entropy,
            prompt_tokens=len(ids),
            reply_tokens=len(generation.sampled),
            shortfall="reply_limit" if request.from_agent and self._was_cut(generation) else None,
        )

    def _was_cut(self, generation: Generation) -> bool:
        has_ended = generation.sampled[-1] in self.renderer.end_ids
        return not (has_ended or has_stopped(self._text(generation), generation.stop))

    def _begin(self, prompt: GenerationRequest) -> Generation:
        room = self.renderer.reply_room(len(prompt.ids), prompt.max_tokens, prompt.choices)
        generation = Generation(
            cursor=Cursor(list(prompt.ids)),
            generator=random.Random(prompt.seed),
            stop=prompt.stop if prompt.summary else (*prompt.stop, *self.settings.stop),
            limit=room if prompt.summary else min(room, self.settings.max_new_tokens),
            trie=self.renderer.choice_trie(prompt.choices),
        )
        if not generation.trie:
            generation.opening = self.renderer.codec.opened_by(prompt.ids)
        generation.take_forced_tokens()
        return generation

    def _text(self, generation: Generation) -> str:
        return generation.opening + self.renderer.reply_text(generation.sampled)

    def _add(self, generation: Generation, token: int, logprob: float) -> None:
        generation.append(token, logprob)
        if generation.trie:
            generation.take_forced_tokens()
        else:
            generation.done = self._ends_turn(generation)

    def _ends_turn(self, generation: Generation) -> bool:
        if (
            generation.sampled[-1] in self.renderer.end_ids
            or len(generation.sampled) >= generation.limit
        ):
            return True
        if not generation.stop:
            return False
        # A token holds at least one byte, so a stop string lies within that many tokens.
        longest = max(len(string.encode()) for string in generation.stop)
        tail = self.renderer.codec.decode(generation.sampled[-longest:])
        return any(string in tail for string in generation.stop) and has_stopped(
            self._text(generation), generation.stop
        )

    def _tokens(self, generation: Generation, prompt: list[int], reused: int = 0) -> Tokens:
        return Tokens(
            tokenizer=self.renderer.fingerprint,
            reused=reused,
            context=prompt[reused:],
            sampled=generation.sampled,
            logprobs=generation.logprobs,
            allowed=generation.allowed if generation.trie else None,
            temperature=self.temperature,
        )


def _transcript(state: object) -> Transcript:
    return state if isinstance(state, Transcript) else Transcript()
