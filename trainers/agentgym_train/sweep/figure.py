"""A sweep's learning curves, with 95% bands over seeds."""

import itertools
import math
import statistics
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from agentgym_train.sweep.grid import Sweep
from agentgym_train.sweep.scores import Estimate, Seeds, over_values
from agentgym_train.sweep.table import UNITS, SweepTable

_MOST_POINTS = 200
_MOST_IN_LEGEND = 40
# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv"


def mean_curve(seeds: Seeds, sweep: Sweep) -> list[tuple[float, Estimate]]:
    """A point for each evaluation, at the seeds' mean cost, so it ends at the table's score.

    Where `stop` ended the seeds after different evaluations, each keeps its last score.
    """
    curves = [each.curve(sweep) for each in seeds.scored]
    longest = max(map(len, curves), default=0)
    points: list[tuple[float, Estimate]] = []
    for index in [*range(0, longest - 1, longest // _MOST_POINTS + 1), longest - 1][:longest]:
        spent = statistics.fmean(curve[index][0] for curve in curves if index < len(curve))
        scores = [curve[min(index, len(curve) - 1)][1] for curve in curves]
        points.append(
            (max([spent, *(x for x, _ in points[-1:])]), over_values(scores, sweep.metric))
        )
    return points


def curve_rows(table: SweepTable) -> list[dict[str, Any]]:
    sweep = table.sweep
    return [
        {"variant": seeds.variant.name, sweep.x: x, sweep.metric: score.mean}
        | dict(zip(("low", "high"), score.interval or (None, None), strict=True))
        for seeds in table.variants
        for x, score in mean_curve(seeds, sweep)
    ]


def draw(table: SweepTable) -> Figure:
    """At the size that it has in a paper, so that its letters need no scaling."""
    sweep, count = table.sweep, len(table.variants)
    scale = 100 if sweep.metric == "success_rate" else 1
    labels = [_label(seeds) for seeds in table.variants][:_MOST_IN_LEGEND]
    across = max(1, min(count, 56 // (max(map(len, labels)) + 8)))
    figure = Figure(
        figsize=(4.7, 2.9 + 0.2 * math.ceil(len(labels) / across)), layout="constrained"
    )
    axes, lines = figure.subplots(), []
    colours = _COLOURS if count <= len(_COLOURS) else colormaps["turbo"](np.linspace(0, 1, count))
    styles = zip(colours, itertools.cycle(_LINES), itertools.cycle(_MARKERS), strict=False)
    for seeds, (colour, dashes, marker) in zip(table.variants, styles, strict=False):
        points = mean_curve(seeds, sweep)
        x, y = [x for x, _ in points], [scale * score.mean for _, score in points]
        look: dict[str, Any] = {
            "linestyle": dashes,
            "marker": marker,
            "markevery": len(x) // 12 + 1,
        }
        lines += axes.plot(x, y, color=colour, linewidth=1.5, markersize=3.5, **look)
        if len(seeds.scored) > 1:
            ends = [score.interval or (score.mean, score.mean) for _, score in points]
            axes.fill_between(x, *(scale * np.array(ends)).T, color=colour, alpha=0.14, linewidth=0)
    if sweep.threshold is not None:
        axes.axhline(scale * sweep.threshold, color="0.35", linewidth=0.8, linestyle=(0, (2, 2)))
    axes.set_xlabel(f"{UNITS[sweep.x]} {'of' if sweep.x == 'time' else 'in'} training")
    axes.set_ylabel("Test success (%)" if scale == 100 else "Test return")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if axes.get_xlim()[1] >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.5)
    place: dict[str, Any] = {
        "loc": "outside upper center",
        "ncols": across,
        "frameon": False,
        "fontsize": 9,
    }
    legend = figure.legend(lines[: len(labels)], [""] * len(labels), **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)  # Given at once, a name with `_` first is dropped.
    return figure


def _label(seeds: Seeds) -> str:
    name = " ".join(seeds.variant.name.split())
    name = name if len(name) <= 56 else f"{name[:20]}…{name[-35:]}"
    return (
        name if seeds.is_whole else f"{name} ({len(seeds.scored)} of {len(seeds.outcomes)} seeds)"
    )
