"""Memex against summaries and a window: success after the same training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from comparisons.context_start import RECALL_PIECES, SEARCH_PIECES, ContextStart
from comparisons.copying import INSTRUCTIONS, PROMPT
from comparisons.declaration import Settings, grid


@dataclass(frozen=True)
class ContextTask:
    start: ContextStart
    settings: Settings
    """Shared by all arms. Each of the start's contexts is an arm."""
    chosen: Mapping[str, Settings] = field(default_factory=dict)
    """By context, the point of `GRID` that `--tune` picked."""


@dataclass(frozen=True)
class Claim:
    method: str
    baseline: str
    eval_set: str
    """Of the recall task."""
    points: float


def _contexts(tokens: int, reserve: int) -> list[Settings]:
    size = {"tokens": tokens, "reserve": reserve}
    return [
        {"name": "window", **size},
        {"name": "summary", **size, "instruction": INSTRUCTIONS["summary"]},
        {
            "name": "indexed",
            **size,
            "instruction": INSTRUCTIONS["indexed"],
            "guide": "",
            "listed": 0,
        },
    ]


def _pages(length: int, facts: int, early: float) -> Settings:
    fixed = {"lines": 3, "digits": 2, "prompt": PROMPT}
    return {"length": length, "facts": facts, "early": early, **fixed}


_GRPO = {
    "algorithm.clip_high": 0.28,
    "algorithm.log_kl": False,
    "algorithm.min_std": 0,
    "eval.every": 0,
}
_SEARCH = {"hops": 4, "top_k": 2, "prompt": "{question}"}
GRID = grid({"optimizer.lr": [3e-4, 1e-3]})
TUNING_SEEDS = (100,)
CLAIM = Claim("indexed", "summary", eval_set="many", points=15)
TASKS = {
    "recall": ContextTask(
        ContextStart(
            "games/recall-v0",
            [_pages(12, 3, 0.5), _pages(12, 6, 0.75), _pages(16, 12, 0.75)],
            _contexts(tokens=96, reserve=28),
            RECALL_PIECES,
            episodes=900,
            steps=1500,
            forgetting=0.1,
            drill_steps=600,
        ),
        {
            **_GRPO,
            "env.options": _pages(12, 5, 0.6),
            "updates": 16,
            "algorithm.groups": 6,
            "algorithm.group_size": 6,
            "limits.max_turns": 120,
            "eval.episodes": 48,
            # 56 pages are 784 tokens, over eight contexts. A summary has room for six codes.
            "eval.sets.few.options": _pages(56, 3, 0.5),
            "eval.sets.many.options": _pages(56, 12, 0.5),
        },
        chosen={"window": GRID[1], "summary": GRID[0], "indexed": GRID[0]},
    ),
    "search": ContextTask(
        ContextStart(
            "search/qa-v0",
            [_SEARCH],
            _contexts(tokens=96, reserve=24),
            SEARCH_PIECES,
            episodes=1000,
            steps=1600,
        ),
        {
            **_GRPO,
            "env.options": _SEARCH,
            "updates": 16,
            "algorithm.groups": 6,
            "algorithm.group_size": 6,
            "sampling.max_new_tokens": 8,
            "limits.max_turns": 12,
            "eval.episodes": 100,
            "eval.sets.test.options": {"split": "test"},
        },
        chosen=dict.fromkeys(("window", "summary", "indexed"), GRID[0]),
    ),
}
