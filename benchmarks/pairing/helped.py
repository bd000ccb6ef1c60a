"""Runs in which a random model meets tool results, wins and losses, so that each update has work.

On its own it seldom writes a valid call, and so earns nothing to learn from.
"""

import dataclasses
import itertools
from typing import Any

import agentgym
from agentgym import Observation, Step
from pairing.sizes import small
from pairing.tiny_models import TinyModels
from pairing.trial import Trial, attempt

_ENDED = itertools.count()
_BOUNDED = {"env.options.turns": 3, "env.options.padding": 500, "limits.max_turns": 12}
_THREE_GROUPS = {"algorithm.groups": 3}
METHODS: dict[str, tuple[str, float, dict[str, Any]]] = {
    "grpo": ("trained_tokens", 0, {"algorithm.kl": 0}),
    "ppo": ("critic_loss", 0, {**_THREE_GROUPS, "algorithm.minibatches": 1}),
    "archer": ("critic_loss", 0, _THREE_GROUPS),
    "arpo": ("branches", 0, {}),
    "arpo-replay": (
        "replayed",
        0,
        {"updates": 3, "env.pool": 1, "algorithm.group_size": 2, "algorithm.select_tries": 3},
    ),
    "gigpo": ("trained_tokens", 0, {}),
    "digirl": ("kept_steps", 0, _THREE_GROUPS),
    "distill": (
        "teacher_seconds",
        0,
        {"algorithm.teacher_training": None, "algorithm.hint": "Go.", "algorithm.reward_weight": 1},
    ),
    "spiral": ("trained_tokens", 0, _THREE_GROUPS),
    "refuel": ("pairs", 0, {**_THREE_GROUPS, "algorithm.group_size": 2, "algorithm.horizon": 2}),
    "supo": ("mean_segments", 1, _BOUNDED),
    "memex": ("mean_segments", 1, _BOUNDED),
    "memagent-paper": ("mean_segments", 1, {"algorithm.kl": 0}),
}
"""A recipe of each method: the metric of its own part, what that has to exceed, and overrides."""


class Helped(agentgym.Wrapper):
    """The expert makes the first move. Of the episodes that end, every third wins."""

    def __init__(self, env: agentgym.Env, turns: int = 2, padding: int = 0) -> None:
        super().__init__(env)
        self.turns, self.padding = turns, padding

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        self.played = 0
        return await super().reset(seed, task)

    async def step(self, action: str) -> Step:
        step = await super().step(action if self.played else await self.expert())
        self.played += 1
        text = step.observation.text + " and" * self.padding
        seen = dataclasses.replace(step.observation, text=text)
        if not step.done and self.played < self.turns:
            return Step(seen, info=step.info)
        won = next(_ENDED) % 3 == 0
        return Step(seen, float(won), terminated=True, info={"success": won})


def attempt_helped(recipe: str, env: str, models: TinyModels) -> Trial:
    """With no entropy bonus or KL, only the rewards can give a gradient."""
    metric, floor, own = METHODS[recipe]
    overrides = small(recipe, env, models) | {
        "env.options.wrapper": f"{__name__}:{Helped.__name__}",
        "warmup.source": None,
        "updates": 1,
        "algorithm.groups": 1,
        "algorithm.group_size": 1 if own.items() >= _THREE_GROUPS.items() else 3,
        "algorithm.entropy_bonus": 0,
        "limits.max_turns": 3,
    }
    trial = attempt(recipe, overrides | own)
    if trial.outcome == "flat":
        trial.outcome, trial.reason = "fault", "The rewards gave no gradient."
    elif trial.ran and trial.peak(metric) <= floor:
        trial.outcome, trial.reason = "fault", f"{metric} never rose above {floor}."
    return trial
