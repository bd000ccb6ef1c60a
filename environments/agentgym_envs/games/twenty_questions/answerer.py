"""A language model that knows the secret. Only its yes or no ever reaches the player."""

import asyncio
import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from agentgym import AgentGymError, Policy, Reply, Request
from agentgym.episode import Message
from agentgym.errors import describe
from agentgym.policy_loading import load_policy
from agentgym.threads import call
from agentgym_envs.games.twenty_questions.parser import words
from agentgym_envs.games.twenty_questions.things import Thing

MAX_ANSWERS = 100_000
MAX_POLICIES = 8
# These override what a run was trained with.
_SAMPLING: dict[str, object] = {"temperature": 0, "choices": True, "system": None, "stop": []}
_LOCK = threading.Lock()
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class AnswererError(Exception):
    """Not an `AgentGymError`, which would stop the run: the episode is retried, then left out."""


class Answerer:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._answers: OrderedDict[tuple[str, tuple[str, ...]], bool] = OrderedDict()

    async def load(self) -> None:
        if isinstance(self.policy, _LocalModel):
            await self.policy.load()

    async def answer(self, secret: Thing, question: str) -> bool:
        subject = f"{secret.phrase} ({secret.category})" if secret.category else secret.phrase
        key = subject, words(question)
        if (answer := self._answers.get(key)) is None:
            text = f"I am thinking of {subject}. {question} Answer Yes or No."
            request = Request([Message(role="user", content=text)], seed=0, choices=("Yes", "No"))
            try:
                reply = (await self.policy.act(request)).text
            except Exception as error:
                raise AnswererError(f"the answerer failed with {describe(error)}") from error
            if (said := words(reply)[:1]) not in (("yes",), ("no",)):
                # Its text stays out of the message, as it may name the secret.
                raise AnswererError("the answerer said neither Yes nor No")
            answer = said == ("yes",)
        return _remember(self._answers, key, answer, MAX_ANSWERS)


class _LocalModel:
    """On an event loop of its own: a sampler batches on one, and episodes may be on several."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loading = threading.Lock()
        self._loaded: tuple[Policy, asyncio.AbstractEventLoop] | None = None

    async def load(self) -> tuple[Policy, asyncio.AbstractEventLoop]:
        return self._loaded or await call(self._load)

    async def act(self, request: Request) -> Reply:
        policy, loop = await self.load()
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(policy.act(request), loop)
        )

    def _load(self) -> tuple[Policy, asyncio.AbstractEventLoop]:
        with self._loading:
            if self._loaded is None:
                policy, loop = load_policy(self._name, _SAMPLING), asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, daemon=True, name="answerer").start()
                self._loaded = policy, loop
            return self._loaded


_by_policy: OrderedDict[int, Answerer] = OrderedDict()


def shared_answerer(model: str | os.PathLike[str] | Policy) -> Answerer:
    """The same one for each episode of a process. Nothing is loaded yet."""
    if model in ("", "random", "expert"):
        raise AgentGymError(f"The option answerer must be 'table' or a model, not {model!r}.")
    if isinstance(model, str | os.PathLike):
        with _LOCK:
            return _local_model(os.fspath(model), os.getpid())
    try:
        policy = load_policy(model, {})
    except AgentGymError as error:
        message = f"The option answerer must be 'table', a model or a policy. {error}"
        raise AgentGymError(message) from error
    # By id, as a policy need not be hashable. The entry keeps it alive, so the id is not reused.
    return _remember(_by_policy, id(policy), Answerer(policy), MAX_POLICIES)


@functools.cache
def _local_model(name: str, pid: int) -> Answerer:
    """One a process, as a forked worker inherits no thread."""
    return Answerer(_LocalModel(name))


def _remember(cache: OrderedDict[K, V], key: K, value: V, limit: int) -> V:
    """The first value stands, so episodes that ask at the same time hear the same."""
    with _LOCK:
        value = cache.setdefault(key, value)
        cache.move_to_end(key)
        if len(cache) > limit:
            cache.popitem(last=False)
        return value
