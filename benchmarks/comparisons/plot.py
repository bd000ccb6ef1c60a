"""A comparison's curves as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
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
        (line,) = axes.plot(spent, np.median(scores, axis=0), label=name)
        axes.fill_between(
            spent, scores.min(0), scores.max(0), color=line.get_color(), alpha=0.18, linewidth=0
        )
    axes.axhline(comparison.threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    axes.set(
        title=comparison.title, xlabel=_LABELS[comparison.cost], ylabel=_LABELS[comparison.score]
    )
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=100)
