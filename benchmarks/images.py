"""GRPO on screenshots with SmolVLM-256M, here and at another commit.

It is timed with screenshots that come again, once each has been seen, and with new ones. `ratio`
is of whole iterations on the first kind, with the browser. `update_ratio` is of the gradient step.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import command_line
from iterations.ours import ROOT, check_out, iterations
from iterations.workloads import COMMON

FIRST_RELEASE = "028a529"
GROUPS, TIMED = 8, 4
SETTINGS = {
    **COMMON,
    "env": {
        "id": "miniwob/identify-shape-v0",
        "options": {"observe": "screenshot", "marks": True, "max_turns": 1},
    },
    "model.name": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "model.top_layers": 8,
    "sampling.choices": True,
    "sampling.image_options": {"do_image_splitting": False},
    "algorithm.groups": GROUPS,
    "algorithm.group_size": 8,
    "algorithm.entropy_bonus": 0.1,
    "limits.concurrency": 8,
}
POOLS = {"recurring": 2 * GROUPS, "new": None}


def measure(pool: int | None, tree: Path) -> dict[str, float]:
    first_pass = (pool or GROUPS) // GROUPS
    settings = {**SETTINGS, "env.pool": pool, "updates": first_pass + TIMED}
    rows = iterations("grpo", settings, tree)[-TIMED:]
    return {key: statistics.fmean(r[key] for r in rows) for key in ("seconds", "update_seconds")}


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("--against", default=FIRST_RELEASE, metavar="COMMIT")
    arguments, figures = parser.parse_args(), dict[str, Any]()
    with tempfile.TemporaryDirectory() as scratch:
        old = check_out(arguments.against, Path(scratch))
        for name, pool in POOLS.items():
            ours, theirs = measure(pool, ROOT), measure(pool, old)
            figures[name] = {
                "ratio": theirs["seconds"] / ours["seconds"],
                "update_ratio": theirs["update_seconds"] / ours["update_seconds"],
                "here": ours,
                "there": theirs,
            }
    command_line.report(arguments, {"ratio": figures["recurring"]["ratio"], **figures})


if __name__ == "__main__":
    main()
