"""What an episode records of its task's columns and of its tools' errors."""

import json

import pytest

import agentgym
from agentgym import ToolError, Toolset, Wrapper
from agentgym.episodes.files import episode_line, write_episodes
from agentgym.export import export_episodes
from agentgym.tasks.recorded import MAX_COLUMNS, describing_columns, short_columns
from support import Counting, Says, play
from support.servers import served

ENV = "tools/task-v0"
TASK = {"question": "What is 1 / 0?", "answer": "nothing", "category": "riddles", "level": 3}
COLUMNS = {"category": "riddles", "level": 3}
KEY = "sk-proj-4fJ8qLm2Zx9Tb7Rw1Vn6Yc3Hd5Kp0Gs"


def described(record, columns=None):
    (task,) = agentgym.read_tasks([record], columns)
    return describing_columns(task, columns or {})


def test_short_columns_are_kept_at_any_of_two_levels():
    more = {"tags": ["a", "b"], "meta": {"year": 1999, "deep": {"x": 1}}, "answer_type": "word"}
    unfit = {"blank": " ", "long": "x" * 81, "lines": "a\nb", "nan": float("nan"), "huge": 2**70}
    assert described({**TASK, **more, **unfit}) == {
        **COLUMNS,
        "tags": ["a", "b"],
        "meta.year": 1999,
        "answer_type": "word",
    }
    assert len(short_columns({f"c{n}": n for n in range(99)})) == MAX_COLUMNS


@pytest.mark.parametrize(
    "more",
    [
        {"Best Answer": "x"},
        {"Equation": "1 / 0"},
        {"answerKey": "B"},
        {"test_list": ["assert f() == 1"]},
        {"reward_model": {"ground_truth": "x"}},
        {"said": "Nothing"},
        {"api_key": "abc"},
        {"user": {"password": "abc"}},
    ],
    ids=str,
)
def test_what_grades_a_task_or_is_secret_is_left_out(more):
    assert described({**TASK, **more}) == COLUMNS


def test_columns_that_have_a_role_or_are_dropped_are_left_out():
    record = {"q": "Who?", "who": "Al", "email": "al@example.com", "extra": {"a": 1}, "t": "x"}
    columns = {"question": "q", "answer": "who", "email": None, "extra": None, "topic": "t"}
    assert described(record, columns) == {"t": "x", "topic": "x"}


def test_an_episode_has_them_however_it_ends_and_the_agent_does_not():
    class Down(Toolset):
        async def set_up(self, task):
            raise ConnectionError("down")

    policy, options = Counting(lambda _: "Hm."), {"tasks": [TASK], "wrapper": Wrapper}
    (cut,) = play(ENV, policy, options=options, max_turns=1)
    (failed,) = play(ENV, policy, options={"tasks": [TASK], "tools": Down}, retries=1)
    assert [(e.status, e.columns) for e in (cut, failed)] == [
        ("truncated", COLUMNS),
        ("error", COLUMNS),
    ]
    assert "riddles" not in str(policy.saw())


@pytest.mark.integration
def test_a_server_sends_them_outside_the_observation_to_a_client_that_chose_the_seed():
    from websockets.sync.client import connect

    with served(ENV, {"tasks": [TASK]}) as url:
        (episode,) = play(ENV, Says("<answer>1</answer>"), options={"runtime": url})
        with connect(f"{url}/ws", proxy=None) as socket:
            replies = []
            for start in ({"seed": 1}, {}):
                socket.send(json.dumps({"type": "reset", "data": start}))
                replies.append(json.loads(socket.recv())["data"])
    assert episode.columns == replies[0]["metadata"]["columns"] == COLUMNS
    assert "riddles" not in str([replies[0]["observation"], replies[1]])


@pytest.mark.integration
def test_no_export_holds_them(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    (tasks := tmp_path / "tasks.jsonl").write_text(json.dumps(TASK))
    episodes = play(ENV, Says("<answer>1</answer>"), options={"tasks": str(tasks)})
    write_episodes(stored := tmp_path / "a.jsonl", episodes)
    for name in ("chat.jsonl", "table.parquet"):
        export_episodes([stored], tmp_path / name)
    assert "riddles" in stored.read_text()
    assert "riddles" not in (tmp_path / "chat.jsonl").read_text()
    assert "riddles" not in str(parquet.read_table(tmp_path / "table.parquet").to_pylist())


def test_a_failed_call_is_recorded_without_the_key_that_it_quotes():
    def look(word: str) -> str:
        if word == "fine":
            return "Error: is only this word's meaning."
        raise ToolError(f"{'No. ' * 33}Bearer {KEY}\nMore.")

    calls = [{"name": "look", "arguments": {"word": word}} for word in ("fine", "other")]
    policy = Counting([f"<tool_call>{json.dumps(each)}</tool_call>" for each in calls])
    (episode,) = play(ENV, policy, options={"tasks": [TASK], "tools": look, "max_turns": 2})
    fine, (failed,) = (turn.tool_errors for turn in episode.turns)
    assert (fine, failed[:13], "More" in failed) == ((), "look: No. No.", False)
    assert KEY[:12] not in episode_line(episode).decode()
