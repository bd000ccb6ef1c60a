"""MiniWoB's login page, with what the browser answered kept on disk.

A page is the same for the same seed and actions, and the browser would take most of a run's time.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from agentgym import Env, Observation, Step
from agentgym.policies.base import RandomPolicy
from agentgym.registry import env_factory
from agentgym.util.atomic import write_atomically
from agentgym.util.cache import cache_folder
from agentgym.util.seeding import derive_seed
from comparisons.declaration import Start

PAGE = "miniwob/login-user-v0"


class LoginPages(Env):
    """Task `i` is the page with the seed `i`."""

    def __init__(self, pages: int, max_turns: int) -> None:
        self.num_tasks, self.max_turns = pages, max_turns
        self.browser: Env | None = None

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        self.page = seed % self.num_tasks if task is None else task
        self.actions: list[str] = []
        return (await self._recalled()).observation

    async def step(self, action: str) -> Step:
        self.actions.append(action)
        return await self._recalled()

    async def close(self) -> None:
        if self.browser:
            await self.browser.close()

    async def _recalled(self) -> Step:
        key = derive_seed(self.max_turns, self.page, *self.actions)
        file = cache_folder("learning") / "login-pages" / f"{key}.json"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, json.dumps(asdict(await self._played())).encode())
        step: dict[str, Any] = json.loads(file.read_bytes())
        return Step(Observation(**step.pop("observation")), **step)

    async def _played(self) -> Step:
        if not self.browser:
            self.browser, self.done = env_factory(PAGE, {"max_turns": self.max_turns})(), 0
            step = Step(await self.browser.reset(self.page))
        for action in self.actions[self.done :]:
            step, self.done = await self.browser.step(action), self.done + 1
        return step


def _pieces(texts: Sequence[str]) -> list[str]:
    """An action is a token for each word, and a page one for each line."""
    pieces = (re.findall(r"\n*.+\n*" if "\n" in text else r" ?\S+", text) for text in texts)
    return sorted({piece for each in pieces for piece in each})


def login_start(pages: int, max_turns: int) -> Start:
    return Start(
        env="comparisons.login_pages:LoginPages",
        options={"pages": pages, "max_turns": max_turns},
        player=RandomPolicy(),
        pieces=_pieces,
        episodes=1000,
        steps=200,
        replies_only=True,
        layers=2,
        lr=1e-3,
    )
