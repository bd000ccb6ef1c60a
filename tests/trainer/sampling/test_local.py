import asyncio
import math
from collections import Counter

import pytest
import torch

from agentgym import AgentGymError, Request
from agentgym.episodes.episode import Message
from agentgym.errors import warn_once
from agentgym_train.data.batch import Batch
from agentgym_train.model.state_cache import Cursor
from agentgym_train.sampling.base import GenerationRequest
from support import SCRIPT, play
from support.models import make_sampler, plain_distributions, real_tokenizer

pytestmark = pytest.mark.model

CHOICES = ["1", "12", "123 go left", "123 go right", "é😀", ""]


def batch_of(episodes):
    batch = Batch()
    for episode in episodes:
        batch.add_episode(episode)
    return batch


def assert_exact(episodes, learner, plain):
    assert all(episode.scored for episode in episodes), episodes[0].reason
    with torch.no_grad():
        terms = [term for episode in episodes for term in plain_distributions(plain, episode)]
    recorded = [logprob for _, _, logprob in terms]
    assert recorded == pytest.approx([logp.item() for logp, _, _ in terms], abs=1e-4)
    assert recorded == pytest.approx(learner.logprobs(batch_of(episodes)).tolist(), abs=1e-4)


def rig(sampler, script):
    """Have the model put all its weight on each of `script`'s tokens in turn."""
    model, tokens = sampler.forward.model, iter(script)
    size = model.config.vocab_size
    model.logits = lambda *_, **__: 100 * torch.eye(1, size).roll(next(tokens), 1)


def ids_of(*pieces):
    return [real_tokenizer().convert_tokens_to_ids(piece) for piece in pieces]


@pytest.mark.parametrize("choices", [None, CHOICES])
@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("llama", {}),
        ("llama", {"top_layers": 1, "cache_mb": 0.001, "tokens_per_pass": 16}),
        ("llama", {"rows": True}),
        ("gemma3_text", {"top_layers": 2}),
        ("gpt2", {"lora_rank": 0}),
        ("mamba", {"lora_rank": 0}),
    ],
)
def test_sampler_learner_and_plain_model_agree(kind, model, choices):
    sampler, learner, plain = make_sampler(kind, model, temperature=0.8)
    assert_exact(play(SCRIPT, sampler, 4, {"choices": choices}), learner, plain)


def test_inline_rendering_is_exact_too():
    sampler, learner, plain = make_sampler(rendering="inline")
    assert_exact(play(SCRIPT, sampler, 2), learner, plain)


def test_restricted_sampling_follows_the_renormalised_distribution():
    sampler, _, _ = make_sampler(temperature=3.0)
    episodes = play(
        SCRIPT, sampler, 1500, {"lines": ["Pick."], "choices": CHOICES}, concurrency=500
    )
    counts = Counter(episode.turns[0].action for episode in episodes)
    chances = {e.turns[0].action: math.exp(sum(e.turns[0].tokens.logprobs)) for e in episodes}
    assert set(counts) == set(CHOICES)
    assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
    for choice, chance in chances.items():
        assert counts[choice] / 1500 == pytest.approx(chance, abs=4 * math.sqrt(chance / 1500))


def test_forced_tokens_carry_no_loss():
    sampler, _, _ = make_sampler()
    options = {"lines": ["Pick."], "choices": ["go to the left now", "go to the right now"]}
    (episode,) = play(SCRIPT, sampler, options=options)
    assert len(episode.turns[0].tokens.sampled) == 6
    assert [target.allowed for target in batch_of([episode]).targets] == [
        tuple(ids_of("Ġleft", "Ġright"))
    ]


def test_logits_2_and_0_at_temperature_one_half():
    sampler, learner, _ = make_sampler(temperature=0.5)
    first, second = ids_of("1", "2")
    head = sampler.forward.model.network.lm_head
    head.weight.data.zero_()
    head.bias = torch.nn.Parameter(torch.full((len(head.weight),), -1e4), requires_grad=False)
    head.bias[first], head.bias[second] = 2.0, 0.0
    for choices in (None, ["1", "2"]):
        (episode,) = play(SCRIPT, sampler, options={"lines": ["Pick."], "choices": choices})
        tokens = episode.turns[0].tokens
        assert tokens.sampled[0] == first
        assert tokens.logprobs[0] == pytest.approx(-0.01815, abs=1e-5)
        assert learner.logprobs(batch_of([episode]))[0] == pytest.approx(-0.01815, abs=1e-5)


def test_sampled_ids_are_never_encoded_again():
    sampler, _, _ = make_sampler()
    split = ids_of("h", "ello", "<|im_end|>")
    assert sampler.renderer.reply_ids("hello") != split
    rig(sampler, split * 2)
    (episode,) = play(SCRIPT, sampler, options={"lines": ["Hi.", "Again."]})
    (_, _, first), (_, _, second) = episode.token_paths()
    assert episode.turns[0].action == "hello"
    assert second[: len(first)] == first
    assert [target.token for target in batch_of([episode]).targets] == split * 2


def test_a_stop_string_inside_a_token_keeps_the_token_whole():
    sampler, _, _ = make_sampler()
    script = ids_of("a", "Ġwonder", "ful")
    rig(sampler, script * 2)
    (episode,) = play(SCRIPT, sampler, options={"lines": ["Hi.", "Again."], "stop": ["derf"]})
    (turn, tokens, first), (_, later, second) = episode.token_paths()
    assert (turn.action, tokens.sampled) == ("a wonderf", script)
    assert second[: len(first)] == first
    assert later.context[0] == ids_of("<|im_end|>")[0]


def test_the_end_token_that_the_template_adds_after_a_cut_turn_has_no_loss():
    sampler, _, _ = make_sampler(max_new_tokens=2)
    rig(sampler, ids_of("a", "b", "c", "d"))
    (episode,) = play(SCRIPT, sampler, options={"lines": ["Hi.", "Again."]})
    assert episode.turns[1].tokens.context[0] == ids_of("<|im_end|>")[0]
    assert [target.token for target in batch_of([episode]).targets] == ids_of("a", "b", "c", "d")


def test_each_token_runs_once_across_a_group_and_its_turns():
    sampler, _, _ = make_sampler()
    passes = []
    sampler.forward.admit([])  # It measures the cache on a token of its own.
    layer = sampler.forward.model.layers[0]
    layer.register_forward_hook(lambda module, inputs, output: passes.append(output.shape[1]))
    episodes = play(SCRIPT, sampler, 8, deterministic=True)
    paths = [path[:-1] for episode in episodes for _, _, path in episode.token_paths()]
    assert sum(passes) == len({tuple(p[:end]) for p in paths for end in range(1, len(p) + 1)})
    assert len(passes) == 3 * 6  # One batch: turns times tokens, whatever the number of episodes.


@pytest.mark.parametrize("model", [{}, {"top_layers": 1}, {"rows": True}])
def test_nothing_stale_is_used_after_the_weights_change(model):
    sampler, learner, plain = make_sampler(model=model)
    before = play(SCRIPT, sampler, 2)
    learner.step(batch_of(before), lambda scores: scores.logp.sum(), lr=0.05)
    plain.load_state_dict(learner.model.network.state_dict())
    after = play(SCRIPT, sampler, 2)
    assert_exact(after, learner, plain)
    assert after[0].turns[0].tokens.logprobs != before[0].turns[0].tokens.logprobs
    assert [{t.policy_version for t in e[0].turns} for e in (before, after)] == [{0}, {1}]


def test_frozen_layers_do_not_run_again_after_an_update():
    sampler, learner, _ = make_sampler(model={"top_layers": 1})
    options = {"lines": ["Pick."], "choices": ["1", "2"]}
    episodes, calls = play(SCRIPT, sampler, 2, options), []
    sampler.forward.model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    learner.step(batch_of(episodes), lambda scores: scores.logp.sum(), lr=0.05)
    play(SCRIPT, sampler, 2, options)
    assert (learner.model.version, calls) == (1, [])


def test_the_cache_stays_within_its_bytes():
    forward = make_sampler(model={"top_layers": 1, "cache_mb": 0.1})[0].forward
    for start in range(100):
        forward.last_hidden([Cursor(list(range(start, start + 20)))])
        assert 0 < forward.cache.nbytes <= 0.1 * 2**20


def test_episodes_beyond_the_cache_wait_their_turn_and_get_the_same_tokens(caplog):
    roomy, small = (make_sampler(model={"cache_mb": size})[0] for size in (100, 0.1))
    small.forward.admit([])
    warn_once.cache_clear()
    tokens, sizes = [], []

    def watch(layer, inputs, output):
        tokens.append(output.shape[1])
        sizes.append(small.forward.cache.nbytes)

    small.forward.model.layers[0].register_forward_hook(watch)
    prompts = [GenerationRequest([5, 6, *[seed] * 30], seed) for seed in range(40)]
    found, expected = (sampler.complete(prompts) for sampler in (small, roomy))
    assert [each.sampled for each in found] == [each.sampled for each in expected]
    assert max(sizes) <= 0.1 * 2**20 < len(roomy.forward.cache.tree) * 512 / 4
    assert caplog.text.count("take turns") == 1
    assert sum(tokens) < 1.2 * len(roomy.forward.cache.tree)


def test_an_episode_does_not_depend_on_its_neighbours():
    sampler, _, _ = make_sampler()
    alone, crowded = play(SCRIPT, sampler, 3, concurrency=1), play(SCRIPT, sampler, 9)
    assert [e.messages for e in alone] == [e.messages for e in crowded[:3]]
    assert alone[0].messages != alone[1].messages


def test_temperature_zero_is_greedy():
    sampler, _, plain = make_sampler(temperature=0)
    (episode,) = play(SCRIPT, sampler, options={"lines": ["Hi."]})
    tokens = episode.turns[0].tokens
    expected = plain.generate(torch.tensor([tokens.context]), max_new_tokens=6, do_sample=False)
    assert tokens.context + tokens.sampled == expected[0].tolist()


def test_a_long_observation_is_cut_in_the_middle_and_the_task_is_not():
    sampler, _, _ = make_sampler(max_context=400, max_observation_tokens=60)
    task = "Task: " + "keep " * 100
    (episode,) = play(SCRIPT, sampler, options={"lines": [task, "HEAD " + "x y " * 5000 + "TAIL"]})
    *_, (_, tokens, path) = episode.token_paths()
    text = real_tokenizer().decode(path)
    assert episode.status == "terminated"
    assert all(part in text for part in (task, "HEAD", "tokens cut ...]", "TAIL"))
    assert len(tokens.context) < 60 + 15


@pytest.mark.parametrize(("lines", "turns"), [(["word " * 500], 0), (["Go."] * 50, 4)])
def test_a_full_context_truncates_the_episode(lines, turns):
    sampler, _, _ = make_sampler(max_context=100)
    (episode,) = play(SCRIPT, sampler, options={"lines": lines})
    assert (episode.status, len(episode.turns)) == ("truncated", turns)
    assert "context" in episode.reason
    assert all(len(path) <= 100 for _, _, path in episode.token_paths())


def test_images_are_refused_rather_than_dropped():
    request = Request([Message(role="user", content="Look.", images=(b"png",))], seed=0)
    with pytest.raises(AgentGymError, match="images"):
        asyncio.run(make_sampler()[0].act(request))


def test_a_failing_model_gives_errors_and_no_hang():
    sampler, _, _ = make_sampler()
    sampler.forward.model.network.lm_head.weight.data.fill_(math.nan)
    episodes = play(SCRIPT, sampler, 3)
    assert all(not e.scored and "not finite" in e.reason for e in episodes)
