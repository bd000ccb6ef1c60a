"""ARPO against GRPO and branching at random, on three-hop search: tool calls to a success rate."""

from comparisons.declaration import Arm, Comparison, grid
from comparisons.search_start import search_start

_RATES = [1e-3, 3e-3]
# If all of its paths fork, a tree executes 14 or 28 calls. A group of GRPO's executes 12 or 24.
_TREES = [
    {"optimizer.lr": lr, "algorithm.group_size": size, "algorithm.initial": size // 4}
    for lr in _RATES
    for size in (8, 16)
]

COMPARISON = Comparison(
    title="Three-hop search",
    start=search_start(hops=3, care=0.4),
    settings={
        "sampling.max_new_tokens": 6,
        "algorithm.groups": 4,
        "algorithm.epochs": 2,
        "algorithm.log_kl": False,
        "eval.episodes": 100,
        "eval.every": 3,
    },
    method=Arm("arpo", {"algorithm.name": "arpo"}, _TREES, chosen=_TREES[0]),
    baseline=Arm(
        "grpo",
        {"algorithm.name": "grpo"},
        grid({"optimizer.lr": _RATES, "algorithm.group_size": [4, 8]}),
        chosen={"optimizer.lr": 1e-3, "algorithm.group_size": 4},
    ),
    controls=[
        Arm(
            "random branching",
            {"algorithm.name": "arpo", "algorithm.rule": "code", "algorithm.beta": 0.0},
            _TREES,
            chosen=_TREES[0],
        )
    ],
    score="success_rate",
    threshold=0.8,
    cost="tool_calls",
    budget=2000,
    target=2,
)
