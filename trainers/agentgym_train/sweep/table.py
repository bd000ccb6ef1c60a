"""A sweep's table: one row for each variant, as figures and as text for people."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym.util.markup import html_table
from agentgym.util.tabular import Tabular
from agentgym_train.sweep.grid import Sweep, describe
from agentgym_train.sweep.scores import (
    UNFINISHED,
    Estimate,
    Outcome,
    Seeds,
    choose,
    cost_ratio,
    difference,
    geometric,
    why_not_comparable,
)

UNITS = {
    "updates": "Updates",
    "episodes": "Episodes",
    "tokens": "Sampled tokens",
    "tool_calls": "Tool calls",
    "time": "Seconds",
}
_BOUNDS = {"at least": "> ", "at most": "< ", "estimate": ""}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    detail: str = ""
    """A number's interval, or a remark."""
    is_number: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(repr=False)
class SweepTable(Tabular):
    sweep: Sweep
    folder: Path
    variants: list[Seeds]

    @property
    def failed(self) -> list[Outcome]:
        return [each for _, each in self._outcomes() if each.failure not in ("", UNFINISHED)]

    @property
    def unfinished(self) -> list[Outcome]:
        return [each for _, each in self._outcomes() if each.failure == UNFINISHED]

    @property
    def best(self) -> Seeds | None:
        """On validation, if there are several rows and they compare."""
        first, *rest = [each for each in self.variants if each.scored] or self.variants
        if not rest or any(why_not_comparable(each, first) for each in rest):
            return None
        return choose(self.variants, self.sweep)

    def rows(self) -> list[dict[str, Any]]:
        best = self.best
        return [self._row(each) | {"best_on_validation": each is best} for each in self.variants]

    def runs(self) -> list[dict[str, Any]]:
        """A row for each run, those of the tuning too."""
        rows = []
        for seeds, each in self._outcomes():
            row = {**self._names(seeds), "settings": describe(seeds.point), "seed": each.seed}
            row["purpose"] = "report" if any(seeds is s for s in self.variants) else "tuning"
            row["folder"] = str(each.run.path.relative_to(self.folder))
            row["failure"] = each.failure
            for name in each.sets:
                for figure in ("success_rate", "mean_return", "episodes", "errors"):
                    row[f"{name}_{figure}"] = getattr(each.result(name), figure)
            rows.append(row | {f"spent_{unit}": n for unit, n in each.spent().items()})
        return rows

    def tuning(self) -> list[dict[str, Any]]:
        """A row for each setting that was tried, with its figures on validation."""
        rows, sweep = [], self.sweep
        for variant in self.variants:
            for each in variant.tried:
                row = {**self._names(each), "settings": describe(each.point)}
                row |= {"chosen": each.point == variant.point, "seeds": len(each.scored)}
                row |= _columns("validation", each.score(sweep.metric, "validation"))
                if sweep.threshold is not None:
                    costs = each.costs(sweep, "validation").values()
                    row |= _columns("cost", geometric([cost.spent for cost in costs]))
                    row["reached"] = sum(cost.reached for cost in costs)
                rows.append(row)
        return rows

    def cells(self) -> tuple[list[str], list[list[Cell]]]:
        """The head and the rows that people read. A column with nothing in it is left out."""
        best = self.best
        rows = [self._cells(each, each is best) for each in self.variants]
        shared = [name.title() for name in self._shared_starts()]
        head = [n for n in rows[0] if n not in shared and any(row[n].text for row in rows)]
        return head, [[row[name] for name in head] for row in rows]

    def notes(self) -> list[str]:
        return [" ".join(self._method()), *self._caveats()]

    def __repr__(self) -> str:
        head, rows = self.cells()
        lines = [head, *([" ".join(str(cell).split()) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*table, "", *self.notes()])

    def _repr_html_(self) -> str:
        return html_table(*self.cells()) + html_table(["Notes"], ([n] for n in self.notes()))

    def _outcomes(self) -> Iterator[tuple[Seeds, Outcome]]:
        for variant in self.variants:
            for seeds in (variant, *variant.tried):
                yield from ((seeds, each) for each in seeds.outcomes)

    def _names(self, seeds: Seeds) -> dict[str, Any]:
        keys = dict.fromkeys(key for each in self.variants for key in each.variant.columns)
        columns = {key: seeds.variant.columns.get(key, "") for key in keys}
        return columns or {"variant": Path(self.sweep.recipe).stem}

    def _shared_starts(self) -> dict[str, str]:
        """Scores before RL that every row has. They go into the note, to keep the table narrow."""
        shared = {}
        for name, stage in {"untrained": "untrained", "start": "before"}.items():
            scores = (each.score(self.sweep.metric, stage=stage) for each in self.variants)
            if len(texts := {self._score(each).text for each in scores if each}) == 1:
                shared[name] = texts.pop()
        return shared

    def _other_sets(self) -> list[str]:
        scored = (each for seeds in self.variants for each in seeds.scored)
        names = (n for each in scored for n in each.sets if n not in ("validation", each.test_set))
        return list(dict.fromkeys(names))

    def _figures(self, seeds: Seeds) -> dict[str, Estimate | None]:
        sweep, metric, first = self.sweep, self.sweep.metric, self.variants[0]
        figures = {
            "untrained": seeds.score(metric, stage="untrained"),
            "start": seeds.score(metric, stage="before"),
            "validation": seeds.score(metric, "validation"),
            "test": seeds.score(metric),
            "difference": None if seeds is first else difference(seeds, first, metric),
            **{f"set_{name}": seeds.score(metric, name) for name in self._other_sets()},
        }
        if sweep.threshold is not None:
            figures["cost"] = geometric([cost.spent for cost in seeds.costs(sweep).values()])
            figures["saving"] = self._saving(seeds)[0]
        return figures

    def _saving(self, seeds: Seeds) -> tuple[Estimate | None, str]:
        first = self.variants[0]
        if seeds is first or why_not_comparable(seeds, first):
            return None, ""
        return cost_ratio(seeds.costs(self.sweep), first.costs(self.sweep))

    def _row(self, seeds: Seeds) -> dict[str, Any]:
        row = self._names(seeds)
        if any(each.tried for each in self.variants):
            row |= {"tuned": describe(seeds.point), "points_tried": len(seeds.tried)}
        row |= {"metric": self.sweep.metric, "seeds": len(seeds.scored)}
        for label, is_failure in (("failed", True), ("unfinished", False)):
            out = (
                e for e in seeds.outcomes if e.failure and (e.failure != UNFINISHED) == is_failure
            )
            row[label] = len(list(out))
        for name, figure in self._figures(seeds).items():
            row |= _columns(name, figure)
        if self.sweep.threshold is not None:
            row["reached"] = sum(cost.reached for cost in seeds.costs(self.sweep).values())
            row |= {"cost_unit": self.sweep.x, "saving_is": self._saving(seeds)[1]}
        return row

    def _cells(self, seeds: Seeds, is_best: bool) -> dict[str, Cell]:
        sweep, figures, row = self.sweep, self._figures(seeds), self._row(seeds)
        out = ", ".join(f"{row[label]} {label}" for label in ("failed", "unfinished") if row[label])
        cells = {key: Cell(text) for key, text in self._names(seeds).items()}
        cells |= {"Tuned": Cell(describe(seeds.point)), "Seeds": Cell(str(row["seeds"]), out)}
        for name in ("untrained", "start", "validation"):
            mark = "*" if name == "validation" and is_best else ""
            cells[name.title()] = Cell(self._score(figures[name]).text + mark, is_number=True)
        cells["Test"] = self._score(figures["test"])
        cells["Difference"] = self._score(figures["difference"], "+")
        cells |= {f"Set {name}": self._score(figures[f"set_{name}"]) for name in self._other_sets()}
        if sweep.threshold is not None:
            goal = self._score(Estimate(sweep.threshold, None)).text
            cost = _count(figures["cost"], "> " if row["reached"] < row["seeds"] else "")
            cells[f"{UNITS[sweep.x]} to {goal}"] = cost
            bound = _BOUNDS.get(row["saving_is"])
            cells["Saving"] = Cell() if bound is None else _count(figures["saving"], bound)
        return cells

    def _score(self, figure: Estimate | None, sign: str = "") -> Cell:
        scale, digits = (100, 1) if self.sweep.metric == "success_rate" else (1, self._digits)
        if not figure:
            return Cell(is_number=True)
        ends = (f"{scale * end:z.{digits}f}" for end in figure.interval or ())
        return Cell(f"{scale * figure.mean:{sign}z.{digits}f}", " to ".join(ends), True)

    @property
    def _digits(self) -> int:
        means = (each.score("mean_return") for each in self.variants)
        largest = max((abs(each.mean) for each in means if each), default=0) or 1
        return max(0, 2 - math.floor(math.log10(largest)))

    def _method(self) -> Iterator[str]:
        sweep, scored = self.sweep, [each for seeds in self.variants for each in seeds.scored]
        what = "Success in percent" if sweep.metric == "success_rate" else "Return"
        where = _listed([seeds.scored_on for seeds in self.variants if seeds.scored])
        episodes = _listed([f"{each.conditions['episodes']:,}" for each in scored])
        yield f"{what} after training: the mean over seeds, with its 95% interval."
        head, starts = self.cells()[0], self._shared_starts()
        if scored:
            tasks = _listed([f"{each.result().tasks:,}" for each in scored])
            count = "" if tasks == episodes else f" ({tasks} distinct ones)"
            yield f"Each seed's test has {episodes} episodes {where}{count}."
        if "start" in starts:
            yield f"Before RL, the test gave {starts['start']}."
        elif scored:
            yield "Start is the test before RL."
        if "untrained" in starts:
            yield f"Before the warm-up, it gave {starts['untrained']}."
        if "Difference" in head:
            yield "Differences are from the first row, paired by seed."
        if sweep.threshold is not None:
            yield "Costs are geometric means, and bounds if a run never reached the threshold."
        if "Saving" in head:
            yield "A saving is the first row's cost over a row's own."
        if tried := _listed([str(len(each.tried)) for each in self.variants if each.tried]):
            yield f"Tuning tried {tried} settings a row, on validation and on other seeds."
        if self.best:
            yield "The best row on validation has a *."

    def _caveats(self) -> Iterator[str]:
        first = self.variants[0]
        if len(self.sweep.seeds) == 1:
            yield "One seed gives no interval."
        failures = defaultdict(list)
        for each in self.failed:
            # What follows the first sentence is advice, which `runs.csv` and the log keep.
            failures[re.split(r"(?<=\.) (?=[A-Z])", each.failure)[0]].append(each.run.name)
        for failure, names in failures.items():
            yield f"Left out of the figures: {'; '.join(names)}. {failure}"
        for seeds in self.variants:
            name = seeds.variant.name
            if keys := why_not_comparable(seeds, first):
                yield f"{name} was not measured as the first row was ({', '.join(keys)})."
            if errors := sum(each.result().errors for each in seeds.scored):
                yield f"{name}: {errors} test episodes ended in errors, and are in no score."
            if seeds.scored_on and first.scored_on and seeds.scored_on != first.scored_on:
                yield f"{name} was tested {seeds.scored_on}, and the first row {first.scored_on}."
            if len({e.result().restricted for e in (*seeds.scored, *first.scored)}) > 1:
                yield f"Of {name} and the first row, only one sampled from the legal actions alone."
            warned = [str(e.seed) for e in seeds.scored if any(r.get("warnings") for r in e.rows)]
            if warned:
                yield f"{name} showed signs of collapse on seed {', '.join(warned)}, which counts."


def _columns(name: str, figure: Estimate | None) -> dict[str, float | None]:
    low, high = figure.interval if figure and figure.interval else (None, None)
    return {name: figure.mean if figure else None, f"{name}_low": low, f"{name}_high": high}


def _count(figure: Estimate | None, bound: str) -> Cell:
    def text(value: float) -> str:
        return (
            f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
        )

    if not figure:
        return Cell(is_number=True)
    return Cell(bound + text(figure.mean), " to ".join(map(text, figure.interval or ())), True)


def _listed(words: Sequence[str]) -> str:
    return " or ".join(dict.fromkeys(words))
