"""A `transformers` model as a policy: one batch across episodes, which join and leave at will."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from agentgym.episode import Message, Tokens
from agentgym.policy import ContextFullError, Reply, Request
from agentgym_train.model.forward import Forward
from agentgym_train.model.state_cache import Cursor
from agentgym_train.text.choices import ChoiceTrie
from agentgym_train.text.renderer import Renderer, Transcript
from agentgym_train.tree import shared_length

PROMPTS_AT_ONCE = 256
# Always the same thread: each one that computes gets OpenMP workers of its own, and they compete.
_COMPUTE = ThreadPoolExecutor(1, "agentgym-sampler")


@dataclass(frozen=True)
class EntropyProbe:
    """A reply's entropy is summed over its first `tokens`, and over the `top` candidates."""

    tokens: int
    top: int | None = None


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    seed: int
    choices: Sequence[str] | None = None
    stop: Sequence[str] = ()
    max_tokens: int | None = None
    summary: bool = False


@dataclass(eq=False)
class _Job:
    cursor: Cursor
    generator: random.Random
    stop: Sequence[str]
    limit: int
    trie: ChoiceTrie | None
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


class Sampler:
    def __init__(self, forward: Forward, renderer: Renderer, temperature: float | None = None):
        self.forward, self.renderer = forward, renderer
        self.settings = renderer.settings
        self.temperature = self.settings.temperature if temperature is None else temperature
        self.probe: EntropyProbe | None = None
        self._waiting: dict[_Job, asyncio.Future[None]] = {}
        self._engine: asyncio.Task[None] | None = None

    @property
    def max_context(self) -> int:
        return self.renderer.max_context

    def count_tokens(self, messages: Sequence[Message], state: object) -> int:
        return len(self.renderer.prompt(messages, _transcript(state)).ids)

    async def act(self, request: Request) -> Reply:
        previous = _transcript(request.state)
        prompt = self.renderer.prompt(request.messages, previous)
        ids, version = prompt.ids, self.forward.model.version
        bounds = request.choices, request.stop, request.max_tokens, request.summary
        job = self._job(Prompt(ids, request.seed, *bounds))
        if not job.done:
            finished = self._waiting[job] = asyncio.get_running_loop().create_future()
            if self._engine is None or self._engine.done():
                self._engine = asyncio.create_task(self._run_engine())
            await finished

        text = job.trie.choice if job.trie else None
        text = self.renderer.reply_text(job.sampled) if text is None else text
        tokens = self._tokens(job, ids, reused=shared_length(previous.ids, ids))
        transcript = self.renderer.with_reply(prompt, text, job.sampled)
        entropy = job.entropy if self.probe else None
        return Reply(
            text, tokens, version, job.stop, transcript, entropy, len(ids), len(job.sampled)
        )

    def complete(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        """A reply to each prompt, with no environment and no event loop."""
        jobs = [self._job(prompt) for prompt in prompts]
        for start in range(0, len(jobs), PROMPTS_AT_ONCE):
            running = jobs[start : start + PROMPTS_AT_ONCE]
            while running := [job for job in running if not job.done]:
                self._sample_one_token(running)
        return [self._tokens(job, prompt.ids) for job, prompt in zip(jobs, prompts, strict=True)]

    def _job(self, prompt: Prompt) -> _Job:
        trie = self.renderer.choice_trie(prompt.choices)
        room = min(self.max_context - len(prompt.ids), prompt.max_tokens or self.max_context)
        if room < (trie.depth if trie else 1):
            raise ContextFullError(f"the context of {len(prompt.ids) + room} tokens is full")
        job = _Job(
            cursor=Cursor(list(prompt.ids)),
            generator=random.Random(prompt.seed),
            stop=prompt.stop if prompt.summary else (*prompt.stop, *self.settings.stop),
            limit=room if prompt.summary else min(room, self.settings.max_new_tokens),
            trie=trie,
        )
        job.take_forced_tokens()
        return job

    def _tokens(self, job: _Job, prompt: list[int], reused: int = 0) -> Tokens:
        return Tokens(
            tokenizer=self.renderer.codec.fingerprint,
            reused=reused,
            context=prompt[reused:],
            sampled=job.sampled,
            logprobs=job.logprobs,
            allowed=job.allowed if job.trie else None,
            temperature=self.temperature,
        )

    async def _run_engine(self) -> None:
        loop = asyncio.get_running_loop()
        while waiting := {job: end for job, end in self._waiting.items() if not end.done()}:
            self._waiting = dict(waiting)
            try:
                # In a thread, so that environments go on while the model computes.
                await loop.run_in_executor(_COMPUTE, self._sample_one_token, list(waiting))
            except Exception as error:
                for finished in waiting.values():
                    if not finished.done():
                        finished.set_exception(error)
            for job, finished in waiting.items():
                if job.done and not finished.done():
                    finished.set_result(None)
            if any(job.done for job in waiting):
                await asyncio.sleep(0)  # Lets a quick environment's next turn join this batch.
        self._waiting = {}

    @torch.no_grad()
    def _sample_one_token(self, jobs: Sequence[_Job]) -> None:
        hidden = self.forward.last_hidden([job.cursor for job in jobs])
        by_kind = defaultdict(list)
        for row, job in enumerate(jobs):
            by_kind[job.trie is not None].append(row)
        for rows in by_kind.values():
            self._draw([jobs[row] for row in rows], hidden[rows])

    def _draw(self, jobs: Sequence[_Job], hidden: torch.Tensor) -> None:
        allowed = [list(job.trie.children) for job in jobs if job.trie] or None
        logprobs = self.forward.model.log_distribution(hidden, self.temperature or 1.0, allowed)
        if probe := self.probe:
            for job, entropy in zip(jobs, _entropy(logprobs, probe.top).tolist(), strict=True):
                job.entropy += entropy if len(job.sampled) < probe.tokens else 0.0
        if self.temperature == 0:
            columns = logprobs.argmax(-1, keepdim=True)
            drawn = [0.0] * len(jobs)
        else:
            # Inverting the distribution takes one number a token, from the episode's own generator.
            cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
            if not cumulative[:, -1].isfinite().all():
                raise FloatingPointError("the model's output is not finite")
            uniform = cumulative.new_tensor([[job.generator.random()] for job in jobs])
            columns = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
            drawn = logprobs.gather(1, columns)[:, 0].tolist()
        for row, (job, column) in enumerate(zip(jobs, columns[:, 0].tolist(), strict=True)):
            job.append(allowed[row][column] if allowed else column, drawn[row])
            if allowed:
                job.take_forced_tokens()
            else:
                job.done = self._ends_turn(job)

    def _ends_turn(self, job: _Job) -> bool:
        if job.sampled[-1] in self.renderer.end_ids or len(job.sampled) >= job.limit:
            return True
        if not job.stop:
            return False
        # A token holds at least one byte, so a stop string lies within that many tokens.
        longest = max(len(string.encode()) for string in job.stop)
        tail = self.renderer.codec.decode(job.sampled[-longest:])
        return any(string in tail for string in job.stop)


def _transcript(state: object) -> Transcript:
    return state if isinstance(state, Transcript) else Transcript()


def _entropy(logprobs: torch.Tensor, top: int | None) -> torch.Tensor:
    """The top candidates are not renormalised. Shape: [n, candidates] -> [n]."""
    if top and top < logprobs.shape[1]:
        logprobs = logprobs.topk(top).values
    return -(logprobs.exp() * logprobs).sum(-1)
