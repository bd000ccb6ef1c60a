"""A teacher on a vLLM server, which is sent the student's ids."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

import torch

from agentgym.errors import AgentGymError
from agentgym.rollout.pool import for_each
from agentgym.util.threads import run_sync
from agentgym_train.algorithms.teachers.local import WAY_OUT
from agentgym_train.config.settings import Config
from agentgym_train.config.vllm import VllmSettings
from agentgym_train.data.batch import Batch, Target
from agentgym_train.data.renderer import Renderer
from agentgym_train.learner.learner import TopLogprobs
from agentgym_train.model.language_model import NEVER
from agentgym_train.model.loading import load_renderer
from agentgym_train.model.ranks import Ranks
from agentgym_train.sampling.base import Weights
from agentgym_train.sampling.vllm.checks import base_model, check_server
from agentgym_train.sampling.vllm.client import Server, ServerDownError
from agentgym_train.sampling.vllm.sampler import MAX_ALLOWED_TOKENS, TOP_LOGPROBS, VllmSampler

REQUESTS_AT_ONCE = 64
Ids = tuple[int, ...]
Known = dict[int, float]
"""Log-probs in one place: of the likeliest tokens, and of those that the student chose."""


class ServedTeacher:
    def __init__(self, url: str, key_variable: str | None) -> None:
        self._url, self._settings = url, VllmSettings(key_variable=key_variable)

    def check(self, config: Config) -> None:
        if config.sampling.temperature != 1:
            raise AgentGymError(
                "vLLM scores given tokens only at a temperature of 1. Set sampling.temperature=1, "
                "or name a model in algorithm.teacher."
            )

        async def ask() -> None:
            async with self._connected() as server:
                renderer = load_renderer(config.model, config.sampling)
                await check_server(server, config, renderer, f" {WAY_OUT}")

        try:
            run_sync(ask())
        except ServerDownError as error:
            raise AgentGymError(f"The teacher cannot be reached: {error}.") from error

    def top_logprobs(self, batch: Batch, k: int, renderer: Renderer, ranks: Ranks) -> TopLogprobs:
        def score(targets: list[Target]) -> list[tuple[float, list[int], list[float]]]:
            known = run_sync(self._ask(batch, targets, k, renderer))
            return [_with_top(*each, k) for each in zip(targets, known, strict=True)]

        # One rank asks for all. With a share of the targets, each would need nearly every leaf.
        (scored,) = ranks.split(lambda part: [*map(score, part)], [[*batch.targets]])
        logp, columns, top = zip(*scored, strict=True)
        return TopLogprobs(torch.tensor(logp), torch.tensor(columns).long(), torch.tensor(top))

    async def _ask(
        self, batch: Batch, targets: list[Target], k: int, renderer: Renderer
    ) -> list[Known]:
        """A request for each leaf of the tree, and for each node at which there were choices."""
        scores: list[Known] = [{} for _ in targets]
        ends = {each.sequence: each for each in targets if not each.allowed}
        paths = {n: (*batch.sequences[n][: end.position + 1], end.token) for n, end in ends.items()}
        leaf_of = _leaves(set(paths.values()))
        free = defaultdict[Ids, list[int]](list)
        chosen = defaultdict[tuple[Ids, Ids], list[int]](list)
        for index, each in enumerate(targets):
            if each.allowed:
                prompt = tuple(batch.sequences[each.sequence][: each.position + 1])
                chosen[prompt, each.allowed].append(index)
            else:
                free[leaf_of[paths[each.sequence]]].append(index)

        async with self._connected() as server:
            name, sampler = (await base_model(server))["id"], VllmSampler([server], renderer)
            await sampler.load(Weights(-1, served_as=name))

            async def score_leaf(leaf: Ids) -> None:
                logprobs = await _prompt_logprobs(server, name, leaf, k)
                for index in free[leaf]:
                    scores[index] = logprobs[targets[index].position]

            async def score_choice(node: tuple[Ids, Ids]) -> None:
                wanted = {targets[index].token for index in chosen[node]}
                logprobs = await _among(sampler, *node, wanted)
                for index in chosen[node]:
                    scores[index] = logprobs

            jobs: list[Callable[[], Awaitable[None]]] = [partial(score_leaf, each) for each in free]
            jobs += [partial(score_choice, each) for each in chosen]
            await for_each(jobs, lambda job: job(), REQUESTS_AT_ONCE)
        return scores

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Server]:
        server = Server(self._url, self._settings, "algorithm.teacher_key_variable")
        try:
            yield server
        finally:
            await server.close()


def _with_top(target: Target, known: Known, k: int) -> tuple[float, list[int], list[float]]:
    allowed = target.allowed
    best = sorted((n for n in known if not allowed or n in allowed), key=lambda n: -known[n])[:k]
    columns, lacking = [allowed.index(n) if allowed else n for n in best], k - len(best)
    return (
        known[target.token],
        columns + [0] * lacking,
        [known[n] for n in best] + [NEVER] * lacking,
    )


def _leaves(paths: set[Ids]) -> dict[Ids, Ids]:
    """For each path, one that holds it and that no other continues."""
    found, leaf = {}, Ids()
    for path in sorted(paths, reverse=True):
        found[path] = leaf = leaf if leaf[: len(path)] == path else path
    return found


async def _prompt_logprobs(server: Server, model: str, ids: Ids, k: int) -> list[Known]:
    """For each token but the first."""
    body = {"model": model, "prompt": list(ids), "max_tokens": 1, "prompt_logprobs": k}
    answer = await server.post("/v1/completions", body)
    try:
        rows = zip(ids[1:], answer["choices"][0]["prompt_logprobs"][1:], strict=True)
        return [{int(n): row[n]["logprob"] for n in (str(token), *row)} for token, row in rows]
    except (LookupError, TypeError, ValueError):
        raise AgentGymError(f"{server.url} sent no log-probs of the prompt.") from None


async def _among(sampler: VllmSampler, prompt: Ids, allowed: Ids, wanted: set[int]) -> Known:
    """A server lists only the likeliest. Any other token is found from its odds against one."""
    if len(allowed) > MAX_ALLOWED_TOKENS:
        raise AgentGymError(
            f"The choices go on with {len(allowed):,} different tokens, and a teacher on vLLM "
            f"takes {MAX_ALLOWED_TOKENS:,}. Set sampling.choices=false."
        )

    async def likeliest(tokens: Sequence[int]) -> Known:
        fields = {"max_tokens": 1, "temperature": 1.0, "logprobs": min(len(tokens), TOP_LOGPROBS)}
        return (await sampler.complete(list(prompt), allowed_token_ids=tokens, **fields))[0].top

    known = await likeliest(allowed)
    best = max(known, key=known.__getitem__)
    for token in wanted - known.keys():
        pair = await likeliest([best, token])
        known[token] = known[best] + pair[token] - pair[best]
    return known
