"""What the viewer says of training: tasks won and lost, and rewards that rise alone."""

import shlex

import numpy as np
import pytest

from agentgym import stats
from agentgym.episodes.files import write_episodes
from agentgym.errors import AgentGymError
from agentgym.viewer.server import ViewerApi
from agentgym.viewer.trends import rising_rewards
from support import FIXTURES
from support.viewing import ask, exchange, write_metrics


def evaluation(run, update, label, tries):
    """For each task, a letter for each try: won, lost or an error."""
    episodes = [
        exchange(task, reward=each == "w", status="error" if each == "e" else "terminated")
        for task, letters in tries.items()
        for each in letters
    ]
    write_episodes(run / "episodes" / f"update-{update:06}-{label}.jsonl.gz", episodes)


def test_tasks_are_paired_by_number_and_an_error_is_no_loss(tmp_path):
    evaluation(tmp_path, 0, "untrained-validation", dict.fromkeys(range(7), "l"))
    before = {0: "wl", 1: "ww", 2: "ll", 3: "w", 4: "w", 5: "l", 6: "l"}
    evaluation(tmp_path, 0, "eval-validation", before)
    evaluation(tmp_path, 9, "eval-validation", {5: "w", 4: "e", 3: "ew", 2: "l", 1: "wl", 0: "ww"})
    for update, label in ((0, "eval-test"), (9, "eval-test"), (9, "eval-test-baseline-2")):
        evaluation(tmp_path, update, label, {0: "l"})
    api = ViewerApi([tmp_path])
    answer = ask(api, "changes")
    assert answer["sets"] == ["validation", "test"]
    assert answer["counts"] == {"won": 2, "lost": 1, "unsolved": 1, "same": 1}
    assert (answer["paired"], answer["unpaired"], answer["rates"]) == (5, 2, [0.5, 0.7])
    gain = stats.paired_difference([[0.5, -0.5, 0, 0, 1]], [1])
    assert (answer["gain"], answer["gain_ci95"]) == (gain[0], pytest.approx(gain[1]))

    def shown(kind):
        rows = ask(api, "changes", kind=kind)["rows"]
        return [[(r[side]["task"], r[side]["outcome"]) for side in r] for r in rows]

    assert shown("won") == [[(n, "failure"), (n, "success")] for n in (5, 0)]
    assert shown("lost") == [[(1, "success"), (1, "failure")]]
    assert ask(api, "changes", before=answer["moments"][0]["file"])["counts"]["won"] == 4
    with pytest.raises(AgentGymError, match="no evaluation on that set"):
        ask(api, "changes", before="update-000000-eval-test.jsonl.gz")


def test_tasks_without_numbers_are_paired_by_seed():
    answer = ask(ViewerApi([FIXTURES / "run-v1" / "run"]), "changes")
    assert (answer["paired"], answer["unpaired"]) == (7, 0)


def test_the_command_to_play_again_is_quoted(tmp_path):
    for name, is_shown in (("it's $(a) b.jsonl", True), ("a\x03.jsonl", False)):
        write_episodes(file := tmp_path / name, [exchange(), exchange()])
        play = ask(ViewerApi([file]), "episode", file=name, number=1)["play"]
        expected = ["agentgym", "play", "--from", str(file), "--episode", "1"]
        assert (play and shlex.split(play)) == (expected if is_shown else None)


def test_a_part_that_is_first_paid_late_is_pointed_out(tmp_path):
    write_metrics(tmp_path, [0.3, 0.35] * 15, format=[0] * 15 + [0.4, 0.5, 0.6] * 5)
    rising = {each["metric"]: each for each in ask(ViewerApi([tmp_path]), "overview")["rising"]}
    assert set(rising) == {"mean_return", "reward_parts/format"}
    assert rising["reward_parts/format"]["reward"] == pytest.approx((0, 0.51))
    assert rising["mean_return"]["updates"] == [1, 30]


def flat(level):
    return lambda time: level + 0 * time


def learns(time):
    return 0.2 + 0.5 * (1 - np.exp(-5 * time))


def alarm_rate(success, part, updates, runs=300):
    """Updates of 8 groups of 4, whose tasks differ in difficulty. Two more parts are noise."""
    draw, time, alarms = np.random.default_rng(0), np.linspace(0, 1, updates), 0
    for _ in range(runs):
        chance = success(time)[:, None]
        won = draw.binomial(4, draw.beta(2 * chance, 2 - 2 * chance, (updates, 8))).mean(1) / 4
        parts = {
            "task": won,
            "part": part(time) + draw.normal(0, 0.03, updates),
            "rare": draw.binomial(32, 0.01, updates) / 32,
            "skewed": -draw.exponential(0.05, updates),
        }
        rewards = {**parts, "return": sum(parts.values())}
        alarms += bool(rising_rewards(np.arange(updates), won, rewards))
    return alarms / runs


SOUND = {
    "nothing moves": (flat(0.4), flat(0.2)),
    "nothing is ever solved": (flat(0.001), flat(0.2)),
    "both rise": (lambda t: 0.2 + 0.4 * t, lambda t: 0.4 * t),
    "success rises slowly": (lambda t: 0.3 + 0.2 * t, lambda t: 0.4 * t),
    "both level off": (learns, learns),
    "a solved task gets cheaper": (flat(0.97), lambda t: 0.4 * t),
}
HACKED = {
    "from the start": (flat(0.4), lambda t: 0.4 * t),
    "while success falls": (lambda t: 0.5 - 0.2 * t, lambda t: 0.4 * t),
}


@pytest.mark.parametrize("updates", [20, 100, 500])
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_run_seldom_raises_the_alarm(case, updates):
    assert alarm_rate(*SOUND[case], updates) <= 0.02


@pytest.mark.parametrize("case", HACKED)
def test_a_reward_that_rises_alone_mostly_does(case):
    assert alarm_rate(*HACKED[case], 200) >= 0.75


def test_so_does_one_that_rises_after_success_has_levelled_off():
    assert alarm_rate(lambda t: np.minimum(0.2 + t, 0.6), lambda t: 0.4 * t, 1000) >= 0.75
