"""Learning through a context that starts over."""

import asyncio
import itertools
import math
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

import agentgym
from agentgym import AgentGymError, Env, Observation, Step
from agentgym.policies.base import ExpertPolicy
from agentgym_train.algorithms.arpo import ARPO
from agentgym_train.algorithms.gigpo import GiGPO
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.config.recipe import load_config
from agentgym_train.config.settings import SamplingSettings
from agentgym_train.data import demonstrations
from agentgym_train.data.batch import Batch
from agentgym_train.data.renderer import Renderer
from agentgym_train.learner.learner import StepReport
from agentgym_train.run.preflight.checks import check_algorithm
from agentgym_train.sampling.local import Sampler
from support import GAME, ROOT, SCRIPT, Says, close, play
from support.models import (
    gradient,
    make_learner,
    make_sampler,
    relative_error,
    small_network,
    token_episode,
)
from support.runs import collector, metrics

RECALL = "games/recall-v0"


def in_segments(reward, lengths, status="terminated"):
    turns = [{"context": [3, 4 + i], "sampled": [5] * n} for i, n in enumerate(lengths)]
    episode = token_episode(turns, reward, status)
    for segment, turn in enumerate(episode.turns):
        turn.segment = segment
    return episode


def test_vector_supo(vectors):
    case = vectors["supo"]
    given, expected = case["inputs"], case["expected"]
    group = [
        in_segments(reward, lengths, "truncated" if overlong else "terminated")
        for reward, lengths, overlong in zip(
            given["rewards"], given["segment_tokens"], given["overlong"], strict=True
        )
    ]
    learner, _ = make_learner(small_network())

    def step_at_ratio_one(batch, loss, lr, probe_loss):
        logp = torch.tensor([target.logprob for target in batch.targets])
        total = loss(SimpleNamespace(index=torch.arange(len(logp)), logp=logp, entropy=0 * logp))
        return StepReport(total.item(), 0, logp, logp, 0)

    learner.step = step_at_ratio_one
    supo = GRPO(GRPO.Settings(mask_truncated=True), learner, None, 0)
    for row, advantage in zip(supo.advantages(group), expected["rollout_advantages"], strict=True):
        assert row.advantages == close(case, [advantage] * len(row.episode.turns))
    assert supo.update([group], lr=0)["loss"] == close(case, expected["loss_at_ratio_one"])


def test_vector_memagent(vectors):
    case = vectors["memagent"]
    rollouts = zip(case["inputs"]["rewards"], case["inputs"]["conversations"], strict=True)
    group = [in_segments(reward, [1] * count) for reward, count in rollouts]
    rows = GRPO(load_config("memagent-paper", {}).algorithm, None, None, 0).advantages(group)
    found = [advantage for row in rows for advantage in row.advantages]
    assert found == close(case, case["expected"]["conversation_advantages"])


def test_the_baseline_is_over_episodes_and_not_over_segments():
    group = [in_segments(1, [2, 2, 2]), in_segments(0, [2])]
    rows = GRPO(GRPO.Settings(baseline="mean"), None, None, 0).advantages(group)
    assert [row.advantages for row in rows] == [[0.5] * 3, [-0.5]]


WORDS = ["<end>", "a", "b", "."]


class Echo(Env):
    """Three choices. Opening with `a` takes a long way, on which the context fills."""

    async def reset(self, seed, task=None):
        self.said = ""
        return Observation(".", choices=("a", "b"))

    async def step(self, action):
        self.said += action
        if len(self.said) < 3 and self.said != "bb":
            return Step(Observation("." * (1 + (self.said[0] == "a")), choices=("a", "b")))
        return Step(Observation(""), echo_reward(self.said), True, info={"success": False})


def echo_reward(said):
    return {"aaa": 1.0, "abb": 0.5, "bab": -0.25, "bb": 0.25}.get(said, 0.0)


def letters():
    """Each of `WORDS` is a token. White space is none, and any other character is `.`."""
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "."))
    backend.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex(r"\s|Summary"), "")
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    backend.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")


def exact_return(network):
    """Every way through `Echo`, with each prompt spelt out here, and no trainer."""

    def chances(prompt, options):
        ids = torch.tensor([[WORDS.index(word) for word in prompt]])
        logits = network(ids).logits[0, -1, [WORDS.index(word) for word in options]]
        return zip(options, logits.softmax(0), strict=True)

    total = 0
    for first, p1 in chances(["."], "ab"):
        page = ["."] * (1 + (first == "a"))
        history = [".", first, *page]
        for second, p2 in chances(history, "ab"):
            if first + second == "bb":
                total += p1 * p2 * echo_reward("bb")
                continue
            ways = [([*history, second, *page], 1)]
            if first == "a":
                ways = [
                    ([".", *([] if note == "<end>" else [".", note]), second, *page], chance)
                    for note, chance in chances([*history, "b"], WORDS)
                ]
            for prompt, chance in ways:
                for third, p3 in chances(prompt, "ab"):
                    total += p1 * p2 * chance * p3 * echo_reward(first + second + third)
    return total


@pytest.mark.integration
def test_the_mean_gradient_is_the_exact_policy_gradient():
    agentgym.register("test/echo-v0", Echo)
    network = small_network(vocabulary=len(WORDS), eos_token_id=0, initializer_range=0.08)
    learner, plain = make_learner(network, lora_rank=0)
    sampler = Sampler(learner.forward, Renderer(letters(), SamplingSettings(), plain))
    context = {"name": "summary", "tokens": 8, "reserve": 1, "instruction": "b"}
    played = play("test/echo-v0", sampler, 600, context=context)
    ways = {repr([turn.tokens.sampled for turn in e.turns]): e for e in played}.values()
    chances = [math.exp(sum(p for t in e.turns for p in t.tokens.logprobs)) for e in ways]
    assert sum(chances) == pytest.approx(1, abs=1e-5)
    assert {len(episode.turns) for episode in ways} == {2, 3, 4}

    settings = {"baseline": "leave-one-out", "aggregation": "constant-length", "constant_length": 1}
    supo = GRPO(GRPO.Settings(**settings), learner, None, 0)
    # Each group of two, weighted by its chance. A pair of equals has no gradient.
    for (first, p1), (second, p2) in itertools.combinations(zip(ways, chances, strict=True), 2):
        learner.step = lambda batch, loss, *_, weight=2 * p1 * p2: learner.accumulate(
            batch, lambda scores: weight * loss(scores)
        )
        supo.update([[first, second]], lr=0)
    (-exact_return(plain)).backward()
    assert relative_error(gradient(network), gradient(plain)) < 1e-4


@pytest.mark.model
@pytest.mark.parametrize("rendering", ["chat", "inline"])
@pytest.mark.parametrize("name", ["window", "summary", "overwrite", "indexed"])
def test_real_tokens_stay_under_the_cap_and_carry_loss_only_where_they_were_sampled(
    name, rendering
):
    sampler, learner, _ = make_sampler(rendering=rendering, max_new_tokens=2, system="Hi.")
    context = {"name": name, "tokens": 120, "reserve": 5} | (
        {"guide": ""} if name == "indexed" else {}
    )
    lines = ["Go.", *["one two three four five six seven eight nine ten"] * 9]
    episodes = play(SCRIPT, sampler, 2, {"lines": lines}, context=context)
    batch, sampled = Batch(), []
    for episode in episodes:
        batch.add_episode(episode)
        assert (episode.status, episode.turns[-1].segment > 0) == ("terminated", True)
        for turn, tokens, path in episode.token_paths():
            assert turn.prompt_tokens + turn.reply_tokens == len(path) <= 120
            assert len(tokens.sampled) == (5 if turn.kind == "summary" else 2)
            sampled += tokens.sampled
    assert [target.token for target in batch.targets] == sampled
    recorded = [target.logprob for target in batch.targets]
    assert learner.logprobs(batch).tolist() == pytest.approx(recorded, abs=1e-4)


@pytest.mark.model
def test_a_warm_up_learns_each_reply_under_what_its_context_showed():
    renderer = make_sampler(system="Hi.")[0].renderer
    context = {"name": "summary", "tokens": 300}
    (episode,) = play(RECALL, ExpertPolicy(), 1, {"length": 20}, context=context)
    (turns,) = demonstrations.tokenize([episode], renderer)
    assert len(turns) == len(episode.turns)
    last = renderer.codec.decode(turns[-1][0])
    assert "Summary: " in last
    assert episode.messages[2].content not in last


@pytest.mark.model
def test_arpo_branches_at_the_first_move_after_a_result_even_across_a_summary():
    sampler, learner, _ = make_sampler(system="Hi.", rendering="inline")
    settings = ARPO.Settings(groups=1, group_size=16, initial=1, rule="code", alpha=1, beta=0)
    options = {"lines": ["Go.", *["one two three four five"] * 4], "role": "tool", "forks": True}
    context = {"name": "summary", "tokens": 50, "reserve": 3, "instruction": "Sum up."}
    overrides = {"env": SCRIPT, "env.options": options, "context": context}
    arpo = ARPO(settings, learner, None, 0)
    branching = arpo.branching(settings, sampler.renderer.vocabulary)
    (group,) = asyncio.run(arpo.collect(collector(sampler, overrides, branching))).groups
    branches = [
        (e.turns[e.inherited_turns - 1].kind, e.turns[e.inherited_turns].kind) for e in group[1:]
    ]
    assert set(branches) == {("action", "action"), ("summary", "action")}
    assert arpo.update([group], lr=1e-3)["logprob_gap"] < 1e-4


def test_evaluation_may_allow_more_summaries_and_a_run_remembers_its_context(quick, tmp_path):
    overrides = {**quick, "updates": 1, "warmup.source": None, "eval.episodes": 2}
    summary = agentgym.train("supo", {**overrides, "context.max_summaries": 0}, out=tmp_path)
    assert [(row["truncated"], row["mean_segments"]) for row in metrics(tmp_path)] == [(12, 1)]
    assert (summary["after"]["truncated"], summary["after"]["mean_segments"] > 1) == (0, True)
    options = load_config("supo", {}).env.options
    again = agentgym.evaluate(RECALL, tmp_path, episodes=2, options=options)
    assert again.model_dump(mode="json") == summary["after"]
    changed = agentgym.evaluate(RECALL, tmp_path, episodes=1, options=options, context="window")
    assert changed.context == {"name": "window", "tokens": 131, "reserve": 30}


@pytest.mark.slow
def test_memex_trains_on_the_mcp_example(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    small = {"updates": 1, "eval.episodes": 1, "algorithm.groups": 1, "algorithm.group_size": 2}
    overrides = {**quick, **small, "context.tokens": 400, "context.reserve": 8}
    agentgym.train("examples/sql/memex.yaml", overrides, out=tmp_path)
    (row,) = metrics(tmp_path)
    assert (row["errors"], row["mean_segments"] > 1, row["peak_tokens"] <= 400) == (0, True, True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algorithm": "supo"}, "context=summary"),
        ({"algorithm": "ppo", "algorithm.world_tokens": "step"}, "one unbroken response"),
        ({"sampling.max_context": 64}, "more than the model's window"),
        ({"context.tokens": 2000}, "more than the model's window of 1024"),
        ({"keep_last": False}, "Did you mean 'context.keep_last'"),
        ({"eval.context.max_sumaries": 3}, "Did you mean 'max_summaries'"),
        ({"env": SCRIPT}, "no scripted expert"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused(quick, overrides, message, tmp_path):
    with pytest.raises(AgentGymError, match=message):
        agentgym.train("supo", {**quick, **overrides}, out=tmp_path)


def test_a_run_whose_task_never_fits_is_refused(quick, tmp_path):
    changes = {**quick, "context.tokens": 24, "context.reserve": 8}
    with pytest.raises(agentgym.AgentGymError, match=r"Set context\.tokens=64"):
        agentgym.train("supo", changes, out=tmp_path)


def test_masking_memory_leaves_the_actions_share_of_the_gradient():
    def gradient_of(kinds, **settings):
        group = [in_segments(reward, [2, 3]) for reward in (0, 1)]
        group[1].turns[0].tokens.sampled[:] = group[1].turns[1].tokens.sampled[:2] = [6, 7]
        for episode in group:
            for turn, kind in zip(episode.turns, kinds, strict=True):
                turn.kind = kind
        learner, _ = make_learner(small_network())
        network, found = learner.model.network, []
        learner.optimizer.step = lambda *_: found.append(gradient(network)) or False
        GRPO(GRPO.Settings(clip_low=1, clip_high=1e9, **settings), learner, None, 0).update(
            [group], lr=0
        )
        return found[0]

    whole = gradient_of(["summary", "action"])
    second = gradient_of(["summary", "action"], mask_memory=True)
    first = gradient_of(["action", "recall"], mask_memory=True)
    assert relative_error(first + second, whole) < 1e-5
    assert min(relative_error(first, whole), relative_error(second, whole)) > 0.1


@pytest.mark.parametrize("statistics", ["episode", "step"])
def test_gigpo_keeps_a_small_penalty_small_at_both_of_its_levels(statistics):
    group = play(SCRIPT, Says("a"), 2, options={"lines": ["task"]}, max_turns=1)
    group[1].turns[0].rewards.setdefault(0, {})["memory_overflow"] = -0.01
    settings = GiGPO.Settings(baseline="standardize", episode_statistics=statistics)
    rows = GiGPO(settings, None, None, 0).advantages(group)
    assert rows[0].advantages == pytest.approx([2 * 0.005 / 0.25], rel=1e-3)


def test_a_small_penalty_of_the_context_is_a_small_advantage():
    def advantages(part, **settings):
        group = [in_segments(1, [1]) for _ in range(2)]
        group[1].turns[0].rewards[0][part] = -0.01
        rows = GRPO(GRPO.Settings(**settings), None, None, 0).advantages(group)
        return rows[0].advantages[0]

    assert advantages("memory_overflow") == pytest.approx(0.005 / 0.25, rel=1e-3)
    assert advantages("memory_overflow", min_std=0) == pytest.approx(0.5**0.5, rel=1e-3)
    assert advantages("speed") == pytest.approx(0.5**0.5, rel=1e-3)


def test_a_mask_with_no_memory_to_mask_is_refused():
    masked = {"algorithm.mask_memory": True}
    check_algorithm(load_config("supo", masked))
    with pytest.raises(AgentGymError, match="context=full has no turns of memory"):
        check_algorithm(load_config("quickstart", masked))


def test_an_evaluation_says_which_options_of_the_run_it_leaves_out(quick, tmp_path, caplog):
    options = {"high": 3, "low": 2}
    agentgym.train("grpo", {**quick, "env.options": options}, updates=0, out=tmp_path)
    agentgym.evaluate(GAME, str(tmp_path), options=options, episodes=1)
    assert "its run set" not in caplog.text
    agentgym.evaluate(GAME, str(tmp_path), options={"high": 4}, episodes=1)
    assert "its run set low." in caplog.text
