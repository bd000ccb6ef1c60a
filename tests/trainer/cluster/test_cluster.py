"""A real Ray cluster of two nodes, which are processes on this machine."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from safetensors.torch import load_file

import agentgym
from agentgym import AgentGymError, registry
from agentgym_train.cluster.session import LOCAL_ENVIRONMENT
from agentgym_train.config.recipe import load_config
from support import ROOT, partly_slow
from support.runs import metrics
from support.servers import eventually, has_ended

pytestmark = pytest.mark.integration

os.environ.update(LOCAL_ENVIRONMENT)
ray = pytest.importorskip("ray")
ENVS = Path(__file__).parents[2] / "support" / "slow_envs.py"
MEMORY = 100 * 2**20


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    # As in cluster/head.py: the dashboard's process would call out.
    with mock.patch("ray._private.node.Node.start_api_server"):
        head = {"num_cpus": 4, "object_store_memory": MEMORY, "include_dashboard": False}
        made = Cluster(initialize_head=True, head_node_args=head)
    yield made
    made.shutdown()


def on(cluster, **settings):
    return {"cluster": {"address": cluster.address, **settings}}


def played(run):
    files = sorted(run.glob("episodes/*-train.jsonl.gz"))
    return [episode for file in files for episode in agentgym.read_episodes(file)]


@pytest.mark.slow
def test_training_goes_on_while_a_node_is_killed(cluster, quick, tmp_path):
    node, log = cluster.add_node(num_cpus=4, object_store_memory=MEMORY), tmp_path / "steps"
    run = tmp_path / "run"

    def steps():
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def kill_in_mid_episode():
        while not (run / "episodes/update-000002-train.jsonl.gz").exists():
            time.sleep(0.05)
        seen = len(steps())
        while len({pid for sign, pid in steps()[seen:] if sign == "+"}) < 2:
            time.sleep(0.01)
        cluster.remove_node(node, allow_graceful=False)

    threading.Thread(target=kill_in_mid_episode, daemon=True).start()
    env = {"id": f"{ENVS}:Slow", "options": {"seconds": 0.4, "log": str(log)}}
    changes = {**quick, **on(cluster, workers=2), "env": env, "updates": 12, "eval.episodes": 2}
    agentgym.train("quickstart", changes, out=run)

    rows, episodes = metrics(run), played(run)
    assert [(row["episodes"], row["errors"]) for row in rows] == [(12, 0)] * 12
    assert 0 < sum(episode.attempts > 1 for episode in episodes) <= 12
    assert all(row["logprob_gap"] < 1e-4 for row in rows)  # The workers had each update's weights.


@pytest.mark.parametrize(("workers", "pools"), partly_slow([(1, 0), (0, 1)], lambda c: c[0]))
def test_what_was_lost_is_not_played_again_if_it_has_side_effects(
    cluster, quick, tmp_path, workers, pools
):
    env = {"id": f"{ENVS}:Fatal", "options": {"log": str(tmp_path / "log"), "side_effects": True}}
    changes = {**quick, **on(cluster, workers=workers, pools=pools), "env": env, "eval.episodes": 1}
    with pytest.raises(AgentGymError, match="side effects"):
        agentgym.train("quickstart", changes, out=tmp_path / "run")
    assert len((tmp_path / "log").read_text().split()) == 1
    assert (tmp_path / "log.gpus").read_text() == ""  # It asked for none, so it sees none.


def test_groups_branch_on_a_worker_and_outlive_their_pool(cluster, quick, tmp_path):
    env = {"id": f"{ENVS}:Fatal", "options": {"log": str(tmp_path / "log"), "side_effects": False}}
    arpo = {"algorithm": "arpo", "algorithm.branch_after": "any", "algorithm.rule": "code"}
    changes = {**quick, **arpo, "env": env, "updates": 2, "staleness": 1}
    summary = agentgym.train(
        "quickstart", {**changes, **on(cluster, workers=1, pools=2)}, out=tmp_path / "run"
    )
    assert summary["before"]["errors"] == 0
    assert all(row["branches"] and not row["errors"] for row in metrics(tmp_path / "run"))


def test_a_worker_plays_an_outside_context(cluster, quick, tmp_path):
    context = {"name": f"{ROOT}/examples/methods/keep_ends.py:KeepEnds", "first": 0, "last": 1}
    env = {"id": "games/recall-v0", "options": {"length": 4}}
    changes = {**quick, "env": env, "context": context, "updates": 1, "eval.episodes": 2}
    summary = agentgym.train("grpo", {**changes, **on(cluster, workers=1)}, out=tmp_path)
    assert summary["after"]["context"].keys() == {"name", "first", "last", "sha256"}
    assert [(row["mean_segments"] > 1, row["errors"]) for row in metrics(tmp_path)] == [(True, 0)]


@pytest.mark.slow
def test_a_run_moves_between_one_rank_and_two(cluster, quick, tmp_path):
    moved, plain = tmp_path / "moved", tmp_path / "plain"
    changes = {**quick, "algorithm": "ppo", "algorithm.kl": 0.1, "optimizer.lr": 1e-3}
    agentgym.train("quickstart", changes, out=plain)
    agentgym.train("quickstart", {**changes, "updates": 1}, out=moved)
    summary = agentgym.train(None, {**on(cluster, ranks=2), "updates": 3}, out=moved, resume=True)
    assert summary["updates"] == 3
    alone = {"cluster": {"address": "local", "ranks": 1}, "updates": 4}
    agentgym.train(None, alone, out=moved, resume=True)

    for ours, theirs in zip(metrics(moved), metrics(plain), strict=True):
        for key in ("success_rate", "grad_norm", "kl", "critic_loss"):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-2, abs=1e-6)
    for name in ("adapter_model", "algorithm"):
        ours, theirs = (load_file(run / f"model/{name}.safetensors") for run in (moved, plain))
        assert all((ours[key] - theirs[key]).abs().mean() < 1e-5 for key in theirs)


def test_an_id_that_only_this_process_knows(cluster, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registry", {each.id: each for each in registry.registrations()})
    agentgym.register("mine/slow-v0", f"{ENVS}:Slow")
    with pytest.raises(AgentGymError, match=r"as file\.py:Class"):
        changes = {**quick, **on(cluster, pools=1), "env": "mine/slow-v0"}
        agentgym.train("quickstart", changes, out=tmp_path)


@pytest.mark.slow
def test_the_lost_episodes_of_a_task_ask_once_about_side_effects(cluster, quick, tmp_path):
    log = tmp_path / "log"
    env = {"id": f"{ENVS}:FatalOnce", "options": {"log": str(log)}}
    changes = {**quick, **on(cluster, workers=1), "env": env, "updates": 1, "eval.episodes": 1}
    agentgym.train("quickstart", {**changes, "algorithm.groups": 1}, out=tmp_path / "run")
    assert [episode.attempts for episode in played(tmp_path / "run")] == [2] * 4
    assert len(log.read_text().partition("died")[2].split()) == 1 + 4 + 1  # With the evaluation.


@pytest.mark.slow
def test_a_local_ray_outlives_sigterm_to_the_group_but_not_its_owner():
    script = """if True:
        from agentgym_train.cluster.session import ray_session
        from agentgym_train.config.recipe import load_config
        from agentgym_train.run.interrupts import stop_requests
        import os, signal
        with ray_session(load_config("grpo", {"cluster.workers": 1})), stop_requests() as stop:
            import ray
            os.killpg(0, signal.SIGTERM)
            stop.wait()
            print(ray.get(ray.remote(lambda: "alive").remote(), timeout=120), flush=True)
            input()
    """
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with tempfile.TemporaryDirectory() as folder:  # The path of `tmp_path` is too long for Ray.
        variables = {**os.environ, "TMPDIR": folder}
        with subprocess.Popen([sys.executable, "-c", script], env=variables, **options) as owner:
            assert owner.stdout.readline() == b"alive\n"
            started = psutil.Process(owner.pid).children(recursive=True)
            owner.kill()
        eventually(lambda: all(map(has_ended, started)), seconds=40)
        assert not any(Path(folder).iterdir())


def test_more_ranks_than_the_cluster_has_room_for(cluster, quick, tmp_path):
    with pytest.raises(AgentGymError, match="needs 99 CPUs"):
        agentgym.train("quickstart", {**quick, **on(cluster, ranks=99)}, out=tmp_path)


def test_nodes_that_never_join(cluster, quick, tmp_path):
    changes = {**quick, **on(cluster, ranks=2, nodes=9, wait_seconds=0.1)}
    with pytest.raises(AgentGymError, match=r"Only 1 of cluster\.nodes=9"):
        agentgym.train("quickstart", changes, out=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cluster": 2}, "local, auto or HOST:PORT"),
        ({"vllm": "localhost:8000"}, "http://HOST:PORT"),
        ({"cluster": "auto"}, "Nothing would run"),
        ({"cluster.ranks": 2, "model.device": "cuda:1"}, "Ray gives each"),
        ({"vllm.share": True, "staleness": 1}, "sleep during an update"),
        ({"vllm": True, "cluster": "auto", "cluster.workers": 2}, "only on this machine"),
        ({"vllm.gpus": 3, "vllm.tensor_parallel": 2}, "a multiple of"),
    ],
)
def test_a_layout_that_cannot_work_is_refused(changes, message):
    with pytest.raises(AgentGymError, match=message):
        load_config("grpo", changes)
