"""Signs that a run has collapsed, read from its metrics."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

WINDOW = 10


def collapse_signs(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """A message for each sign in the last `WINDOW` updates, by the sign's name."""
    updates = [row for row in rows if row["kind"] == "train"]
    if len(updates) < WINDOW:
        return {}

    def mean(key: str, end: int = len(updates)) -> float:
        values = [row[key] for row in updates[end - WINDOW : end] if row.get(key) is not None]
        return statistics.fmean(values) if values else float("nan")

    signs = {}
    success, entropy, invalid = mean("success_rate"), mean("entropy"), mean("invalid_rate")
    peak = max(mean("success_rate", end) for end in range(WINDOW, len(updates) + 1, WINDOW))
    if peak >= 0.2 and success < peak / 2:
        signs["success"] = (
            f"success fell from {peak:.2f} to {success:.2f}. Try a lower optimizer.lr or a "
            "higher algorithm.kl."
        )
    if success < 0.9 and entropy < min(0.05, mean("entropy", WINDOW) / 4):
        signs["entropy"] = (
            f"entropy fell to {entropy:.3f} with success at {success:.2f}, so it has stopped "
            "exploring. Try a higher algorithm.entropy_bonus."
        )
    if success < 0.9 and mean("flat_groups") == 1:
        signs["signal"] = (
            f"no group's rewards have differed for {WINDOW} updates, so there is nothing to learn "
            "from. Try a warm-up, easier tasks or larger groups."
        )
    if invalid > max(0.5, mean("invalid_rate", WINDOW) + 0.25):
        signs["invalid"] = f"{invalid:.0%} of actions are now invalid. Try a lower optimizer.lr."
    return signs
