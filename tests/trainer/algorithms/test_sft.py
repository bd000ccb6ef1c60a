import json

import pytest

import agentgym
from agentgym import AgentGymError
from agentgym.episodes.files import write_episodes
from agentgym.policies.base import ExpertPolicy, RandomPolicy
from agentgym_train.algorithms import sft
from agentgym_train.algorithms.replay_buffer import ReplayBuffer
from agentgym_train.config.recipe import load_config
from agentgym_train.data import demonstrations
from support import FIXTURES, GAME, SCRIPT, play
from support.models import make_sampler

RECALL = "games/recall-v0"
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 5}}\n</tool_call>'


def learn_from(path, **sampling):
    """The text that carries loss in each demonstration, and the whole text of the last."""
    renderer = make_sampler(**sampling)[0].renderer
    examples = demonstrations.read(load_config("grpo", {"warmup": path}).warmup)
    tokenized = demonstrations.tokenize(examples, renderer)
    trained = [[renderer.codec.decode(ids[-n:]) for ids, n, *_ in turns] for turns in tokenized]
    return trained, renderer.codec.decode(tokenized[-1][-1][0])


@pytest.mark.model
@pytest.mark.parametrize("name", ["chat.jsonl", "sharegpt.json"])
def test_only_replies_carry_loss(name):
    trained, whole = learn_from(FIXTURES / name)
    assert trained == [["Olá.<|im_end|>"], [f"{CALL}<|im_end|>", "It is 7.<|im_end|>"]]
    assert all(text in whole for text in ("Be brief.", "Tools: ", "The sum is 7"))


@pytest.mark.model
def test_inline_tool_calls_are_followed_by_their_result_not_by_an_end_token():
    trained, whole = learn_from(FIXTURES / "chat.jsonl", rendering="inline")
    assert trained[1] == [CALL, "It is 7.<|im_end|>"]
    assert f"{CALL}\n\nThe sum is 7\n\nIt is 7." in whole


@pytest.mark.model
def test_a_reply_of_weight_zero_is_context(tmp_path):
    roles = [("user", "a", 1), ("assistant", "bad", 0), ("user", "b", 1), ("assistant", "good", 1)]
    messages = [{"role": role, "content": text, "weight": weight} for role, text, weight in roles]
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": messages}))
    trained, whole = learn_from(tmp_path / "a.jsonl")
    assert (trained, "bad" in whole) == ([["good<|im_end|>"]], True)


@pytest.mark.model
def test_stored_episodes_give_their_successes(tmp_path):
    episodes = play(GAME, RandomPolicy(), 20)
    write_episodes(tmp_path / "a.jsonl.gz", episodes)
    wins = [[f"{turn.action}<|im_end|>" for turn in e.turns] for e in episodes if e.success]
    assert 0 < len(wins) < 20
    assert learn_from(tmp_path)[0] == wins


@pytest.mark.model
@pytest.mark.parametrize(("choices", "trained"), [(True, 3), (False, 9)])
def test_tokens_that_the_choices_force_are_not_learned(choices, trained):
    sampler, learner, _ = make_sampler(choices=choices)
    options = {"length": 2, "facts": 1, "digits": 2}  # Three times Next, then two digits.
    examples = demonstrations.tokenize(play(RECALL, ExpertPolicy(), 1, options), sampler.renderer)
    assert sft.sft_step(learner, examples, lr=0)["trained_tokens"] == trained


@pytest.mark.model
@pytest.mark.parametrize("other", [{"rendering": "inline"}, {"system": "Be brief."}])
def test_ids_of_another_rendering_are_made_anew(other):
    episodes, renderer = play(SCRIPT, make_sampler(**other)[0]), make_sampler()[0].renderer
    prompt = renderer.prompt(episodes[0].messages[:1]).ids
    buffer = ReplayBuffer(10, renderer)
    buffer.extend(map(buffer._with_tokens, episodes))
    assert buffer.transitions[0].state.tolist() == prompt
    assert demonstrations.tokenize(episodes, renderer)[0][0].path[: len(prompt)] == prompt


@pytest.mark.model
def test_stored_ids_are_used_as_they_were_sampled():
    sampler = make_sampler()[0]
    episodes = play(SCRIPT, sampler, 2)
    assert demonstrations.tokenize(episodes, sampler.renderer) == [
        [(path, len(tokens.sampled), None, ()) for _, tokens, path in e.token_paths()]
        for e in episodes
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "hi"}', "line 2: expected an episode.*keys: text"),
        ('{"messages": [{"role": "narrator", "content": "x"}]}', "line 2, message 1: the role"),
        ('{"messages": [{"role": "user"}]}', "line 2, message 1: it has no 'content'"),
        ('{"messages": ["hi"]}', "line 2, message 1: expected an object"),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "only text"),
        ('{"messages": [{"role": "user", "content": "x"}]}', "nothing to learn from"),
    ],
)
def test_a_bad_record_is_named_before_any_model_loads(line, message, tmp_path):
    (tmp_path / "a.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(AgentGymError, match=message):
        agentgym.train("grpo", model="no/model", warmup=tmp_path / "a.jsonl", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_warm_up_from_the_expert_teaches_free_text_and_is_scored_apart(quick, tmp_path):
    warmup = {"source": "expert", "episodes": 7, "batch_size": 7, "epochs": 80, "lr": 0.01}
    overrides = {**quick, "model.lora_rank": 0, "model.top_layers": None, "sampling.choices": False}
    overrides["log.checkpoint_every"] = 100
    summary = agentgym.train("grpo", overrides, warmup=warmup, updates=0, out=tmp_path)
    assert summary["untrained"]["success_rate"] < 0.1
    assert summary["before"]["success_rate"] > 0.9
    assert not summary["before"]["restricted"]


@pytest.mark.parametrize(("decay", "shares"), [(False, [4, 4, 4, 4]), (True, [4, 3, 2, 1])])
def test_the_rate_of_a_warm_up_can_fall(quick, tmp_path, monkeypatch, decay, shares):
    rates, step = [], sft.sft_step
    monkeypatch.setattr(sft, "sft_step", lambda *given: rates.append(given[2]) or step(*given))
    warmup = {"source": "expert", "episodes": 4, "batch_size": 1, "lr": 0.004, "lr_decay": decay}
    agentgym.train("grpo", quick, warmup=warmup, updates=0, out=tmp_path)
    assert rates == pytest.approx([0.001 * share for share in shares])


@pytest.mark.model
def test_an_answer_that_random_notes_have_lost_is_not_imitated():
    options = {"length": 6, "lines": 3, "facts": 3, "digits": 6, "early": 0.2}
    context = {"name": "summary", "tokens": 240, "teacher": "format", "instruction": "Now."}
    episodes = play(RECALL, ExpertPolicy(), 40, options=options, context=context)
    renderer = make_sampler()[0].renderer
    found = set()
    for episode in episodes:
        (demonstration,) = demonstrations.tokenize([episode], renderer)
        last = episode.turns[-1]
        is_known = any(last.action in message.content for message in episode.shown(last))
        assert len(demonstration) == len(episode.turns) - (not is_known)
        found.add(is_known)
    assert found == {True, False}
