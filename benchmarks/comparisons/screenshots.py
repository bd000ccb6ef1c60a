"""Does SmolVLM learn by RL from screenshots alone? The recipe `screenshots`, on new colours."""

from collections.abc import Mapping
from typing import Any

import agentgym
from agentgym_train.sweep.scores import over_seeds
from comparisons.runs import Runner, gain, plain, scores, with_interval
from comparisons.screen_tasks import KINDS

ENV = "comparisons.screen_tasks:Shapes"
SEEDS, EPISODES = range(3), 100
TARGET, MINUTES = 20, 90
BLIND = 100 / len(KINDS)
"""The most that any policy can expect without seeing the figure."""


def compare(runner: Runner) -> dict[str, Any]:
    settings = {"env": ENV, "eval.episodes": EPISODES, "eval.halves": ["test"]}
    (arm,) = runner.sweep("screenshots", settings, "screenshots", seeds=list(SEEDS)).variants
    hidden = [
        agentgym.evaluate(ENV, str(each.run.path), options={"blank": True}, episodes=EPISODES)
        for each in arm.scored
    ]
    result = {**scores(arm), "gain": gain(arm)}
    result["blank"] = blank = plain(over_seeds(hidden, "success_rate"), 100)
    result["minutes"] = max(each.state.seconds for each in arm.scored) / 60
    sees = result["latest"]["mean"] - max(BLIND, blank["mean"]) >= TARGET
    met = sees and result["gain"]["mean"] >= TARGET and result["minutes"] <= MINUTES
    return {"met": met, "target": TARGET, **result}


def describe(result: Mapping[str, Any]) -> str:
    lines = [f"{k}: {with_interval(result[k], 1)}" for k in ("before", "latest", "gain", "blank")]
    return "\n".join([*lines, f"The slowest run took {result['minutes']:.1f} minutes."])
