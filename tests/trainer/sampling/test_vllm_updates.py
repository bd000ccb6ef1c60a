"""Full weights on their way to the stand-in, and the episodes that are in play meanwhile."""

import asyncio
import contextlib
import time
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import agentgym
from agentgym import AgentGymError
from agentgym_train.config.recipe import load_config
from agentgym_train.config.settings import ModelSettings
from agentgym_train.config.vllm import VllmSettings
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_renderer
from agentgym_train.sampling.vllm import client, launch, transfer
from agentgym_train.sampling.vllm.sync import WeightSync
from support import slow_envs
from support.models import CONFIGS
from support.runs import metrics
from support.servers import eventually
from support.vllm_stand_in import StandIn, build_nccl, serving

pytestmark = pytest.mark.model
FULL = {"model.lora_rank": 0}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_nccl(tmp_path_factory.mktemp("nccl"))


@pytest.fixture
def nccl(library, monkeypatch):
    monkeypatch.setenv("VLLM_NCCL_SO_PATH", library)


def train(answers, overrides, out):
    with contextlib.ExitStack() as running:
        urls = [running.enter_context(serving(answer)) for answer in answers]
        return agentgym.train("quickstart", {"vllm": urls, **FULL, **overrides}, out=out)


@pytest.mark.parametrize(
    ("seconds", "workers"),
    [(0, 0), pytest.param(20, 2, marks=pytest.mark.slow)],
)
def test_no_episode_is_lost_while_the_servers_reload(
    small_model, quick, tmp_path, monkeypatch, seconds, workers
):
    if not seconds:  # With no retry anywhere, one refusal loses an episode, as a long pause does.
        monkeypatch.setattr(client, "PAUSES", (0,))
    servers = [StandIn(small_model), StandIn(small_model)]

    def slow(server):
        def answer(route, body):
            if route == "/collective_rpc" and body["kwargs"]["weights_path"].endswith("-1"):
                time.sleep(seconds)
                eventually(lambda: any("completions" in each.calls[-1][0] for each in servers))
            return server(route, body)

        return answer

    env = {"id": f"{slow_envs.__file__}:Slow", "options": {"seconds": 0.2}}
    changes = {"env": env, "staleness": 2, "updates": 3, "cluster.workers": workers}
    changes |= {"limits.retries": 0, "limits.concurrency": 6, "algorithm.groups": 2}
    train(map(slow, servers), {**quick, **changes, "eval.episodes": 2}, tmp_path)
    assert [(row["episodes"], row["errors"]) for row in metrics(tmp_path)] == [(8, 0)] * 3
    assert sum(server.held for server in servers) > 0


@pytest.mark.parametrize("way", ["nccl", "memory"])
def test_every_server_follows_the_learner_and_no_weights_are_written(
    small_model, quick, tmp_path, nccl, way
):
    servers, on_disk = [StandIn(small_model), StandIn(small_model)], []

    def watching(route, body):
        on_disk.extend(file for file in tmp_path.glob(".served/*/*") if not file.is_symlink())
        return servers[0](route, body)

    train([watching, servers[1]], {**quick, "updates": 2, "vllm.transfer": way}, tmp_path)
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 1e-3 for row in metrics(tmp_path))
    trained = load_file(tmp_path / "model" / "model.safetensors")
    for server in servers:
        torch.testing.assert_close(server.received, trained, rtol=0, atol=0)
    assert not on_disk
    assert not [
        each for each in Path("/proc/self/fd").iterdir() if "memfd:w" in str(each.resolve())
    ]


@pytest.mark.parametrize("way", ["nccl", "memory"])
def test_experts_arrive_as_a_models_files_name_them(small_model, tmp_path, nccl, monkeypatch, way):
    monkeypatch.setattr(transfer, "FILE_BYTES", 10_000)
    experts = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    shape = transformers.AutoConfig.for_model("qwen3_moe", **CONFIGS["llama"], **experts)
    shape.vocab_size = 50
    network = transformers.AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16)
    model = LanguageModel(network, ModelSettings(lora_rank=0, top_layers=2))
    weights = {name: value + 1 for name, value in model.snapshot().items()}
    server, received = StandIn(small_model), {}
    server.replace = lambda tensors: received.update({k: v.clone() for k, v in tensors.items()})

    async def send(url):
        changes = {"model": small_model, **FULL, "vllm": {"urls": url, "transfer": way}}
        config = load_config("grpo", changes)
        async with contextlib.aclosing(WeightSync(config, tmp_path / "served")) as sync:
            await sync.start(load_renderer(config.model, config.sampling), model.device)
            await sync.send(1, model, weights, asyncio.to_thread)

    with serving(server) as url:
        asyncio.run(send(url))
    model.export(tmp_path / "files", weights)
    assert "model.layers.2.mlp.experts.1.up_proj.weight" in received
    written = load_file(tmp_path / "files" / "model.safetensors")
    torch.testing.assert_close(received, written, rtol=0, atol=0)


@pytest.mark.parametrize("failing", ["/init_weight_transfer_engine", "/update_weights"])
def test_a_server_that_fails_in_mid_transfer_does_not_hang_the_run(
    small_model, quick, tmp_path, nccl, failing
):
    server, asked = StandIn(small_model), []

    def answer(route, body):
        asked.append(route)
        return (500, {"error": "out of memory"}) if route == failing else server(route, body)

    with pytest.raises(AgentGymError, match=f"out of memory.*on {failing}"):
        train([answer], {**quick, "vllm.transfer": "nccl"}, tmp_path)
    assert asked.count(failing) == 1
    assert not server.paused


def test_a_server_that_a_killed_run_left_paused_is_resumed(small_model, quick, tmp_path):
    server = StandIn(small_model)
    server.paused = "wait"
    assert train([server], {**quick, "updates": 0, "eval.episodes": 1}, tmp_path)["before"]


@pytest.mark.parametrize(
    ("vllm", "device", "way"),
    [
        ({}, "cuda", "nccl"),
        ({"share": True}, "cuda", "memory"),
        ({"gpus": 0}, "cuda", "memory"),
        ({}, "cpu", "memory"),
        ({"urls": "http://127.0.0.1:1"}, "cuda", "disk"),
        ({"transfer": "disk"}, "cuda", "disk"),
    ],
    ids=str,
)
def test_the_transfer_follows_the_layout(small_model, monkeypatch, vllm, device, way):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(launch, "choose_device", lambda name: torch.device(device))
    config = load_config("grpo", {"model": small_model, **FULL, "vllm": vllm or True})
    assert launch.with_urls(config, ["http://127.0.0.1:2"]).vllm.transfer == way
    words = launch.command(config, load_renderer(config.model, config.sampling), 0)
    assert ("--weight-transfer-config" in words) == (way == "nccl")


def test_nccl_is_refused_on_shared_cards():
    with pytest.raises(AgentGymError, match="within one card"):
        load_config("grpo", {"vllm": {"share": True, "transfer": "nccl"}})


def test_the_learner_loads_the_nccl_of_vllms_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_NCCL_SO_PATH", raising=False)
    program = tmp_path / "bin" / "vllm"
    theirs = tmp_path / "lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2"
    for file in program, theirs:
        file.parent.mkdir(parents=True)
        file.touch(0o755)
    assert transfer.nccl_library(VllmSettings(command=[str(program), "serve"])) == str(theirs)
