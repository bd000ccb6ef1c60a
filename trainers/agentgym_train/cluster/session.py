"""Joining a Ray cluster, or starting one that stays on this machine."""

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentgym.errors import AgentGymError
from agentgym.util.cleanup import cleanup_group, scratch_folder
from agentgym.util.redaction import describe
from agentgym_train.config.cluster import ClusterSettings
from agentgym_train.config.settings import Config

# Ray reads these when it is imported, and its processes inherit them.
LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback only.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Or any other busy program would starve the workers.
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextlib.contextmanager
def ray_session(config: Config) -> Iterator[None]:
    """A caller who has called `ray.init` already keeps that connection."""
    address = config.cluster.address
    if address == "local":
        for name, value in LOCAL_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
    import ray

    if ray.is_initialized():
        _wait_for_nodes(config.cluster)
        yield
        return
    with contextlib.ExitStack() as cleanup:
        try:
            _join(cleanup.enter_context(_local_cluster(config)) if address == "local" else address)
        except Exception as error:  # Ray raises a bare one when it is slow to start.
            raise AgentGymError(f"Could not use Ray at '{address}': {describe(error)}") from error
        cleanup.callback(ray.shutdown)
        _wait_for_nodes(config.cluster)
        yield


def gpus_for_each(config: Config) -> int:
    """For a process that holds the model."""
    import ray

    return int(config.model.device != "cpu" and "GPU" in ray.cluster_resources())


def gpu_options(count: int) -> dict[str, Any]:
    """Ray shows every card to an actor that asks for none, and its models would take the first."""
    hidden = {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}}
    return {"num_gpus": count} if count else hidden


def enter_folder(folder: str) -> None:
    """Relative paths in an environment's options then mean what they did where the run began."""
    if Path(folder).is_dir():
        os.chdir(folder)


@contextlib.contextmanager
def _local_cluster(config: Config) -> Iterator[str]:
    """Its address. It ends when its input does, and so with this process at the latest."""
    settings = {**_local_resources(config), **_QUIET}
    if "RAY_TMPDIR" not in os.environ:  # Where it is set, the user wants to keep Ray's logs.
        settings["_temp_dir"] = scratch_folder()
    # In our own group, a SIGTERM would end Ray before the trainer has saved. And Ray's agents
    # outlive a killed trainer unless their group is killed.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "agentgym_train.cluster.head", json.dumps(settings)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        process_group=cleanup_group(),
    ) as head:
        assert head.stdout
        if not (address := head.stdout.readline().strip()):
            raise RuntimeError("it stopped while starting")
        yield address


def _join(address: str) -> None:
    import ray

    host, colon, port = address.rpartition(":")
    if colon:  # Ray itself would keep trying for minutes.
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    ray.init(address, **_QUIET)


def _wait_for_nodes(cluster: ClusterSettings) -> None:
    """Until they have joined, a cluster of GPUs would look like a small one without any."""
    import ray

    wanted = 1 if cluster.address == "local" else cluster.nodes
    deadline = time.monotonic() + cluster.wait_seconds
    while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
        if time.monotonic() > deadline:
            raise AgentGymError(
                f"Only {joined} of cluster.nodes={wanted} joined Ray within cluster.wait_seconds."
            )
        time.sleep(0.5)


def _local_resources(config: Config) -> dict[str, Any]:
    """To Ray a CPU is only a count, so a laptop can try a layout that is larger than it is."""
    cluster, vllm = config.cluster, config.vllm
    wanted = cluster.cpus * (cluster.ranks + cluster.workers + cluster.pools)
    resources = {"num_cpus": max(os.cpu_count() or 1, wanted)}
    if vllm and not vllm.urls and not vllm.share:
        import torch

        resources["num_gpus"] = max(0, torch.cuda.device_count() - vllm.gpus)
    return resources
