"""The public side of training. The trainer is found by entry point: the core never imports it."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from agentgym.episodes.episode import Episode
from agentgym.episodes.files import EpisodeTable
from agentgym.episodes.metrics import score_row, scores_as_html
from agentgym.errors import AgentGymError
from agentgym.util.files import read_records
from agentgym.util.tabular import Table, Tabular
from agentgym.util.user_code import refuse_while_loading


class Method:
    """Override any of the hooks, and name the class in a recipe as `method: file.py:Class`.

    `method.options` go to the constructor. What is not overridden stays the algorithm's. A hook
    must depend only on its arguments and those options: nothing of a method is checkpointed, and
    each rank has its own instance.
    """

    def env_options(self, update: int) -> Mapping[str, Any]:
        """Changes to the environment's options, for the episodes that this update learns from.

        Updates count from 1. Evaluation and the warm-up never see the changes.
        """
        return {}

    def advantages(
        self, group: Sequence[Episode], returns: Sequence[float], player: int
    ) -> Sequence[float | Sequence[float]]:
        """For each episode of one task: a number, or a list with a number for each of its turns.

        Errors are left out of `group`. `returns` are the player's, after the recipe's shaping.
        """
        raise NotImplementedError

    def token_loss(self, logp: Any, old_logp: Any, advantages: Any) -> Any:
        """In place of the clipped objective. All are torch tensors of the shape [tokens].

        They hold only tokens that the policy chose, and only `logp` has a gradient.
        """
        raise NotImplementedError


class Run(dict[str, Any], Tabular):
    """What `summary.json` holds. It also stands for the run's folder, wherever a path is taken."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def rows(self) -> list[dict[str, Any]]:
        """The scores of each set, at each stage."""
        return [
            {"set": name, "stage": stage, **score_row(result), "scored_on": self["scored_on"][name]}
            for name, stages in self["sets"].items()
            for stage, result in stages.items()
        ]

    def metrics_table(self) -> Tabular:
        """A row for each line of `metrics.jsonl`. Its `kind` is `train` for an update's."""
        rows = (row for _, row in read_records(self.path / "metrics.jsonl", growing=True))
        return Table([{"kind": r["kind"], "update": r.get("update"), **score_row(r)} for r in rows])

    def episode_table(self) -> Tabular:
        """A row for each stored episode, of training and of the evaluations."""
        return EpisodeTable(self.path)

    def _repr_html_(self) -> str:
        return scores_as_html(self.rows(), "set", "stage", "scored_on")


def train(
    recipe: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train from a recipe's name or a YAML file, and return what `summary.json` holds, as a `Run`.

    `overrides` takes dotted keys, as on the command line. Top-level keys can be keywords too:
    `train("quickstart", {"optimizer.lr": 1e-3}, seed=1, out="runs/first")`.

    A `dry_run` loads no weights and writes nothing. It returns the memory `plan` as text, and the
    `devices` with their peaks in bytes. Like the run itself, it raises if that does not fit.
    """
    refuse_while_loading("agentgym.train")
    if not isinstance(overrides, Mapping | None):
        raise AgentGymError('Give the overrides as a dict, such as {"optimizer.lr": 1e-3}.')
    if out is None and recipe is not None and not resume:
        out = _unused_folder(Path(recipe).stem)
    folder = None if out is None else Path(out).expanduser()
    summary: dict[str, Any] = trainer_function("train")(
        None if recipe is None else os.fspath(recipe),
        {**(overrides or {}), **settings},
        folder,
        resume,
        dry_run,
    )
    if dry_run or folder is None:
        return summary
    run = Run(summary)
    run.path = folder
    return run


def _unused_folder(name: str) -> Path:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(path for each in names if not (path := Path("runs", each)).exists())


def sweep(
    recipe: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    over: Mapping[str, Sequence[Any]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | str | Path | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] | str | None = None,
    tune_seeds: Sequence[int] | str | None = None,
    metric: str | None = None,
    x: str | None = None,
    threshold: float | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    jobs: int | None = None,
    ray: str | None = None,
    tune_only: bool = False,
    dry_run: bool = False,
) -> Any:
    """Train variants of a recipe over seeds, as `agentgym sweep` does, and return the table.

    `sweep("quickstart", over={"algorithm": ["grpo", "ppo"]}, seeds=[0, 1, 2], out="runs/first")`

    A run that fails raises nothing. It is marked in the table, and listed in its `failed`.
    """
    refuse_while_loading("agentgym.sweep")
    if not all(isinstance(each, Mapping | None) for each in (overrides, over, tune)):
        raise AgentGymError('Give overrides, over and tune as dicts, such as {"updates": [5, 9]}.')
    if out is None and recipe is not None and not resume:
        out = _unused_folder(f"{Path(recipe).stem}-sweep")
    options = {"seeds": seeds, "tune_seeds": tune_seeds, "metric": metric, "x": x}
    return trainer_function("sweep")(
        None if recipe is None else os.fspath(recipe),
        overrides or {},
        {"over": over, "named": variants, "tune": tune},
        {**options, "threshold": threshold, "jobs": jobs, "ray": ray},
        None if out is None else Path(out).expanduser(),
        dry_run,
        tune_only,
    )


def recipes() -> dict[str, Path]:
    """Each installed recipe's file, by name."""
    files = [
        file
        for package in metadata.entry_points(group="agentgym.recipes")
        for file in Path(str(resources.files(package.value))).iterdir()
        if file.suffix in (".yaml", ".yml")
    ]
    return {file.stem: file for file in sorted(files)}


def trainer_function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = metadata.entry_points(group="agentgym.trainer")[name].load()
    return function
