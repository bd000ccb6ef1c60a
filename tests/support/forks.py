"""A game of two turns whose values are known. Its quickest reward is not its best."""

import agentgym
from agentgym import Env, Observation, Step

MOVES = {
    ("start", "left"): (0.0, "cave"),
    ("start", "right"): (0.5, "lake"),
    ("cave", "left"): (1.0, None),
    ("cave", "right"): (-1.0, None),
    ("lake", "left"): (0.25, None),
    ("lake", "right"): (-0.5, None),
}
CHOICES = ("left", "right")


class Forks(Env):
    async def reset(self, seed, task=None):
        self.place = "start"
        return Observation("start", choices=CHOICES)

    async def step(self, action):
        reward, self.place = MOVES[self.place, action]
        observation = Observation(self.place or "end", choices=CHOICES)
        return Step(observation, reward, not self.place, info={"success": reward == 1})


agentgym.register("test/forks-v0", Forks)
