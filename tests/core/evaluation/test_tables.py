import copy
import json

import pytest

import agentgym
from agentgym import AgentGymError, Result
from support import FIXTURES, GAME, Says
from support.known_players import player

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_results_frames_agree_with_its_figures(is_stored, tmp_path):
    out = tmp_path if is_stored else None
    result = agentgym.evaluate(GAME, "random", episodes=20, repeats=2, out=out)
    (scores,) = result.to_pandas().to_dict("records")
    assert (scores["ci95_low"], scores["ci95_high"]) == result.ci95
    assert scores["pass_at_k.2"] == result.pass_at_k["2"]
    episodes = copy.deepcopy(result).episode_table().to_pandas()
    assert (len(episodes), episodes.success.mean()) == (40, result.success_rate)
    assert episodes.turns.mean() == result.mean_turns
    plain = Result.model_validate_json(result.model_dump_json())
    assert result == plain
    with pytest.raises(AgentGymError, match="only its figures"):
        plain.episode_table()


def test_an_error_is_a_row_with_no_score():
    models = [player("Wins", 99), player("Crashes", "crash")]
    reports = agentgym.evaluate_suite("quiz/easy-v0", models, episodes=3, limits={"retries": 0})
    assert isinstance(reports, list) and list(reports.to_pandas().errors) == [0, 3]
    by_model = reports.episode_table().to_pandas().groupby("model")
    assert by_model.size().to_dict() == {"Wins": 3, "Crashes": 3}
    assert by_model.success.count().to_dict() == {"Wins": 3, "Crashes": 0}


def test_a_tasks_columns_are_the_frames():
    tasks = [{"question": f"Why {n}?", "answer": "so", "topic": "ab"[n % 2]} for n in range(4)]
    result = agentgym.evaluate("tools/task-v0", "random", episodes=4, options={"tasks": tasks})
    frame = result.episode_table().to_pandas().sort_values("task")
    assert "".join(frame["columns.topic"]) == "abab"


def test_a_table_holds_no_secret(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", secret := "sk-test-4f9a7c21d8e6b305")
    result = agentgym.evaluate(GAME, Says(f"{'x' * 85} {secret} {'x' * 200}"), episodes=1)
    assert secret[:12] not in result.episode_table()._repr_html_()


def test_stored_episodes_are_an_iterator_and_a_table():
    episodes = agentgym.read_episodes(FIXTURES / "run-v1/run")
    first = next(episodes)
    frame = episodes.to_pandas()
    assert list(frame.seed) == [first.seed, *(each.seed for each in episodes)]
    assert {*frame.label} == {"untrained-eval", "eval-eval", "train"}
    last = frame.iloc[-1]
    assert list(agentgym.read_episodes(last.file))[last.episode].seed == last.seed


def test_a_run_is_its_summary_and_has_its_frames(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/quickstart").mkdir(parents=True)
    run = agentgym.train("quickstart", quick, updates=2)
    stored = json.loads((tmp_path / "runs/quickstart-2/summary.json").read_text())
    assert run == stored == json.loads(json.dumps(run)) == copy.deepcopy(run)
    assert list(run.to_pandas().success_rate) == [
        run[k]["success_rate"] for k in ("before", "after")
    ]
    updates = run.metrics_table().to_pandas().query("kind == 'train'")
    played = run.episode_table().to_pandas().query("label == 'train'")
    assert list(updates.success_rate) == list(played.groupby("update").success.mean())
    # It drew the tasks that `evaluate` does, so a run compares with a result.
    baseline = agentgym.evaluate(GAME, "expert", episodes=14, out="results")
    assert agentgym.compare(run, baseline).sets[0].success.b == 1
