"""Rows of a sweep's table, from made-up scores."""

from pathlib import Path

from agentgym.episodes.metrics import summarize
from agentgym_train.config.settings import Config
from agentgym_train.run.state import Evaluation, RunState
from agentgym_train.sweep.grid import Sweep, make_variants
from agentgym_train.sweep.plan import Run
from agentgym_train.sweep.scores import Outcome, Seeds


def made_up_row(name, updates=10, measured_on=None, failure="It diverged.", **sets):
    """Each set has a score for each seed. A seed whose test score is None has failed."""
    (variant,) = make_variants(None, {name: {}}, None)
    facts = {"episodes": 100, **(measured_on or {})}
    outcomes = []
    for seed, test in enumerate(sets["test"]):
        config = Config(env={"id": "games/guess-number-v0"}, seed=seed)
        run = Run(f"{name}, seed {seed}", config, Path(variant.folder, f"seed-{seed}"))
        if test is None:
            outcomes.append(Outcome(run, failure=failure))
            continue
        stages, rows = {}, []
        for stage, update in {"before": 0, "latest": updates}.items():
            rates = {key: each[seed] if update else 0.1 for key, each in sets.items()}
            results = {key: _result(rate) for key, rate in rates.items()}
            conditions = dict.fromkeys(sets, facts)
            stages[stage] = Evaluation(update=update, results=results, measured_on=conditions)
            rows += [{"kind": "train", "episodes": 8, "errors": 0, "tool_calls": 0}] * update
            rows += [{"kind": "eval", "set": key, **dict(each)} for key, each in results.items()]
        scored_on = dict.fromkeys(sets, "on held-out tasks")
        outcomes.append(
            Outcome(run, RunState(recipe="", config=config, scored_on=scored_on, **stages), rows)
        )
    return Seeds(variant, {}, outcomes)


def made_up_sweep(rows, **options):
    seeds = list(range(len(rows[0].outcomes)))
    return Sweep(recipe="grpo", variants=[each.variant for each in rows], seeds=seeds, **options)


def _result(rate):
    figures = {
        "episodes": 100,
        "effective_episodes": 100,
        "success_rate": rate,
        "mean_return": rate,
    }
    return summarize([]).model_copy(update=figures)
