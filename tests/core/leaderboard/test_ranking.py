import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentgym
from agentgym import AgentGymError
from agentgym.evaluation.folder import find_results, slug
from agentgym.evaluation.verification import verify
from agentgym.leaderboard import exports
from agentgym.leaderboard.cells import read_cells
from agentgym.leaderboard.ranking import group_results, tournaments
from agentgym.util import markup
from support.known_players import player

QUIZ = "quiz/easy-v0"


def play(out, *models, env=QUIZ, **settings):
    return agentgym.evaluate_suite(env, models, out=out, **{"episodes": 40, **settings})


def cells(folder):
    return read_cells(find_results([folder]), {})


def tables(folder, family=None):
    return [table for group in group_results(cells(folder)) for table in group.tables(family)]


def ranked(folder):
    return sorted(sorted(row.model for row in table.ranked) for table in tables(folder))


def suite_file(folder, **tasks):
    (folder / "mine.yaml").write_text(json.dumps({"tasks": tasks}))
    return folder / "mine.yaml"


@pytest.mark.integration
def test_models_are_tied_where_the_data_cannot_tell(tmp_path):
    play(tmp_path, player("A", 32), player("B", 30), player("C", 20))
    (table,) = tables(tmp_path)
    found = [(row.model, row.score, row.rank, row.tied_with) for row in table.rows]
    assert found == [("A", 0.8, 1, ["B"]), ("B", 0.75, 1, ["A"]), ("C", 0.5, 3, [])]
    assert table.rows[1].interval[0] < table.rows[2].interval[1]  # Only pairing parts B from C.


@pytest.mark.integration
@pytest.mark.parametrize(
    "other",
    [{"seed": 1}, {"episodes": 39}, {"options": {"tasks": 41}}, {"limits": {"max_turns": 5}}],
    ids=str,
)
def test_other_tasks_are_never_ranked_together(tmp_path, other):
    play(tmp_path, player("A", 30), player("B", 20))
    play(tmp_path, player("C", 40), **other)
    play(tmp_path / "again", player("A", 30), **other)
    assert ranked(tmp_path) == [["A", "B"], ["A", "C"]]


@pytest.mark.integration
def test_nor_are_other_versions(tmp_path):
    for model, env in {"A": QUIZ, "B": "quiz/easy-v1"}.items():
        play(tmp_path / "out", player(model, 9), env=suite_file(tmp_path, quiz={"env": env}))
        play(tmp_path / "bare", player(model, 9), env=env)
    assert ranked(tmp_path / "out") == ranked(tmp_path / "bare") == [["A"], ["B"]]


@pytest.mark.integration
def test_nor_are_restricted_and_free_sampling(tmp_path):
    env = "games/guess-number-v0"
    play(tmp_path, player("Held", 4, restricted=True), player("Free", 4), "random", env=env)
    assert ranked(tmp_path) == [["Free", "random"], ["Held", "random"]]


@pytest.mark.integration
def test_each_family_counts_equally_and_a_missing_cell_leaves_no_mean(tmp_path):
    suite = suite_file(
        tmp_path,
        a={"env": QUIZ, "family": "x"},
        b={"env": QUIZ, "family": "x", "options": {"tasks": 20}},
        c={"env": QUIZ, "family": "y", "options": {"tasks": 10}},
        gone={"env": "quiz/gone-v0", "family": "y"},
    )
    out = tmp_path / "out"
    play(out, player("A", 10), player("Crashes", "crash"), env=suite, limits={"retries": 0})
    play(out, player("Part", 40), env=suite, only=["x"])
    (table,) = tables(out)
    assert [(row.model, row.score, row.errors) for row in table.rows] == [
        ("A", ((0.25 + 0.5) / 2 + 1) / 2, 0),
        ("Crashes", None, 120),
        ("Part", None, 0),
    ]
    assert [row.model for row in tables(out, "x")[0].ranked] == ["Part", "A"]
    assert table.family_score(table.rows[2], "y") is None
    markdown = exports.as_markdown("T", group_results(cells(out)), [], cells(out))
    assert "Unknown environment" in markdown
    assert "the container died" in markdown


@pytest.mark.integration
def test_an_edited_result_is_not_ranked(tmp_path):
    play(tmp_path, player("A", 30), player("B", 20))
    file = tmp_path / "B" / slug(QUIZ) / "result.json"
    file.write_text(file.read_text().replace('"success_rate": 0.5', '"success_rate": 0.9'))
    (table,) = tables(tmp_path)
    assert [(row.rank, row.verified) for row in table.rows] == [(1, "unverified"), (None, "failed")]


@pytest.mark.integration
def test_a_copy_counts_once_and_another_model_of_the_same_name_apart(tmp_path):
    for name, context in {"a": None, "b": None, "c": "window"}.items():
        play(tmp_path / name, player("A", 30), context=context)
    assert ranked(tmp_path) == [["A", "A (variant 2)"]]


@pytest.mark.integration
def test_training_seeds_get_an_iqm(tmp_path):
    strengths = {"grpo": (4, 20, 24, 40), "ppo": (8, 8, 12, 20)}
    for group, runs in strengths.items():
        for seed, strength in enumerate(runs):
            play(tmp_path, player(f"{group}{seed}", strength))
    for folder in find_results([tmp_path]):
        report = folder.report()
        report.model.group = report.model.label[:-1]
        folder.write_report(report)
    grpo, ppo = tables(tmp_path)[0].methods()
    assert (grpo.iqm, ppo.iqm, grpo.beats(ppo)) == pytest.approx((0.55, 0.25, 11.5 / 16))
    assert grpo.interval[0] < 0.55 < grpo.interval[1]


@pytest.mark.integration
def test_a_round_robin_rates_by_strength_from_both_seats(tmp_path):
    models = [player("Strong", 12), player("Even1", 0), player("Even2", 0)]
    held = player("Held", 50, restricted=True)
    reports = play(tmp_path, *models, held, env="duel/luck-v0", round_robin=True, episodes=30)
    assert len(reports) == 6
    assert reports[0].games.wins == reports[0].games.losses > 0  # Seat 0's edge cancels out.
    (game,) = tournaments(cells(tmp_path))
    assert {r.model: r.rank for r in game.ratings} == {"Strong": 1, "Even1": 2, "Even2": 2}
    assert game.ratings[0].record.total() == 120
    assert verify(find_results([tmp_path])[0]).status == "verified"


@pytest.mark.integration
def test_a_textarena_round_robin_replays(tmp_path):
    (report,) = play(
        tmp_path, "random", "expert", env="textarena/Nim-v0", round_robin=True, episodes=6
    )
    assert (report.model.label, report.games.wins >= 11) == ("expert", True)
    assert verify(*find_results([tmp_path])).status == "verified"


def test_a_site_replaces_only_a_site(tmp_path, command):
    play(tmp_path / "one", player("A", 3), episodes=2)
    play(tmp_path / "two", player("B", 40), episodes=2)
    site = tmp_path / "site"
    assert command("leaderboard", tmp_path / "one", "--out", site).exit_code == 0
    (site / "CNAME").write_text("mine")
    assert command("leaderboard", tmp_path / "two", "--out", site, "--verify").exit_code == 0
    assert [file.name[:8] for file in site.glob("result-*")] == ["result-b"]
    assert (site / "CNAME").exists()
    (row,) = csv.DictReader(io.StringIO((site / "leaderboard.csv").read_text("utf-8-sig")))
    assert (row["model"], row["success_rate"], row["verification"]) == ("B", "1.0", "verified")
    refused = command("leaderboard", tmp_path / "one", "--out", tmp_path / "two")
    assert isinstance(refused.exception, AgentGymError)


@given(st.text(st.sampled_from('=+-@;,\t\r\n "a|<\\`[')), st.text())
def test_text_stays_text(text, name):
    for cell in markup._for_a_sheet(text).split(";"):
        assert not cell.lstrip().startswith(tuple("=+-@"))
    assert not set(markup.markdown(text).replace("\\\\", "").replace("\\|", "")) & set("|<\n")
    assert slug(name)[0] != "."
    assert not set(slug(name)) & set('/\\:<>"?#% ')


@pytest.mark.integration
def test_one_command_plays_verifies_and_makes_the_site(tmp_path, command):
    places = ("--out", tmp_path / "out", "--leaderboard", tmp_path / "site")
    done = command("eval", "smoke", "--model", "random", "--model", "expert", *places)
    lines = (tmp_path / "site" / "leaderboard.md").read_text().splitlines()
    first, second = (line for line in lines if line.endswith("| verified |"))
    assert (done.exit_code, first[:12], second[:12]) == (0, "| 1 | expert", "| 2 | random")
