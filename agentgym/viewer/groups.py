"""Episodes grouped by a facet, worst first, and the groups that stand out."""

from typing import Any

import numpy as np

from agentgym import stats
from agentgym.viewer.facets import ENDING, TOOL_ERROR, describes_task
from agentgym.viewer.outliers import Outlier, find_outliers
from agentgym.viewer.selection import Filter, Grouping, Selection

MAX_GROUPS = 200
_TYPICAL = 0.25
"""How much more of a group than of the rest must share a tool error or an ending, to be told."""


class GroupQuery(Filter):
    by: str = ""


def groups_of(selection: Selection, by: str) -> dict[str, Any]:
    """Without `by`, the facet is that of the surest outlier, or else the likeliest to help."""
    counts, everyone = selection.counts(), selection.wanted & ~selection.has("unreadable")
    total = int(everyone.sum())
    # A column that tells every episode apart, such as an id, or none, groups nothing.
    varied = [name for name, (values, uses) in counts.items() if values > 1 or uses < total]
    columns = [name for name in varied if describes_task(name)]
    groupings, outliers = {}, []
    if selection.complete:  # A test after every piece would be many tests.
        groupings = {name: selection.grouping(name) for name in columns}
        outliers = find_outliers(selection, groupings)
    few = (name for name in columns if 1 < counts[name][0] <= min(50, total // 5))
    by = by or (outliers[0].facet if outliers else next(few, ENDING))
    grouping = groupings.get(by) or selection.grouping(by)
    return {
        "by": by,
        "facets": [{"facet": f, "values": counts[f][0]} for f in counts if f in (*varied, ENDING)],
        "tested": len(columns),
        "all": _figures_of(selection, everyone),
        "groups": _figures(selection, grouping),
        "group_count": len(grouping.values),
        "outliers": _explained(selection, groupings, outliers),
    }


def _figures(selection: Selection, grouping: Grouping) -> list[dict[str, Any]]:
    """Errors are counted, and are in no other figure."""
    size, scored = len(grouping.values), selection.scored[grouping.episodes]
    errors = np.bincount(grouping.groups[~scored], minlength=size)
    episodes, groups = grouping.episodes[scored], grouping.groups[scored]
    won = selection.has("success")[episodes]
    counts = np.bincount(groups, minlength=size)
    rates = np.bincount(groups, won, size) / np.maximum(counts, 1)
    returns = np.bincount(groups, selection.rows["reward"][episodes], size)
    cells, cell_of = np.unique(selection.tasks[episodes] * size + groups, return_inverse=True)
    owners, tries = cells % size, np.bincount(cell_of)
    residuals = np.bincount(cell_of, won) - rates[owners] * tries
    tasks = np.bincount(owners, minlength=size)
    squares = [np.bincount(owners, each**2, size) for each in (tries, residuals)]
    figures = []
    # Of equal rates, the one with more episodes is the surer to be bad.
    for at in np.lexsort((-counts - errors, rates))[:MAX_GROUPS]:
        count, rate = int(counts[at]), float(rates[at])
        effective = stats.size_from_sums(int(tasks[at]), count, rate, *(s[at] for s in squares))
        figures.append(
            {
                "value": grouping.values[at],
                "episodes": count,
                "tasks": int(tasks[at]),
                "errors": int(errors[at]),
                "success_rate": rate if count else None,
                "ci95": stats.wilson_interval(rate * effective, effective) if count else None,
                "mean_return": float(returns[at] / count) if count else None,
            }
        )
    return figures


def _figures_of(selection: Selection, which: np.ndarray) -> dict[str, Any]:
    episodes = np.flatnonzero(which)
    return _figures(selection, Grouping(episodes, np.zeros(len(episodes), np.int64), [None]))[0]


def _explained(
    selection: Selection, groupings: dict[str, Grouping], outliers: list[Outlier]
) -> list[dict[str, Any]]:
    causes = {name: selection.grouping(name) for name in (TOOL_ERROR, ENDING) if outliers}
    explained = []
    for facet, group, measure in outliers:
        grouping = groupings[facet]
        inside, outside = np.zeros((2, len(selection.rows)), bool)
        inside[grouping.episodes[grouping.groups == group]] = True
        outside[grouping.episodes] = True
        outside &= ~inside
        typical = (_typical(name, each, inside, outside) for name, each in causes.items())
        explained.append(
            {
                **_figures_of(selection, inside),
                "facet": facet,
                "value": grouping.values[group],
                "measure": measure,
                "rest": _figures_of(selection, outside),
                "typical": [each for each in typical if each],
            }
        )
    return explained


def _typical(
    facet: str, grouping: Grouping, inside: np.ndarray, outside: np.ndarray
) -> dict[str, Any] | None:
    """The value that most sets a group's episodes apart from the others."""
    own, rest = (
        np.bincount(grouping.groups, side[grouping.episodes]) / max(1, side.sum())
        for side in (inside, outside)
    )
    says_more = [value not in (None, "success", "failure") for value in grouping.values]
    at = int(np.argmax(gaps := (own - rest) * says_more))
    found = {"facet": facet, "value": grouping.values[at], "share": own[at], "rest": rest[at]}
    return found if gaps[at] >= _TYPICAL else None
