"""Grouping and filtering, and the groups that stand out."""

import json
import random

import pytest

from agentgym import stats
from agentgym.episodes.files import write_episodes
from agentgym.errors import AgentGymError
from agentgym.viewer import facets, index
from agentgym.viewer.server import ViewerApi
from support import FIXTURES
from support.viewing import ask, exchange


def opened(folder, episodes):
    write_episodes(folder / "a.jsonl", episodes)
    return ViewerApi([folder / "a.jsonl"])


def by_value(api, by, **asked):
    return {each["value"]: each for each in ask(api, "groups", by=by, **asked)["groups"]}


def sizes(api, by, **asked):
    """Each group's size, which must be that of the list which a click on it leads to."""
    found = {v: g["episodes"] + g["errors"] for v, g in by_value(api, by, **asked).items()}
    assert found == {v: ask(api, "episodes", where=[[by, v]], **asked)["total"] for v in found}
    return found


def test_a_group_has_the_interval_of_its_tasks_and_no_score_from_errors(tmp_path):
    draw = random.Random(0)
    tries = {n: [draw.random() < n % 5 / 4 for _ in range(1 + n % 4)] for n in range(60)}
    episodes = [
        exchange(task, reward=2 * won, columns={"even": task % 2 == 0})
        for task, wins in tries.items()
        for won in wins
    ]
    errors = [
        exchange(0, reward=9, status="error", columns={"even": value}) for value in (True, "?")
    ]
    groups = by_value(opened(tmp_path, episodes + errors), "column:even")
    for value, start in (("true", 0), ("false", 1)):
        sample, group = list(tries.values())[start::2], groups[value]
        count, wins = sum(map(len, sample)), sum(map(sum, sample))
        assert (group["episodes"], group["tasks"], group["errors"]) == (count, 30, 1 - start)
        assert group["ci95"] == pytest.approx(stats.success_interval(sample))
        assert group["ci95"] != pytest.approx(stats.wilson_interval(wins, count))
        assert group["mean_return"] == pytest.approx(2 * wins / count)
    assert [groups["?"][key] for key in ("success_rate", "mean_return", "errors")] == [
        None,
        None,
        1,
    ]
    rates = [each["success_rate"] or 0 for each in groups.values()]
    assert rates == sorted(rates)


def test_each_kind_of_facet_groups_and_filters(tmp_path):
    episodes = [
        exchange(0, reward=1, columns={"tags": ["a", "b"]}, info={"scores": {"f1": 0.1 + 0.2}}),
        exchange(1, columns={"tags": ["b"]}, info={"task_type": "t", "answer": "x"}),
        exchange(2, status="truncated", reason="the limit of 8 turns", options={"a": {"b": 3}}),
        exchange(3, status="error", reason="ConnectionError: port 81 of 'one' is shut"),
        exchange(4, status="error", reason="ConnectionError: port 82 of 'two' is shut"),
        exchange(5),
    ]
    episodes[1].turns[0].tool_errors = ("py: line 1", "py: line 2", "web: Not found")
    episodes[1].turns[0].rewards[0]["format"] = 0.5
    episodes[5].turns[0].shortfall = "reply_limit"
    api = opened(tmp_path, episodes)
    assert sizes(api, "column:tags") == {"a": 1, "b": 2, None: 4}
    assert sizes(api, "info:scores.f1") == {"0.3": 1, None: 5}
    assert sizes(api, "info:task_type") == {"t": 1, None: 5}
    assert sizes(api, "option:a.b") == {"3": 1, None: 5}
    assert sizes(api, "reward:format") == {"0.5": 1, None: 5}
    assert sizes(api, "tool_error") == {"py: line …": 1, "web: Not found": 1, None: 5}
    assert sizes(api, "ending") == {
        "success": 1,
        "failure": 1,
        "failure: reply limit": 1,
        "truncated: the limit of 8 turns": 1,
        "error: ConnectionError: port … of … is shut": 2,
    }
    assert sizes(api, "column:tags", outcome="failure") == {"b": 1, None: 1}
    both = ask(api, "episodes", where=[["column:tags", "b"], ["tool_error", None]])
    assert [row["task"] for row in both["rows"]] == [0]
    offered = {each["facet"] for each in ask(api, "groups")["facets"]}
    assert not offered & {"info:answer", "environment"}
    assert ask(api, "groups", where=[["no", "such"]])["groups"] == []
    with pytest.raises(AgentGymError, match="where"):
        ask(api, "groups", where="[[")


def test_many_numbers_make_ranges_and_many_texts_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(facets, "MAX_VALUES", 40)
    columns = [{"words": str(n + 1), "id": f"q{n}"} for n in range(80)]
    api = opened(tmp_path, [exchange(n, columns=each) for n, each in enumerate(columns)])
    assert sizes(api, "column:words") == {(low, low + 9): 10 for low in range(1, 80, 10)}
    assert sizes(api, "column:id") == {facets.OTHER: 40, **{f"q{n}": 1 for n in range(40)}}


def test_a_secret_in_the_options_of_an_old_file_is_no_value(tmp_path):
    lines = [
        exchange(n, options={"db": {"password": f"hunter{n}x!"}, "size": n}).model_dump_json()
        for n in range(2)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    api = ViewerApi([tmp_path / "a.jsonl"])
    assert set(by_value(api, "option:size")) == {"0", "1"}
    assert "hunter" not in str(ask(api, "groups", by="option:db.password"))


def test_a_run_of_the_first_format_is_grouped_across_its_files(monkeypatch):
    monkeypatch.setattr(index, "BYTES_PER_REQUEST", 5000)
    api = ViewerApi([FIXTURES / "run-v1" / "run"])
    assert sum(sizes(api, "ending").values()) == ask(api, "episodes")["total"] == 37
    assert sum(sizes(api, "ending", label="train").values()) == 16
    assert ask(api, "groups")["outliers"] == []


def simulated(path, seed, tasks, tries, spread, fault=lambda columns: None):
    """The outliers of tasks whose difficulty, drawn from `spread`, owes nothing to a column."""
    draw, lines = random.Random(seed), []
    for task in range(tasks):
        topic = draw.randrange(10)
        columns = {"topic": topic, "half": topic < 5, "author": draw.randrange(25), "id": task}
        chance = draw.betavariate(*spread)
        for _ in range(draw.randint(1, 2 * tries - 1)):
            status = "error" if draw.random() < 0.02 else "terminated"
            played = {"status": status, "success": draw.random() < chance, **(fault(columns) or {})}
            lines.append(json.dumps({"seed": task, "task": task, "columns": columns, **played}))
    path.write_text("\n".join(lines))
    found = ask(ViewerApi([path]), "groups")["outliers"]
    return [(each["facet"], each["value"], each["measure"]) for each in found]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("tasks", "tries", "spread"), [(200, 1, (1, 1)), (100, 6, (0.2, 0.2)), (200, 2, (9, 0.5))]
)
def test_noise_seldom_stands_out(tmp_path, tasks, tries, spread):
    alarms = [simulated(tmp_path / "a.jsonl", seed, tasks, tries, spread) for seed in range(100)]
    assert sum(map(bool, alarms)) <= 2


@pytest.mark.parametrize(
    ("spoiled", "measure"), [({"success": False}, "success"), ({"status": "error"}, "errors")]
)
def test_a_spoiled_group_stands_out_and_a_column_that_goes_with_it_does_not(
    tmp_path, spoiled, measure
):
    def fault(columns):
        return spoiled if columns["topic"] in (1, 3) else None

    found = simulated(tmp_path / "a.jsonl", 0, 600, 2, (4, 2), fault)
    assert sorted(found) == [("column:topic", topic, measure) for topic in "13"]


def test_what_was_read_last_does_not_stand_out_for_that(tmp_path, monkeypatch):
    monkeypatch.setattr(facets, "MAX_VALUES", 40)
    episodes = [exchange(n, reward=n < 40, columns={"id": f"q{n}"}) for n in range(80)]
    assert ask(opened(tmp_path, episodes), "groups")["outliers"] == []


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("damage", ["", '{"cut\n', '{"seed": 1, "status": "error"}\n'])
def test_damaged_and_empty_files_leave_the_rest_to_be_shown(tmp_path, damage, count):
    (tmp_path / "episodes").mkdir()
    whole = "".join(exchange(n, columns={"n": n}).model_dump_json() + "\n" for n in range(count))
    for update in (0, 1):
        (tmp_path / "episodes" / f"update-{update}-eval-a.jsonl").write_text(damage + whole)
    api = ViewerApi([tmp_path])
    assert ask(api, "groups")["all"]["episodes"] == 2 * count
    assert ask(api, "changes")["paired"] == count
