"""Ray across three containers, on a network that leads nowhere else.

The image is an empty root. It borrows this machine's programs, Python and source, read-only.
"""

import contextlib
import io
import json
import secrets
import sys
import tarfile
import time
from pathlib import Path

import pytest

import agentgym
from support import ROOT
from support.runs import metrics

pytestmark = [pytest.mark.slow, pytest.mark.docker]

pytest.importorskip("ray")
UPDATES = 12
RANK, WORKER = "ray::RayTrainWorker", "ray::RolloutActor"


class Nodes:
    def __init__(self, cleanup, shared, *readable):
        import docker

        self.client, self.cleanup = docker.from_env(), cleanup
        name = f"agentgym-test-{secrets.token_hex(4)}"
        self.client.api.import_image_from_data(empty_root(), repository=name)
        cleanup.callback(self.client.images.remove, name)
        cleanup.callback(self.client.networks.create(name, internal=True).remove)
        borrowed = {"/usr", sys.prefix, sys.base_prefix, ROOT, *readable}
        source = [ROOT / part for part in ("", "environments", "tools", "trainers")]
        self.options = {
            "image": name,
            "network": name,
            "volumes": [*(f"{path}:{path}:ro" for path in borrowed), f"{shared}:{shared}"],
            "working_dir": str(shared),
            "environment": {
                "PATH": f"{Path(sys.executable).parent}:/usr/bin:/usr/sbin",
                "PYTHONPATH": ":".join(map(str, source)),
                "HF_HUB_OFFLINE": "1",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(16),
            },
            "tmpfs": {"/tmp": "exec"},
            "shm_size": "512m",
            "cpu_shares": 2,
        }

    def run(self, script, **options):
        command = ["chrt", "--idle", "0", "bash", "-ec", script]
        container = self.client.containers.create(command=command, **self.options | options)
        self.cleanup.callback(container.remove, force=True)
        container.start()
        return container


def empty_root():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name in ("bin", "sbin", "lib", "lib64"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            archive.addfile(link)
        users, entry = b"root:x:0:0::/tmp:/bin/sh\n", tarfile.TarInfo("etc/passwd")
        entry.size = len(users)
        archive.addfile(entry, io.BytesIO(users))
    return data.getvalue()


def processes(container, title):
    lines = container.exec_run(["ps", "-eo", "pid,args"]).output.decode().splitlines()
    return [line.split()[0] for line in lines if line.split()[1].startswith(title)]


def test_training_ends_well_after_a_worker_and_a_rank_are_killed(docker, quick, tmp_path):
    run = tmp_path / "run"
    settings = {
        **quick,
        "env": f"{ROOT}/tests/support/slow_envs.py:Slow",
        "env.options.seconds": 0.5,
        "updates": UPDATES,
        "eval.episodes": 2,
        "log.checkpoint_every": 1,
        "cluster.nodes": 3,
        "cluster.ranks": 2,
        "cluster.workers": 1,
        "cluster.wait_seconds": 1200,
    }
    given = " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())
    # With one CPU on each node, each rank and the worker get a container to themselves.
    start = "python -m agentgym_train.cluster.start --num-cpus=1 --object-store-memory=200000000"
    start += " --node-ip-address=$(hostname -i)"
    train = f"python -m agentgym train quickstart {given} cluster.address=$(hostname -i):6379"

    with contextlib.ExitStack() as cleanup:
        nodes = Nodes(cleanup, tmp_path, quick["model"])
        head = nodes.run(f"{start} --head; exec {train} --out {run}")
        cleanup.callback(lambda: print(head.logs().decode()))
        head.reload()
        (network,) = head.attrs["NetworkSettings"]["Networks"].values()
        join = f"until {start} --address={network['IPAddress']}:6379 --block; do sleep 1; done"
        others = [nodes.run(join) for _ in range(2)]

        def wait_until(is_done):
            deadline = time.monotonic() + 1800
            while not is_done():
                assert is_running() and time.monotonic() < deadline
                time.sleep(0.2)

        def is_running():
            head.reload()
            return head.status == "running"

        wait_until((run / "checkpoints/update-000002").exists)
        assert sorted(len(processes(each, RANK)) for each in (head, *others)) == [0, 1, 1]
        ((host, worker),) = [(c, pid) for c in (head, *others) for pid in processes(c, WORKER)]
        host.exec_run(["bash", "-c", f"kill -KILL {worker}"])

        wait_until((run / "episodes/update-000007-train.jsonl.gz").exists)
        next(each for each in others if processes(each, RANK)).kill()  # With its whole node.
        nodes.run(join)  # As Kubernetes would replace the pod.
        assert head.wait(timeout=1800)["StatusCode"] == 0
        said = head.logs().decode()

    assert "A rollout worker was lost" in said
    assert said.count("All restart from update-0000") == 1
    rows = metrics(run)
    assert [row["update"] for row in rows] == list(range(1, UPDATES + 1))
    assert all((row["episodes"], row["errors"]) == (12, 0) for row in rows)
    assert all(row["logprob_gap"] < 1e-4 for row in rows)  # The worker had each update's weights.
    files = run.glob("episodes/*-train.jsonl.gz")
    assert any(episode.attempts > 1 for file in files for episode in agentgym.read_episodes(file))
    assert json.loads((run / "summary.json").read_text())["updates"] == UPDATES
