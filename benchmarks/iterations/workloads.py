"""What both sides train on, as a recipe with changes.

This file and `timed.py` also run on other commits, so they use only public names and environments.

Both sample from the whole vocabulary, as TRL's loss cannot be held to choices. So that the model
plays by the rules all the same, it is first warmed up, and both start from those weights.
"""

import json
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym import Env, Observation, Step
from agentgym_envs.games.guess_number import GuessNumber
from agentgym_envs.games.recall import DEEDS, PEOPLE, PLACES

HOTPOT = Path(os.environ.get("HOTPOTQA", "hotpot_train_v1.1.json")).resolve()
COMMON = {
    "deterministic": False,
    "model.device": "cpu",
    "model.dtype": "float32",
    "sampling.choices": False,
    "algorithm.baseline": "standardize",
    "algorithm.entropy_bonus": 0.0,
    "algorithm.kl": 0.0,
    "algorithm.log_kl": False,
    "optimizer.lr": 1e-6,  # The policy stays as it is, and so does the share of tokens in common.
    "limits.concurrency": 512,
    "warmup.source": None,
    "eval.every": 0,
    "eval.episodes": 1,
    "log.checkpoint_every": 1000,
    "log.curve": False,
    "log.progress": False,
}


class BlindGuessing(GuessNumber):
    """Its expert guesses uniformly, as at the start of training, when episodes share the least."""

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        self.generator = random.Random(f"guesses {seed}")
        return await super().reset(seed, task)

    async def expert(self) -> str:
        return self.generator.choice(self.choices)


class Story(Env):
    """One long reply to a prompt that never comes again."""

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        words = map(random.Random(seed).choice, (PEOPLE.split(), DEEDS, PLACES))
        return Observation(
            "{} {} the {} on day {}. Write a long story of it.".format(*words, seed % 9973)
        )

    async def step(self, action: str) -> Step:
        return Step(Observation(""), action.count("e") / 100, True, info={"success": True})


class Reading(Env):
    """A HotpotQA question. Each of three turns brings a passage, and asks for reasoning on it."""

    def __init__(self, file: str) -> None:
        self.records = json.loads(Path(file).read_bytes())[:100]

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        record = random.Random(seed).choice(self.records)
        supporting = {title for title, _ in record["supporting_facts"]}
        passages = sorted(record["context"], key=lambda passage: passage[0] in supporting)[-3:]
        self.passages = [f"{title}: {''.join(sentences)}" for title, sentences in passages]
        self.answer = record["answer"].lower()
        return Observation(f"Question: {record['question']}\n\n{self._next()}")

    async def step(self, action: str) -> Step:
        if self.passages:
            return Step(Observation(self._next()), 0.0, False)
        right = self.answer in action.lower()
        # The second term keeps a group's rewards apart, so that every episode has a gradient.
        return Step(Observation(""), right - len(action) / 1e4, True, info={"success": right})

    def _next(self) -> str:
        passage, then = self.passages.pop(0), "" if self.passages else " Then answer."
        ask = "Reason step by step, in a long paragraph, about what this means for the question."
        return f"{passage}\n\n{ask}{then}"


@dataclass(frozen=True)
class Workload:
    recipe: str
    settings: dict[str, Any]
    warmup: dict[str, Any]
    iterations: int
    target: float
    micro_batches: tuple[int, ...] = (2, 8)
    """The sizes that TRL tries."""


WORKLOADS = {
    "game": Workload(
        "quickstart",
        {"sampling.max_new_tokens": 2, "model.top_layers": 6, "optimizer.lr": 5e-4},
        {"env": f"{__name__}:BlindGuessing", "warmup.episodes": 480, "warmup.batch_size": 16},
        iterations=10,
        target=55,
    ),
    "search": Workload(
        "search",
        {"env.options.top_k": 3, "algorithm.groups": 4},
        {"warmup.episodes": 64, "warmup.batch_size": 4},
        iterations=4,
        target=12,
    ),
    "long": Workload(
        "grpo",
        {
            "env": f"{__name__}:Story",
            "model.top_layers": None,
            "sampling.max_new_tokens": 128,
            "algorithm.groups": 2,
            "algorithm.group_size": 8,
        },
        {},
        iterations=2,
        target=3,
    ),
    "hotpot": Workload(
        "grpo",
        {
            "env": {"id": f"{__name__}:Reading", "options": {"file": str(HOTPOT)}},
            "model.name": "HuggingFaceTB/SmolLM2-360M-Instruct",
            "model.top_layers": None,
            "sampling.max_new_tokens": 100,
            "algorithm.groups": 2,
            "algorithm.group_size": 4,
        },
        {},
        iterations=1,
        target=4,
        micro_batches=(2,),  # With 8, it needs over 21 GB.
    ),
}
