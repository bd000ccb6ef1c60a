import asyncio
import math
import random

import pytest
import torch

import agentgym
from agentgym.episodes.files import write_episodes
from agentgym.policies.base import RandomPolicy
from agentgym_train.algorithms.archer_ridge import RidgeArCHer
from agentgym_train.algorithms.base import AlgorithmState
from agentgym_train.algorithms.critics.ridge import Turns, fitted_q, improved_policy, standardized
from support import Says, play
from support.forks import CHOICES
from support.models import letter_tokenizer, make_sampler
from support.runs import assert_same_run, metrics

FORKS = "test/forks-v0"


def test_the_improved_policy_tilts_the_reference_by_q_over_kl():
    priors, q = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([[5.0, 5.0 + 0.1 * math.log(12)]])
    # 0.8 against 0.2 * 12.
    assert improved_policy(priors, priors, q, 0.1, 0)[0].tolist() == pytest.approx(
        [0.25, 0.75], abs=1e-4
    )
    # An equal bonus takes the root of those odds of 3, as it halves both exponents.
    softer = improved_policy(priors, priors, q, 0.1, 0.1)[0]
    assert (softer[1] / softer[0]).item() == pytest.approx(math.sqrt(3), abs=1e-3)


def table(moves):
    """Two places and two replies, each with a feature of its own. The reference is even."""
    places, replies, rewards, done = map(torch.tensor, zip(*moves, strict=True))
    features = torch.eye(4).view(2, 2, 4)[places]
    pairs, priors = torch.arange(4).view(2, 2)[places], torch.zeros(len(moves), 2)
    return Turns(torch.eye(2)[places], features, priors, priors, pairs, replies, rewards, done)


def test_the_critic_gives_the_values_of_the_improved_policy():
    moves = [(0, 0, 0.0, False), (1, 0, 1.0, True), (0, 0, 0.0, False), (1, 1, 0.0, True)]
    fit = fitted_q(table([*moves, (0, 1, -0.4, True)]), gamma=0.8, ridge=1e-6, kl=1 / math.log(3))
    # A lead of 1 makes odds of 3. So V(1) = 0.75, and Q(0, 0) = 0.6, which leads by 1 too.
    assert fit.q.tolist() == pytest.approx([0.6, 1, 0.6, 0, -0.4], abs=1e-4)
    assert fit.policy[:, 0].tolist() == pytest.approx([0.75] * 5, abs=1e-4)
    assert fit.v.tolist() == pytest.approx([0.35, 0.75, 0.35, 0.75, 0.35], abs=1e-4)
    assert (fit.q - fit.goals).abs().max().item() == pytest.approx(0, abs=1e-3)


def test_the_ridge_shrinks_the_advantages_and_spares_the_mean():
    fit = fitted_q(table([(0, 0, 1.0, True), (0, 1, 0.0, True)]), gamma=1, ridge=1, kl=1)
    # The rows are x and -x, with x.x = 1/2. Of an advantage of 1/2, 1 / (1 + ridge) is left.
    assert fit.q.tolist() == pytest.approx([0.75, 0.25], abs=1e-4)
    assert (fit.q - fit.goals).square().mean().item() == pytest.approx(1 / 16, abs=1e-4)


def test_offsets_tell_apart_replies_that_the_features_cannot():
    turns = table([(0, 0, 1.0, True)] * 3 + [(0, 1, 0.0, True)])
    blind = turns._replace(replies=0 * turns.replies)
    assert fitted_q(blind, 1, 1e-6, 1).q.tolist() == pytest.approx([0.75] * 4)
    # The mean m and the offsets a and b minimise 3 (1 - m - a)^2 + (m + b)^2 + a^2 + b^2.
    # So a = 3/4 (1 - m), b = -m / 2 and a + b = 0, which gives m = 0.6 and a = 0.3.
    fit = fitted_q(blind, 1, 1e-6, kl=0.6 / math.log(3), offset_ridge=1)
    assert fit.q.tolist() == pytest.approx([0.9, 0.9, 0.9, 0.3])
    assert fit.policy[0].tolist() == pytest.approx([0.75, 0.25])
    assert fit.v[0].item() == pytest.approx(0.75)


def test_a_better_state_is_no_merit_of_the_replies_that_it_offers():
    turns = table([(0, 0, 0.0, True), (0, 1, 0.0, True), (1, 0, 1.0, True), (1, 1, 1.0, True)])
    replies = torch.tensor([[-1.0, 1], [-1, 1], [9, 11], [9, 11]])[..., None]
    fit = fitted_q(turns._replace(states=0 * turns.states, replies=replies), 1, 1e-6, 0.01)
    assert fit.policy.flatten().tolist() == pytest.approx([0.5] * 8)


def test_values_stay_within_what_an_episode_could_be_paid():
    turns = table([(0, 0, 0.0, False), (1, 1, 1.0, True), (0, 1, 1.0, False), (1, 0, 0.0, True)])
    turns = turns._replace(  # A third reply is never played, and lies far beyond the others.
        replies=torch.tensor([[0.0, 1, 1000]]).expand(4, 3)[..., None],
        priors=torch.tensor([[0.0, 0, -30]]).expand(4, 3),
        logp=torch.zeros(4, 3),
        pairs=torch.zeros(4, 3, dtype=torch.int64),
    )
    assert fitted_q(turns, 1, 1, 1).v.tolist() == [2.0] * 4


def test_scalar_features_are_scaled_up():
    rows = torch.tensor([[0.0, 1], [3.96, 3]])
    # The spreads 1.98 and 1 each gain 1.98 / 2 + 0.01.
    assert standardized(rows, rows, 1)[1].tolist() == pytest.approx([1.98 / 2.98, 10 / 2])


def test_the_kl_is_halved_after_that_many_updates():
    settings = RidgeArCHer.Settings(kl=0.6, kl_halved_after=4)
    assert [settings.kl_at(update) for update in (1, 5, 9)] == pytest.approx([0.6, 0.3, 0.2])
    assert RidgeArCHer.Settings(kl=0.6).kl_at(9) == 0.6


def make_archer(**settings):
    sampler, learner, plain = make_sampler(
        model={"top_layers": 1}, tokenizer=letter_tokenizer(), rendering="inline"
    )
    archer = RidgeArCHer(RidgeArCHer.Settings(**settings), learner, sampler, 0)
    archer.reference = learner.model.snapshot()
    return archer, plain


def texts(archer, reading):
    """The tokenizer lacks most letters, so it cannot decode them."""
    known = {tuple(archer.sampler.renderer.reply_ids(text)): text for text in (*CHOICES, "bad")}
    return [known[tuple(reply)] for reply in reading.replies]


def chances(archer, turn):
    """Of each reply that the turn has, by the policy as it now is."""
    fresh = RidgeArCHer(RidgeArCHer.Settings(), archer.learner, archer.sampler, 0)
    fresh.reference, fresh.buffer = archer.learner.model.snapshot(), archer.buffer
    fresh.features.read(random.Random(0))
    reading = fresh.features.readings[turn]
    return dict(zip(texts(archer, reading), reading.priors.exp().tolist(), strict=True))


def moved(**settings):
    """One whose policy has left its reference, and whose buffer is yet to be read."""
    archer, plain = make_archer(**settings)
    archer.update([play(FORKS, RandomPolicy(), 8)], lr=0.01)
    archer.features.readings = {}
    return archer, plain


@torch.no_grad()
def test_the_features_are_those_of_the_reference_in_plain_transformers():
    with torch.enable_grad():
        archer, plain = moved()
    archer.features.read(random.Random(0))
    turn = archer.buffer.transitions[1]
    reading, prompt = archer.features.readings[turn], turn.state.tolist()
    assert texts(archer, reading) == list(CHOICES)
    for reply, features in zip(reading.replies, reading.features, strict=True):
        hidden = plain.model(torch.tensor([prompt + reply])).last_hidden_state[0]
        torch.testing.assert_close(reading.state, hidden[len(prompt) - 1], atol=1e-4, rtol=0)
        torch.testing.assert_close(features[:-1], hidden[-2], atol=1e-4, rtol=0)
    assert [reply[0] for reply in reading.replies] == [0, 0]  # They part at their second token.
    logits = plain(torch.tensor([[*prompt, 0]])).logits[0, -1, [r[1] for r in reading.replies]]
    for found in (reading.priors, reading.features[:, -1]):
        assert found.tolist() == pytest.approx(logits.log_softmax(0).tolist(), abs=1e-4)
    assert len(set(archer.features.readings.values())) == 3  # One for each place.


def test_sampled_replies_are_weighted_by_the_reference_over_the_policy():
    archer, _ = moved(max_choices=1, replies=5)
    archer.features.read(random.Random(0))
    turn = archer.buffer.transitions[0]
    reading, now = archer.features.readings[turn], chances(archer, turn)
    assert (len(reading.replies), reading.replies[0]) == (5, turn.action)
    policy = torch.tensor([now[text] for text in texts(archer, reading)])
    assert reading.priors.abs().min() > 0.01
    torch.testing.assert_close(
        reading.priors, reading.features[:, -1] - policy.log(), atol=1e-4, rtol=0
    )


def test_a_reply_has_one_offset_for_each_prompt_after_which_it_was_played():
    archer, _ = make_archer(actor_steps=0)
    archer.update([play(FORKS, Says("left"), 2), play(FORKS, Says("right"))], lr=0)
    turns = archer.features.turns()
    start, cave, lake = [1, 3], [2, 0], [0, 4]
    assert turns.pairs.tolist() == [start, cave, start, cave, start, lake]
    assert turns.played.tolist() == [0, 0, 0, 0, 1, 1]


def test_the_actors_loss_is_the_mean_cross_entropy_from_the_goals():
    archer, _ = make_archer(actor_steps=0)
    archer.update([play(FORKS, Says("left"), 2)], lr=0)
    start, cave, start_again, _ = archer.buffer.transitions
    goals = {start: [0.25, 0.75], start_again: [0.25, 0.75], cave: [1.0, 0.0]}
    first, second = chances(archer, start), chances(archer, cave)
    of_start = -0.25 * math.log(first["left"]) - 0.75 * math.log(first["right"])
    found = archer.actor_step([start, cave, start_again], goals, lr=0)
    assert found["loss"] == pytest.approx((2 * of_start - math.log(second["left"])) / 3, abs=1e-4)


@pytest.mark.integration
def test_the_policy_reaches_the_optimum_of_the_return_less_the_kl():
    archer, _ = make_archer(gamma=0.9, ridge=1e-4, kl=0.5, actor_steps=40, batch_size=32)
    episodes = play(FORKS, RandomPolicy(), 40)
    archer.buffer.extend(episodes)
    places = [e.messages[turn.message - 1].content for e in episodes for turn in e.turns]
    turns = dict(zip(places, archer.buffer.transitions, strict=True))
    before = {place: chances(archer, turn) for place, turn in turns.items()}

    def best(place, left, right):
        odds = before[place]["left"] / before[place]["right"] * math.exp((left - right) / 0.5)
        share = odds / (1 + odds)
        return share, share * left + (1 - share) * right

    (cave, v_cave), (lake, v_lake) = best("cave", 1, -1), best("lake", 0.25, -0.5)
    start, _ = best("start", 0.9 * v_cave, 0.5 + 0.9 * v_lake)
    for number, lr in enumerate((0.01, 0.003, 0.001), 1):
        archer.update([], lr, number)
    found = [chances(archer, turns[place])["left"] for place in ("start", "cave", "lake")]
    assert found == pytest.approx([start, cave, lake], abs=0.03)


def test_a_stored_reply_that_is_no_choice_teaches_the_critic_and_not_the_policy(tmp_path):
    (episode,) = play(FORKS, Says("left"))
    episode.messages[episode.turns[0].message].content = "bad"
    write_episodes(tmp_path / "a.jsonl", [episode])
    archer, _ = make_archer(offline=str(tmp_path), actor_steps=1)
    asyncio.run(archer.start(None))
    assert math.isfinite(archer.update([], lr=0.01)["loss"])
    reading = archer.features.readings[archer.buffer.transitions[0]]
    assert texts(archer, reading)[0] == "bad"
    assert reading.priors.softmax(0)[0] == 0


def test_each_turn_finds_its_own_replies_in_a_checkpoint_that_lost_an_episode():
    archer, _ = make_archer(max_choices=0, actor_steps=0)
    archer.update([play(FORKS, Says("left")), play(FORKS, Says("right"))], lr=0)
    state, (resumed, _) = archer.state_dict(), make_archer(max_choices=0)
    resumed.load_state_dict(AlgorithmState(state.tensors, state.episodes[1:]))
    for old, new in zip(archer.buffer.transitions[2:], resumed.buffer.transitions, strict=True):
        kept, found = archer.features.readings[old], resumed.features.readings[new]
        assert found.replies == kept.replies
        assert found.features.equal(kept.features)


@pytest.mark.parametrize("name", ["archer", "archer-ridge"])
def test_an_offline_run_on_a_scripted_players_episodes_resumes_exactly(name, quick, tmp_path):
    write_episodes(tmp_path / "a.jsonl", play(FORKS, RandomPolicy(), 8))  # As text, with no tokens.
    settings = {"name": name, "offline": str(tmp_path / "a.jsonl"), "actor_steps": 2}
    if name == "archer":
        settings |= {"critic_warmup": 0, "critic_steps": 2, "batch_size": 8}
    overrides = {**quick, "env": FORKS, "algorithm": settings, "updates": 2}
    agentgym.train("grpo", overrides, out=tmp_path / "whole")
    agentgym.train("grpo", overrides, updates=1, out=tmp_path / "parts")
    agentgym.train(updates=2, out=tmp_path / "parts", resume=True)
    assert [(r["episodes"], r.get("buffer")) for r in metrics(tmp_path / "parts")] == [(0, 16)] * 2
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


class Hint(agentgym.Env):
    """The first reply is told which door pays. Then comes noise, so no prompt is met twice."""

    async def reset(self, seed, task=None):
        self.generator, self.turn = random.Random(seed), 0
        self.door = self.generator.choice(CHOICES)
        return agentgym.Observation("go", choices=CHOICES)

    async def step(self, action):
        self.turn += 1
        if self.turn == 3:
            return agentgym.Step(agentgym.Observation("end"), float(action == self.door), True)
        text = self.door if self.turn == 1 else "".join(self.generator.choices("abcd", k=6))
        return agentgym.Step(agentgym.Observation(text, choices=CHOICES))


@pytest.mark.integration
def test_a_trained_reader_ranks_a_reply_by_an_earlier_observation():
    def right(reader):
        torch.manual_seed(0)
        archer, _ = make_archer(reader=reader, actor_steps=0, kl=0.02, offset_ridge=None, ridge=5)
        episodes = play(f"{__file__}:Hint", RandomPolicy(), 200)
        archer.update([episodes], 0.0)
        read = archer.train_reader(random.Random(0), 2) if reader == "trained" else None
        chosen = archer.fit_critic(archer.features.turns(read), 2).policy.argmax(1)[2::3]
        last = archer.buffer.transitions[2::3]
        doors = [
            texts(archer, archer.features.readings[t])[n] for t, n in zip(last, chosen, strict=True)
        ]
        return (
            sum(door == e.messages[2].content for door, e in zip(doors, episodes, strict=True))
            / 200
        )

    assert right("trained") > 0.95
    assert right("frozen") < 0.9


def test_the_actor_learns_on_the_newest_episodes_alone():
    archer, _ = make_archer(actor_episodes=2, batch_size=50)
    archer.buffer.extend(play(FORKS, RandomPolicy(), 8))
    assert set(archer._draw(random.Random(0))) == set(archer.buffer.transitions[-4:])
