"""What training has spent, by its rows of metrics, and whether that ends the run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from agentgym_train.config.settings import Config
from agentgym_train.run.state import Evaluation

Unit = Literal["updates", "episodes", "tokens", "tool_calls", "time"]
Row = Mapping[str, Any]


def spent_in(row: Row) -> dict[str, float]:
    """Evaluations and the warm-up are free. Selecting tasks costs as much as training on them."""
    if row["kind"] not in ("train", "selection"):
        return {}
    played = row.get("tokens", {}).get("reply", 0)
    return {
        "updates": row["kind"] == "train",
        "episodes": row["episodes"] + row["errors"],
        "tokens": played - row.get("inherited_tokens", 0) + row.get("unplayed_tokens", 0),
        "tool_calls": row["tool_calls"],
        "time": row.get("sample_seconds", 0) + row.get("update_seconds", 0),
    }


def total_spent(rows: Iterable[Row]) -> Counter[str]:
    total = Counter[str]()
    for row in rows:
        total.update(spent_in(row))
    return total


def share_spent(config: Config, rows: Iterable[Row]) -> float:
    """Of the budget in `stop` that is nearest to its end."""
    if not (budgets := config.stop.budgets):
        return 0.0
    spent = total_spent(rows)
    return float(max(spent[unit] / budget for unit, budget in budgets.items()))


def share_done(config: Config, rows: Sequence[Row]) -> float:
    updates = sum(row["kind"] == "train" for row in rows)
    return min(1.0, max(updates / (config.updates or 1), share_spent(config, rows)))


def has_reached_score(config: Config, evaluation: Evaluation | None) -> bool:
    goals = config.stop.scores
    if not (goals and evaluation):
        return False
    return all(
        result.episodes and getattr(result, metric) >= goal
        for result in evaluation.results.values()
        for metric, goal in goals.items()
    )
