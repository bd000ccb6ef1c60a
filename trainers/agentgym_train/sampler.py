"""A `transformers` model as a policy: one batch across episodes, which join and leave at will."""

import asyncio
import functools
import random
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from agentgym.episode import Tokens
from agentgym.policy import ContextFullError, Reply, Request
from agentgym_train.model.forward import Forward
from agentgym_train.model.state_cache import Cursor
from agentgym_train.text.renderer import Renderer, Transcript
from agentgym_train.tree import shared_length

# Always the same thread: each one that computes gets OpenMP workers of its own, and they compete.
_COMPUTE = ThreadPoolExecutor(1, "agentgym-sampler")


@dataclass
class ChoiceTrie:
    """The choices' tokens. Each choice is closed by the end token, so none is another's prefix."""

    children: dict[int, "ChoiceTrie"] = field(default_factory=dict)
    choice: str | None = None
    depth: int = 0
    """The most tokens that can still follow."""


@dataclass(eq=False)
class _Job:
    cursor: Cursor
    generator: random.Random
    stop: Sequence[str]
    limit: int
    trie: ChoiceTrie | None
    finished: asyncio.Future[None]
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[list[int]] = field(default_factory=list)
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
        self._jobs: list[_Job] = []
        self._engine: asyncio.Task[None] | None = None
        self._trie = functools.lru_cache(maxsize=256)(self._build_trie)

    async def act(self, request: Request) -> Reply:
        previous = request.state if isinstance(request.state, Transcript) else Transcript()
        prompt = self.renderer.prompt(request.messages, previous)
        ids = prompt.ids
        restricted = self.settings.choices and request.choices
        trie = self._trie(tuple(request.choices or ())) if restricted else None
        room = self.renderer.max_context - len(ids)
        if room < (trie.depth if trie else 1):
            raise ContextFullError(f"the context of {self.renderer.max_context} tokens is full")

        version = self.forward.model.version
        job = _Job(
            cursor=Cursor(list(ids)),
            generator=random.Random(request.seed),
            stop=(*request.stop, *self.settings.stop),
            limit=min(room, self.settings.max_new_tokens),
            trie=trie,
            finished=asyncio.get_running_loop().create_future(),
        )
        job.take_forced_tokens()
        if not job.done:
            self._jobs.append(job)
            if self._engine is None or self._engine.done():
                self._engine = asyncio.create_task(self._run_engine())
            await job.finished

        text = job.trie.choice if job.trie else None
        text = self.renderer.reply_text(job.sampled) if text is None else text
        reused = shared_length(previous.ids, ids)
        tokens = Tokens(
            tokenizer=self.renderer.codec.fingerprint,
            reused=reused,
            context=ids[reused:],
            sampled=job.sampled,
            logprobs=job.logprobs,
            allowed=job.allowed if trie else None,
            temperature=self.temperature,
        )
        transcript = self.renderer.with_reply(prompt, text, job.sampled)
        return Reply(text, tokens, version, self.settings.stop, transcript)

    async def _run_engine(self) -> None:
        loop = asyncio.get_running_loop()
        while jobs := [job for job in self._jobs if not job.finished.done()]:
            self._jobs = list(jobs)
            try:
                # In a thread, so that environments go on while the model computes.
                await loop.run_in_executor(_COMPUTE, self._sample_one_token, jobs)
            except Exception as error:
                for job in jobs:
                    if not job.finished.done():
                        job.finished.set_exception(error)
            for job in jobs:
                if job.done and not job.finished.done():
                    job.finished.set_result(None)
            if any(job.done for job in jobs):
                await asyncio.sleep(0)  # Lets a quick environment's next turn join this batch.
        self._jobs = []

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

    def _build_trie(self, choices: tuple[str, ...]) -> ChoiceTrie:
        root = ChoiceTrie()
        for choice in choices:
            node, ids = root, self.renderer.reply_ids(choice)
            for index, token in enumerate(ids):
                node.depth = max(node.depth, len(ids) - index)
                node = node.children.setdefault(token, ChoiceTrie())
            node.choice = choice
        return root
