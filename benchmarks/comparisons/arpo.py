"""ARPO against GRPO and forks at random, on eight-hop search: tool calls to a success rate."""

from comparisons.declaration import Arm, Comparison, Settings
from comparisons.search_start import search_start


def _grid(**shape: int) -> list[Settings]:
    own = {f"algorithm.{key}": value for key, value in shape.items()}
    return [
        {"optimizer.lr": lr, "algorithm.groups": groups, "eval.every": 12 // groups, **own}
        for lr in (4e-4, 1e-3)
        for groups in (2, 4)
    ]


_GROUPS, _TREES = _grid(group_size=4), _grid(group_size=5, initial=1)


def _arpo(name: str, rule: str, draws: int, chosen: int) -> Arm:
    settings = {"algorithm.name": "arpo", "algorithm.rule": rule, "algorithm.draws": draws}
    return Arm(name, settings, _TREES, _TREES[chosen], budget=2000)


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
    method=_arpo("least-sure, 8 draws", "least-sure", draws=8, chosen=0),
    baseline=Arm("grpo", {"algorithm.name": "grpo"}, _GROUPS, _GROUPS[3]),
    controls=[
        _arpo("rise", "rise", draws=1, chosen=0),
        _arpo("least-sure", "least-sure", draws=1, chosen=0),
        _arpo("random, 8 draws", "random", draws=8, chosen=0),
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

MATCHED = {
    "algorithm.groups": 2,
    "algorithm.group_size": 16,
    "optimizer.lr": 4e-4,
    "updates": 6,
    "eval.every": 0,
}
"""The paper's comparison: every arm has the same groups and updates. Half of a group are roots."""
