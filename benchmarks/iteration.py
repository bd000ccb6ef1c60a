"""A whole iteration (sampling, environments and the update), here and in TRL's GRPOTrainer.

TRL runs once with each of its settings, and is judged by its fastest sampling plus its fastest
update. AgentGym keeps its defaults. Its first iteration is cold, and the median of the last third
is warm.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

from agentgym_train.recipe import load_config
from iterations import ours, peer
from iterations.workloads import WORKLOADS, Workload, starting_settings
from processes import apart

TRL_SETTINGS = ((2, False), (8, True))
"""The micro-batch, and whether generation uses continuous batching."""


def compare(workload: Workload, folder: Path) -> dict[str, Any]:
    settings = apart(starting_settings, workload, folder) | {"updates": workload.iterations}
    config, tried = load_config(workload.recipe, settings), []
    runs = apart(ours.iterations, workload.recipe, settings, folder / "ours")
    rate = apart(ours.matmul_rate)
    for micro_batch, continuous in TRL_SETTINGS:
        found = apart(peer.iteration, config, folder, micro_batch, continuous)
        tried.append({"micro_batch": micro_batch, "continuous": continuous, **found})
    best = {key: min(run[key] for run in tried) for key in ("sample_seconds", "update_seconds")}
    later = runs[-max(1, len(runs) // 3) :]
    cold, warm = runs[0], {key: statistics.median(run[key] for run in later) for key in runs[0]}
    return {
        "ratio": sum(best.values()) / cold["seconds"],
        "warm_ratio": sum(best.values()) / warm["seconds"],
        "target": workload.target,
        "matmul_share": statistics.median(r["update_flops"] / r["update_seconds"] for r in runs)
        / rate,
        "matmul_gflops": rate / 1e9,
        "cold": cold,
        "warm": warm,
        "trl": {"seconds": sum(best.values()), **best, "tried": tried},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object last")
    parser.add_argument("--workload", choices=WORKLOADS, help="run only this one")
    arguments, results = parser.parse_args(), {}
    for name in [arguments.workload] if arguments.workload else WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            found = results[name] = compare(WORKLOADS[name], Path(folder))
        print(
            f"{name}: {found['ratio']:.1f} times TRL's speed cold, and {found['warm_ratio']:.1f} "
            f"warm. {found['cold']['shared']:.0%} of tokens are shared. The update runs at "
            f"{found['matmul_share']:.0%} of the matmul rate.",
            flush=True,
        )
    if arguments.json:
        ratio = next(iter(results.values()))["ratio"]
        print(json.dumps({"ratio": ratio, "threads": torch.get_num_threads(), **results}))


if __name__ == "__main__":
    main()
