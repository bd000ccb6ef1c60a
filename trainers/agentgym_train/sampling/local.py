"""A `transformers` model as a policy: one batch across episodes, which join and leave at will."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import safetensors.torch
import torch

from agentgym.episodes.episode import Tokens
from agentgym_train.config.settings import Config
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.forward import Forward, choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_pretrained
from agentgym_train.sampling.base import Generation, GenerationRequest, TokenPolicy, Weights

PROMPTS_AT_ONCE = 256
STRETCH = 128
MANY_LOGITS = 4096  # From here on, it pays to find the episodes that are at one node.
# Always the same thread: each one that computes gets OpenMP workers of its own, and they compete.
_COMPUTE = ThreadPoolExecutor(1, "agentgym-sampler")


class Sampler(TokenPolicy):
    def __init__(self, forward: Forward, renderer: Renderer, temperature: float | None = None):
        super().__init__(renderer, temperature)
        self.forward = forward
        self._waiting: dict[Generation, asyncio.Future[None]] = {}
        self._engine: asyncio.Task[None] | None = None

    @property
    def version(self) -> int:
        return self.forward.model.version

    def at(self, temperature: float | None) -> Self:
        return type(self)(self.forward, self.renderer, temperature)

    async def load(self, weights: Weights) -> None:
        def between_two_tokens() -> None:
            self.forward.model.assign(safetensors.torch.load(weights.tensors))
            self.forward.model.version = weights.version
            self.forward.forget_policy_states()

        await asyncio.wrap_future(_COMPUTE.submit(between_two_tokens))

    async def _finish(self, generation: Generation) -> None:
        finished = self._waiting[generation] = asyncio.get_running_loop().create_future()
        if self._engine is None or self._engine.done():
            self._engine = asyncio.create_task(self._run_engine())
        await finished

    def complete(self, prompts: Sequence[GenerationRequest]) -> list[Tokens]:
        """A reply to each prompt, with no environment and no event loop."""
        batch = [self._begin(prompt) for prompt in prompts]
        for start in range(0, len(batch), PROMPTS_AT_ONCE):
            running = batch[start : start + PROMPTS_AT_ONCE]
            while running := [generation for generation in running if not generation.done]:
                self._sample_one_token(running)
        return [
            self._tokens(generation, prompt.ids)
            for generation, prompt in zip(batch, prompts, strict=True)
        ]

    async def _run_engine(self) -> None:
        loop = asyncio.get_running_loop()
        while waiting := {
            generation: end for generation, end in self._waiting.items() if not end.done()
        }:
            self._waiting = dict(waiting)
            try:
                # In a thread, so that environments go on while the model computes.
                await loop.run_in_executor(_COMPUTE, self._sample_one_token, list(waiting))
            except Exception as error:
                for finished in waiting.values():
                    if not finished.done():
                        finished.set_exception(error)
            for generation, finished in waiting.items():
                if generation.done and not finished.done():
                    finished.set_result(None)
            if any(generation.done for generation in waiting):
                await asyncio.sleep(0)  # Lets a quick environment's next turn join this batch.
        self._waiting = {}

    @torch.no_grad()
    def _sample_one_token(self, batch: Sequence[Generation]) -> None:
        batch = [batch[i] for i in self.forward.admit([each.cursor for each in batch])]
        hidden = self.forward.last_hidden([generation.cursor for generation in batch])
        by_kind = defaultdict(list)
        for row, generation in enumerate(batch):
            by_kind[generation.trie is not None].append(row)
        for rows in by_kind.values():
            self._draw([batch[row] for row in rows], hidden[rows])

    def _draw(self, batch: Sequence[Generation], hidden: torch.Tensor) -> None:
        allowed = [list(each.trie.children) for each in batch if each.trie] or None
        rows = list(range(len(batch)))
        if not allowed and self.renderer.vocabulary >= MANY_LOGITS:
            distinct: dict[object, int] = {}
            places = (each.cursor.last if each.cursor.tree else each for each in batch)
            rows = [distinct.setdefault(place, len(distinct)) for place in places]
            hidden = hidden[list(map(rows.index, range(len(distinct))))]
        logits = self.forward.model.scaled_logits(hidden, self.temperature or 1.0, allowed, True)
        if probe := self.probe:
            entropies = _entropy(logits.log_softmax(-1), probe.top)[rows].tolist()
            for each, entropy in zip(batch, entropies, strict=True):
                each.entropy += entropy if len(each.sampled) < probe.tokens else 0.0
        if self.temperature == 0:
            columns, drawn = logits.max(-1).indices[rows], [0.0] * len(batch)
        else:
            p = logits.softmax(-1)
            columns = _invert(p, rows, [each.generator.random() for each in batch])
            drawn = p[rows, columns].log().tolist()
        for index, (each, column) in enumerate(zip(batch, columns.tolist(), strict=True)):
            self._add(each, allowed[index][column] if allowed else column, drawn[index])


def load_sampler(config: Config) -> Sampler:
    """A second copy of the model, beside the learner's."""
    settings = config.model.model_copy(update={"offload": False, "checkpointing": False})
    network, tokenizer = load_pretrained(settings)
    renderer = Renderer(tokenizer, config.sampling, network)
    model = LanguageModel(network, settings, images=renderer.images)
    return Sampler(choose_forward(model).fresh(), renderer)  # It keeps nothing for an update.


def _invert(p: torch.Tensor, rows: list[int], uniform: list[float]) -> torch.Tensor:
    """A draw takes one number, from the episode's own generator. Several may read one row.

    It finds its stretch of the vocabulary first, as a running sum over all of it is slow.
    """
    size = min(p.shape[1], STRETCH)
    if extra := -p.shape[1] % size:
        p = torch.nn.functional.pad(p, (0, extra))
    stretches = p.view(len(p), -1, size)
    sums = stretches.sum(-1)[rows].double()
    if not sums.isfinite().all():
        raise FloatingPointError("the model's output is not finite")
    stretch, rest = _find(sums, sums.new_tensor(uniform))
    return stretch * size + _find(stretches[rows, stretch].double(), rest)[0]


def _find(weights: torch.Tensor, shares: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry of each row in which that share of its total falls, and how far into it."""
    ends = weights.cumsum(-1)
    points = shares.clamp(0, 1 - 1e-15)[:, None] * ends[:, -1:]
    found = torch.searchsorted(ends, points, right=True)
    return found[:, 0], 1 - ((ends.gather(1, found) - points) / weights.gather(1, found))[:, 0]


def _entropy(logprobs: torch.Tensor, top: int | None) -> torch.Tensor:
    """The top candidates are not renormalised. Shape: [n, candidates] -> [n]."""
    if top and top < logprobs.shape[1]:
        logprobs = logprobs.topk(top).values
    return -(logprobs.exp() * logprobs).sum(-1)
