import asyncio
from collections import Counter

import pytest

import agentgym
from agentgym import AgentGymError, Env, Observation, Step
from agentgym.policies.base import RandomPolicy
from agentgym_train.algorithms.arpo_replay import ReplayARPO
from agentgym_train.rollouts.tasks import task_key
from support import close
from support.models import make_learner, simple, small_network
from support.runs import buffered, collector, metrics


class Fickle(Env):
    """Tasks 0 and 1 can be solved only in the first 12 episodes of training, and task 2 never."""

    num_tasks, played = 3, 0

    def __init__(self, training=True):
        self.training = training

    async def reset(self, seed, task=None):
        Fickle.played += self.training
        self.open = task < 2 and Fickle.played <= 12
        return Observation(f"Task {task}.", choices=("a", "b"))

    async def step(self, action):
        return Step(Observation(""), float(self.open), True, info={"success": self.open})


agentgym.register("test/fickle-v0", Fickle)


def make_replay(**settings):
    return ReplayARPO(ReplayARPO.Settings(**settings), make_learner(small_network())[0], None, 0)


def attempt(task, outcome, format_score=0, sampled=(5,)):
    episode = simple(outcome, sampled)
    episode.task, episode.turns[0].invalid = task, format_score < 0
    episode.success = outcome > 0.1  # The paper's rule, for outcomes between 0 and 1.
    return episode


def train(quick, folder, **settings):
    Fickle.played = -1  # The dry run plays once.
    overrides = {**quick, "env": "test/fickle-v0", "algorithm": {"name": "arpo-replay", **settings}}
    overrides["eval.sets.eval.options.training"] = False
    return agentgym.train("grpo", overrides, out=folder)


def test_vector_replay(vectors):
    case = vectors["arpo_replay"]
    for given, expected in zip(case["inputs"]["groups"], case["expected"]["groups"], strict=True):
        replay, seen = make_replay(), []
        replay.update([[attempt(0, outcome)] for outcome in given["stored_outcomes"]], lr=0)
        replay.step = lambda batch, advantages, *_, seen=seen, **__: seen.extend(advantages)
        group = [attempt(0, *pair) for pair in zip(given["outcomes"], given["format"], strict=True)]
        assert replay.update([group], lr=0)["replayed"] == expected["swapped"]
        assert seen == close(case, expected["advantages"])


def test_the_store_keeps_each_tasks_newest_fresh_successes():
    replay = make_replay(store=2)
    wins = [attempt(0, 1, sampled=[token]) for token in (5, 6, 7)]
    replay.update([wins], lr=0)
    found = replay.update([[attempt(task, 0), attempt(task, 0)] for task in (0, 1)], lr=0)
    assert found["replayed"] == 1
    assert replay.state_dict().episodes == wins[1:]


def test_a_replayed_episode_is_scored_under_todays_policy():
    replay, win = make_replay(), attempt(0, 1, sampled=[5, 6, 7])
    stale = list(win.turns[0].tokens.logprobs)
    replay.update([[win]], lr=0)
    found = replay.update([[attempt(0, 0), attempt(0, 0, sampled=[])]], lr=1e-3)
    assert (found["trained_tokens"], found["clip_fraction"]) == (3, 0)
    assert found["logprob_gap"] < 1e-5
    assert win.turns[0].tokens.logprobs == stale


def test_replayed_episodes_stay_out_of_the_reported_success(quick, tmp_path):
    train(quick, tmp_path)
    first, *later = metrics(tmp_path)
    assert (first["success_rate"], first["replayed"]) == (pytest.approx(2 / 3), 0)
    assert [(row["success_rate"], row["replayed"]) for row in later] == [(0, 2)] * 3
    assert all(row["grad_norm"] > 0 for row in later)
    stored = agentgym.read_episodes(tmp_path / "episodes/update-000003-train.jsonl.gz")
    assert [episode.success for episode in stored] == [False] * 12
    assert len(buffered(tmp_path)) == 8


def test_selection_keeps_the_tasks_that_the_start_can_solve(quick, tmp_path):
    train(quick, tmp_path, select_tries=4)
    (selection,) = metrics(tmp_path, "selection")
    assert (selection["episodes"], selection["tasks"], selection["kept_tasks"]) == (12, 3, 2)
    files = (tmp_path / "episodes").glob("*train*")
    assert {e.task for file in files for e in agentgym.read_episodes(file)} == {0, 1}


def test_selection_that_finds_no_success_keeps_every_task(quick, tmp_path, caplog):
    never = {"env": "test/fickle-v0", "algorithm": {"name": "arpo-replay", "select_tries": 1}}
    Fickle.played = 13
    agentgym.train("grpo", {**quick, **never, "updates": 1}, out=tmp_path)
    assert "solved none of the 3 tasks" in caplog.text
    played = agentgym.read_episodes(tmp_path / "episodes/update-000001-train.jsonl.gz")
    assert {episode.task for episode in played} == {0, 1, 2}


def test_tasks_that_never_come_again_are_refused_before_a_model_loads(tmp_path):
    with pytest.raises(AgentGymError, match=r"env\.pool=128"):
        agentgym.train(
            "grpo", algorithm="arpo-replay", env="tools/task-v0", model="no/model", out=tmp_path
        )


def test_a_task_that_was_not_drawn_is_rehearsed_as_if_its_group_had_failed():
    replay, seen = make_replay(rehearse=1, group_size=4), []
    replay.update([[attempt(task, 1)] for task in (0, 1, 2)], lr=0)
    replay.step = lambda batch, advantages, *_, **__: seen.extend(advantages) or {}
    found = replay.update([[attempt(0, 1)] * 4], lr=0)
    # Returns of 1, 0, 0 and 0 have a mean of 0.25 and a standard deviation of 0.5.
    assert sorted(seen) == pytest.approx([0, 0, 0, 0, 1.5], abs=1e-4)
    assert (found["replayed"], found["flat_groups"]) == (1, 1)


@pytest.mark.parametrize(
    "env", [{"env": "test/fickle-v0"}, {"env": "games/recall-v0", "env.pool": 3}]
)
def test_tasks_with_no_success_are_drawn_more_often(env):
    replay = make_replay(unsolved_weight=4, groups=18, group_size=1)
    tasks = collector(RandomPolicy(), {**env, "eval.hold_out": 0, "limits.max_turns": 1})
    first = asyncio.run(replay.collect(tasks)).played[0]
    replay._store([first.model_copy(update={"success": True})])
    drawn = Counter(map(task_key, asyncio.run(replay.collect(tasks)).played))
    assert (drawn.pop(task_key(first)), sorted(drawn.values())) == (2, [8, 8])
