"""Replay of successes against GRPO, where one try in 64 succeeds: episodes to a success rate."""

from comparisons.declaration import Arm, Comparison, grid
from comparisons.locks import locks_start

_GRID = grid({"optimizer.lr": [4e-4, 1e-3], "algorithm.entropy_bonus": [0.05, 0.2]})

COMPARISON = Comparison(
    title="16 combination locks",
    start=locks_start(locks=16, presses=3),
    settings={
        "algorithm.groups": 8,
        "algorithm.group_size": 8,
        "algorithm.epochs": 4,
        "algorithm.clip_high": 0.3,  # Replay's default, so that the replay is the only difference.
        "algorithm.log_kl": False,
        "eval.episodes": 160,
        "eval.every": 5,
    },
    # No task selection: 16 tries would drop three locks in four, and the score is over all of them.
    method=Arm(
        "arpo-replay",
        {"algorithm.name": "arpo-replay"},
        _GRID,
        chosen={"optimizer.lr": 0.0004, "algorithm.entropy_bonus": 0.05},
    ),
    baseline=Arm(
        "grpo",
        {"algorithm.name": "grpo"},
        _GRID,
        chosen={"optimizer.lr": 0.0004, "algorithm.entropy_bonus": 0.05},
    ),
    score="success_rate",
    threshold=0.5,
    cost="episodes",
    budget=5760,
    target=2,
)
