"""Does RL teach SUPO what to keep? Cooking with a recipe that is read once."""

import time
from collections.abc import Mapping
from typing import Any

import agentgym
from agentgym.episodes.metrics import Result
from agentgym_train.sweep.scores import Seeds, difference, estimate, over_seeds
from agentgym_train.sweep.table import SweepTable
from comparisons.cooking_start import CONTEXTS, ENV, GAME, RELABELLED, starting_model
from comparisons.declaration import Settings, grid
from comparisons.runs import Runner, chosen_points, plain, with_interval

TARGET = 15
SEEDS, TUNING_SEEDS = range(5), range(100, 105)
EPISODES, LONG_EPISODES = 200, 50
DELAYS = {"1 times as long": GAME["delay"], "4 times as long": 21, "10 times as long": 56}
"""By the tokens of the full history."""
SETTINGS = {
    "env": {"id": ENV, "options": RELABELLED},
    "updates": 14,
    "algorithm": {"groups": 8, "group_size": 8, "epochs": 2, "log_kl": False},
    "limits.max_turns": 200,
    "eval.every": 0,
}
ARMS: dict[str, Settings] = {
    "summary": {"context": CONTEXTS["summary"]},
    "masked": {"context": CONTEXTS["summary"], "algorithm.mask_memory": True},
    "window": {"context": CONTEXTS["window"]},
    "full": {"context": CONTEXTS["full"]},
}
GRID = grid({"optimizer.lr": [4e-4, 1e-3]})
CHOSEN = {"summary": GRID[1], "masked": GRID[0], "window": GRID[1], "full": GRID[1]}


def tune(runner: Runner) -> dict[str, Any]:
    variants = {name: {**arm, "tune": GRID} for name, arm in ARMS.items()}
    more = {"eval.episodes": 64, **_scored_on("dev")}
    mode = {"tune_seeds": list(TUNING_SEEDS), "tune_only": True}
    table = _sweep(runner, "supo-tuning", more, variants, **mode)
    return {"chosen": chosen_points(table), "grid": table.tuning()}


def compare(runner: Runner) -> dict[str, Any]:
    variants = {name: {**arm, **CHOSEN[name]} for name, arm in ARMS.items()}
    more = {"eval.episodes": EPISODES, "eval.halves": [], **_scored_on("test")}
    table = _sweep(runner, "supo", more, variants, seeds=list(SEEDS))
    arms = {each.variant.name: each for each in table.variants}
    lead = plain(difference(arms["summary"], arms["masked"], "success_rate"), 100)
    emptied = [
        _evaluate(arms[name], EPISODES, context={"forget": "summary"})[0]
        for name in ("summary", "masked")
    ]
    gaps = [a.success_rate - b.success_rate for a, b in zip(*emptied, strict=True)]
    lead_left = plain(estimate(gaps), 100)
    return {
        "met": lead["mean"] >= TARGET > lead_left["mean"],
        "target": TARGET,
        "lead": lead,
        "lead_with_empty_summaries": lead_left,
        "with_empty_summaries": plain(over_seeds(emptied[0], "success_rate"), 100),
        "arms": {
            name: {s: plain(each.score("success_rate", stage=s), 100) for s in ("before", "latest")}
            for name, each in arms.items()
        },
        "lengths": {
            f"{name}, {length}": _at_length(arms[name], delay)
            for name in ("summary", "full")
            for length, delay in DELAYS.items()
        },
    }


def describe(result: Mapping[str, Any]) -> str:
    lines = [
        f"{name}: {' to '.join(with_interval(stage, 1) for stage in arm.values())}"
        for name, arm in result["arms"].items()
    ]
    lines += [
        f"{name}: {with_interval(each['success'], 1)}, {each['peak_tokens']} tokens at most, "
        f"{each['seconds']:.3f} s an episode"
        for name, each in result["lengths"].items()
    ]
    figures = "lead", "with_empty_summaries", "lead_with_empty_summaries"
    lines += [f"{key.replace('_', ' ')}: {with_interval(result[key], 1)}" for key in figures]
    return "\n".join([*lines, f"The target of {TARGET} is {'met' if result['met'] else 'missed'}."])


def _scored_on(split: str) -> Settings:
    return {f"eval.sets.{split}.options": {"split": split, "wrapper": None}}


def _sweep(runner: Runner, name: str, more: Settings, variants: Any, **mode: Any) -> SweepTable:
    settings = {"model": str(starting_model()), **SETTINGS, **more}
    return runner.sweep(name, settings, variants=variants, **mode)


def _evaluate(
    arm: Seeds, episodes: int, delay: Any = GAME["delay"], context: Settings | None = None
) -> tuple[list[Result], float]:
    """Each seed's result on the test fold, and the seconds for an episode."""
    options, started = {**GAME, "split": "test", "delay": delay}, time.process_time()
    limits = {"max_turns": SETTINGS["limits.max_turns"], "concurrency": episodes}
    shared = {"options": options, "episodes": episodes, "context": context, "limits": limits}
    results = [agentgym.evaluate(ENV, str(e.run.path), seed=e.seed, **shared) for e in arm.scored]
    return results, (time.process_time() - started) / (episodes * len(results))


def _at_length(arm: Seeds, delay: Any) -> dict[str, Any]:
    results, seconds = _evaluate(arm, LONG_EPISODES, delay)
    return {
        "success": plain(over_seeds(results, "success_rate"), 100),
        "peak_tokens": max(each.peak_tokens for each in results),
        "seconds": seconds,
    }
