"""Ranks that are killed, and runs that are told to stop. The slow tests use a real, local Ray."""

import gzip
import json
import subprocess
import sys
import threading

import pytest

from agentgym import AgentGymError
from agentgym_train.config.recipe import load_config
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import RunState
from support import ROOT
from support.runs import assert_same_run

pytestmark = pytest.mark.integration

pytest.importorskip("ray")
MORTAL = ROOT / "tests/support/mortal_ranks.py"
SECRET = "k7Qp2vXw9Lm4Zr8Tb1Nc"


@pytest.fixture
def start(quick, tmp_path):
    settings = {
        **quick,
        "env": f"{MORTAL}:Keyed",
        "env.options.api_key": SECRET,
        "algorithm": f"{MORTAL}:Mortal",
        "algorithm.minibatches": 2,
        "algorithm.kl": 0.1,
        "optimizer.lr": 1e-3,
        "updates": 9,
        "eval.episodes": 2,
        "log.checkpoint_every": 2,
        "cluster.ranks": 2,
        "cluster.restarts": 1,
    }

    def start(out, *more):
        given = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
        command = [sys.executable, "-m", "agentgym", "train", "grpo", *given, *more, "--out", out]
        options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
        return subprocess.Popen(command, **options)

    return start


def finish(trainer, code):
    with trainer:
        try:
            said = trainer.communicate(timeout=1800)[1]
        finally:
            trainer.kill()
    print(said)
    assert trainer.returncode == code
    assert "Traceback" not in said
    return said


@pytest.mark.slow
def test_after_lost_ranks_and_sigterm_a_run_equals_an_unbroken_one(start, tmp_path):
    finish(start("whole"), 0)
    for name in ("rank-1-save-4", "rank-0-update-5"):
        (tmp_path / name).touch()
    trainer = start("broken", "log.checkpoint_every=1")
    (tmp_path / "stop-6").write_text(str(trainer.pid))
    said = finish(trainer, 130)
    assert "All restart from update-000003" in said
    assert "All restart from update-000004" in said
    assert "Saved update-" in said
    assert not (tmp_path / "broken/summary.json").exists()
    for file in (tmp_path / "broken").rglob("*.json*"):
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert SECRET.encode() not in data, file

    finish(start("broken", "--resume"), 0)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
def test_a_restart_repeats_no_side_effects(start, tmp_path):
    (tmp_path / "rank-1-update-1").touch()
    said = finish(start("run", "env.options.side_effects=true"), 1)
    assert "would repeat the side effects" in said
    assert not any(tmp_path.glob("run/episodes/*train*"))


@pytest.mark.parametrize(
    ("attempts", "outcome"),
    [
        ("crash crash finished", True),
        ("crash crash crash", "restarts=2 allows no more"),
        ("crash crash save+crash crash finished", True),
        ("save+crash crash crash", "restarts=2 allows no more"),
        ("refusal+crash", "refusal"),
        ("crash stop+crash", False),
    ],
)
def test_which_failures_lead_to_a_restart(attempts, outcome, tmp_path, monkeypatch):
    from agentgym_train.cluster import launch

    config = load_config("grpo", {"cluster": {"ranks": 2, "restarts": 2}})
    folder, remaining, saves = RunFolder(tmp_path), attempts.split(), []

    def run_ranks(job, config, gpus, stop):
        state, events = RunState.model_validate_json(job["state"]), remaining.pop(0).split("+")
        assert state.warmup_steps == len(saves)
        if "save" in events:
            state.warmup_steps += 1
            saves.append(folder.save_checkpoint(state, lambda _: None))
        if "stop" in events:
            stop.set()
        return {event: "True" if event == "finished" else event for event in events}

    monkeypatch.setattr(launch, "_run_ranks", run_ranks)
    monkeypatch.setattr(launch.ray, "cluster_resources", lambda: {"CPU": 2})
    arguments = None, RunState(recipe="", config=config), [], folder, threading.Event()
    if isinstance(outcome, str):
        with pytest.raises(AgentGymError, match=outcome):
            launch.train_on_ranks(*arguments)
    else:
        assert launch.train_on_ranks(*arguments) == outcome
    assert not remaining
