"""The learner's ranks under Ray Train. Rank zero runs the trainer, and reports to the caller.

If one fails, all start again from the last checkpoint. Ray Train's own retries are not used for
that, as they would also repeat a refusal, and go on after a request to stop.
"""

import contextlib
import logging
import math
import sys
import tempfile
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2.api.config import FailureConfig

from agentgym.errors import AgentGymError
from agentgym.util.redaction import redact_error, remember
from agentgym.util.threads import run_sync
from agentgym_train.cluster.mailbox import POLL_SECONDS, Output, start_mailbox, stop_event
from agentgym_train.cluster.session import enter_folder, gpus_for_each
from agentgym_train.cluster.workers import has_side_effects
from agentgym_train.config.settings import Config
from agentgym_train.data import demonstrations
from agentgym_train.model.ranks import LostRankError, Ranks
from agentgym_train.rollouts.tasks import TaskStream
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.holdout import Holdout
from agentgym_train.run.preflight.checks import check_requirements
from agentgym_train.run.state import RunState, read_state
from agentgym_train.run.worker import TrainWorker
from agentgym_train.sampling.vllm.sync import sleep_if_shared

PLACEMENT_SECONDS = 60
"""How long each of Ray Train's tries to find room lasts."""
_ADVICE = "Go on from the last checkpoint with --resume."
logger = logging.getLogger("agentgym")


def train_on_ranks(
    rank_zero: Callable[..., Coroutine[Any, Any, bool]],
    state: RunState,
    urls: list[str],
    folder: RunFolder,
    stop: threading.Event,
) -> bool:
    """Returns whether the run came to its end."""
    config, cluster = state.config, state.config.cluster
    gpus = gpus_for_each(config)
    _check_room(cluster.ranks, {"CPU": cluster.cpus, "GPU": gpus})
    if config.log.progress:
        print(f"Starting {cluster.ranks} ranks, which can take a few minutes.", file=sys.stderr)
    saved, restarts = _saved_state(folder), 0
    while True:
        job = {
            "state": state.model_dump_json(),
            "rank_zero": rank_zero,
            "urls": urls,
            "folder": str(folder.path.resolve()),
            "checkpoint": _checkpoint_name(folder),
            "cwd": str(Path.cwd()),
            "is_restart": restarts > 0,
        }
        notes = _run_ranks(job, config, gpus, stop)
        if "refusal" in notes:
            raise AgentGymError(notes["refusal"])
        if "finished" in notes:
            return notes["finished"] == "True"
        cause = notes.get("crash", "no cause given")
        if stop.is_set():
            logger.warning("A rank of the learner failed before it had saved: %s", cause)
            return False
        if (latest := _saved_state(folder)) and latest != saved:
            # The stored settings lack their secrets.
            saved, state, restarts = latest, latest.model_copy(update={"config": config}), 0
        if (restarts := restarts + 1) > cluster.restarts:
            raise AgentGymError(
                f"A rank of the learner failed, and cluster.restarts={cluster.restarts} allows no "
                f"more restarts: {cause} {_ADVICE}"
            )
        start = _checkpoint_name(folder) or "the beginning"
        logger.warning("A rank of the learner failed: %s All restart from %s.", cause, start)
        run_sync(sleep_if_shared(config, urls))


def _run_ranks(
    job: dict[str, Any], config: Config, gpus: int, stop: threading.Event
) -> dict[str, str]:
    """The first note of each kind: `finished`, `refusal` or `crash`."""
    cluster = config.cluster
    mailbox, notes = start_mailbox(), dict[str, str]()
    # A first start queues for as long as the cluster is busy. A lost node may never come back.
    retries = math.ceil(cluster.wait_seconds / PLACEMENT_SECONDS) - 1 if job["is_restart"] else -1
    patience = FailureConfig(controller_failure_limit=retries, max_preemption_failures=0)
    with tempfile.TemporaryDirectory(prefix=".ray-", dir=job["folder"]) as scratch:
        trainer = TorchTrainer(
            # Ray's controller would unpack a config, and so import all that the trainer does.
            lambda: _rank(job, mailbox),
            torch_config=TorchConfig(backend="cpu:gloo,cuda:nccl" if gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=cluster.ranks,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": cluster.cpus} | ({"GPU": 1} if gpus else {}),
            ),
            run_config=ray.train.RunConfig("ranks", scratch, failure_config=patience),
        )

        def fit() -> None:
            try:
                trainer.fit()
            except ray.train.ControllerError as error:
                cause = _last_line(error.controller_failure)
                notes["refusal"] = f"The ranks could not be started: {cause} {_ADVICE}"
            except Exception as error:
                notes["crash"] = _last_line(error)

        # In a thread, or Ray Train would take Ctrl-C for itself and stop without saving.
        thread = threading.Thread(target=fit, daemon=True)
        thread.start()
        running = True
        while running:
            thread.join(POLL_SECONDS)
            running = thread.is_alive()
            for name, text in ray.get(mailbox.exchange.remote(stop.is_set())):
                if name == "output":
                    sys.stderr.write(text)
                else:
                    notes.setdefault(name, text)
    return notes


def _last_line(error: Exception) -> str:
    return redact_error(str(error)).strip().rpartition("\n")[2][:400]


def _saved_state(folder: RunFolder) -> RunState | None:
    checkpoint = folder.last_checkpoint()
    return read_state(checkpoint) if checkpoint else None


def _checkpoint_name(folder: RunFolder) -> str | None:
    checkpoint = folder.last_checkpoint()
    return checkpoint.name if checkpoint else None


def _check_room(ranks: int, each: dict[str, int]) -> None:
    for name, count in each.items():
        if (present := ray.cluster_resources().get(name, 0)) < ranks * count:
            raise AgentGymError(
                f"cluster.ranks={ranks} needs {ranks * count} {name}s, and Ray has {present:g}."
            )


def _rank(job: dict[str, Any], mailbox: Any) -> None:
    enter_folder(job["cwd"])
    folder = RunFolder(Path(job["folder"]))
    state, ranks = RunState.model_validate_json(job["state"]), Ranks(joined=True)
    remember(state.config.model_dump(mode="json"))
    if not torch.cuda.is_available() or state.config.model.device == "cpu":
        torch.set_num_threads(state.config.cluster.cpus)
    try:
        if not folder.path.is_dir() or job["checkpoint"] != _checkpoint_name(folder):
            raise AgentGymError(f"Every rank must see {folder.path}. Put it on a shared disk.")
        worker = TrainWorker(state, folder, ranks)
        if ranks.rank:
            return worker.run_other_rank()
        output = Output(mailbox)
        logger.addHandler(logging.StreamHandler(output))
        with contextlib.redirect_stderr(output):
            holdout = run_sync(check_requirements(state))
            if job["is_restart"]:
                run_sync(_refuse_side_effects(holdout))
            examples = [] if state.before else demonstrations.read(state.config.warmup)
            stop = stop_event(mailbox)
            finished = run_sync(
                job["rank_zero"](state, worker, folder, holdout, examples, job["urls"], stop)
            )
        ray.get(mailbox.post.remote("finished", str(finished)))
        worker.stop_other_ranks()
    except LostRankError:
        raise
    except AgentGymError as error:
        ray.get(mailbox.post.remote("refusal", str(error)))
        raise


async def _refuse_side_effects(holdout: Holdout) -> None:
    """A restart plays again all that was played since the checkpoint."""
    drawn = [TaskStream({name: each}, 0).draw(1)[1] for name, each in holdout.sources.items()]
    for first, *_ in (*drawn, *(each.rollouts for each in holdout.eval_sets.values())):
        if await has_side_effects(first):
            raise AgentGymError(
                f"The run stops, as a restart would repeat the side effects of {first.env}. If "
                "that does no harm, go on with --resume."
            )
