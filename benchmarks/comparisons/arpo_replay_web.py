"""Replay against GRPO on a web page, which has several ways to succeed.

Every arm keeps the settings that were chosen for it on the locks.
"""

from dataclasses import replace

from comparisons.arpo_replay import COMPARISON as LOCKS
from comparisons.declaration import Arm, Settings
from comparisons.login_pages import login_start


def _but(arm: Arm, name: str, settings: Settings) -> Arm:
    return replace(arm, name=name, settings={**arm.settings, **settings}, budget=None)


_PAPER, _NEWEST = LOCKS.controls[0], {"algorithm.store": 1}

COMPARISON = replace(
    LOCKS,
    title="12 login pages",
    start=login_start(pages=12, max_turns=4),
    settings={**LOCKS.settings, "algorithm.groups": 4, "eval.episodes": 96, "eval.every": 3},
    method=replace(LOCKS.method, budget=None),
    controls=[
        _but(_PAPER, "replay", {}),
        _but(_PAPER, "replay, the newest success", _NEWEST),
        _but(_PAPER, "replay, selected tasks", {"algorithm.select_tries": 16}),
        _but(LOCKS.method, "rehearsal, the newest success", _NEWEST),
    ],
    threshold=0.8,
    budget=2400,
    budgets=(),
)
