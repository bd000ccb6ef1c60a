import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

import agentgym
from agentgym import AgentGymError, Env, Observation, Reply, Step
from agentgym.cli import app
from agentgym.episodes.files import write_episodes
from support import FIXTURES, GAME, ROOT, Counting, Says, play

LEDGER = "test/ledger-v0"


class Ledger(Env):
    """Eight long pages. What it does wrong is up to the test, which sets it on the class."""

    word, pays, stepped = "page", 1.0, []

    def __init__(self, writes=False):
        self.side_effects = writes

    async def reset(self, seed, task=None):
        self.turn = 0
        return Observation("Keep the books.")

    async def step(self, action):
        self.turn += 1
        self.stepped.append((action, os.environ.get("AGENTGYM_SANDBOX_ONLY")))
        word, reward = (self.word, self.pays) if self.turn == 2 else ("page", 0)
        text = f"{word} {self.turn} after {action}. " + "Some more words. " * 6
        return Step(Observation(text), reward, self.turn == 8, info={"success": True})


class Watching:
    requests = []  # noqa: RUF012

    async def act(self, request):
        self.requests.append(request)
        return Reply(request.choices[0] if request.choices else "new")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Ledger, "stepped", [])
    monkeypatch.setattr(Watching, "requests", [])
    monkeypatch.setattr("agentgym.cli.play.load_policy", lambda name, sampling: Watching())
    agentgym.register(LEDGER, Ledger)


def run(*arguments, typed=""):
    words = ["play", *map(str, arguments)]
    return CliRunner().invoke(app, words, input=typed, catch_exceptions=False).stdout


def stored(env=LEDGER, policy=None, **settings):
    (episode,) = play(env, policy or Says("old"), **settings)
    write_episodes("old.jsonl", [episode])
    Ledger.stepped.clear()
    return episode


def go_on(turn, *arguments):
    run(
        "--from",
        "old.jsonl",
        "--turn",
        turn,
        "--model",
        "m",
        "--save",
        "new.jsonl",
        "--force",
        *arguments,
    )
    return next(agentgym.read_episodes("new.jsonl"))


def test_going_on_by_hand_from_a_result():
    agentgym.evaluate(GAME, Says("1"), episodes=7, out="out")
    file = next(Path("out").rglob("episodes.jsonl"))
    number, old = next((n, e) for n, e in enumerate(agentgym.read_episodes(file)) if e.task == 4)
    text = run("--from", file, "--episode", number, "--turn", 3, "--save", "new.jsonl", typed="5\n")
    assert text.count("> 1\nHigher.") == 2 and "Success. Return: 1" in text
    (new,) = agentgym.read_episodes("new.jsonl")
    assert [turn.action for turn in new.turns] == ["1", "1", "5"]
    assert (new.messages[:5], new.seed, new.task) == (old.messages[:5], old.seed, 4)
    assert (new.success, new.inherited_turns, new.attempts) == (True, 2, 1)
    with pytest.raises(AgentGymError, match="would replace the episodes"):
        run("--from", file, "--save", file, "--force")


def test_an_episode_that_was_left_has_no_score_and_can_be_taken_up():
    assert "Left before" in run(GAME, "--task", 2, "--save", "left.jsonl", typed="4\n")
    assert not next(agentgym.read_episodes("left.jsonl")).scored
    assert "Success." in run("--from", "left.jsonl", "--turn", 2, typed="3\n")


@pytest.mark.parametrize(
    "context",
    [
        {},
        {"name": "latest", "observations": 1},
        {"name": "window", "tokens": 80, "reserve": 10},
        {"name": "window", "tokens": 24, "reserve": 4},
        {"name": "summary", "tokens": 110, "reserve": 20},
        {"name": "overwrite", "tokens": 110, "reserve": 20, "chunk": 12},
        {"name": "indexed", "tokens": 170, "reserve": 30},
    ],
    ids=str,
)
def test_another_model_sees_what_the_first_saw_though_it_counts_tokens_otherwise(context):
    first = Counting(lambda request: "noted" if request.summary else "old")
    old = stored(policy=first, context=context)
    assert not context or old.turns[-1].segment
    for turn in range(1, len(old.turns) + 1):
        Watching.requests.clear()
        new = go_on(turn, "--limits", "max_turns=1")
        asked, then = Watching.requests[0], first.requests[turn - 1]
        assert (list(asked.messages), asked.summary) == (list(then.messages), then.summary)
        before = [{**dict(each), "rewards": each.reward() > 0} for each in old.turns[: turn - 1]]
        assert [{**dict(t), "rewards": t.reward() > 0} for t in new.turns[: turn - 1]] == before


def test_the_strategy_goes_on_from_the_stored_summary():
    context = {"name": "summary", "tokens": 300, "reserve": 40}
    old = stored(policy=Says("old"), context=context)
    after = next(n for n, turn in enumerate(old.turns, 2) if turn.kind == "summary")
    new = go_on(after)
    assert (new.status, new.context) == ("terminated", context)
    assert Watching.requests[0].messages[1].content == "Summary: old"
    assert [each.content for each in new.messages].count("Summary: old") == 1
    assert "page 1" not in "".join(m.content for r in Watching.requests for m in r.messages)


def test_an_outside_strategy_is_loaded_only_from_where_the_user_says():
    name = f"{ROOT}/examples/methods/keep_ends.py:KeepEnds"
    old = stored(context={"name": name})
    with pytest.raises(AgentGymError, match="Say where that is"):
        go_on(7, "--trust")
    go_on(7, "--context", name)
    assert list(Watching.requests[0].messages) == old.shown(old.turns[6])


def test_each_of_two_players_sees_only_its_own_side():
    old = stored("games/kuhn-poker-v0", Watching(), options={"opponent": "self"})
    Watching.requests.clear()
    go_on(2)
    assert list(Watching.requests[0].messages) == old.shown(old.turns[1])
    assert {each.player for each in Watching.requests[0].messages} == {1}
    assert "Player 1:" in run("--from", "old.jsonl", "--turn", 2)


def test_a_branch_leaves_its_group_and_its_code_runs_in_the_sandbox():
    branch = {"group": 3, "parent": 0, "inherited_turns": 1, "attempts": 2, "first_failure": "x"}
    write_episodes("old.jsonl", [stored().model_copy(update=branch)])
    new = go_on(4)
    assert [getattr(new, name) for name in branch] == [None, None, 3, 1, ""]
    assert Ledger.stepped == [("old", "1")] * 3 + [("new", "1")] * 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("word", "leaf"), "after turn 2: it shows 'leaf 2.*the record has 'page 2"),
        (("pays", 0.5), "turn 2 is recorded with task 1, and earns task 0.5"),
    ],
)
def test_a_replay_that_differs_stops_and_says_where(change, message, monkeypatch, caplog):
    stored()
    monkeypatch.setattr(Ledger, *change)
    with pytest.raises(AgentGymError, match=message):
        go_on(5)
    assert (len(Ledger.stepped), Watching.requests, Path("new.jsonl").exists()) == (2, [], False)
    assert go_on(2).scored
    assert go_on(5, "--allow-differences").scored
    assert "differs from the record after turn 2" in caplog.text


def test_a_result_says_that_its_answers_have_changed(caplog):
    Path("tasks.csv").write_text("question,answer\nWhy?,so\n")
    agentgym.evaluate(
        "tools/task-v0", "random", episodes=1, options={"tasks": "tasks.csv"}, out="o"
    )
    Path("tasks.csv").write_text("question,answer\nWhy?,because\n")
    run("--from", "o")
    assert "what tasks names is missing, or is not what was played" in caplog.text


def test_side_effects_are_repeated_only_on_request():
    stored(options={"writes": True})
    with pytest.raises(AgentGymError, match="--side-effects"):
        go_on(3, "--trust")
    assert not Ledger.stepped
    assert go_on(3, "--side-effects").scored


@pytest.mark.parametrize("field", ["env", "options", "context"])
def test_code_that_the_file_names_is_not_run_unasked(field):
    Path("theirs.py").write_text("open('ran', 'w').close()\nfrom support import Script")
    name = "theirs.py:Script"
    theirs = {"env": name, "options": {"wrapper": name}, "context": {"name": name}}[field]
    write_episodes("old.jsonl", [stored("support:Script").model_copy(update={field: theirs})])
    if field != "env":
        Path("old.jsonl").write_text(Path("old.jsonl").read_text().replace("support:Script", GAME))
    with pytest.raises(AgentGymError, match=r"--trust|--context"):
        go_on(2)
    assert not Path("ran").exists()
    if field == "env":
        assert go_on(2, "--trust").scored


def test_a_secret_in_an_action_comes_back_only_with_trust_and_is_not_stored(monkeypatch):
    monkeypatch.setenv("LEDGER_API_KEY", secret := "sk-test-4f9a7c21d8e6b305")
    stored(policy=Says(f"use {secret}"))
    with pytest.raises(AgentGymError, match="secret was taken out of the action of turn 1"):
        go_on(3)
    go_on(3, "--trust")
    assert Ledger.stepped[0][0] == f"use {secret}"
    assert secret not in Path("new.jsonl").read_text()
    assert secret not in run("--from", "old.jsonl", "--turn", 3, "--trust")


@pytest.mark.parametrize(
    "file",
    [
        "results-v1/mine",
        "run-v1/spiral/episodes/update-000002-train.jsonl.gz",
        "run-v1/arpo-replay/episodes/update-000002-train.jsonl.gz",
        "episodes-v1-indexed.jsonl",
    ],
)
def test_stored_formats_replay_up_to_their_last_turn(file):
    for number, old in enumerate(agentgym.read_episodes(FIXTURES / file)):
        place = "--episode", number, "--turn", len(old.turns), "--trust"
        run("--from", FIXTURES / file, *place, "--model", "m", "--limits", "max_turns=1")
        assert old.shown(old.turns[-1]) in [list(each.messages) for each in Watching.requests]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either an environment, or --from"),
        ([GAME, "--turn", 2], "need --from"),
        (["--from", "old.jsonl", "--episode", 1], "has 1 episodes, which count from 0"),
        (["--from", "old.jsonl", "--turn", 9], "from 1 to 8"),
        (["--from", "gone.jsonl"], "gone.jsonl"),
        (["--from", FIXTURES / "run-v2/run"], "holds 7 files of episodes. Name one"),
    ],
)
def test_bad_input(arguments, message):
    stored()
    with pytest.raises(AgentGymError, match=message):
        run(*arguments)
