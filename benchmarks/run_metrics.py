"""Reading a run's `metrics.jsonl`."""

import json
from pathlib import Path
from typing import Any


def whole_rows(run: Path | str) -> list[dict[str, Any]]:
    """The run may still be writing its last line."""
    file = Path(run, "metrics.jsonl")
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines]


def update_rows(run: Path | str) -> list[dict[str, Any]]:
    return [row for row in whole_rows(run) if row["kind"] == "train"]
