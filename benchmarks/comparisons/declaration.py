"""What a comparison consists of. Settings are the trainer's, by dotted key."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from agentgym.policies.base import Policy

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Start:
    """The weights that every arm starts from: a tiny Llama, trained on a scripted player."""

    env: str
    options: Settings
    player: Policy
    pieces: Callable[[Sequence[str]], Sequence[str]]
    """The vocabulary, given the transcripts. Other text is spelt out by the character."""
    episodes: int
    steps: int
    replies_only: bool
    """Otherwise the environment's text carries loss too."""
    layers: int = 3
    width: int = 64
    batch_size: int = 32
    lr: float = 3e-3
    seed: int = 0


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Settings
    grid: Sequence[Settings]
    chosen: Settings | None = None
    """The point of the grid that `--tune` picked."""
    budget: int | None = None
    """In place of the comparison's, for an arm that computes far more for what it spends."""


@dataclass(frozen=True)
class Comparison:
    title: str
    start: Start
    method: Arm
    baseline: Arm
    settings: Settings
    """Shared by all arms."""
    score: Literal["success_rate", "mean_return"]
    threshold: float
    cost: Literal["episodes", "tool_calls"]
    budget: int
    target: float
    """How many times the method's cost the baseline has to spend."""
    controls: Sequence[Arm] = field(default_factory=tuple)
    """Reported beside the baseline, with no target."""
    tuning_seeds: Sequence[int] = (100, 101)
    seeds: Sequence[int] = range(5)
    budgets: Sequence[int] = ()
    """At which the scores are reported. Without any, a run ends at the threshold."""
    untrained: Mapping[str, Callable[[Path], Policy]] = field(default_factory=dict)
    """Policies that are made from the starting model, and are scored with no training."""

    def __post_init__(self) -> None:
        if len({len(arm.grid) for arm in self.arms}) > 1:
            raise ValueError("Every arm must get a grid of the same size.")
        for arm in self.arms:
            if arm.chosen is not None and arm.chosen not in arm.grid:
                raise ValueError(f"The chosen settings of {arm.name} are not on its grid.")

    @property
    def arms(self) -> tuple[Arm, ...]:
        return self.method, self.baseline, *self.controls


def grid(axes: Mapping[str, Sequence[Any]]) -> list[Settings]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
