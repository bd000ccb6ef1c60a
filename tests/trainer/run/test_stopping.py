"""Stopping a run in an evaluation, and what a resumed run says."""

import asyncio
import signal

import pytest

import agentgym
from agentgym.util import progress
from agentgym_train.run.interrupts import stop_requests
from agentgym_train.run.state import read_state
from support import ROOT, Script
from support.runs import assert_same_run, metrics

WARM = {"warmup.source": "expert", "warmup.episodes": 2, "warmup.batch_size": 1}


@pytest.mark.parametrize(
    ("changes", "is_due", "message"),
    [
        ({}, lambda run: (run / "config.yaml").exists(), "Nothing was learned yet"),
        (WARM, lambda run: (run / "reference.safetensors").exists(), "Saved warmup-000002"),
        ({}, lambda run: any(run.glob("episodes/*02-train*")), "Saved update-000002"),
    ],
    ids=["first", "after the warm-up", "last"],
)
def test_an_evaluation_is_dropped_at_once_and_made_up_for(
    quick, tmp_path, changes, is_due, message
):
    run, signals = tmp_path / "stopped", []

    class Hanging(Script):
        async def reset(self, seed, task=None):
            if not signals and is_due(run):
                signals.append(signal.raise_signal(signal.SIGINT))
                await asyncio.Event().wait()
            return await super().reset(seed)

        async def expert(self):
            return "ok"

    agentgym.register("test/hanging-v0", Hanging)
    overrides = {**quick, **changes, "env": "test/hanging-v0", "updates": 2, "eval.episodes": 2}
    with pytest.raises(KeyboardInterrupt, match=f"{message}. Go on with"):
        agentgym.train("grpo", overrides, out=run)
    agentgym.train(out=run, resume=True)
    agentgym.train("grpo", overrides, out=tmp_path / "whole")
    assert_same_run(tmp_path / "whole", run)
    assert metrics(run, "eval") == metrics(tmp_path / "whole", "eval")


def test_only_ctrl_c_gives_up_saving():
    with stop_requests() as stop:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        assert stop.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_batch_that_plays_beside_the_learner_is_dropped_at_once(quick, tmp_path):
    class Hanging(Script):
        async def reset(self, seed, task=None):
            if any(tmp_path.glob("episodes/*01-train*")):
                signal.raise_signal(signal.SIGTERM)
                await asyncio.Event().wait()
            return await super().reset(seed)

    agentgym.register("test/hanging-v0", Hanging)
    changes = {"env": "test/hanging-v0", "staleness": 1, "eval.episodes": 2, "updates": 9}
    with pytest.raises(KeyboardInterrupt, match=r"Saved update-00000[12]"):
        agentgym.train("grpo", {**quick, **changes}, out=tmp_path)
    state = read_state(tmp_path / "model")
    assert state.groups_drawn == state.update * quick["algorithm.groups"]


@pytest.mark.parametrize("staleness", [0, 1])
def test_evaluations_show_their_progress(quick, tmp_path, capsys, monkeypatch, staleness):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    changes = {"updates": 1, "eval.episodes": 2, "log.progress": True, "staleness": staleness}
    agentgym.train("grpo", {**quick, **changes}, out=tmp_path)
    said = capsys.readouterr().err
    assert [said.count(each) for each in ("Evaluating 2/2", "Training 1/1")] == [2, 1]


def test_a_resumed_run_says_where_it_starts_and_what_was_edited(quick, tmp_path, capsys, caplog):
    code, run = tmp_path / "doors.py", tmp_path / "run"
    code.write_text((ROOT / "examples/doors.py").read_text())
    changes = {"env": f"{code}:Doors", "updates": 1, "eval.episodes": 2, "log.progress": True}
    agentgym.train("grpo", {**quick, **changes}, out=run)
    agentgym.train(out=run, resume=True)
    assert ", from update-000001" in capsys.readouterr().err
    assert "has changed" not in caplog.text

    code.write_text(code.read_text().replace("You win.", "You won."))
    agentgym.train(out=run, resume=True)
    agentgym.train(out=run, resume=True)
    assert caplog.text.count("has changed (env), so update 1 is a new baseline") == 1
