"""ARPO against GRPO and forks at random, on eight-hop search: tool calls to a success rate."""

from comparisons.declaration import Arm, Comparison, Settings
from comparisons.search_start import search_start


def _grid(size: int, **more: int) -> list[Settings]:
    shape = {"algorithm.group_size": size, **{f"algorithm.{k}": n for k, n in more.items()}}
    return [
        {"optimizer.lr": lr, "algorithm.groups": groups, "eval.every": 12 // groups, **shape}
        for lr in (4e-4, 1e-3)
        for groups in (2, 4)
    ]


_AFTER_ROOT = _grid(5, initial=1)

COMPARISON = Comparison(
    title="Eight-hop search",
    # The start is unsure at one relation in four, wherever in the question that comes.
    start=search_start(hops=8, care=0.2, hard=("doctor",)),
    settings={
        "sampling.max_new_tokens": 6,
        "algorithm.epochs": 2,
        "algorithm.log_kl": False,
        "eval.episodes": 100,
    },
    method=Arm(
        "least-sure", {"algorithm.name": "arpo", "algorithm.rule": "least-sure"}, _AFTER_ROOT
    ),
    baseline=Arm("grpo", {"algorithm.name": "grpo"}, _grid(4)),
    controls=[
        Arm("rise", {"algorithm.name": "arpo", "algorithm.rule": "rise"}, _grid(5, initial=1)),
        Arm(
            "new-actions",
            {"algorithm.name": "arpo", "algorithm.rule": "least-sure", "algorithm.draws": 8},
            _AFTER_ROOT,
        ),
    ],
    score="success_rate",
    threshold=0.9,
    cost="tool_calls",
    budget=3000,
    budgets=(500, 1000, 2000),
    target=1.5,
    tuning_seeds=range(100, 105),
    seeds=range(10),
)
