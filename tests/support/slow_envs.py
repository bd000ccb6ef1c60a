"""Environments that take time, or take their process down."""

import asyncio
import os
from pathlib import Path

from agentgym_envs.games.guess_number import GuessNumber


class Slow(GuessNumber):
    def __init__(self, seconds=0.0, log=None):
        super().__init__()
        self.seconds, self.log = seconds, log

    async def step(self, action):
        self._note("+")
        await asyncio.sleep(self.seconds)
        self._note("-")
        return await super().step(action)

    def _note(self, sign):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{sign} {os.getpid()}\n")


class Fatal(GuessNumber):
    """The first step ever taken ends the process. Each step is noted in `log`.

    The GPUs that its process may see are noted beside it.
    """

    def __init__(self, log, side_effects):
        super().__init__()
        self.log, self.side_effects = Path(log), side_effects

    async def step(self, action):
        is_first = not self.log.exists()
        with self.log.open("a") as file:
            file.write(action + "\n")
        if is_first:
            self.log.with_suffix(".gpus").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
            os._exit(1)
        return await super().step(action)


class FatalOnce(GuessNumber):
    """Notes each reset in `log`. The fifth ends the process."""

    def __init__(self, log):
        super().__init__()
        self.log = Path(log)

    async def reset(self, seed, task=None):
        with self.log.open("a") as file:
            file.write("reset\n")
        if len(self.log.read_text().split()) == 5:
            with self.log.open("a") as file:
                file.write("died\n")
            os._exit(1)
        await asyncio.sleep(0.5)  # So that the whole group is in flight.
        return await super().reset(seed, task)
