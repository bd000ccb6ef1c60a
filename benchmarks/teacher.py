"""A teacher's scores of one update's episodes: on the token tree, and row by row.

The episodes are the search workload's, and the teacher is SmolLM2-360M. The rows go through plain
`transformers`, one for each episode, with logits only where there is loss. It tries several sizes
of batch, and is judged by its fastest.
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import agentgym
import command_line
from agentgym_train.algorithms.distill import Distill
from agentgym_train.algorithms.teachers.local import LocalTeacher
from agentgym_train.config.settings import ModelSettings
from agentgym_train.data.batch import Batch
from agentgym_train.model.loading import load_pretrained
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import read_state
from agentgym_train.run.worker import TrainWorker
from iterations.ours import starting_settings
from iterations.workloads import WORKLOADS

TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROWS_AT_ONCE = (1, 8)
TOP_K = Distill.Settings.model_fields["top_k"].default  # Only our side lists those too.


@torch.no_grad()
def row_by_row(network: Any, batch: Batch, size: int) -> Tensor:
    rows = []
    for _, own in itertools.groupby(batch.targets, key=lambda target: target.row):
        targets = list(own)  # Each turn continues the one before, so the last holds them all.
        rows.append((batch.sequences[targets[-1].sequence], targets))
    scores = []
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids, _ in part], True)
        hidden = network.base_model(ids, use_cache=False).last_hidden_state
        for states, (_, targets) in zip(hidden, part, strict=True):
            logp = network.lm_head(states[[each.position for each in targets]]).log_softmax(1)
            scores.append(logp[range(len(targets)), [each.token for each in targets]])
    return torch.cat(scores)


def timed(score: Callable[[Batch], Tensor], batches: list[Batch]) -> tuple[float, Tensor]:
    """The first batch warms up."""
    seconds, scores = [], []
    for batch in batches:
        started = time.perf_counter()
        scores.append(score(batch))
        seconds.append(time.perf_counter() - started)
    return statistics.fmean(seconds[1:]), torch.cat(scores)


def main() -> None:
    arguments, workload = command_line.parser(__doc__).parse_args(), WORKLOADS["search"]
    with tempfile.TemporaryDirectory() as scratch:
        run, settings = RunFolder(Path(scratch) / "run"), starting_settings(workload, Path(scratch))
        agentgym.train(workload.recipe, settings, out=run.path)
        batches = [Batch() for _ in range(workload.iterations)]
        for update, batch in enumerate(batches, 1):
            for episode in agentgym.read_episodes(run.episodes_file(update, "train")):
                batch.add_episode(episode)
        student = TrainWorker(read_state(run.path / "model"), run)
    teacher = LocalTeacher(TEACHER, student.learner, student.renderer)
    ours, scores = timed(lambda batch: teacher.top_logprobs(batch, TOP_K).logp, batches)
    network = load_pretrained(ModelSettings(name=TEACHER, device="cpu"))[0]
    tries = (timed(partial(row_by_row, network, size=size), batches) for size in ROWS_AT_ONCE)
    theirs, expected = min(tries, key=lambda each: each[0])
    if (gap := (scores - expected).abs().max().item()) > 1e-3:
        sys.exit(f"The two sides' log-probs differ by {gap}.")
    figures = {"ratio": theirs / ours, "tree_seconds": ours, "row_seconds": theirs, "gap": gap}
    command_line.report(arguments, figures)


if __name__ == "__main__":
    main()
