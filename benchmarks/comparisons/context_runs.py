"""The comparison of contexts as sweeps, and what they add up to."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_train.sweep.scores import Seeds, estimate
from agentgym_train.sweep.table import SweepTable
from comparisons.context_start import starting_model
from comparisons.contexts import CLAIM, GRID, TASKS, TUNING_SEEDS, Claim
from comparisons.declaration import Settings
from comparisons.runs import Runner, chosen_points, plain, with_interval

_STAGES = {"before": "before", "after": "latest"}


def tune(runner: Runner) -> dict[str, dict[str, Settings]]:
    """For each task and context, the point with the most success at the end."""
    mode = {"tune_seeds": TUNING_SEEDS, "tune_only": True}
    return {name: chosen_points(_sweep(runner, name, {}, {}, **mode)) for name in TASKS}


def compare(runner: Runner, seeds: Sequence[int]) -> dict[str, Any]:
    runs = {}
    for name, task in TASKS.items():
        table = _sweep(runner, name, task.chosen, {"eval.halves": []}, seeds=list(seeds))
        runs[name] = {each.variant.name: each for each in table.variants}
    scores = {
        f"{task}, {name}": {
            context: {
                label: plain(each.score("success_rate", name, stage), 100)
                for label, stage in _STAGES.items()
            }
            for context, each in arms.items()
        }
        for task, arms in runs.items()
        for name in arms["window"].scored[0].sets
    }
    return {**judge(CLAIM, runs["recall"]), "scores": scores}


def judge(claim: Claim, arms: Mapping[str, Seeds]) -> dict[str, Any]:
    """RL has improved on the warm-up only if the whole interval of its gain is above 0."""

    def lead_over(arm: str, stage: str) -> dict[str, Any]:
        pairs = zip(arms[claim.method].scored, arms[arm].scored, strict=True)
        results = ((a.result(claim.eval_set), b.result(claim.eval_set, stage)) for a, b in pairs)
        return plain(estimate([a.success_rate - b.success_rate for a, b in results]), 100)

    lead, gain = lead_over(claim.baseline, "latest"), lead_over(claim.method, "before")
    met = lead["mean"] >= claim.points and min(gain["ci95"], default=0) > 0
    return {"met": met, "target": claim.points, "lead": lead, "gain_from_rl": gain}


def describe(result: Mapping[str, Any]) -> str:
    lines = [
        f"{name}, {context}: {' to '.join(with_interval(each[stage], 1) for stage in _STAGES)}"
        for name, arms in result["scores"].items()
        for context, each in arms.items()
    ]
    lines.append(
        f"Memex leads by {with_interval(result['lead'], 1)} points, and RL adds "
        f"{with_interval(result['gain_from_rl'], 1)}. The target is "
        f"{'met' if result['met'] else 'missed'}."
    )
    return "\n".join(lines)


def _sweep(
    runner: Runner, name: str, chosen: Mapping[str, Settings], more: Settings, **mode: Any
) -> SweepTable:
    task = TASKS[name]
    variants = {
        context["name"]: {"context": context, **chosen.get(context["name"], {"tune": GRID})}
        for context in task.start.contexts
    }
    start = {"model": str(starting_model(task.start)), "env.id": task.start.env}
    folder = name if chosen else f"{name}-tuning"
    return runner.sweep(folder, {**start, **task.settings, **more}, variants=variants, **mode)
