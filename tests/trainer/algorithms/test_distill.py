import asyncio
import itertools
import json
import re
import shutil

import pytest
import torch
import transformers

import agentgym
from agentgym import AgentGymError
from agentgym_train.algorithms.advantages import Row
from agentgym_train.algorithms.distill import Distill
from agentgym_train.algorithms.teachers import hints
from agentgym_train.algorithms.teachers.served import ServedTeacher
from agentgym_train.config.recipe import load_config
from agentgym_train.data.batch import Batch
from agentgym_train.model.ranks import ALONE
from agentgym_train.run import teacher_run
from agentgym_train.run.state import read_state
from support import GAME, SCRIPT, play
from support.models import (
    REAL_MODEL,
    gradient,
    letter_tokenizer,
    make_sampler,
    plain_distributions,
    random_episodes,
    relative_error,
    small_network,
    token_episode,
    without_steps,
)
from support.runs import assert_same_run, metrics
from support.vllm_stand_in import StandIn, serving

LETTERS = len(letter_tokenizer())
CHOICES = [3, 4, 5]


def saved_teacher(folder, vocabulary=LETTERS, tokenizer=None, **changes):
    """Of another architecture and width than the student."""
    network = small_network("qwen3", vocabulary, hidden_size=16, **changes).eval()
    network.save_pretrained(folder)
    (tokenizer or letter_tokenizer()).save_pretrained(folder)
    return network


def distiller(vocabulary=LETTERS, **settings):
    network = small_network(vocabulary=vocabulary)
    sampler, learner, plain = make_sampler(network=network, tokenizer=letter_tokenizer())
    algorithm = Distill(Distill.Settings(**settings), without_steps(learner), sampler, 0)
    return algorithm, plain


def batch_of(episodes):
    batch = Batch()
    for episode in episodes:
        batch.add_episode(episode)
    return batch


def logprobs(network, episodes):
    found = [logp for episode in episodes for logp, *_ in plain_distributions(network, episode)]
    return torch.stack(found)


def every_episode(allowed):
    """Two turns of one token. Between them, a tool answers by what the first was."""
    tokens, fields = allowed or range(LETTERS), {"allowed": allowed and [allowed]}
    for first, second in itertools.product(tokens, repeat=2):
        opening = {"context": [1, 6], "sampled": [first], **fields}
        after = {"reused": 3, "context": [7 + first % 2, 9], "sampled": [second], **fields}
        yield token_episode([opening, after])


@pytest.mark.parametrize("allowed", [None, CHOICES])
@pytest.mark.parametrize(("discount", "top_k"), [(0, 0), (0, 16), (1, 2)])
def test_the_expected_gradient_is_that_of_the_reverse_kl(tmp_path, discount, top_k, allowed):
    teacher = saved_teacher(tmp_path, LETTERS + 3)
    settings = {"discount": discount, "top_k": top_k, "aggregation": "seq-mean-token-sum"}
    algorithm, plain = distiller(teacher=str(tmp_path), **settings)
    network, expected, kl = algorithm.learner.model.network, 0, 0
    for episode in every_episode(allowed):
        own, theirs = logprobs(plain, [episode]), logprobs(teacher, [episode]).detach()
        for turn, logp in zip(episode.turns, own.tolist(), strict=True):
            turn.tokens.logprobs[:] = [logp]
        network.zero_grad()
        algorithm.update([[episode]], lr=0)
        expected = expected + own.sum().exp().item() * gradient(network)
        if discount:  # Between the distributions of whole episodes.
            kl = kl + own.sum().exp() * (own - theirs).sum()
        else:  # At each state, with the chance of coming there held constant.
            others = (own.sum() - own).detach()
            kl = kl + ((own + others).exp() * (own - theirs)).sum()
    kl.backward()
    assert relative_error(expected, gradient(plain)) < 1e-4


def test_the_teacher_reads_each_node_of_the_tree_once(tmp_path):
    teacher, episodes = saved_teacher(tmp_path, 50), random_episodes(0, count=12)
    algorithm, _ = distiller(50, teacher=str(tmp_path))
    batch, read = batch_of(episodes), []
    embeddings = algorithm.teacher._scorer.model.network.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    scored = algorithm.teacher_logprobs(batch).logp
    assert scored.tolist() == pytest.approx(logprobs(teacher, episodes).tolist(), abs=1e-4)
    nodes = {tuple(each[: n + 1]) for each in batch.sequences for n in range(len(each))}
    assert sum(read) == len(nodes) < batch.unshared_tokens


def test_the_reward_is_added_with_its_weight(tmp_path):
    teacher = saved_teacher(tmp_path)
    algorithm, _ = distiller(teacher=str(tmp_path), teacher_weight=0.5, reward_weight=2)
    episodes = [token_episode([{"context": [1], "sampled": [token]}]) for token in (3, 4)]
    rows = [Row(episode, 0, [a]) for episode, a in zip(episodes, (1.0, -1.0), strict=True)]
    algorithm.train_on(rows, 0, 1)
    gains = logprobs(teacher, episodes) + 3  # They were sampled with a log-prob of -3.
    expected = (0.5 * gains + torch.tensor([2, -2])).tolist()
    assert [each.turns[0].advantage for each in episodes] == pytest.approx(expected, abs=1e-4)


def test_a_served_teacher_scores_as_a_local_one(tmp_path):
    teacher, episodes = saved_teacher(tmp_path, 50), random_episodes(1)
    many = list(range(5, 45))  # More than a server lists.
    episodes += [token_episode([{"context": [1], "sampled": [t], "allowed": [many]}]) for t in many]
    for turn in (turn for episode in episodes for turn in episode.turns):
        turn.tokens.temperature = 1.0
    batch, (local, _) = batch_of(episodes), distiller(50, teacher=str(tmp_path), top_k=4)
    with serving(server := StandIn(str(tmp_path))) as url:
        scored = ServedTeacher(url, None).top_logprobs(batch, 4, local.sampler.renderer, ALONE)
    assert scored.logp.tolist() == pytest.approx(logprobs(teacher, episodes).tolist(), abs=1e-4)
    expected, is_listed = local.teacher_logprobs(batch), scored.top > -1e20
    assert torch.allclose(scored.top, expected.top, atol=1e-4)
    assert torch.equal(scored.columns[is_listed], expected.columns[is_listed])
    leaves = [body["prompt"] for _, body in server.calls if body and "prompt_logprobs" in body]
    assert not any(a == b[: len(a)] for a, b in itertools.permutations(leaves, 2))


def test_the_student_teaches_itself_from_a_hint_that_it_never_saw():
    algorithm, plain = distiller(hint="gg{success}")
    options = {"lines": ["ab", "c"], "choices": ["d", "ef"]}
    group = play(SCRIPT, algorithm.sampler, 8, options)
    lost = [each.model_copy(deep=True) for each in group if not each.success]
    assert 0 < len(lost) < len(group)
    asyncio.run(hints.write(algorithm.settings.hint, [group, lost], None))
    assert not any("gg" in message.content for each in group for message in each.messages)
    algorithm.reference = algorithm.learner.model.snapshot()
    with torch.no_grad():  # The teacher stays as it was.
        for weight in algorithm.learner.model.trainable.values():
            weight += 0.1
    report = algorithm.update([group, lost], lr=0)
    assert report["hinted"] == pytest.approx(8 / (8 + len(lost)))
    assert report["teacher_kl"] == pytest.approx(
        algorithm.update([group], lr=0)["teacher_kl"], 1e-3
    )
    assert not any(turn.advantage for each in lost for turn in each.turns)

    episode = group[0]
    informed = episode.model_copy(deep=True)
    hint = algorithm.sampler.renderer.codec.encode(f"\n\n{episode.info[hints.KEY]}")
    first, second = (turn.tokens for turn in informed.turns)
    first.context[3:3], second.reused = hint, second.reused + len(hint)
    gains = logprobs(plain, [informed]) - logprobs(plain, [episode])
    assert [turn.advantage for turn in episode.turns] == pytest.approx(gains.tolist(), abs=1e-4)
    assert gains.abs().min() > 1e-3


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "distill needs a teacher"),
        ({"teacher": "a", "teacher_url": "http://b"}, "not both"),
        ({"teacher": "a", "reward_weight": 1, "group_size": 1}, "Raise algorithm.group_size"),
        ({"hint": {"answer": None}}, "quotes"),
        ({"teacher": "models.yaml:mine"}, "agentgym collect"),
        ({"teacher_url": "localhost:8000"}, "http://HOST:PORT"),
        ({"hint": "Say {"}, "Single '{'"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, said):
    with pytest.raises(AgentGymError, match=said):
        load_config("grpo", {"algorithm": {"name": "distill", **settings}})


@pytest.mark.model
class TestRuns:
    @pytest.fixture
    def distill(self, quick):
        return {**quick, "algorithm.name": "distill", "algorithm.log_kl": False}

    def test_another_vocabulary_is_refused_before_any_play(self, distill, tmp_path):
        saved_teacher(tmp_path / "other")
        ways = [{"teacher": str(tmp_path / "other")}]
        ways += [{"teacher_training": {"model": str(tmp_path / "other")}}]
        with serving(StandIn(str(tmp_path / "other"))) as url:
            for way in [*ways, {"teacher_url": url}]:
                with pytest.raises(
                    AgentGymError, match=r"(vocabulary|tokenizer).*agentgym collect"
                ):
                    agentgym.train("grpo", {**distill, "algorithm": way}, out=tmp_path / "run")
        assert not (tmp_path / "run").exists()

    @pytest.mark.parametrize(
        ("changes", "said"),
        [
            ({"algorithm.hint": "It is {anser}"}, "uses {anser}.*gives expert, success"),
            ({"algorithm.hint": "It is {success.__class__}", "env": SCRIPT}, "For a brace"),
            ({"algorithm.hint": "{expert}", "env": SCRIPT}, "to have an expert"),
            ({"algorithm.teacher_url": "http://127.0.0.1:1", "sampling.temperature": 2}, "of 1"),
            ({"algorithm.teacher_training.udpates": 2}, "teacher_training.*udpates"),
        ],
    )
    def test_what_cannot_teach_is_refused(self, distill, tmp_path, changes, said):
        with pytest.raises(AgentGymError, match=said):
            agentgym.train("grpo", {**distill, **changes}, out=tmp_path)

    def test_the_experts_actions_can_be_the_hint(self, distill, tmp_path):
        changes = {"algorithm.hint": "Guess: {expert}", "updates": 1}
        agentgym.train("grpo", {**distill, **changes}, out=tmp_path)
        for episode in agentgym.read_episodes(tmp_path / "episodes/update-000001-train.jsonl.gz"):
            env = agentgym.make(GAME, **episode.options)
            env.reset(seed=episode.seed, options={"task": episode.task})
            guesses = episode.info[hints.KEY].removeprefix("Guess: ").splitlines()
            assert [env.step(guess)[-1] for guess in guesses][-1]["success"]

    def test_a_hint_has_the_files_answer_and_not_the_students(self, distill, tmp_path, caplog):
        rows = [{"question": f"Add {n} and 1.", "answer": f"{n + 1}"} for n in range(9)]
        (tmp_path / "tasks.json").write_text(json.dumps(rows))
        env = {"id": "code/math-v0", "options": {"tasks": str(tmp_path / "tasks.json")}}
        changes = {**distill, "env": env, "updates": 1, "eval.episodes": 1, "limits.max_turns": 1}
        agentgym.train("grpo", {**changes, "algorithm.hint": "{{{answer}}}"}, out=tmp_path / "a")
        for each in agentgym.read_episodes(tmp_path / "a/episodes/update-000001-train.jsonl.gz"):
            assert each.info[hints.KEY] == f"{{{rows[each.task]['answer']}}}"
        agentgym.train("grpo", {**changes, "algorithm.hint": "A {info[no]}"}, out=tmp_path / "b")
        assert "No episode of an update had {info[no]}" in caplog.text

    def test_the_plan_counts_a_teacher_that_is_yet_to_be_trained(self, distill):
        overrides = {**distill, "algorithm.teacher_training.model": REAL_MODEL}
        plan = agentgym.train("grpo", overrides, dry_run=True)["plan"]
        assert re.search(r"teacher +0\.5", plan)

    def test_the_student_comes_to_a_teacher_on_a_server(self, distill, small_model, tmp_path):
        network = transformers.AutoModelForCausalLM.from_pretrained(small_model)
        network.model.layers[-1].mlp.down_proj.weight.data.neg_()
        network.save_pretrained(shutil.copytree(small_model, tmp_path / "teacher"))
        with serving(StandIn(str(tmp_path / "teacher"))) as url:
            changes = {"algorithm.teacher_url": url, "updates": 16, "env.options.guesses": 1}
            changes |= {"algorithm.group_size": 32, "optimizer.lr": 0.003}
            agentgym.train("grpo", {**distill, **changes}, out=tmp_path / "run")
        kls = [row["teacher_kl"] for row in metrics(tmp_path / "run")]
        assert sum(kls[-3:]) < sum(kls[:3]) / 3

    def test_a_run_trains_its_teacher_and_resumes_anywhere(self, distill, tmp_path, monkeypatch):
        overrides = {**distill, "algorithm.teacher_training": {"updates": 2, "algorithm.groups": 2}}
        whole, parts = tmp_path / "whole", tmp_path / "parts"
        agentgym.train("grpo", overrides, out=whole)
        assert metrics(whole)[0]["teacher_kl"] != 0

        def stop(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr("agentgym_train.run.state.RunState.summary", stop)
            with pytest.raises(KeyboardInterrupt, match=f"--out {parts} --resume"):
                agentgym.train("grpo", overrides, out=parts)
        with pytest.raises(AgentGymError, match="another seed"):
            agentgym.train("grpo", {**overrides, "seed": 1}, out=parts)
        agentgym.train(None, {"stop.episodes": 24}, out=parts, resume=True)
        shutil.rmtree(parts / teacher_run.TEACHER_RUN)  # The run has its own copy.
        moved = parts.rename(tmp_path / "moved")
        agentgym.train("grpo", {**overrides, "stop.episodes": None}, out=moved, resume=True)
        assert read_state(moved / "model").config.algorithm.teacher == str(moved / "teacher")
        assert_same_run(whole, moved)

    @pytest.mark.slow
    def test_two_ranks_learn_as_one_does(self, distill, tmp_path):
        overrides = {**distill, "updates": 1, "algorithm.teacher_training.updates": 1}
        agentgym.train("grpo", overrides, out=tmp_path / "one")
        overrides |= {"algorithm.teacher": str(tmp_path / "one/teacher"), "cluster.ranks": 2}
        agentgym.train("grpo", overrides, out=tmp_path / "two")
        (one,), (two,) = (metrics(tmp_path / name) for name in ("one", "two"))
        for key in ("teacher_kl", "grad_norm"):
            assert two[key] == pytest.approx(one[key], rel=1e-3)

    def test_seeds_with_their_own_teachers_are_one_method(self, distill, tmp_path):
        overrides = {**distill, "updates": 1, "algorithm.teacher_training.updates": 1}
        variants = {"a": {}, "b": {"algorithm.discount": 1}}
        warmup = {"warmup": "expert", "warmup.episodes": 2}
        sweep = {"out": tmp_path, "seeds": [0, 1], "jobs": 1, "variants": variants}
        table = agentgym.sweep("grpo", overrides | warmup, **sweep)
        runs = [str(each.run.path) for seeds in table.variants for each in seeds.scored]
        groups = [each.model.group for each in agentgym.evaluate_suite(GAME, runs, episodes=1)]
        assert groups[0] == groups[1] != groups[2] == groups[3]
        assert not agentgym.sweep("grpo", overrides | warmup, resume=True, **sweep).failed

    def test_what_the_teacher_learned_is_not_scored_as_held_out(self, distill, quick, tmp_path):
        rows = "".join(
            f'{{"question": "Add {n} and 1.", "answer": "{n + 1}"}}\n' for n in range(30)
        )
        (tmp_path / "tasks.jsonl").write_text(rows)
        env = {"env": {"id": "tools/task-v0", "options": {"tasks": str(tmp_path / "tasks.jsonl")}}}
        env |= {"updates": 0, "eval.episodes": 2, "limits.max_turns": 1}
        agentgym.train("grpo", {**quick, **env, "eval.hold_out": 0}, out=tmp_path / "teacher")
        student = {**distill, **env, "algorithm.teacher": str(tmp_path / "teacher")}
        with pytest.raises(AgentGymError, match="would not be held out"):
            agentgym.train("grpo", student, out=tmp_path / "student")
