"""What a comparison finds, as data, as a table and as text."""

import html
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from agentgym import stats
from agentgym.episodes.episode import Record
from agentgym.util.tabular import Table, Tabular, flattened

Pair = tuple[float, float]
"""A's figure and B's, on one task or with one training seed."""
SHOWN_TASKS = 10


class Difference(Record):
    a: float
    b: float
    difference: float
    """B minus A."""
    ci95: tuple[float, float] | None
    """None where no spread was seen, and the values have no bounds that would stand in for it."""

    @classmethod
    def over_tasks(
        cls, strata: Sequence[Sequence[Pair]], weights: Sequence[float], bound: float = 1
    ) -> "Difference":
        """No difference can pass `bound`."""
        differences = [[b - a for a, b in pairs] for pairs in strata]
        lead, interval = stats.paired_difference(differences, weights, bound)
        a, b = (
            statistics.fmean([statistics.fmean(p[side] for p in each) for each in strata], weights)
            for side in (0, 1)
        )
        is_known = bound < math.inf or (any(map(any, differences)) and interval[1] < math.inf)
        return cls(a=a, b=b, difference=lead, ci95=interval if is_known else None)

    @classmethod
    def over_seeds(cls, pairs: Sequence[Pair], bound: float = 1) -> "Difference":
        a, b = map(statistics.fmean, zip(*pairs, strict=True))
        interval = stats.t_interval([second - first for first, second in pairs], bound)
        return cls(a=a, b=b, difference=b - a, ci95=interval)

    def __str__(self) -> str:
        figures = f"A {self.a:.3f}, B {self.b:.3f}, difference {self.difference:+.3f}"
        if self.ci95 is None:
            return f"{figures} (no interval, as the differences show no spread)"
        low, high = self.ci95
        verdict = "B is better" if low > 0 else "B is worse" if high < 0 else "not told apart"
        return f"{figures} (95%: {low:+.3f} to {high:+.3f}), {verdict}"


class ChangedTask(Record):
    """With an episode from each side that shows the change."""

    training_seed: int | None
    task: int | None
    seed: int | None
    """Where tasks have no numbers, the seed makes the task."""
    a: float
    b: float
    """Its success rates."""
    opening: str
    """The first observation, without what all the tasks share."""
    a_file: str
    a_episode: int
    b_file: str
    b_episode: int

    def __str__(self) -> str:
        name = f"seed {self.seed}" if self.task is None else f"task {self.task}"
        run = "" if self.training_seed is None else f"seed-{self.training_seed}, "
        rates = f"A {self.a:.2g} (#{self.a_episode}), B {self.b:.2g} (#{self.b_episode})"
        return f"{run}{name}: {rates}  {self.opening}".rstrip()


class SetComparison(Record):
    name: str
    tasks: int
    """Those that were scored on both sides, summed over the training seeds."""
    training_seeds: list[int]
    success: Difference
    mean_return: Difference
    errors: tuple[int, int]
    """Episodes of A and of B."""
    won: list[ChangedTask]
    """By B, with the largest change first."""
    lost: list[ChangedTask]

    def lines(self, shown: int) -> Iterator[str]:
        seeds = len(self.training_seeds)
        each = f" for each of {seeds} training seeds" if seeds else ""
        yield f"{self.name}, on {self.tasks / (seeds or 1):.0f} tasks{each}"
        yield f"  success: {self.success}"
        yield f"  return:  {self.mean_return}"
        if self.won or self.lost:
            yield f"  B won {len(self.won)} tasks, and lost {len(self.lost)}."
        for word, tasks in (("won ", self.won), ("lost", self.lost)):
            yield from (f"    {word} {task}" for task in tasks[:shown])
            if shown and tasks[shown:]:
                yield f"    {word} {len(tasks) - shown} more"
        if listed := self.lost[:shown] + self.won[:shown]:
            others = ", and likewise for each seed" if self.training_seeds else ""
            yield f"  A's episodes: {listed[0].a_file}{others}"
            yield f"  B's episodes: {listed[0].b_file}{others}"


class Comparison(Record, Tabular):
    """B against A. Its rows are the sets."""

    a: str
    b: str
    over: Literal["tasks", "seeds"]
    """What the intervals count as drawn by chance."""
    sets: list[SetComparison]
    overall: Difference | None = None
    """The success on several environments, weighted as the leaderboard's mean is."""
    notes: list[str] = Field(default_factory=list)
    """What was left out, and what else bears on the figures."""

    def rows(self) -> list[dict[str, Any]]:
        rows = [
            {
                "name": each.name,
                **flattened(dict(each.success)),
                "tasks": each.tasks,
                "won": len(each.won),
                "lost": len(each.lost),
                "errors": sum(each.errors),
                **flattened({"return": dict(each.mean_return)}),
            }
            for each in self.sets
        ]
        overall = [{"name": "overall", **flattened(dict(self.overall))}] if self.overall else []
        return rows + overall

    def task_table(self) -> Tabular:
        """A row for each task that B won or lost."""
        return Table(
            [
                {"name": each.name, "change": change, **dict(task)}
                for each in self.sets
                for change, tasks in (("lost", each.lost), ("won", each.won))
                for task in tasks
            ]
        )

    def as_text(self, shown: int = SHOWN_TASKS) -> str:
        """With that many of each set's won tasks, and of its lost ones."""
        lines = self._heading()
        for each in self.sets:
            lines += ["", *each.lines(shown)]
        if self.overall:
            lines += ["", f"Overall success: {self.overall}"]
        return "\n".join(lines + [""] * bool(self.notes) + self.notes)

    def __str__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return f'<p class="mathjax_ignore">{"<br>".join(map(html.escape, lines))}</p>'

        return paragraph(self._heading()) + super()._repr_html_() + paragraph(self.notes)

    def _heading(self) -> list[str]:
        pairing = {
            "tasks": "Paired by task. The intervals are over tasks, for these two models.",
            "seeds": "Paired by training seed. The intervals are over seeds.",
        }
        return [f"A: {self.a}", f"B: {self.b}", pairing[self.over]]
