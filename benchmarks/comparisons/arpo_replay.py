"""Replay of successes against GRPO, where one try in 64 succeeds: episodes to a success rate."""

from comparisons.declaration import Arm, Comparison, grid
from comparisons.locks import locks_start

_GRID = grid({"optimizer.lr": [2e-4, 4e-4], "algorithm.entropy_bonus": [0.02, 0.08]})
_REPLAY = {"algorithm.name": "arpo-replay"}
_REHEARSAL = {**_REPLAY, "algorithm.rehearse": 16}
_UNSOLVED_FIRST = {**_REHEARSAL, "algorithm.unsolved_weight": 8}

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
    method=Arm("rehearsal, unsolved first", _UNSOLVED_FIRST, _GRID, _GRID[3], budget=3840),
    baseline=Arm("grpo", {"algorithm.name": "grpo"}, _GRID, _GRID[2]),
    controls=[
        Arm("replay", _REPLAY, _GRID, _GRID[2], budget=3840),
        Arm("rehearsal", _REHEARSAL, _GRID, _GRID[3], budget=3840),
    ],
    score="success_rate",
    threshold=0.5,
    cost="episodes",
    budget=4800,
    budgets=(960, 1920, 3840),
    target=2,
    tuning_seeds=range(100, 105),
    seeds=range(10),
)
