"""What we rely on in vLLM, tried on a real server with a tiny model. `.ci/vllm` runs these."""

import asyncio
import contextlib
import os
import shlex
import time
from pathlib import Path

import pytest
import torch

import agentgym
from agentgym import AgentGymError, Request
from agentgym.episodes.episode import Message
from agentgym_train.config.recipe import load_config
from agentgym_train.data.batch import Batch
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import RunState
from agentgym_train.run.worker import TrainWorker
from agentgym_train.sampling.vllm.launch import server_urls, with_urls
from agentgym_train.sampling.vllm.sampler import connect
from agentgym_train.trainer import make_backend
from support import slow_envs
from support.models import real_tokenizer, small_network
from support.runs import metrics
from support.vllm_stand_in import build_nccl, forwarded, serving

COMMAND = shlex.split(os.environ.get("AGENTGYM_VLLM_COMMAND", ""))
pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(not COMMAND, reason="needs a real vLLM server: run .ci/vllm"),
]
POSITIONS = 2**17
ARGUMENTS = "--enforce-eager --max-num-seqs 32 --block-size 32 --kv-cache-memory-bytes 8000000"
ASKED = [Message(role="user", content="Count from one to ten.")]


@pytest.fixture(scope="module")
def settings(tmp_path_factory, quick):
    """Full weights, of a model whose window does not fit in the server's cache."""
    folder, tokenizer = tmp_path_factory.mktemp("model"), real_tokenizer()
    shape = {"hidden_size": 64, "head_dim": 32, "max_position_embeddings": POSITIONS}
    small_network("llama", len(tokenizer), tie_word_embeddings=True, **shape).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
    model = {"name": str(folder), "lora_rank": 0, "top_layers": None, "device": "cpu"}
    return {**quick, "model": model, "model.top_layers": None, "eval.episodes": 2}


@pytest.fixture(scope="module")
def url(settings, tmp_path_factory):
    logs = tmp_path_factory.mktemp("vllm")
    arguments = f"{ARGUMENTS} --worker-extension-cls vllm_cpu_worker.Extension"
    vllm = {"command": COMMAND, "arguments": arguments, "transfer": "nccl"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_NCCL_SO_PATH", build_nccl(logs))
        patch.setenv("PYTHONPATH", str(Path(slow_envs.__file__).parent / "vllm_worker"), os.pathsep)
        with server_urls(load_config("quickstart", {**settings, "vllm": vllm}), logs) as (url,):
            yield url


@contextlib.asynccontextmanager
async def attached(settings, url, folder):
    config = load_config("quickstart", {**settings, "vllm": url})
    worker = TrainWorker(RunState(recipe="", config=config), RunFolder(folder))
    async with contextlib.aclosing(make_backend(worker, folder, [url])) as backend:
        await backend.start()
        sampler = connect(with_urls(config, [url]))
        await sampler.load(backend.loaded)
        yield worker, backend, sampler
        await sampler.close()


def test_it_takes_the_window_that_fits_and_says_so_past_it(settings, url, tmp_path):
    window = forwarded(url, "/v1/models", None)[1]["data"][0]["max_model_len"]
    assert 1000 < window < POSITIONS

    async def scenario():
        async with attached(settings, url, tmp_path) as (_, _, sampler):
            assert await sampler.complete([5] * 100, max_tokens=1, logprobs=0)
            for length in window, POSITIONS - 1:
                with pytest.raises(AgentGymError, match="outgrown the server's window"):
                    await sampler.complete([5] * length, max_tokens=1, logprobs=0)

    asyncio.run(scenario())


@pytest.mark.parametrize("way", ["nccl", "memory", "disk"])
def test_it_follows_the_learner(settings, url, tmp_path, way):
    changes = {"vllm": {"urls": url, "transfer": way, "share": way == "memory"}, "updates": 3}
    agentgym.train("quickstart", {**settings, **changes, "vllm.tolerance": 2e-3}, out=tmp_path)
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 2e-3 for row in metrics(tmp_path))


def test_a_reply_goes_on_under_new_weights_with_no_old_states(settings, url, tmp_path):
    async def scenario():
        async with attached(settings, url, tmp_path) as (worker, backend, sampler):
            old, prompt = worker.model.snapshot(), [5, 6, 7]
            fields = {"max_tokens": 1500, "logprobs": 0, "ignore_eos": True}
            worker.model.assign({name: value * 1.2 for name, value in old.items()})
            worker.model.version += 1
            reply = asyncio.create_task(sampler.complete(prompt, **fields))
            await sampler.complete(prompt, **{**fields, "max_tokens": 5})
            await backend.load_weights()
            tokens, logprobs, _ = zip(*await reply, strict=True)

            def matches():
                own = torch.tensor(worker.score(prompt, list(tokens), sampler.temperature))
                return (own - torch.tensor(logprobs)).abs() < 5e-3

            after = matches()
            worker.model.assign(old)
            worker.model.version += 1
            before = int(matches().cumprod(0).sum())
            assert 0 < before < 1400
            assert after[before:].all()

    asyncio.run(scenario())


@pytest.mark.parametrize("workers", [0, 2])
def test_no_episode_is_lost_in_a_reload_of_20_seconds(settings, url, tmp_path, workers):
    waits = []

    def slowly(route, body):
        began = time.monotonic()
        if route == "/collective_rpc" and body["kwargs"]["weights_path"].endswith("-1"):
            time.sleep(20)
        reply = forwarded(url, route, body)
        waits.extend([time.monotonic() - began] * (route == "/v1/completions"))
        return reply

    env = {"id": f"{slow_envs.__file__}:Slow", "options": {"seconds": 1}}
    changes = {"env": env, "staleness": 2, "updates": 3, "cluster.workers": workers}
    changes |= {"limits.retries": 0, "limits.concurrency": 16, "algorithm.groups": 8}
    with serving(slowly) as proxy:
        agentgym.train("quickstart", {**settings, **changes, "vllm": proxy}, out=tmp_path)
    print(f"{sum(wait > 15 for wait in waits)} requests waited out the reload.")
    assert [(row["episodes"], row["errors"]) for row in metrics(tmp_path)] == [(32, 0)] * 3
    assert max(waits) > 15


def test_thousands_of_allowed_tokens_and_six_stop_strings(settings, url, tmp_path):
    words = [word for word in sorted(real_tokenizer().vocab) if word.isascii() and word.isalpha()]

    async def scenario():
        async with attached(settings, url, tmp_path) as (worker, _, sampler):
            assert (await sampler.act(Request(ASKED, 0, stop=list("abcdef")))).tokens.sampled
            for seed in range(5):
                tokens = (await sampler.act(Request(ASKED, seed, choices=words[:3000]))).tokens
                assert len(tokens.allowed[0]) > 2048
                batch = Batch()
                batch.add_reply(tokens.context, tokens.sampled, tokens.allowed, tokens.temperature)
                own = float(worker.learner.logprobs(batch)[0])
                assert tokens.logprobs[0] == pytest.approx(own, abs=2e-3)

    asyncio.run(scenario())


def test_a_failed_start_shows_its_cause(settings, tmp_path):
    vllm = {"command": COMMAND, "arguments": ARGUMENTS}
    changes = {"vllm": vllm, "sampling.max_context": POSITIONS}
    with pytest.raises(AgentGymError, match=r"says: ValueError: .*KV cache") as raised:
        agentgym.train("quickstart", {**settings, **changes}, out=tmp_path)
    print(raised.value)
