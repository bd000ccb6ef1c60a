import pytest
import torch

import agentgym
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.episodes.files import write_episodes
from agentgym.policies.base import RandomPolicy
from agentgym_train.algorithms import digirl
from agentgym_train.algorithms.digirl import DigiRL
from agentgym_train.algorithms.gigpo import GiGPO
from support import GAME, close, play
from support.models import make_sampler
from support.runs import metrics
from support.vision_models import SLIDES


def walk(observations, rewards, images=()):
    messages, turns = [], []
    for text, reward in zip(observations, rewards, strict=True):
        seen = Message(role="user", content=text, images=images)
        rewritten = Message(role="user", content="(Earlier screen.)", from_context=True)
        messages += [seen, rewritten, Message(role="assistant", content="go")]
        turns.append(Turn(message=len(messages) - 1, action="go", rewards={0: {"task": reward}}))
    return Episode(env="t", seed=0, messages=messages, turns=turns, status="terminated")


def credit(group, **settings):
    return [
        row.advantages for row in GiGPO(GiGPO.Settings(**settings), None, None, 0).advantages(group)
    ]


@pytest.mark.parametrize(("norm", "baseline"), [("mean", "mean"), ("mean_std", "standardize")])
@pytest.mark.parametrize(("per", "statistics"), [("episode", "episode"), ("step_row", "step")])
def test_gigpo_matches_the_worked_example(vectors, norm, baseline, per, statistics):
    case = vectors["gigpo"]
    group = list(map(walk, case["inputs"]["observations"], case["inputs"]["step_rewards"]))
    expected = case["expected"][f"{norm}_norm_per_{per}"]
    given = {name: case["inputs"][name] for name in ("gamma", "omega")}
    actual = credit(group, baseline=baseline, episode_statistics=statistics, **given)
    assert actual == [close(case, row) for row in expected]


def test_steps_are_grouped_only_if_text_and_images_are_alike():
    page = "A long page with a clock on it that says 12:0"
    won, lost = walk([page + "1"], [1]), walk([page + "2"], [0])
    assert credit([won, lost]) == [[0.5], [-0.5]]
    assert credit([won, lost], similarity=0.95) == [[1], [-1]]
    assert credit([won, walk([page + "1"], [0], (b"other",))], similarity=0.95) == [[0.5], [-0.5]]


def test_an_invalid_action_costs_its_step_and_its_episode():
    clean, sloppy = walk("a", [0]), walk("a", [0])
    sloppy.turns[0].invalid = True
    assert credit([clean, sloppy]) == [[pytest.approx(0.1)], [pytest.approx(-0.1)]]


@pytest.mark.parametrize(("name", "rule"), [("code", "code"), ("paper", "doubly-robust")])
def test_digirl_keeps_the_steps_of_the_worked_example(vectors, name, rule):
    case = vectors["digirl_step"]
    given = case["inputs"]
    settings = DigiRL.Settings(
        rule=rule, **{key: given[key] for key in ("gamma", "lam", "horizon")}
    )
    arguments = given["rewards"], given["values"], settings
    assert digirl.step_advantages(*arguments) == close(case, case["expected"][f"{name}_advantage"])
    assert digirl.kept_steps(*arguments) == case["expected"][f"{name}_keep"]


def test_digirl_keeps_the_episodes_of_the_worked_example(vectors):
    case = vectors["digirl_task_filter"]
    given, quantile = case["inputs"], DigiRL.Settings().quantile
    kept = digirl.best_episodes(given["rewards"], given["task_values"], quantile)
    assert kept == case["expected"]["kept_indices"]


@pytest.mark.model
def test_digirls_values_reach_the_success_rates_and_rejected_steps_stay_in_the_mean():
    sampler, learner, _ = make_sampler(model={"top_layers": 1})
    settings = DigiRL.Settings(
        critic_steps=300, critic_batch_size=128, actor_steps=0, critic_width=32
    )
    algorithm = digirl.DigiRL(settings, learner, sampler, 0)
    episodes = play(GAME, RandomPolicy(), 300, {"high": 3, "guesses": 1})
    episodes += play(GAME, RandomPolicy(), 300, {"high": 1, "guesses": 1})
    algorithm.update([episodes], lr=0)
    hard, *_, easy = sides = algorithm.critic.read(algorithm.buffer)
    rate = sum(episode.success for episode in episodes[:300]) / 300
    with torch.no_grad():
        assert algorithm.critic.task_values([hard, easy]).tolist() == pytest.approx(
            [rate, 1], abs=0.06
        )
        assert algorithm.critic.state_values(hard).item() == pytest.approx(rate, abs=0.06)
    chosen = algorithm.select(sides)
    assert {(step.reward, keep, len(step.turn.choices)) for step, keep in chosen} == {(1, True, 3)}

    alone = algorithm.sft_step(chosen[:1], 0, 1)["loss"]
    with_rejected = algorithm.sft_step([chosen[0], (chosen[1][0], False)], 0, 1)["loss"]
    assert with_rejected == pytest.approx(alone / 2)


@pytest.mark.model
def test_digirl_imitates_wins_even_where_every_return_is_below_zero():
    sampler, learner, _ = make_sampler(model={"top_layers": 1})
    algorithm = digirl.DigiRL(DigiRL.Settings(actor_steps=0), learner, sampler, 0)
    options = {"objects": 8, "attributes": 4, "questions": 4}
    episodes = play("games/twenty-questions-v0", RandomPolicy(), 30, options)
    assert max(episode.total_reward() for episode in episodes) <= 0
    algorithm.update([episodes], lr=0)
    chosen = algorithm.select(algorithm.critic.read(algorithm.buffer))
    kept = {id(step.turn) for step, keep in chosen if keep}
    assert kept and kept <= {id(turn) for e in episodes if e.success for turn in e.turns}


@pytest.mark.parametrize("name", ["digirl", "filtered-bc"])
def test_it_learns_offline_and_then_online(quick, tmp_path, name):
    options = {"pictures": [[], []]}
    write_episodes(tmp_path / "stored.jsonl", play(SLIDES, RandomPolicy(), 30, options))
    changes = {
        "env": {"id": SLIDES, "options": options, "pool": 1},
        "algorithm": {"name": name, "offline": str(tmp_path / "stored.jsonl")},
        "algorithm.offline_updates": 3,
        "optimizer.lr_warmup": 0,
    }
    agentgym.train("grpo", {**quick, **changes}, out=tmp_path / "run")
    rows = metrics(tmp_path / "run")
    assert [(row["episodes"], row["buffer"]) for row in rows] == [(0, 60)] * 3 + [(12, 84)]
    assert rows[-1]["success_rate"] > 0.9
