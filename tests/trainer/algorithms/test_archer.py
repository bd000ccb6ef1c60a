import asyncio
import functools
import itertools
import random
from types import SimpleNamespace

import pytest
import torch

import agentgym
from agentgym import AgentGymError
from agentgym.episodes.episode import Turn
from agentgym.episodes.files import write_episodes
from agentgym.policies.base import RandomPolicy
from agentgym_train.algorithms import archer as rules
from agentgym_train.algorithms.archer import ArCHer
from agentgym_train.algorithms.replay_buffer import ReplayBuffer, Transition
from agentgym_train.learner.learner import StepReport
from support import GAME, SCRIPT, close, play
from support.forks import CHOICES, MOVES
from support.models import letter_tokenizer, make_sampler, plain_distributions, tensor
from support.runs import metrics

GAMMA = 0.9


def make_archer(tokenizer=None, **settings):
    sampler, learner, plain = make_sampler(
        model={"top_layers": 1}, tokenizer=tokenizer, rendering="inline"
    )
    defaults = {"gamma": GAMMA, "critic_width": 32, "critic_warmup": 0, "batch_size": 64}
    return ArCHer(ArCHer.Settings(**{**defaults, **settings}), learner, sampler, 0), plain


def by_move(archer):
    """One transition of the buffer for each place and action."""
    episodes = list(archer.buffer.episodes)
    moves = [(e.messages[t.message - 1].content, t.action) for e in episodes for t in e.turns]
    found = dict(zip(moves, archer.buffer.transitions, strict=True))
    assert found.keys() == MOVES.keys()
    return found


def assert_exact_values(archer, value_of):
    """`value_of(place, q)` is V, given the Q of each action there."""

    @functools.cache
    def q(place, action):
        reward, then = MOVES[place, action]
        return reward + (GAMMA * v(then) if then else 0)

    def v(place):
        return value_of(place, {action: q(place, action) for action in CHOICES})

    drawn = by_move(archer)
    found_q, found_v = archer.values(list(drawn.values()), [t.action for t in drawn.values()])
    for head in range(2):
        assert found_q[head].tolist() == pytest.approx([q(*move) for move in drawn], abs=0.03)
        assert found_v[head].tolist() == pytest.approx([v(place) for place, _ in drawn], abs=0.03)


def fit(archer, rates):
    for number, rate in enumerate(rates, 1):
        archer.settings.critic_lr = rate
        archer.update([], lr=0, number=number)


def test_vector_critic(vectors):
    case = vectors["archer_critic"]
    given, expected = case["inputs"], case["expected"]
    t = {key: tensor(value) for key, value in given.items()}
    goals = rules.q_targets(t["reward"], t["done"].bool(), t["target_v_next"], given["gamma"])
    assert goals.tolist() == [close(case, row) for row in expected["q_targets"]]
    loss = rules.regression_loss(t["q"], goals) + rules.regression_loss(t["v"], t["target_q_fresh"])
    assert loss.item() == close(case, expected["loss"])
    online, target = (torch.nn.ParameterList([t[key]]) for key in ("params", "target_params"))
    rules.move_target(target, online, given["tau"])
    assert target[0].tolist() == close(case, expected["new_target_params"])


def actor_metrics(logps, weights, baselines=None):
    """The real actor step, on given log-probs in place of the model's."""
    archer, _ = make_archer(letter_tokenizer(), token_baseline=baselines is not None)
    archer.baseline = lambda hidden: tensor(baselines).requires_grad_()
    flat = tensor([logp for row in logps for logp in row])

    def step(batch, loss, lr):
        total = loss(
            SimpleNamespace(index=torch.arange(len(flat)), logp=flat, entropy=0 * flat, hidden=flat)
        )
        return StepReport(total.item(), 0, flat, flat, 0)

    archer.learner.step = step
    drawn = [Transition(torch.tensor([3]).numpy(), [], Turn(message=0, action=""), 0, None)] * len(
        logps
    )
    return archer.actor_step(drawn, [[5] * len(row) for row in logps], weights, 0, 1)


def test_vector_actor(vectors):
    case = vectors["archer_actor"]
    given, expected = case["inputs"], case["expected"]
    advantages = rules.advantage(tensor(given["q"]), tensor(given["v"]))
    assert advantages.tolist() == close(case, expected["advantages"])
    logps = list(map(list, map(itertools.compress, given["token_logp"], given["mask"])))
    assert actor_metrics(logps, advantages)["loss"] == close(case, expected["loss"])
    baselines = tensor(given["token_baseline"])[torch.tensor(given["mask"]).bool()].tolist()
    found = actor_metrics(logps, advantages, baselines)
    assert found["loss"] == close(case, expected["policy_loss_with_baseline"])
    filled = max(map(len, logps)) / len(given["mask"][0])  # Rows are padded only to the longest.
    assert found["baseline_loss"] * filled == close(case, expected["baseline_loss"])


def test_vector_offline(vectors):
    case = vectors["archer_offline"]
    given, expected = case["inputs"], case["expected"]
    q, v = tensor(given["q"]), tensor(given["v"])
    loss = rules.regression_loss(v, tensor(given["target_q"]), given["expectile"])
    assert loss.item() == close(case, expected["v_loss"])
    weights = rules.awr_weights(rules.advantage(q, v), given["beta"], cap=None)
    assert weights.tolist() == close(case, expected["awr_weights"])
    found = actor_metrics([[logp] for logp in given["logp"]], weights)
    assert found["loss"] == close(case, expected["actor_loss"])
    cap = weights.mean().item()
    capped = rules.awr_weights(rules.advantage(q, v), given["beta"], cap=cap)
    assert capped.tolist() == close(case, [min(each, cap) for each in expected["awr_weights"]])


@pytest.mark.model
def test_the_critics_reach_the_exact_values_of_the_policy_from_another_policys_episodes():
    archer, plain = make_archer(actor_steps=0, critic_steps=4, batch_size=64, tau=0.5)
    archer.buffer.extend(play("test/forks-v0", RandomPolicy(), 100))
    chance = {}
    for episode in play("test/forks-v0", archer.sampler, 64):
        logps = [logp.item() for logp, _, _ in plain_distributions(plain, episode)]
        for turn, logp in zip(episode.turns, logps, strict=True):
            chance[episode.messages[turn.message - 1].content, turn.action] = tensor(logp).exp()
    assert max(abs(p - 0.5) for p in chance.values()) > 0.2  # So it is not the buffer's policy.
    fit(archer, [3e-3 * 0.95**number for number in range(100)])
    assert_exact_values(archer, lambda place, q: sum(float(chance[place, a]) * q[a] for a in q))


@pytest.mark.slow
def test_offline_the_critics_reach_the_exact_expectiles_and_the_actor_takes_the_best_path(tmp_path):
    paths = {tuple(t.action for t in e.turns): e for e in play("test/forks-v0", RandomPolicy(), 40)}
    write_episodes(tmp_path / "a.jsonl", paths.values())  # As text, with no tokens.
    archer, _ = make_archer(offline=str(tmp_path), actor_steps=0, batch_size=512, beta=8)
    asyncio.run(archer.start(None))
    fit(archer, [3e-3] * 5 + [3e-4] * 3)
    assert_exact_values(archer, lambda place, q: 0.9 * max(q.values()) + 0.1 * min(q.values()))
    archer.settings = archer.settings.model_copy(update={"actor_steps": 60, "batch_size": 32})
    archer.update([], lr=0.01)
    archer.sampler.temperature = 0
    assert play("test/forks-v0", archer.sampler)[0].success


@pytest.mark.parametrize("token_baseline", [False, True])
@pytest.mark.slow
def test_the_actor_waits_for_the_critics_then_gives_up_a_quick_reward_for_a_better_one(
    token_baseline,
):
    settings = {"critic_warmup": 2, "critic_steps": 15, "critic_lr": 3e-3, "batch_size": 32}
    archer, _ = make_archer(**settings, token_baseline=token_baseline)
    for number in range(1, 25):
        assert (archer.learner.model.version == 0) == (number <= 3)
        groups = [play("test/forks-v0", RandomPolicy(), 16)] if number == 1 else []
        archer.update(groups, lr=0.005, number=number)
    assert sum(e.success for e in play("test/forks-v0", archer.sampler, 20)) >= 18


@pytest.mark.model
def test_the_buffer_drops_its_oldest_episodes_and_takes_no_error():
    sampler = make_sampler()[0]
    episodes, buffer = play(SCRIPT, sampler, 4), ReplayBuffer(7, sampler.renderer)
    episodes[-1].status = "error"
    buffer.extend(episodes)
    assert list(buffer.episodes) == episodes[1:3]
    first, second, last = buffer.transitions[:3]
    (_, _, path), *_ = episodes[1].token_paths()
    assert first.state.tolist() + first.action == path
    assert first.next_state is second.state
    assert last.next_state is None
    assert [t.reward for t in (first, second, last)] == [t.reward() for t in episodes[1].turns]


@pytest.mark.slow
def test_roberta_learns_with_the_heads_and_its_target_follows():
    archer, _ = make_archer(
        encoder="FacebookAI/roberta-base", critic_steps=2, batch_size=4, critic_lr=1e-5, tau=0.5
    )
    start, target = (
        [p.clone() for p in network.encoder.network.encoder.layer[-1].parameters()]
        for network in (archer.critic, archer.target)
    )
    assert all(map(torch.equal, start, target))
    archer.buffer.extend(play("test/forks-v0", RandomPolicy(), 4))
    archer.fit_critics(archer.buffer.transitions, random.Random(0))
    online, slow = (
        next(network.encoder.network.encoder.layer[-1].parameters()) - start[0]
        for network in (archer.critic, archer.target)
    )
    assert online.norm() > 0
    assert (slow.norm() / online.norm()).item() == pytest.approx(0.5, abs=0.05)
    ids = archer.sampler.renderer.codec.encode("old " * 600 + "newest")
    (row,) = archer.reader.states([torch.tensor(ids).numpy()])
    assert len(row) == 512
    assert archer.reader._tokenizer.decode(row).endswith("newest</s>")


def test_an_offline_run_plays_only_to_evaluate_and_never_reads_a_runs_evaluations(quick, tmp_path):
    agentgym.train("grpo", {**quick, "updates": 1}, out=tmp_path / "data")
    stored = list(agentgym.read_episodes(tmp_path / "data/episodes/update-000001-train.jsonl.gz"))
    settings = {"name": "archer", "offline": str(tmp_path / "data"), "critic_warmup": 0}
    overrides = {**quick, "algorithm": settings, "algorithm.batch_size": 4, "updates": 2}
    agentgym.train("grpo", overrides, out=tmp_path / "run")
    turns = sum(len(episode.turns) for episode in stored)
    assert [(r["episodes"], r["buffer"]) for r in metrics(tmp_path / "run")] == [(0, turns)] * 2
    assert agentgym.evaluate(GAME, tmp_path / "run", episodes=2).episodes == 2
    with pytest.raises(AgentGymError, match=f"algorithm.buffer={turns}"):
        agentgym.train("grpo", {**overrides, "algorithm.buffer": 3}, out=tmp_path / "small")
