"""Joining a Ray cluster, or starting one that stays on this machine."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from agentgym.errors import AgentGymError, describe
from agentgym_train.config import Config

# Ray reads these when it is imported, and its processes inherit them.
LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback only.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Or any other busy program would starve the workers.
}


@contextlib.contextmanager
def ray_session(config: Config) -> Iterator[None]:
    """A caller who has called `ray.init` already keeps that connection."""
    address = config.cluster.address
    if address == "local":
        for name, value in LOCAL_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
    import ray

    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with without_dashboard():
                ray.init(address, include_dashboard=False, **_local_resources(config), **quiet)
        else:
            _check_reachable(address)
            ray.init(address, **quiet)
    except (OSError, RuntimeError, ValueError) as error:
        raise AgentGymError(f"Could not use Ray at '{address}': {describe(error)}") from error
    try:
        yield
    except AgentGymError as error:
        if "Unknown environment" not in str(error):  # It was known here, before Ray started.
            raise
        raise AgentGymError(
            "Ray's processes do not know an id from agentgym.register. Name the environment as "
            "file.py:Class."
        ) from error
    finally:
        ray.shutdown()


@contextlib.contextmanager
def without_dashboard() -> Iterator[None]:
    """Even when switched off, its process asks cloud metadata addresses and reports to Anyscale."""
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def gpus_for_each(config: Config) -> int:
    """For a process that holds the model."""
    import ray

    return int(config.model.device != "cpu" and "GPU" in ray.cluster_resources())


def enter_folder(folder: str) -> None:
    """Relative paths in an environment's options then mean what they did where the run began."""
    if Path(folder).is_dir():
        os.chdir(folder)


def _local_resources(config: Config) -> dict[str, Any]:
    """To Ray a CPU is only a count, so a laptop can try a layout that is larger than it is."""
    cluster, vllm = config.cluster, config.vllm
    wanted = cluster.cpus * (cluster.ranks + cluster.workers + cluster.pools)
    resources = {"num_cpus": max(os.cpu_count() or 1, wanted)}
    if vllm and not vllm.urls and not vllm.share:
        import torch

        resources["num_gpus"] = max(0, torch.cuda.device_count() - vllm.gpus)
    return resources


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, colon, port = address.rpartition(":")
    if colon:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
