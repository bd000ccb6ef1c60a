"""The groups of tasks that do worse than the rest, by more than chance explains.

Tries at one task are correlated, so each task counts once. Fisher's exact test asks whether a
group holds too many tasks that were never solved, are below the mean, or had an error. That is
valid for any spread of difficulty and any size of group. Bonferroni's rule covers all the tests.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from agentgym.viewer.facets import OTHER
from agentgym.viewer.selection import Grouping, Selection

FALSE_ALARMS = 0.01
MIN_TASKS = 3
MIN_GAP = 0.1
"""Among enough episodes any gap is sure. A smaller one counts if one rate is twice the other."""
MAX_OUTLIERS = 5
Measure = Literal["success", "errors"]


class Outlier(NamedTuple):
    facet: str
    group: int
    measure: Measure


class _Members(NamedTuple):
    tasks: np.ndarray
    groups: np.ndarray
    size: int


def find_outliers(selection: Selection, groupings: Mapping[str, Grouping]) -> list[Outlier]:
    """The surest first. Its tasks then leave, so a column that only goes with it is not named."""
    tasks, wanted = selection.tasks, selection.wanted
    scored, errors, wins = (
        np.bincount(tasks, wanted & which)
        for which in (selection.scored, selection.has("error"), selection.has("success"))
    )
    members = {}
    for facet, grouping in groupings.items():
        size = len(grouping.values)
        # Which episodes get these two depends on how they ended, or on when they were read.
        known = np.array([each not in (None, OTHER) for each in grouping.values])[grouping.groups]
        pairs = np.sort(tasks[grouping.episodes[known]] * size + grouping.groups[known])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        members[facet] = _Members(pairs // size, pairs % size, size)
    log_factorials = np.concatenate([[0], np.cumsum(np.log(np.arange(1, len(wins) + 1)))])
    left, found = np.ones(len(wins), bool), list[Outlier]()
    groups = sum((np.bincount(each.groups) >= MIN_TASKS).sum() for each in members.values())
    success, failing = wins / np.maximum(scored, 1), errors / np.maximum(scored + errors, 1)
    while len(found) < MAX_OUTLIERS:
        played, candidates = left & (scored > 0), []
        mean = success[played].mean() if played.any() else 0
        marks: list[tuple[Measure, np.ndarray, np.ndarray, np.ndarray]]
        marks = [("success", played, 1 - success, success == 0)]
        if ((success > 0) & (success < mean)).any():
            marks.append(("success", played, 1 - success, success < mean))
        if errors.any():
            marks.append(("errors", left & (scored + errors > 0), failing, errors > 0))
        limit = math.log(FALSE_ALARMS / max(1, groups * len(marks)))
        for measure, among, badness, marked in marks:
            for facet, each in members.items():
                for chance, group in _test(each, among, badness, marked, log_factorials, limit):
                    candidates.append((chance, Outlier(facet, group, measure)))
        if not candidates:
            break
        found.append(surest := min(candidates)[1])
        each = members[surest.facet]
        left[each.tasks[each.groups == surest.group]] = False
    return found


def _test(
    members: _Members,
    among: np.ndarray,
    badness: np.ndarray,
    marked: np.ndarray,
    log_factorials: np.ndarray,
    limit: float,
) -> Iterator[tuple[float, int]]:
    """Each group that has too many marked tasks, after the logarithm of its p-value."""
    kept = among[members.tasks]
    tasks, groups = members.tasks[kept], members.groups[kept]
    # Tasks that lack the column are from another file, or were played by an earlier version.
    compared = np.zeros(len(among), bool)
    compared[tasks] = True
    total, total_marked = int(compared.sum()), int((compared & marked).sum())
    sizes = np.bincount(groups, minlength=members.size)
    hits = np.bincount(groups[marked[tasks]], minlength=members.size)
    sums = np.bincount(groups, badness[tasks], members.size)
    own = sums / np.maximum(sizes, 1)
    rest = (badness[compared].sum() - sums) / np.maximum(total - sizes, 1)
    matters = (own - rest >= MIN_GAP) | (own >= 2 * rest) | (2 * (1 - own) <= 1 - rest)

    def choose(n: int, k: np.ndarray | int) -> np.ndarray:
        ways: np.ndarray = log_factorials[n] - log_factorials[k] - log_factorials[n - k]
        return ways

    too_many = hits * total > sizes * total_marked
    for group in np.flatnonzero(matters & too_many & (own > rest) & (sizes >= MIN_TASKS)):
        size = int(sizes[group])
        counts = np.arange(hits[group], min(size, total_marked) + 1)
        ways = choose(total_marked, counts) + choose(total - total_marked, size - counts)
        if (chance := float(np.logaddexp.reduce(ways) - choose(total, size))) < limit:
            yield chance, int(group)
