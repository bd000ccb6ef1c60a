"""SmolLM2-135M on a real vLLM server, or on the replies that were recorded from one.

`.ci/vllm` names a server in AGENTGYM_VLLM_COMMAND, and the replies are then recorded afresh.
"""

import asyncio
import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import pytest
import torch

import agentgym
from agentgym import Request
from agentgym.episodes.episode import Message
from agentgym.rollout.spec import RolloutSpec
from agentgym_train.config.recipe import load_config
from agentgym_train.data.batch import Batch
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import RunState
from agentgym_train.run.worker import TrainWorker
from agentgym_train.sampling.base import EntropyProbe
from agentgym_train.sampling.vllm.client import Server
from agentgym_train.sampling.vllm.launch import server_urls
from agentgym_train.sampling.vllm.sampler import VllmSampler
from agentgym_train.trainer import make_backend
from support.runs import metrics
from support.vllm_stand_in import forwarded, serving

pytestmark = pytest.mark.model

COMMAND = shlex.split(os.environ.get("AGENTGYM_VLLM_COMMAND", ""))
RECORDINGS = Path(__file__).parents[2] / "fixtures" / "vllm"
SETTINGS = {"sampling.max_context": 256, "sampling.max_new_tokens": 8, "model.device": "cpu"}
SETTINGS |= {"model.top_layers": 6, "optimizer.lr": 5e-4}  # As in the recordings.
ARGUMENTS = "--enforce-eager --max-num-seqs 32 --block-size 32 --kv-cache-memory-bytes 1000000000"
ASKED = [Message(role="user", content="Count from one to ten.")]


@pytest.fixture(scope="module")
def real_url(tmp_path_factory):
    if not COMMAND:
        yield None
        return
    config = load_config("quickstart", {**SETTINGS, "vllm": {"command": COMMAND}})
    config.vllm.arguments = ARGUMENTS.split()
    with server_urls(config, tmp_path_factory.mktemp("vllm")) as (url,):
        yield url


@contextlib.contextmanager
def recorded(name, real_url):
    """Every request must be the recorded one, in the recorded order."""
    file = RECORDINGS / f"{name}.jsonl"
    exchanges = [] if real_url else [json.loads(line) for line in file.read_text().splitlines()]

    def portable(value):
        return json.loads(re.sub(r'[^"\']*agentgym-[0-9a-f]{8}-', "agentgym-", json.dumps(value)))

    def record(route, body):
        status, answer = forwarded(real_url, route, body)
        for card in answer["data"] if route == "/v1/models" else ():
            del card["root"]
        exchanges.append(portable([route, body, status, answer]))
        return status, answer

    def replay(route, body):
        expected = exchanges.pop(0)
        return expected[2:] if portable([route, body]) == expected[:2] else (400, expected[:2])

    with serving(record if real_url else replay) as url:
        yield url
    if real_url:
        file.write_text("".join(json.dumps(each) + "\n" for each in exchanges))
    assert real_url or not exchanges


def disturb(model):
    """By a rule that needs no random numbers, so that every machine has the recorded weights."""
    for parameter in model.trainable.values():
        steps = torch.arange(parameter.numel(), dtype=torch.float64) * (model.version + 1.7)
        change = steps.sin().view_as(parameter).float() * 0.02
        parameter.data = change if model.settings.lora_rank else parameter.data + change
    model.version += 1


async def gap_of_an_episode(backend, worker):
    ((episode,),) = await backend.rollouts([[RolloutSpec("games/guess-number-v0", 0, 0)]])
    assert episode.scored, episode.reason
    batch = Batch()
    batch.add_episode(episode)
    recorded_logp = torch.tensor([target.logprob for target in batch.targets])
    return float((worker.learner.logprobs(batch) - recorded_logp).abs().max()), batch


async def check_free_text(backend, url, worker):
    sampler = VllmSampler([Server(url, backend.config.vllm)], worker.renderer)
    await sampler.load(backend.loaded)
    sampler.probe = worker.sampler.probe = EntropyProbe(tokens=1, top=10)
    greedy = sampler.at(0), worker.sampler.at(0)
    text = (await greedy[1].act(Request(ASKED, 0))).text
    request = Request(ASKED, 0, stop=[text[len(text) // 2 :][:2]])
    theirs, ours = [await each.act(request) for each in greedy]
    assert theirs.tokens.sampled == ours.tokens.sampled
    assert len(ours.tokens.sampled) < 8

    many = [chr(letter) for letter in range(ord("a"), ord("z"))]
    for request in Request(ASKED, 0), Request(ASKED, 0, choices=many):
        theirs, ours = await sampler.act(request), await worker.sampler.act(request)
        batch, tokens = Batch(), theirs.tokens
        batch.add_reply(tokens.context, tokens.sampled, tokens.allowed, tokens.temperature)
        own = worker.learner.logprobs(batch).tolist()
        assert tokens.logprobs[: len(own)] == pytest.approx(own, abs=2e-3)
        assert theirs.entropy == pytest.approx(ours.entropy, abs=2e-3)
    await sampler.close()


@pytest.mark.skipif(not COMMAND, reason="needs a real vLLM server: run .ci/vllm")
def test_the_quickstart_learns_through_it(real_url, tmp_path):
    # A CPU's server is slow, so this explores for less long, and need not find the best opening.
    shorter = {"updates": 36, "algorithm.entropy_bonus": 0.04, "algorithm.entropy_decay": 20}
    changes = {**SETTINGS, **shorter, "vllm": real_url, "eval.every": 0}
    summary = agentgym.train("quickstart", changes, out=tmp_path)
    before, after = (summary[when]["fixed_tasks_ci95"] for when in ("before", "after"))
    assert before[1] < 3 / 7 < 0.6 < after[0]
    gaps = [row["logprob_gap"] for row in metrics(tmp_path)]
    print(f"The largest gap in log-probs was {max(gaps):.1e}.")
    assert max(gaps) < 2e-3


# Full weights come last, as they replace the server's base model.
@pytest.mark.parametrize(("name", "rank"), [("lora", 16), ("full", 0)])
def test_after_a_sync_its_log_probs_are_the_learners(real_url, tmp_path, name, rank):
    async def scenario(url):
        changes = {"vllm": url, "model.lora_rank": rank, "model.top_layers": 2}
        config = load_config("quickstart", {**SETTINGS, **changes, "sampling.temperature": 0.7})
        worker = TrainWorker(RunState(recipe="", config=config), RunFolder(tmp_path))
        disturb(worker.model)
        async with contextlib.aclosing(make_backend(worker, tmp_path, [url])) as backend:
            await backend.start()
            gap, batch = await gap_of_an_episode(backend, worker)
            assert gap < 2e-3
            before = worker.learner.logprobs(batch)
            disturb(worker.model)
            await backend.load_weights()
            assert (worker.learner.logprobs(batch) - before).abs().max() > 0.02
            assert (await gap_of_an_episode(backend, worker))[0] < 2e-3
            await check_free_text(backend, url, worker)

    with recorded(name, real_url) as url:
        asyncio.run(scenario(url))
