"""vLLM servers as a policy. Token ids go in and come out, so nothing is encoded twice."""

import asyncio
import copy
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from agentgym.env.actions import open_thought
from agentgym.errors import AgentGymError
from agentgym.rollout.pool import gather
from agentgym.util.image_files import image_url
from agentgym_train.config.settings import Config
from agentgym_train.data.image_processor import ImageProcessor
from agentgym_train.data.pictures import pictures_in
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.loading import load_renderer
from agentgym_train.sampling.base import Generation, TokenPolicy, Weights
from agentgym_train.sampling.vllm.client import Server, ServerDownError

TOP_LOGPROBS = 20  # vLLM's default for --max-logprobs.
MAX_STOP_STRINGS = 4  # It refuses more.
MAX_ALLOWED_TOKENS = 1024  # More would bring its engine down.
REMEMBERED_DISTRIBUTIONS = 4096
# What is left out would be filled from the model's own generation config.
UNFILTERED = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
ROUTE = "/inference/v1/generate"


class Drawn(NamedTuple):
    token: int
    logprob: float
    top: dict[int, float]


@dataclass
class _Served:
    weights: Weights
    distributions: dict[object, asyncio.Task[list[Drawn]]] = field(default_factory=dict)


class VllmSampler(TokenPolicy):
    def __init__(self, servers: Sequence[Server], renderer: Renderer) -> None:
        super().__init__(renderer)
        self.servers, self._served = list(servers), _Served(Weights(-1))

    @property
    def version(self) -> int:
        return self._served.weights.version

    async def load(self, weights: Weights) -> None:
        self._served.weights, self._served.distributions = weights, {}

    def for_group(self, number: int) -> Self:
        """A group stays on one server, whose prefix cache then holds its prompt."""
        twin, home = copy.copy(self), number % len(self.servers)
        twin.servers = self.servers[home:] + self.servers[:home]
        return twin

    async def close(self) -> None:
        for server in self.servers:
            await server.close()

    async def _finish(self, generation: Generation) -> None:
        while not generation.done:
            probed = max(0, self.probe.tokens - len(generation.sampled)) if self.probe else 0
            for drawn in await (
                self._choose(generation, probed)
                if generation.trie
                else self._write(generation, probed)
            ):
                if self.probe and probed:
                    top = sorted(drawn.top.values(), reverse=True)[: self.probe.top]
                    generation.entropy -= sum(math.exp(logprob) * logprob for logprob in top)
                self._add(generation, drawn.token, drawn.logprob if self.temperature else 0.0)
                if generation.done:  # The turn ends by the local rule, wherever the server stopped.
                    break

    async def _write(self, generation: Generation, probed: int) -> list[Drawn]:
        """Top log-probs are costly, so the tokens that need them are a request of their own."""
        return await self.complete(
            generation.cursor.tokens,
            max_tokens=min(generation.limit - len(generation.sampled), probed or generation.limit),
            logprobs=TOP_LOGPROBS if probed else 0,
            stop=self._stop_strings(generation),
            stop_token_ids=self.renderer.end_ids,
        )

    def _stop_strings(self, generation: Generation) -> list[str]:
        """They only save tokens. A server that stops where the turn goes on is asked again."""
        thought = open_thought(self._text(generation), generation.stop) if generation.stop else None
        return (
            [thought.tag] if thought and thought.body else list(generation.stop[:MAX_STOP_STRINGS])
        )

    async def _choose(self, generation: Generation, probed: int) -> list[Drawn]:
        assert generation.trie
        prompt, allowed = generation.cursor.tokens, list(generation.trie.children)
        if len(allowed) <= TOP_LOGPROBS:
            top = await self._distribution(prompt, allowed)
            token = self._pick(top, generation.generator)
            return [Drawn(token, top[token], top)]

        count = math.ceil(len(allowed) / MAX_ALLOWED_TOKENS)
        if count > TOP_LOGPROBS:
            raise AgentGymError(
                f"The choices go on with {len(allowed)} different tokens, and sampling on vLLM "
                f"takes {TOP_LOGPROBS * MAX_ALLOWED_TOKENS}. Set sampling.choices=false."
            )
        fields = {"max_tokens": 1, "logprobs": TOP_LOGPROBS if probed else 0}
        parts = await gather(
            self.complete(prompt, allowed_token_ids=allowed[part::count], **fields)
            for part in range(count)
        )
        return parts[0] if count == 1 else [await self._merge(generation, [p[0] for p in parts])]

    async def _merge(self, generation: Generation, parts: list[Drawn]) -> Drawn:
        """One draw from all the allowed tokens, out of one draw from each part of them.

        A part's probability is its token's among all, over its token's within the part.
        """
        among = await self._distribution(generation.cursor.tokens, [each.token for each in parts])
        if not self.temperature:
            return Drawn(self._pick(among, generation.generator), 0.0, among)
        shares = {each.token: among[each.token] - each.logprob for each in parts}
        total = math.log(sum(map(math.exp, shares.values())))
        top = {
            token: logprob + shares[each.token] - total
            for each in parts
            for token, logprob in each.top.items()
        }
        token = self._pick(shares, generation.generator)
        return Drawn(token, among[token] - total, top)

    async def _distribution(self, prompt: list[int], allowed: list[int]) -> dict[int, float]:
        """Among few tokens, one request gives all their log-probs, to every episode there."""
        known, temperature = self._served.distributions, self.temperature or 1.0
        key = temperature, tuple(prompt), tuple(allowed)
        task = known.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            fields = {"max_tokens": 1, "temperature": temperature, "logprobs": len(allowed)}
            asked = self.complete(list(prompt), allowed_token_ids=allowed, **fields)
            task = known[key] = asyncio.create_task(asked)
            if len(known) > REMEMBERED_DISTRIBUTIONS:
                del known[next(iter(known))]
        top = (await asyncio.shield(task))[0].top
        return {token: top[token] for token in allowed if token in top}

    def _pick(self, logprobs: dict[int, float], generator: random.Random) -> int:
        if not self.temperature:
            return max(logprobs, key=logprobs.__getitem__)
        return generator.choices(list(logprobs), list(map(math.exp, logprobs.values())))[0]

    async def complete(self, prompt: list[int], **fields: Any) -> list[Drawn]:
        """No seed is sent. One slows a GPU's sampling, and can crash a CPU's server."""
        weights, images = self._served.weights, self.renderer.images
        sampling = {"temperature": self.temperature, **UNFILTERED, "skip_special_tokens": False}
        sampling |= fields
        common = {
            "model": weights.served_as,
            "return_token_ids": True,
            "cache_salt": f"version-{weights.version}",
        }
        for server in self.servers:
            try:
                if images and min(prompt) < 0:
                    body = {**common, **image_fields(prompt, images), "sampling_params": sampling}
                    answer = await server.post(ROUTE, body)
                    drawn = _read(answer, server, _generated)
                    check_expansion(answer, prompt, images)
                    return drawn
                body = {**common, **sampling, "prompt": prompt, "return_tokens_as_token_ids": True}
                return _read(await server.post("/v1/completions", body), server, _completed)
            except ServerDownError:
                if server is self.servers[-1]:
                    raise
        raise AssertionError("There is no server.")


def connect(config: Config) -> VllmSampler:
    assert config.vllm
    servers = [Server(url, config.vllm) for url in config.vllm.urls]
    return VllmSampler(servers, load_renderer(config.model, config.sampling))


def _completed(choice: Any) -> list[Drawn]:
    ids, logprobs = choice["token_ids"], choice["logprobs"]
    rows = zip(ids, logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
    return [
        Drawn(token, logprob, {int(k.partition(":")[2]): v for k, v in (top or {}).items()})
        for token, logprob, top in rows
    ]


def _generated(choice: Any) -> list[Drawn]:
    return [
        Drawn(t["token_id"], t["logprob"], {c["token_id"]: c["logprob"] for c in t["top_logprobs"]})
        for t in choice["logprobs"]["content"]
    ]


def _read(answer: Any, server: Server, layout: Callable[[Any], list[Drawn]]) -> list[Drawn]:
    try:
        drawn = layout(answer["choices"][0])
    except (LookupError, TypeError, ValueError):
        drawn = []
    if not drawn:
        raise ServerDownError(f"{server.url} sent no token ids with log-probs")
    return drawn


def image_fields(prompt: Sequence[int], processor: ImageProcessor) -> dict[str, Any]:
    """The images, and the ids with a placeholder for each, which the server expands."""
    plain, ids, parts, done = _plain(prompt, processor), list[int](), [], 0
    for position, picture in pictures_in(prompt):
        layout = processor.layout(picture)
        start = position - layout.index(processor.token)
        ids += plain[done:start] + processor.placeholder
        done = start + len(layout)
        parts.append({"type": "image_url", "url": image_url(picture.data)})
    return {"token_ids": ids + plain[done:], "content_parts": parts}


def check_expansion(answer: Any, prompt: Sequence[int], processor: ImageProcessor) -> None:
    theirs = answer.get("prompt_token_ids") or []
    if theirs != _plain(prompt, processor):
        raise AgentGymError(
            f"vLLM made other tokens of a prompt with images than the learner ({len(theirs)} "
            f"against {len(prompt)}). Give it sampling.image_options as --mm-processor-kwargs."
        )


def _plain(prompt: Sequence[int], processor: ImageProcessor) -> list[int]:
    """As in the learner, an image token that the policy sampled is read as token 0."""
    image = processor.token
    return [image if token < 0 else 0 if token == image else token for token in prompt]
