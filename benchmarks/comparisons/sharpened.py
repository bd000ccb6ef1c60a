"""A control with no training: the start, with its likelier replies made likelier still."""

import random
from pathlib import Path

import torch

from agentgym.policies.base import Reply, Request
from agentgym_train.config.settings import ModelSettings, SamplingSettings
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.loading import load_pretrained


class Sharpened:
    """Draws a whole choice in proportion to its probability to the `power`."""

    def __init__(self, model: Path, power: float) -> None:
        self._network, tokenizer = load_pretrained(ModelSettings(name=str(model), device="cpu"))
        self._renderer = Renderer(tokenizer, SamplingSettings(rendering="inline"), self._network)
        self._power = power
        self._known: dict[tuple[tuple[int, ...], tuple[str, ...]], list[float]] = {}

    async def act(self, request: Request) -> Reply:
        choices = tuple(request.choices or ())
        key = tuple(self._renderer.prompt(request.messages).ids), choices
        if key not in self._known:
            self._known[key] = (self._power * self.logprobs(*key)).softmax(0).tolist()
        return Reply(random.Random(request.seed).choices(choices, self._known[key])[0])

    @torch.no_grad()
    def logprobs(self, prompt: tuple[int, ...], choices: tuple[str, ...]) -> torch.Tensor:
        """As the sampler has them, which draws each token from those that the choices allow."""
        trie = self._renderer.choice_trie(choices)
        assert trie
        logits: dict[tuple[int, ...], torch.Tensor] = {}
        totals = torch.zeros(len(choices))
        for row, reply in enumerate(map(self._renderer.reply_ids, choices)):
            for at, allowed in enumerate(trie.allowed_along(reply) or ()):
                if len(allowed) > 1:
                    if (path := (*prompt, *reply[:at])) not in logits:
                        logits[path] = self._network(torch.tensor([path])).logits[0, -1]
                    totals[row] += logits[path][allowed].log_softmax(0)[allowed.index(reply[at])]
        return totals
