"""The `stop` section, and the halves of an evaluation set."""

import asyncio
import json

import pytest

import agentgym
from agentgym_train.config.recipe import load_config
from agentgym_train.run.holdout import hold_out
from agentgym_train.run.state import RunState
from support.runs import assert_same_run, metrics


def test_a_budget_ends_the_run_with_an_evaluation_and_can_be_raised(quick, tmp_path):
    short, whole = tmp_path / "short", tmp_path / "whole"
    summary = agentgym.train("quickstart", {**quick, "stop.episodes": 13}, out=short)
    assert summary["updates"] == 2
    assert [row["update"] for row in metrics(short, "eval")] == [0, 2]
    assert agentgym.train(out=short, resume=True)["updates"] == 2
    agentgym.train(None, {"stop.episodes": 1000}, out=short, resume=True)
    agentgym.train("quickstart", quick, out=whole)
    assert_same_run(short, whole)


def test_a_score_ends_the_run_at_the_first_evaluation_that_has_it(quick, tmp_path):
    settings = {**quick, "updates": 12, "eval.every": 1}
    agentgym.train("quickstart", settings, out=tmp_path / "whole")
    rates = [row["success_rate"] for row in metrics(tmp_path / "whole", "eval")]
    goal = max(rates[:-1])
    summary = agentgym.train(
        "quickstart", {**settings, "stop.success_rate": goal}, out=tmp_path / "a"
    )
    assert summary["updates"] == rates.index(goal) > 0


def test_halves_share_no_source_with_each_other_or_with_training(tmp_path):
    rows = [
        {"question": f"{n} + {k}?", "answer": n + k, "title": f"t{n}"}
        for n in range(40)
        for k in range(3)
    ]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"env": "tools/task-v0", "env.options.tasks": str(tmp_path / "sums.jsonl")}

    def sets(**more):
        config = load_config("grpo", {**settings, "eval": more})
        holdout = asyncio.run(hold_out(RunState(recipe="", config=config)))
        played = {name: {r.task for r in each.rollouts} for name, each in holdout.eval_sets.items()}
        return played, set(holdout.sources["env"].tasks)

    (whole, trained), (halves, trained_too) = sets(), sets(halves=["test", "validation"], seed=3)
    assert list(halves) == ["validation", "test"]
    assert trained == trained_too
    assert halves["validation"] | halves["test"] == whole["eval"]
    titles = [{rows[n]["title"] for n in each} for each in (*halves.values(), trained)]
    assert [len(each) for each in titles] == [4, 4, 32] and len(set().union(*titles)) == 40
    assert sets(halves=["validation"])[0] == {"validation": halves["validation"]}


def test_a_set_named_validation_is_not_halved_again():
    with pytest.raises(agentgym.AgentGymError, match="no use"):
        load_config("grpo", {"eval": {"halves": ["test"], "sets": {"test": {}, "validation": {}}}})
