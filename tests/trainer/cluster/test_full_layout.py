"""An 8-GPU recipe's whole layout at a small size, through the CLI."""

import signal
import subprocess
import sys
import time

import pytest

from agentgym.util.settings import dump_yaml
from agentgym_train.config.recipe import load_config
from support import vllm_stand_in
from support.runs import metrics

pytestmark = pytest.mark.model

pytest.importorskip("ray")


@pytest.mark.slow
def test_ranks_a_worker_a_pool_and_a_server_train_ahead_and_stop_on_ctrl_c(small_model, tmp_path):
    settings = f"""
        env=games/guess-number-v0 model={small_model} model.flex=false model.device=cpu
        cluster.ranks=2 cluster.workers=1 cluster.pools=1 vllm.gpus=0 vllm.tensor_parallel=1
        vllm.command=[{sys.executable},{vllm_stand_in.__file__}] sampling.max_context=512
        algorithm.groups=4 algorithm.minibatches=2 algorithm.group_size=4 algorithm.initial=2
        algorithm.branch_after=any algorithm.rule=code optimizer.lr=1e-3 log.curve=false
    """
    recipe, run = tmp_path / "small.yaml", tmp_path / "run"
    layout = load_config("arpo-7b", {}).model_dump(mode="json")
    recipe.write_text(dump_yaml({**layout, "eval": {"episodes": 2}}))
    command = [sys.executable, "-m", "agentgym", "train", recipe, *settings.split(), "--out", run]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        while trainer.poll() is None and not any(run.glob("episodes/update-000003-*")):
            time.sleep(0.2)
        trainer.send_signal(signal.SIGINT)
        _, said = trainer.communicate(timeout=120)

    assert "Update 0, eval (" in said
    assert "Traceback" not in said
    rows = metrics(run)
    assert f"Saved update-{len(rows):06d}" in said
    assert all(row["branches"] and not row["errors"] for row in rows)
    assert rows[2]["versions_behind"] > 0
