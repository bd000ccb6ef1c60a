import json
import re
import shutil
from pathlib import Path

import pytest

import agentgym
from agentgym import AgentGymError, Observation, Reply, stats
from agentgym.episodes.files import read_episode, write_episodes
from agentgym.episodes.metrics import summarize
from support import FIXTURES, GAME, play
from support.known_players import Quiz, player

QUIZ = "quiz/easy-v0"
NO_RETRY = {"retries": 0}


class Named(Quiz):
    shown = "Question"

    async def reset(self, seed, task=None):
        await super().reset(seed, task)
        rules = "Read this with care, and then answer as well as you can."
        return Observation(f"{rules} {self.shown} {task}: <b>\x1b[2J? {rules}")


class Knows:
    """It wins the tasks that it is given, and meets an outage at others."""

    def __init__(self, wins, crashes=()):
        self.wins, self.crashes = wins, crashes

    async def act(self, request):
        task = int(re.search(r"(\d+):", request.messages[0].content)[1])
        return Reply("crash" if task in self.crashes else "99" if task in self.wins else "0")


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agentgym.register("quiz/named-v0", Named)

    def score(out, policy, env="quiz/named-v0", **settings):
        agentgym.evaluate(env, policy, out=out, **{"episodes": 40, "limits": NO_RETRY, **settings})
        return out

    return score


def test_the_difference_and_the_tasks_won_and_lost(score):
    a, b = score("a", Knows(range(10))), score("b", Knows(range(2, 22)), repeats=2)
    (found,) = agentgym.compare(a, b).sets
    success = found.success
    assert (success.a, success.b, success.difference) == pytest.approx((0.25, 0.5, 0.25))
    # 12 won, 2 lost and 26 equal, with half a made-up win for each side.
    half = 2.0227 * ((15 - 100 / 41) / 40 / 41) ** 0.5
    assert success.ci95 == pytest.approx((10 / 41 - half, 10 / 41 + half), abs=1e-4)
    assert found.mean_return == success
    assert [each.task for each in found.won] == [*range(10, 22)]
    assert [each.task for each in found.lost] == [0, 1]
    for each in found.won + found.lost:
        _, first = read_episode(Path(each.a_file), each.a_episode)
        _, second = read_episode(Path(each.b_file), each.b_episode)
        assert (first.task, second.task) == (each.task, each.task)
        assert (first.success, second.success) == (each.a, each.b)


def test_the_command_shows_what_tells_tasks_apart_and_keeps_it_text(score, command):
    a, b = score("a", Knows([0])), score("b", Knows(range(1, 30)))
    text = command("compare", a, b, "--shown", 2).stdout
    assert "difference +0.700" in text and "B is better" in text and "won  27 more" in text
    assert re.search(r"lost task 0: A 1 \(#\d+\), B 0 \(#\d+\)  you can. Question 0: <b>", text)
    assert "\x1b" not in text and "with care" not in text
    printed = json.loads(command("compare", a, b, "--json").stdout)
    assert agentgym.Comparison.model_validate(printed) == agentgym.compare(a, b)
    assert "<b>" not in agentgym.compare(a, b).task_table()._repr_html_()


def test_errors_are_no_scores_and_are_said(score):
    a, b = score("a", Knows(range(40))), score("b", Knows(range(40), crashes=[3, 4]))
    found = agentgym.compare(a, b)
    (only,) = found.sets
    assert (only.tasks, only.errors, only.success.difference, only.lost) == (38, (0, 2), 0, [])
    assert "2 of 40 episodes are errors" in str(found) and "2 tasks are left out" in str(found)
    with pytest.raises(AgentGymError, match="20 of 40 episodes are errors"):
        agentgym.compare(a, score("c", Knows([], crashes=range(20))))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "the seed that draws the tasks is 0 in A, and 1 in B"),
        ({"episodes": 20}, "the number of episodes is 40 in A, and 20 in B"),
        ({"options": {"text": "Go."}}, 'options.text is not set in A, and "Go." in B'),
        ({"limits": {"max_turns": 5}}, "limits.max_turns is 200 in A, and 5 in B"),
        ({"env": "quiz/easy-v1"}, 'the environment is "quiz/easy-v0" in A, and "quiz/easy-v1"'),
        ({"policy": player("P", 9, True)}, "restricted to the choices in B, and free in A"),
    ],
)
def test_what_was_measured_on_other_things_is_refused(score, change, reason):
    same = {"policy": player("P", 9), "env": QUIZ}
    with pytest.raises(AgentGymError, match=re.escape(reason)):
        agentgym.compare(score("a", **same), score("b", **same | change))


def test_so_is_an_environment_that_read_other_data(score, tmp_path):
    class Reads(Quiz):
        async def reset(self, seed, task=None):
            await super().reset(seed, task)
            return Observation(Path("question.txt").read_text())

    agentgym.register("quiz/reads-v0", Reads)
    for name in "ab":
        (tmp_path / "question.txt").write_text(name)
        score(name, player("P", 9), "quiz/reads-v0")
    with pytest.raises(AgentGymError, match="showed another opening for the seed"):
        agentgym.compare("a", "b")


def test_so_is_a_result_whose_episodes_were_changed(score):
    a, b = score("a", Knows([])), score("b", Knows([]))
    file = next(Path(b).rglob("episodes.jsonl"))
    file.write_text(file.read_text().replace('"success":false', '"success":true'))
    with pytest.raises(AgentGymError, match="failed verification"):
        agentgym.compare(a, b)


def test_a_suite_has_a_mean_and_says_what_only_one_side_played(score):
    entries = {"x": (QUIZ, 10), "y": (QUIZ, 20), "z": (GAME, 7)}
    tasks = {k: {"env": env, "episodes": n} for k, (env, n) in entries.items()}
    tasks["x"]["options"], tasks["y"]["options"] = {"tasks": 10}, {"tasks": 20}
    Path("suite.yaml").write_text(json.dumps({"name": "s", "version": 1, "tasks": tasks}))
    agentgym.evaluate_suite("suite.yaml", [player("A", 5)], out="out")
    agentgym.evaluate_suite("suite.yaml", [player("B", 10)], out="out", only=["x", "y"])
    found = agentgym.compare("out/A", "out/B")
    assert [row["difference"] for row in found.rows()] == pytest.approx([0.5, 0.25, 0.375])
    assert found.notes == ["z is left out. Only A has it."]
    assert [each.name for each in agentgym.compare("out/A", "out/B", only=["y"]).sets] == ["y"]
    with pytest.raises(AgentGymError, match=r"several models\. Name one: out/A, out/B"):
        agentgym.compare("out", "out/A")


def test_what_evaluate_returns_stands_for_its_folder(score):
    a, b = (agentgym.evaluate(GAME, name, episodes=7, out="r") for name in ("random", "expert"))
    assert agentgym.compare(a, b).sets[0].success.b == 1
    with pytest.raises(AgentGymError, match="Give evaluate an `out`"):
        agentgym.compare(a, agentgym.evaluate(GAME, "expert", episodes=7))


def write_run(path, wins, first_seed=0, **facts):
    """As a trainer leaves it. `wins` are those of ten tasks before RL, and after."""
    unplayed = play(GAME, player("P", 1))[0]
    sets, conditions = {}, {"env": GAME, "options": {}, "sampling": {}, **facts}
    conditions["tasks_and_seeds"] = f"from {first_seed}"
    for name, stage, update in [(n, *s) for n in ("validation", "test") for s in STAGES]:
        count = wins[bool(update)] if name == "test" else 0
        changes = [{"seed": first_seed + n, "success": n < count} for n in range(10)]
        episodes = [unplayed.model_copy(update=each) for each in changes]
        write_episodes(path / f"episodes/update-{update:06d}-eval-{name}.jsonl.gz", episodes)
        sets.setdefault(name, {})[stage] = summarize(episodes).model_dump()
    summary = {"version": 2, "updates": 3, "sets": sets}
    summary["measured_on"] = dict.fromkeys(sets, conditions)
    (path / "summary.json").write_text(json.dumps(summary))
    (path / "metrics.jsonl").touch()
    return path


STAGES = [("before", 0), ("after", 3)]


def test_runs_by_their_last_evaluation_or_from_start_to_end(tmp_path):
    a = write_run(tmp_path / "a", (1, 4))
    b = write_run(tmp_path / "b", (2, 9), sampling={"temperature": 0})

    def leads(*sides):
        return {s.name: round(s.success.difference, 6) for s in agentgym.compare(*sides).sets}

    assert leads(a, b) == {"validation": 0, "test": 0.5}
    assert (leads(b)["test"], leads(f"{a}:before", f"{b}:before")["test"]) == (0.7, 0.1)
    assert "sampling.temperature is not set in A, and 0 in B" in str(agentgym.compare(a, b))
    for other, reason in [
        (write_run(tmp_path / "c", (1, 4), first_seed=5), "5 of A's 10 are in both"),
        (write_run(tmp_path / "d", (1, 4), options={"high": 9}), "options.high is not set in A"),
        (f"{b}:untrained", "no warm-up"),
        (f"{b}:best", "stages are untrained, before, after"),
    ]:
        with pytest.raises(AgentGymError, match=reason):
            agentgym.compare(a, other)
    shutil.rmtree(b / "episodes")
    with pytest.raises(AgentGymError, match="episodes_every=0"):
        agentgym.compare(a, b)


def test_training_seeds_are_paired_and_the_interval_is_over_them(tmp_path):
    for name, wins in {"a": (2, 5, 7, 0, 0), "b": (4, 8, 8, 10)}.items():
        for seed, count in enumerate(wins):
            write_run(tmp_path / name / f"seed-{seed}", (0, count), first_seed=100 * seed)
        write_run(tmp_path / name / "tuning/seed-9", (0, 0))
    (tmp_path / "b/seed-3/summary.json").unlink()
    found = agentgym.compare(tmp_path / "a", tmp_path / "b")
    (test,) = found.sets
    assert (found.over, test.name, test.training_seeds) == ("seeds", "test", [0, 1, 2])
    assert test.success.ci95 == pytest.approx(stats.t_interval([0.2, 0.3, 0.1]))
    assert [each.training_seed for each in test.won] == [0, 0, 1, 1, 1, 2]
    for words in (
        "over seeds",
        "seed-3 has failed, or has not finished",
        "seed-4 is left out. Only A has it",
    ):
        assert words in str(found)
    shutil.rmtree(tmp_path / "b/seed-2/episodes")
    without = agentgym.compare(tmp_path / "a", tmp_path / "b")
    assert without.sets[0].success == test.success and "stored no episodes" in str(without)
    shutil.rmtree(write_run(tmp_path / "a/seed-2", (0, 7), first_seed=1) / "episodes")
    with pytest.raises(AgentGymError, match="seed-2: they played other tasks or seeds"):
        agentgym.compare(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AgentGymError, match="Name one of the seeds"):
        agentgym.compare(tmp_path / "a", tmp_path / "b/seed-0")
    for name in "ab":
        write_run(tmp_path / name / "seed-1", (0, 1), options={"high": 9})
    with pytest.raises(AgentGymError, match="high is not set in seed-0, and 9 in seed-1"):
        agentgym.compare(tmp_path / "a", tmp_path / "b")


def test_stored_formats():
    old, runs = FIXTURES / "results-v1", FIXTURES / "run-v1"
    assert agentgym.compare(old / "random", old / "mine").sets[0].success.difference == 0.5
    assert agentgym.compare(f"{runs}/run:untrained").sets[0].tasks == 7
    assert "format 1 does not record" in str(agentgym.compare(runs / "ppo", runs / "archer"))
    assert "starts at update 1" in str(agentgym.compare(FIXTURES / "run-v2/run"))
    with pytest.raises(AgentGymError, match="which format 1 did not do"):
        agentgym.compare(old / "random", FIXTURES / "results-v2/random")
    with pytest.raises(AgentGymError, match="the environment is"):
        agentgym.compare(runs / "ppo", runs / "spiral")
