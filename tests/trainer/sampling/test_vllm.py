"""Runs and faults, against the stand-in. `test_vllm_server.py` has the real one."""

import asyncio
import string
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch

import agentgym
from agentgym import AgentGymError, Request
from agentgym.episodes.episode import Message
from agentgym_train.config.recipe import load_config
from agentgym_train.config.settings import ModelSettings, SamplingSettings
from agentgym_train.config.vllm import VllmSettings
from agentgym_train.model.loading import load_renderer
from agentgym_train.run.worker import TrainWorker
from agentgym_train.sampling.base import EntropyProbe, Weights
from agentgym_train.sampling.vllm import launch
from agentgym_train.sampling.vllm import sampler as vllm_sampler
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


def test_a_shared_card_is_the_learners_while_it_loads_and_learns(
    server, quick, tmp_path, monkeypatch
):
    build, asleep = TrainWorker.__init__, []

    def building(*args, **kwargs):
        asleep.append(bool(server.paused))
        build(*args, **kwargs)

    monkeypatch.setattr(TrainWorker, "__init__", building)
    train(server, {**quick, "updates": 2, "vllm.share": True}, tmp_path)
    assert asleep == [True]
    turns = [route for route in routes(server) if route in ("/sleep?level=1", "/wake_up")]
    assert turns == ["/sleep?level=1", "/wake_up"] * 3


@pytest.mark.parametrize(
    ("route", "fault", "message"),
    [
        ("/tokenize", (200, {"tokens": [1, 2]}), "tokenizer differs"),
        ("/v1/models", (200, {"data": [{"id": "m", "max_model_len": 9}]}), "max_context=9"),
        ("/version", (200, {"version": "0.31.0"}), "0.31.0, and 0.32 to 0.36 are supported"),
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


def test_a_server_that_skips_a_trained_layer_is_refused_after_an_update(server, quick, tmp_path):
    def answer(route, body):
        reply = server(route, body)
        if route == "/v1/load_lora_adapter":
            for name, weight in server.models[body["lora_name"]].named_parameters():
                weight.data *= not ("lora_B" in name and "mlp" in name)
        return reply

    with pytest.raises(AgentGymError, match="They agreed at the start"):
        train(answer, {**quick, "optimizer.lr": 0.05}, tmp_path)
    assert routes(server).count("/v1/load_lora_adapter") == 2


def test_log_probs_are_compared_again_as_the_updates_double(server, quick, tmp_path):
    changes = {"updates": 5, "algorithm.groups": 2, "eval.episodes": 1, "algorithm.kl": 0.01}
    train(server, {**quick, **changes}, tmp_path)
    checked = [body["cache_salt"] for _, body in server.calls if "ignore_eos" in (body or {})]
    assert checked == [f"version-{number}" for number in (0, 1, 2, 4)]


def test_a_window_that_is_short_of_the_models_stops_only_an_episode_that_outgrows_it(
    small_model, quick, tmp_path, caplog
):
    server, short = StandIn(small_model, window=400), {**quick, "updates": 1, "eval.episodes": 1}
    train(server, short, tmp_path / "fits")
    assert "takes 400 of the model's 1024 tokens" in caplog.text
    with pytest.raises(AgentGymError, match="outgrown the server's window"):
        train(server, {**short, "sampling.system": "Go on. " * 150}, tmp_path / "long")
    with pytest.raises(AgentGymError, match="an episode may have 500"):
        train(server, {**short, "sampling.max_context": 500}, tmp_path / "promised")


@pytest.mark.parametrize("temperature", [0.7, 0])
def test_more_allowed_tokens_than_a_request_takes(small_model, temperature, monkeypatch):
    monkeypatch.setattr(vllm_sampler, "MAX_ALLOWED_TOKENS", 8)
    renderer = load_renderer(ModelSettings(name=small_model), SamplingSettings())
    server, asked = StandIn(small_model), [Message(role="user", content="a")]
    request = Request(asked, 0, choices=string.ascii_lowercase)
    allowed = list(renderer.choice_trie(request.choices).children)
    logits = server.models[small_model](torch.tensor([renderer.prompt(asked).ids])).logits[0, -1]
    expected = (logits[allowed].detach() / (temperature or 1)).log_softmax(0)

    class Direct:
        async def post(self, route, body):
            assert len(body["allowed_token_ids"]) <= 8
            return server(route, body)[1]

    async def draw():
        sampler = VllmSampler([Direct()], renderer).at(temperature)
        sampler.probe = EntropyProbe(tokens=1)
        await sampler.load(Weights(0, served_as=small_model))
        seeds = range(150 if temperature else 1)
        return [await sampler.act(replace(request, seed=seed)) for seed in seeds]

    torch.manual_seed(0)
    replies = asyncio.run(draw())
    drawn = [allowed.index(reply.tokens.sampled[0]) for reply in replies]
    if temperature:
        logprobs = [reply.tokens.logprobs[0] for reply in replies]
        assert logprobs == pytest.approx(expected[drawn].tolist(), abs=1e-4)
        assert replies[0].entropy == pytest.approx(-float(expected.exp() @ expected), abs=1e-4)
        of_parts = [float(expected[part::4].exp().sum()) for part in range(4)]
        counted = [sum(index % 4 == part for index in drawn) / len(drawn) for part in range(4)]
        assert counted == pytest.approx(of_parts, abs=0.09)
        assert of_parts != pytest.approx([0.25] * 4, abs=0.18)
    else:
        assert drawn == [expected.argmax()]
    monkeypatch.setattr(vllm_sampler, "MAX_ALLOWED_TOKENS", 1)
    with pytest.raises(AgentGymError, match="26 different tokens, and sampling on vLLM takes 20"):
        asyncio.run(draw())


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


def test_a_failed_start_shows_the_first_error_of_this_start(quick, tmp_path):
    lines = [  # In the form of a real log.
        "(APIServer pid=7) WARNING 12-31 03:30:59 [utils.py:289] ImportError: optional",
        "(APIServer pid=7) ERROR 12-31 03:31:05 [mxfp4.py:73] Failed to import. Error: no module",
        "(EngineCore pid=8) ERROR 12-31 03:31:47 [core.py:9] Traceback (most recent call last):",
        "(EngineCore pid=8) ERROR 12-31 03:31:47 [core.py:9]     raise ValueError(",
        "(EngineCore pid=8) ERROR 12-31 03:31:47 [core.py:9] ValueError: too little KV cache",
        "(EngineCore pid=8) ValueError: too little KV cache",
        "(APIServer pid=7) RuntimeError: See root cause above.",
        "  warnings.warn('resource_tracker: There appear to be %d '",
    ]
    (tmp_path / "vllm-0.log").write_text("OSError: of an earlier start\n")
    command = ["sh", "-c", 'echo "$0"', "\n".join(lines)]
    with pytest.raises(AgentGymError) as raised:
        agentgym.train("quickstart", {**quick, "vllm.command": command}, out=tmp_path)
    said = "says: ValueError: too little KV cache\nThen: RuntimeError: See root cause above."
    assert str(raised.value).endswith(said)


@pytest.mark.parametrize(
    ("changes", "window"),
    [
        ({}, "auto"),
        ({"sampling.max_context": 600}, "600"),
        ({"context": {"name": "window", "tokens": 300}}, "300"),
        ({"context": {"name": "window", "tokens": 300}, "eval.context.tokens": 500}, "500"),
        ({"context": {"name": "window", "tokens": 300}, "eval.context.name": "full"}, "auto"),
    ],
    ids=str,
)
def test_a_server_gets_the_window_that_the_run_needs(small_model, changes, window):
    config = load_config("grpo", {"model": small_model, "vllm": True, **changes})
    words = launch.command(config, load_renderer(config.model, config.sampling), 0)
    assert words[words.index("--max-model-len") + 1] == window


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
