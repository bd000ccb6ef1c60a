"""Algorithms from outside the package: the examples, and classes that do not fit."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import agentgym
from agentgym import AgentGymError
from agentgym.util.user_code import load_object
from agentgym_train.algorithms import GRPO, PPO, Algorithm, Batch, Branching, Clipped, Row
from agentgym_train.run import worker
from support import ROOT
from support.models import (
    gradient,
    make_learner,
    plain_distributions,
    random_episodes,
    relative_error,
    sampled_with_gaps,
    small_network,
    token_episode,
    without_steps,
)
from support.runs import assert_same_run, metrics

METHODS = ROOT / "examples/methods"
GSPO = load_object(f"{METHODS}/gspo.py:GSPO")


@pytest.mark.parametrize("tokens_per_pass", [1, 1000])
def test_the_loss_of_gspo_is_the_one_worked_out_by_hand(tokens_per_pass):
    learner, plain = make_learner(small_network(), tokens_per_pass=tokens_per_pass)
    two_contexts = [{"context": [7], "sampled": [5, 6]}, {"context": [9], "sampled": [4]}]
    won = sampled_with_gaps(plain, two_contexts, [0.1, 0.3, 0.2], reward=1)
    lost = sampled_with_gaps(plain, [{"context": [7], "sampled": [3, 8]}], [0.7, 0.3], reward=0)
    settings = GSPO.Settings(baseline="mean", clip_high=0.1)
    report = GSPO(settings, without_steps(learner), None, 0).update([[won, lost]], lr=0)
    # e^0.2 = 1.2214 is clipped to 1.1, and e^0.5 = 1.6487 is not: -(1.1 * 0.5 - 1.6487 * 0.5) / 2.
    assert report["loss"] == pytest.approx(0.13718, abs=1e-5)

    gaps = [logp - old for logp, _, old in plain_distributions(plain, lost)]
    (torch.stack(gaps).mean().exp() * 0.5 / 2).backward()  # The clipped one has no gradient.
    assert relative_error(gradient(learner.model.network), gradient(plain)) < 1e-4


class Same(GRPO):
    def policy_loss(self, tokens):
        self.seen = tokens
        return super().policy_loss(tokens)


@pytest.mark.integration
@pytest.mark.parametrize("off_policy", [False, True])
def test_a_loss_on_the_whole_batch_has_the_gradient_of_the_one_in_pieces(off_policy):
    found = []
    for kind in (GRPO, Same):
        learner, _ = make_learner(small_network(), tokens_per_pass=20)
        episodes = random_episodes(0)
        for index, episode in enumerate(episodes):
            episode.turns[-1].rewards = {0: {"task": index % 3}}
        episodes[2].status = "truncated"
        settings = kind.Settings(entropy_bonus=0.1, mask_truncated=True, max_importance=1.2)
        algorithm = kind(settings, without_steps(learner), None, 0)
        algorithm.off_policy = off_policy
        algorithm.update([episodes], lr=0)
        found.append(gradient(learner.model.network))
    assert relative_error(*found) < 1e-5


def test_a_loss_sees_sequences_and_turns():
    learner, _ = make_learner(small_network())
    forced = token_episode([{"context": [7], "sampled": [5], "allowed": [[5]]}])
    long = token_episode([{"context": [7], "sampled": [5, 6]}, {"context": [9], "sampled": [4]}], 1)
    algorithm = Same(Same.Settings(), learner, None, 0)
    algorithm.update([[forced, long, token_episode([{"context": [7], "sampled": [3]}])]], lr=0)
    tokens, values = algorithm.seen, torch.tensor([1.0, 3, 5, 7])
    assert (tokens.sequence.tolist(), tokens.turn.tolist()) == ([0, 0, 0, 1], [0, 0, 1, 2])
    assert tokens.episodes[0] is long
    assert tokens.sequence_sum(values).tolist() == [9, 7]
    assert tokens.turn_mean(values).tolist() == [2, 5, 7]


def test_a_row_takes_one_advantage_or_one_for_each_turn():
    episode = token_episode([{"context": [7], "sampled": [5]}] * 2)
    assert Row(episode, 0, 0.1).advantages == [0.1, 0.1]
    assert Row(episode, 0, torch.tensor([1.0, 2])).advantages == [1, 2]
    with pytest.raises(AgentGymError, match="each of its episode's 2 turns"):
        Row(episode, 0, [1.0])


def test_a_critic_reads_the_state_before_each_turn():
    learner, plain = make_learner(small_network())
    episode, batch = random_episodes(1)[0], Batch()
    batch.add_episode(episode, probe="turns")
    prompts = [path[: -len(tokens.sampled)] for _, tokens, path in episode.token_paths()]
    expected = torch.stack([plain(torch.tensor([ids])).logits[0, -1] for ids in prompts])
    assert relative_error(learner.model.logits(learner.states(batch)), expected.data) < 1e-4


def test_copies_of_gspo_and_keep_ends_train_together_and_resume_exactly(
    quick, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    shutil.copytree(METHODS, project)
    assert all(
        len((project / f).read_text().splitlines()) < 60 for f in ("gspo.py", "keep_ends.py")
    )
    monkeypatch.chdir(project)
    own = {"algorithm": "gspo.py:GSPO", "context": "keep_ends.py:KeepEnds", "context.last": 1}
    changes = {**quick, **own, "algorithm.minibatches": 2}
    agentgym.train("quickstart", changes, out="whole")
    agentgym.train("quickstart", {**changes, "updates": 2}, out="parts")
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "renamed")
    agentgym.train(None, {"updates": 4}, out=moved / "parts", resume=True)
    assert_same_run(moved / "whole", moved / "parts")
    assert all(row["grad_norm"] > 0 for row in metrics(moved / "whole"))
    with pytest.raises(AgentGymError, match=r"cannot change algorithm\.name"):
        agentgym.train(None, {"algorithm": "grpo"}, out=moved / "parts", resume=True)

    (moved / "gspo.py").write_text("raise SystemExit('A trained model needs no algorithm.')")
    shutil.copytree(moved / "parts", tmp_path / "shared", symlinks=True)
    model = str(tmp_path / "shared")
    assert (
        agentgym.evaluate("games/guess-number-v0", model, episodes=2, context="full").episodes == 2
    )


def test_an_algorithm_with_its_own_critic_and_buffer_resumes_exactly(quick, tmp_path):
    kind = load_object(f"{METHODS}/turn_ppo.py:TurnPPO")
    changes = {**quick, "algorithm": kind, "algorithm.buffer": 50}
    agentgym.train("quickstart", changes, out=tmp_path / "whole")
    agentgym.train("quickstart", {**changes, "updates": 2}, out=tmp_path / "parts")
    early = load_file(tmp_path / "parts/model/algorithm.safetensors")
    agentgym.train("quickstart", changes, out=tmp_path / "parts", resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    late = load_file(tmp_path / "parts/model/algorithm.safetensors")
    assert len(late["recent"]) == 50
    assert not torch.equal(early["critic:1.weight"], late["critic:1.weight"])


class NoUpdate(Algorithm):
    pass


class OtherArguments(GRPO):
    def update(self, groups):
        return {}


class OwnConstructor(GRPO):
    def __init__(self, settings):
        pass


class NotAwaited(GRPO):
    def collect(self, collector):
        pass


class PlainSettings(GRPO):
    class Settings:
        rate = 1


class OtherSettings(PPO):
    class Settings(Clipped.Settings):
        pass


class Misspelt(GRPO):
    def policy_los(self, tokens):
        pass


class Forgets(GRPO):
    def state_dict(self):
        return super().state_dict()


class Forks(GRPO):
    @staticmethod
    def branching(settings, vocabulary):
        return Branching(1, list)


class Frozen(GRPO):
    needs_frozen_layers = True


class Repeats(GRPO):
    needs_repeated_tasks = True


class Particular(GRPO):
    @classmethod
    def check(cls, config):
        if config.algorithm.group_size % 3:
            raise AgentGymError("Groups come in threes.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "mine"}, "file.py:Class"),
        ({"algorithm": "nowhere.py:Mine"}, "There is no file"),
        ({"algorithm": f"{METHODS}/gspo.py:GSP0"}, "Did you mean 'GSPO'"),
        ({"algorithm": Path}, "must be a subclass of agentgym_train.algorithms.Algorithm"),
        ({"algorithm": agentgym.Context}, "a context strategy in context="),
        ({"algorithm": NoUpdate}, "must define update"),
        ({"algorithm": OtherArguments}, r"update must take \(self, groups, lr, number\)"),
        ({"algorithm": OwnConstructor}, "setup"),
        ({"algorithm": NotAwaited}, "collect must be async"),
        ({"algorithm": PlainSettings}, "subclass of Algorithm.Settings"),
        ({"algorithm": OtherSettings}, "must extend PPO.Settings"),
        ({"algorithm": Misspelt}, "Did you mean 'policy_loss'"),
        ({"algorithm": Forgets}, "both state_dict and load_state_dict"),
        ({"algorithm": Forks}, "needs_fork = True"),
        ({"algorithm": Frozen, "model.top_layers": None}, "Set model.top_layers"),
        ({"algorithm": "archer", "model.top_layers": None}, "top_layers=.*algorithm.encoder"),
        ({"algorithm": Repeats, "env": "search/qa-v0"}, "needs tasks that come again"),
        ({"algorithm": Particular}, "Groups come in threes"),
        ({"algorithm": GSPO, "algorithm.clip_hihg": 1}, "algorithm.clip_high"),
        ({"algorithm": GSPO, "algorithm.clip_high": -1}, "greater than 0"),
    ],
)
def test_what_does_not_fit_is_refused_before_weights_load(
    quick, tmp_path, monkeypatch, changes, message
):
    monkeypatch.setattr(worker, "load_pretrained", lambda _: pytest.fail("Weights were loaded."))
    with pytest.raises(AgentGymError, match=message):
        agentgym.train("grpo", {**quick, **changes}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
