"""The leaderboard as CSV and Markdown. In both, text from a result stays text."""

from collections.abc import Sequence
from typing import Any

from agentgym import stats
from agentgym.leaderboard.cells import Cell
from agentgym.leaderboard.ranking import Column, ResultGroup, Row, Tournament
from agentgym.util.markup import csv_table, markdown, markdown_table

MODES = {
    "free": "Free text",
    "restricted": "Restricted to the choices",
    "scripted": "Scripted players",
}
_FIGURES = ("episodes", "errors", "tasks", "effective_episodes", "success_rate", "mean_return")
_COUNTS = ("mean_turns", "invalid_rate", "tool_calls", "truncated", "retries")


def percent(rate: float) -> str:
    return f"{100 * rate:.0f}" if rate in (0, 1) else f"{100 * rate:.1f}"


def span(interval: stats.Interval) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def as_csv(cells: Sequence[Cell]) -> str:
    """A line for each result."""
    return csv_table([_flat(cell) for cell in cells])


def as_markdown(
    title: str, groups: Sequence[ResultGroup], games: Sequence[Tournament], cells: Sequence[Cell]
) -> str:
    lines = [f"# {markdown(title)}", ""]
    lines.append("Success in percent, with 95% intervals. Only rows of one table are comparable.")
    for group in groups:
        for table in group.tables():
            lines += ["", f"## {markdown(group.suite or 'Results')}: {MODES[table.mode].lower()}"]
            names = [column.name for column in table.columns]
            head = ["Rank", "Model", "Mean", "Tied with", *names, "Errors", "Replay"]
            lines += markdown_table(head, (_overall(row, table.columns) for row in table.rows))
            if len(groups) > 1:
                sets = (markdown(column.task_set) for column in table.columns if column.task_set)
                lines += ["", f"Measured on {'; '.join(sets)}."]
            if methods := table.methods():
                rows = (
                    [m.name, len(m.models), f"{percent(m.iqm)} ({span(m.interval)})"]
                    for m in methods
                )
                lines += markdown_table(["Method", "Seeds", "IQM"], rows)
    for each in games:
        lines += ["", f"## {markdown(each.setup.name)}, round robin: {MODES[each.mode].lower()}"]
        rated = (
            [r.rank, r.model, f"{r.mu:.1f} ± {stats.Z * r.sigma:.1f}"]
            + [r.record[kind] for kind in ("wins", "draws", "losses", "errors")]
            for r in each.ratings
        )
        lines += markdown_table(
            ["Rank", "Model", "Rating", "Wins", "Draws", "Losses", "Errors"], rated
        )
    if missing := [cell for cell in cells if cell.why_unranked]:
        lines += ["", "## Not ranked"]
        rows = ([", ".join(c.players), c.report.setup.name, c.why_unranked] for c in missing)
        lines += markdown_table(["Model", "Tasks", "Why"], rows)
    return "\n".join(lines) + "\n"


def _overall(row: Row, columns: Sequence[Column]) -> list[Any]:
    def shown(column: Column) -> str:
        if not (cell := row.usable(column)):
            return "missing"
        seen = ", seen in training" if cell.report.seen_in_training else ""
        return f"{percent(cell.result.success_rate or 0)} ({span(cell.result.ci95)}){seen}"

    mean = "" if row.score is None else f"{percent(row.score)} ({span(row.interval)})"
    start = [row.rank or "", row.model, mean, ", ".join(row.tied_with)]
    return [*start, *map(shown, columns), row.errors, row.verified]


def _flat(cell: Cell) -> dict[str, Any]:
    report, result = cell.report, cell.result
    row: dict[str, Any] = {
        "model": cell.model,
        "opponent": cell.players[1] if report.opponent else None,
        "revision": report.model.revision,
        "group": report.model.group,
        "sampling": cell.modes[0] if result.episodes else None,
        "context": report.context.get("name", "full"),
        **{key: getattr(report.setup, key) for key in ("suite", "family", "name", "env")},
        "env_revision": report.setup.revision,
        "grader": ", ".join(f"{name} {value}" for name, value in report.setup.grader.items()),
        "tasks_hash": report.setup.tasks_hash,
        "status": report.status,
        "verification": cell.verification.status,
        "not_ranked": cell.why_unranked,
        "seen_in_training": report.seen_in_training,
        "cost": report.cost,
    }
    if report.opponent:
        return row | {
            kind: cell.games.count(kind) for kind in ("wins", "draws", "losses", "errors")
        }
    row |= {key: getattr(result, key) for key in _FIGURES}
    for name, interval in {"success": result.ci95, "return": result.return_ci95}.items():
        low, high = interval if interval and result.episodes else (None, None)
        row |= {f"{name}_low": low, f"{name}_high": high}
    row |= {key: getattr(result, key) for key in _COUNTS}
    row |= {f"{kind}_tokens": count for kind, count in result.tokens}
    row |= {f"pass@{k}": rate for k, rate in result.pass_at_k.items()}
    row |= {f"pass^{k}": rate for k, rate in result.pass_hat_k.items()}
    return row | result.shortfalls
