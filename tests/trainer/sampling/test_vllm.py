"""Runs and faults, against the stand-in. `test_vllm_server.py` has the real one."""

import asyncio
import subprocess
import sys
import time

import psutil
import pytest

import agentgym
from agentgym import AgentGymError, Request
from agentgym.episodes.episode import Message
from agentgym_train.config.recipe import load_config
from agentgym_train.config.settings import ModelSettings, SamplingSettings
from agentgym_train.config.vllm import VllmSettings
from agentgym_train.model.loading import load_renderer
from agentgym_train.sampling.base import Weights
from agentgym_train.sampling.vllm import launch, sync
from agentgym_train.sampling.vllm.client import Server
from agentgym_train.sampling.vllm.sampler import VllmSampler
from support import vllm_stand_in
from support.models import small_network
from support.runs import metrics
from support.vllm_stand_in import StandIn, serving

FULL = {"model.lora_rank": 0}


@pytest.fixture
def server(small_model):
    return StandIn(small_model)


def train(answer, overrides, out):
    with serving(answer) as url:
        return agentgym.train("quickstart", {"vllm": url, **overrides}, out=out)


def routes(server):
    return [route for route, _ in server.calls]


@pytest.mark.parametrize(
    "changes", [{}, FULL, {"sampling.choices": False, "algorithm.groups": 1}], ids=str
)
def test_the_server_follows_the_learner(server, quick, tmp_path, changes):
    train(server, {**quick, "updates": 3, **changes}, tmp_path)
    rows = metrics(tmp_path)
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 1e-3 for row in rows)
    played = agentgym.read_episodes(tmp_path / "episodes/update-000003-train.jsonl.gz")
    assert {turn.policy_version for episode in played for turn in episode.turns} == {2}
    assert list(server.models) == [server.name]
    assert not (tmp_path / ".served").exists()


def test_each_version_has_a_name_and_a_path_of_its_own(server, quick, tmp_path):
    train(server, {**quick, "updates": 3, "staleness": 1}, tmp_path)
    loaded = [body for route, body in server.calls if route == "/v1/load_lora_adapter"]
    assert len({each["lora_name"] for each in loaded}) == 4
    assert len({each["lora_path"] for each in loaded}) == 4


def test_a_cache_reset_that_did_nothing_is_tried_again(server, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "RESET_PAUSE", 0)
    outcomes = iter([False, False, True])

    def answer(route, body):
        reply = server(route, body)
        return (200, {"success": next(outcomes, False)}) if "reset" in route else reply

    with pytest.raises(AgentGymError, match="would not clear its prefix cache"):
        train(answer, {**quick, **FULL}, tmp_path)
    start = routes(server).index("/collective_rpc")
    assert routes(server)[start + 1 : start + 5] == ["/reset_prefix_cache"] * 3 + ["/resume"]
    assert routes(server)[-1] == "/resume"


def test_a_shared_card_sleeps_through_each_update(server, quick, tmp_path):
    train(server, {**quick, "updates": 2, "vllm.share": True}, tmp_path)
    turns = [route for route in routes(server) if route in ("/sleep?level=1", "/wake_up")]
    assert turns == ["/sleep?level=1", "/wake_up"] * 2


@pytest.mark.parametrize(
    ("route", "fault", "message"),
    [
        ("/tokenize", (200, {"tokens": [1, 2]}), "tokenizer differs"),
        ("/v1/models", (200, {"data": [{"id": "m", "max_model_len": 9}]}), "max_context=9"),
        ("/v1/models", (200, []), "lists no model"),
        ("/v1/models", (401, {}), "vllm.key_variable"),
        ("/v1/load_lora_adapter", (404, {"detail": "Not Found"}), "RUNTIME_LORA_UPDATING"),
    ],
)
def test_a_wrong_server_is_refused(server, quick, tmp_path, route, fault, message):
    def answer(asked, body):
        return fault if asked == route else server(asked, body)

    with pytest.raises(AgentGymError, match=message):
        train(answer, quick, tmp_path)


def test_raw_log_probs_are_refused(server, quick, tmp_path):
    def answer(route, body):
        return server(route, body and {**body, "allowed_token_ids": None})

    with pytest.raises(AgentGymError, match="--logprobs-mode processed_logprobs"):
        train(answer, quick, tmp_path)


def test_another_model_with_the_same_tokenizer_is_refused(server, quick, tmp_path):
    other = small_network("llama", len(server.tokenizer), initializer_range=0.4)
    server._load = lambda name: other.eval()
    with pytest.raises(AgentGymError, match=r"over vllm\.tolerance"):
        train(server, quick, tmp_path)


def test_a_group_keeps_to_one_server_until_that_is_lost(small_model):
    renderer = load_renderer(ModelSettings(name=small_model), SamplingSettings(max_new_tokens=1))
    first, second = StandIn(small_model), StandIn(small_model)

    async def ask(urls, groups):
        sampler = VllmSampler([Server(url, VllmSettings()) for url in urls], renderer)
        await sampler.load(Weights(0, served_as=small_model))
        for group in groups:
            await sampler.for_group(group).act(Request([Message(role="user", content="a")], 0))
        await sampler.close()

    with serving(first) as kept:
        with serving(second) as lost:
            asyncio.run(ask([kept, lost], [0, 0, 1, 2, 0, 1]))
        assert (len(first.calls), len(second.calls)) == (4, 2)
        asyncio.run(ask([kept, lost], [1]))
    assert len(first.calls) == 5


def stand_ins():
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if vllm_stand_in.__file__ in (each.info["cmdline"] or [])[:2]]


@pytest.mark.slow
def test_a_server_that_the_trainer_started_ends_when_the_trainer_is_killed(small_model, tmp_path):
    words = f"vllm.command=[{sys.executable},{vllm_stand_in.__file__}]"
    run = ["train", "quickstart", f"model={small_model}", "eval.episodes=2", words]
    with subprocess.Popen([sys.executable, "-m", "agentgym", *run, "--out", tmp_path]) as trainer:
        while not (tmp_path / "model").exists():
            assert trainer.poll() is None
            time.sleep(0.2)
        (server,) = stand_ins()
        trainer.kill()
    server.wait(timeout=30)
    assert "urls: []" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [(["no-such-vllm"], "Could not run"), (["sh", "-c", "echo no memory"], "ends with: no memory")],
)
def test_a_server_that_does_not_start_says_why(quick, tmp_path, command, message):
    for _ in range(2):  # Its log must not keep the folder from being used again.
        with pytest.raises(AgentGymError, match=message):
            agentgym.train("quickstart", {**quick, "vllm.command": command}, out=tmp_path)


def test_cards_are_dealt_between_the_learner_and_the_servers():
    def cards(**vllm):
        config = load_config("grpo", {"vllm": vllm, "cluster.ranks": 4})
        return launch.server_cards(config, list("01234567"))

    assert cards(gpus=4, tensor_parallel=2) == [["4", "5"], ["6", "7"]]
    assert cards(gpus=2, share=True) == [["0"], ["1"]]
    with pytest.raises(AgentGymError, match="need 9 GPUs, and there are 8"):
        cards(gpus=5)
    with pytest.raises(AgentGymError, match="need 8 GPUs, and there are 0"):
        launch.server_cards(load_config("search-r1-7b", {}), [])
