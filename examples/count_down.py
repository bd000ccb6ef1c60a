"""An environment of your own.

agentgym check examples/count_down.py:CountDown
agentgym train quickstart env=examples/count_down.py:CountDown
"""

import random

from agentgym import Env, Observation, Step


class CountDown(Env):
    fork_kind = "native"

    def __init__(self, most: int = 6):
        self.most = most

    async def reset(self, seed, task=None):
        self.left, self.turns = random.Random(seed).randint(2, self.most), 0
        rules = "Take all the stones in two turns, and no more than there are."
        return Observation(f"{rules} There are {self.left}.", choices=["1", "2", "3"])

    async def step(self, action):
        valid = action.strip() in ("1", "2", "3")
        self.left -= int(action) if valid else 0
        self.turns += 1
        won, done = self.left == 0, self.left <= 0 or self.turns == 2
        info = {"invalid": not valid, **({"success": won} if done else {})}
        observation = Observation(f"There are {self.left}.", choices=["1", "2", "3"])
        return Step(observation, reward=float(won), terminated=done, info=info)

    async def expert(self):
        return str(min(3, self.left))
