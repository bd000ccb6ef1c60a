"""What ten times the episode length costs under each context, against the full history.

    python benchmarks/horizon.py [--json]

One update of SmolLM2-135M on games/recall-v0. The model writes the summaries, and the expert makes
the moves, so that every episode runs to its end. Linux only, as it reads /proc.
"""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import command_line
from agentgym import Reply, Request
from agentgym.contexts.loading import read_context
from agentgym.episodes.metrics import summarize
from agentgym.rollout.pool import run_episodes
from agentgym.rollout.spec import Limits, RolloutSpec
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.config.settings import ModelSettings, OptimizerSettings, SamplingSettings
from agentgym_train.data.renderer import Renderer
from agentgym_train.learner.learner import Learner
from agentgym_train.model.forward import Forward, choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_pretrained
from agentgym_train.sampling.base import Generation
from agentgym_train.sampling.local import Sampler
from processes import apart, forget_peak, megabytes

LENGTHS = (16, 160)
CAP = {"tokens": 192, "reserve": 12}
CONTEXTS = {"full": {}, "summary": CAP, "indexed": {**CAP, "guide": ""}}
MODEL = ModelSettings(top_layers=8, tokens_per_pass=256, cache_mb=16)


class Guided(Sampler):
    def __init__(self, forward: Forward, renderer: Renderer) -> None:
        super().__init__(forward, renderer)
        self.seconds = {"reading": 0.0, "writing": 0.0}

    def _sample_one_token(self, batch: Sequence[Generation]) -> None:
        """A reply's first token is the one that computes its prompt."""
        part, started = "writing" if batch[0].sampled else "reading", time.perf_counter()
        super()._sample_one_token(batch)
        self.seconds[part] += time.perf_counter() - started

    async def act(self, request: Request) -> Reply:
        if not request.summary:
            assert request.ask_expert
            move = await request.ask_expert()
            # The last move is left a choice, so that the full history has a token to learn from.
            choices = [move, "none"] if move.isdecimal() else [move]
            request = dataclasses.replace(request, choices=choices)
        return await super().act(request)


def measure(name: str, length: int) -> dict[str, Any]:
    network, tokenizer = load_pretrained(MODEL)
    renderer = Renderer(tokenizer, SamplingSettings(rendering="inline", system="Read."), network)
    forward = choose_forward(LanguageModel(network, MODEL))
    algorithm = GRPO(
        GRPO.Settings(entropy_bonus=0.01), Learner(forward, OptimizerSettings()), None, 0
    )
    context = read_context({"name": name, **CONTEXTS[name]})
    rollout = RolloutSpec("games/recall-v0", 0, 0, options={"length": length}, context=context)

    loaded, started = megabytes("VmRSS"), time.perf_counter()
    policy = Guided(forward, renderer)
    group = asyncio.run(run_episodes([rollout], policy, Limits(max_turns=1000)))
    played = time.perf_counter()
    assert group[0].status == "terminated", group[0].reason
    forget_peak()
    algorithm.update([group], lr=1e-5)
    parts = {**policy.seconds, "update": time.perf_counter() - played}
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "seconds_of": {part: round(seconds, 1) for part, seconds in parts.items()},
        "written_tokens": sum(t.reply_tokens for t in group[0].turns if t.kind == "summary"),
        "learner_mb": megabytes("VmHWM") - loaded,
        "peak_tokens": summarize(group).peak_tokens,
    }


def main() -> None:
    parser = command_line.parser(__doc__)
    arguments, found = parser.parse_args(), {}
    for name in CONTEXTS:
        found[name] = {length: apart(measure, name, length) for length in LENGTHS}
        for length, figures in found[name].items():
            print(f"{name}, {length} pages: {figures}", flush=True)
    peaks = {name: runs[LENGTHS[-1]]["learner_mb"] for name, runs in found.items()}
    ratio = peaks.pop("full") / max(peaks.values())
    said = f"At {LENGTHS[-1]} pages, the full history takes {ratio:.1f} times the memory."
    command_line.report(arguments, {"ratio": ratio, **found}, said)


if __name__ == "__main__":
    main()
