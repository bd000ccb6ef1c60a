"""Runs that earlier releases stored. The fixtures are never written again."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import agentgym
from agentgym import AgentGymError
from agentgym.registry import env_factory
from agentgym_train.config.settings import ModelSettings
from agentgym_train.model.loading import load_pretrained
from support import FIXTURES, GAME
from support.runs import assert_plays, buffered


@pytest.fixture
def run(tmp_path):
    shutil.copytree(FIXTURES / "run-v1", tmp_path, symlinks=True, dirs_exist_ok=True)
    for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.yaml")]:
        file.write_text(file.read_text().replace("BASE_MODEL", str(tmp_path / "base")))
    return tmp_path / "run"


def test_its_model_plays_as_it_did(run, tmp_path):
    stored = list(agentgym.read_episodes(run / "episodes/update-000002-eval-eval.jsonl.gz"))
    assert_plays(load_pretrained(ModelSettings(name=str(run / "model")))[0], stored)
    assert agentgym.evaluate(GAME, run, episodes=7).episodes == 7


@pytest.mark.integration
@pytest.mark.parametrize("name", ["run", "ppo", "archer", "arpo-replay", "digirl", "spiral"])
def test_it_resumes_with_its_history_whole(run, name):
    run = run.with_name(name)
    stored = json.loads((run / "summary.json").read_text())
    metrics = (run / "metrics.jsonl").read_text()
    episodes = list(agentgym.read_episodes(run))
    summary = agentgym.train(out=run, resume=True, updates=3)
    assert summary["updates"] == 3
    for stage in stored.keys() & {"untrained", "before"}:
        assert summary[stage].items() >= stored[stage].items()
    assert (run / "metrics.jsonl").read_text().startswith(metrics)
    assert list(agentgym.read_episodes(run))[: len(episodes)] == episodes


@pytest.mark.integration
@pytest.mark.parametrize("name", ["ppo", "archer", "arpo-replay", "digirl", "spiral"])
def test_its_critics_and_buffers_open_whole(run, name):
    run = run.with_name(name)
    tensors, episodes = load_file(run / "model/algorithm.safetensors"), buffered(run)
    agentgym.train(out=run, resume=True)  # With nothing left to do, it saves what it has read.
    again = load_file(run / "model/algorithm.safetensors")
    assert tensors
    assert all(tensor.equal(again[key]) for key, tensor in tensors.items())
    assert buffered(run) == episodes
    assert bool(episodes) == (name not in ("ppo", "spiral"))


@pytest.mark.integration
def test_a_new_revision_gives_it_a_new_baseline(run, monkeypatch):
    monkeypatch.setattr(type(env_factory(GAME)()), "revision", 2)
    stored, best = json.loads((run / "summary.json").read_text()), (run / "best").resolve()
    summary = agentgym.train(out=run, resume=True, updates=3)
    assert summary["baseline_update"] == 2
    assert summary["earlier"][0]["best"].items() >= stored["best"].items()
    assert (run / "best-1").resolve(strict=True) == best


@pytest.mark.integration
def test_one_that_stood_on_another_stands_alone_once_resumed(run, tmp_path):
    first, ids = run.with_name("ppo"), torch.tensor([[3, 4, 5]])
    for file in [*run.rglob("*.json"), run / "config.yaml"]:
        under = str((first / "model").resolve())
        file.write_text(file.read_text().replace(str(tmp_path / "base"), under))
    logits = load_pretrained(ModelSettings(name=str(run / "model")))[0](ids).logits
    agentgym.train(out=first, resume=True, updates=3)
    agentgym.train(out=run, resume=True)
    shutil.rmtree(first)
    for loader in (peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM):
        assert torch.allclose(loader.from_pretrained(run / "model")(ids).logits, logits, atol=1e-5)
    assert agentgym.train(out=run, resume=True, updates=3)["updates"] == 3


def test_a_run_from_a_later_release_is_refused(run):
    state = run / "model/state.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "version": 99}))
    with pytest.raises(AgentGymError, match="newer AgentGym"):
        agentgym.train(out=run, resume=True)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["run", "second"])
def test_a_run_of_format_2_resumes_with_its_baselines(name, tmp_path):
    shutil.copytree(FIXTURES / "run-v2", tmp_path, symlinks=True, dirs_exist_ok=True)
    for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.yaml")]:
        file.write_text(file.read_text().replace("FIXTURE", str(tmp_path)))
    stored = json.loads((tmp_path / name / "summary.json").read_text())
    summary = agentgym.train(out=tmp_path / name, resume=True, updates=3)
    # A field that came later has its default.
    later = '"by_task_type": {}, ', ', "compression": null, "recalls": 0, "recalls_used": null'
    summary = json.loads(json.dumps(summary).replace(later[0], "").replace(later[1], ""))
    assert (summary["before"], summary["earlier"]) == (stored["before"], stored["earlier"])
