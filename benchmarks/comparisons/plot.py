"""A comparison's curves as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparisons.declaration import Comparison
from comparisons.figures import Curve

_LABELS = {
    "episodes": "Episodes played in training",
    "tool_calls": "Tool calls executed in training",
    "success_rate": "Success in evaluation",
    "mean_return": "Return in evaluation",
}


def draw(comparison: Comparison, curves: Mapping[str, Sequence[Curve]], file: Path) -> None:
    """The median and the range of the seeds. A run that has stopped keeps its last score."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, runs in curves.items():
        spent = np.linspace(0, max(curve[-1][0] for curve in runs), 300)
        scores = np.array([np.interp(spent, *zip(*curve, strict=True)) for curve in runs])
        _band(axes, spent, scores, name)
    axes.axhline(comparison.threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    axes.set(
        title=comparison.title, xlabel=_LABELS[comparison.cost], ylabel=_LABELS[comparison.score]
    )
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=100)


def draw_contexts(runs: Mapping[str, Mapping[str, Sequence[Any]]], file: Path) -> None:
    """A panel for each task, with the success of the episodes that training played."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for axes, (task, arms) in zip(figure.subplots(1, len(runs)), runs.items(), strict=True):
        for name, seeds in arms.items():
            scores = np.array([each["curve"] for each in seeds])
            _band(axes, np.arange(1, scores.shape[1] + 1), scores, name)
        axes.set(title=task, xlabel="Update", ylabel="Success in training, %", ylim=(0, 100))
        axes.grid(alpha=0.3)
        axes.set_xticks(range(0, scores.shape[1] + 1, 4))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right")
    figure.savefig(file, dpi=100)


def _band(axes: Axes, places: np.ndarray, scores: np.ndarray, name: str) -> None:
    (line,) = axes.plot(places, np.median(scores, axis=0), label=name)
    axes.fill_between(
        places, scores.min(0), scores.max(0), color=line.get_color(), alpha=0.18, linewidth=0
    )
