import asyncio
import json

import pytest

import agentgym
from agentgym import AgentGymError
from agentgym.evaluation.folder import find_results
from agentgym.evaluation.task_list import list_tasks
from support import GAME, Says, cli
from support.chat_servers import KEY, bisect, chat_server, completion, models_file


def stored(folder):
    return list(agentgym.read_episodes(folder))


def test_no_task_that_a_run_holds_out_is_played(tmp_path):
    rows = (json.dumps({"question": f"Add {n} and 1.", "answer": str(n + 1)}) for n in range(40))
    (tmp_path / "tasks.jsonl").write_text("\n".join(rows))
    env, options = "tools/task-v0", {"tasks": str(tmp_path / "tasks.jsonl")}
    agentgym.collect(env, Says("<answer>3</answer>"), options=options, out=tmp_path / "out")
    held = asyncio.run(list_tasks(env, options)).held_out()
    assert len(held) == 8
    assert {each.task for each in stored(tmp_path / "out")} == {*range(40)} - {*held}


def test_it_plays_neither_a_test_split_nor_the_seeds_of_an_evaluation(tmp_path):
    env, evaluated = "search/qa-v0", []
    agentgym.collect(env, "expert", episodes=30, out=tmp_path / "out")
    agentgym.evaluate(env, "expert", episodes=30, on_episode=evaluated.append)
    collected = stored(tmp_path / "out")
    assert {each.options.get("split") for each in collected} == {None}
    assert {each.seed for each in collected}.isdisjoint(each.seed for each in evaluated)
    with pytest.raises(AgentGymError, match="Only training tasks"):
        agentgym.collect(env, "expert", options={"split": "test"}, out=tmp_path / "test")
    with pytest.raises(AgentGymError, match="for evaluation alone"):
        agentgym.collect("smoke", "expert", out=tmp_path / "test")


def test_what_is_kept_can_change_with_no_play_and_nothing_lost(tmp_path):
    report = agentgym.collect(GAME, "random", episodes=40, keep="successes", out=tmp_path)
    successes = stored(tmp_path)
    assert 0 < len(successes) == round(40 * report.result.success_rate) < 40
    assert all(each.success for each in successes)
    agentgym.collect(GAME, "random", episodes=40, out=tmp_path)
    assert len(stored(tmp_path)) == 40
    assert [each for each in stored(tmp_path) if each.success] == successes
    with pytest.raises(AgentGymError, match="no result"):  # So no leaderboard ranks it.
        find_results([tmp_path])


def test_it_stops_under_the_cap_and_resumes_without_paying_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with chat_server(lambda body: completion(bisect(body), prompt_tokens=100)) as (port, bodies):
        prices = {"input": 1000, "output": 0}
        model = models_file(tmp_path, port, key_variable="MY_KEY", prices=prices)
        command = ["collect", GAME, "--model", model, "--episodes", 20, "--out", tmp_path / "out"]
        first = json.loads(cli(*command, "--max-cost", 2, "--json").stdout)
        assert (first["status"], first["kept"]) == ("stopped", len(stored(tmp_path / "out")))
        assert first["kept"] < 20
        assert 1.5 < first["cost"] <= 2
        assert "Kept 20 episodes" in cli(*command).stdout
    episodes = stored(tmp_path / "out")
    assert len({each.seed for each in episodes}) == 20
    assert sum(len(each.turns) for each in episodes) == len(bodies)
    files = (file for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert not any(KEY.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize("name", ["episodes.jsonl", "journal.ndjson"])
def test_an_edit_is_not_overwritten_and_a_kill_is_made_good(tmp_path, name):
    agentgym.collect(GAME, "random", episodes=6, out=tmp_path)
    kept, edited = tmp_path / "episodes/episodes.jsonl", tmp_path / "episodes" / name
    whole = kept.read_text()
    kept.write_text(whole[:-40])
    agentgym.collect(GAME, "random", episodes=6, out=tmp_path)
    assert kept.read_text() == whole
    edited.write_text(left := "".join(whole.splitlines(keepends=True)[:3]))
    with pytest.raises(AgentGymError, match="edited or lost"):
        agentgym.collect(GAME, "random", episodes=6, out=tmp_path)
    assert edited.read_text() == left


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    agentgym.collect(GAME, "random", episodes=2, out=tmp_path / "out")
    with pytest.raises(AgentGymError, match=r'model\.\w+ was "random"'):
        agentgym.collect(GAME, "expert", episodes=2, out=tmp_path / "out")
    with pytest.raises(AgentGymError, match="holds no collection"):
        agentgym.collect(GAME, "random", out=tmp_path)


@pytest.mark.model
@pytest.mark.parametrize("algorithm", ["archer", "digirl", "filtered-bc", None])
def test_a_run_learns_from_the_folder(quick, tmp_path, algorithm):
    agentgym.collect(GAME, "expert", episodes=6, out=tmp_path / "data")
    use = {"algorithm": algorithm, "algorithm.offline": tmp_path / "data"}
    use = use if algorithm else {"warmup": tmp_path / "data"}
    agentgym.train("grpo", {**quick, **use, "updates": 1}, out=tmp_path / "run")
    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    turns = sum(len(each.turns) for each in stored(tmp_path / "data"))
    if algorithm:
        assert next(row["buffer"] for row in rows if row["kind"] == "train") >= turns
    else:
        assert next(row["trained_tokens"] for row in rows if row["kind"] == "warmup") >= turns
