"""An algorithm whose ranks send signals where files say, and an environment with a secret."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import agentgym
from agentgym_envs.games.guess_number import GuessNumber
from agentgym_train.algorithms import PPO


class Mortal(PPO):
    """The file `rank-1-update-3` in the working folder kills that rank after that update's first
    step, and `rank-1-save-3` while its checkpoint is gathered. Each works once. `stop-3` holds a
    process group, which gets SIGTERM in that update.
    """

    def step(self, batch, advantages, lr, number, *rest):
        metrics, rank = super().step(batch, advantages, lr, number, *rest), self.learner.ranks.rank
        if _take(f"rank-{rank}-update-{number}") is not None:
            _die()
        if _take(f"rank-{rank}-save-{number}") is not None:
            self.learner.optimizer.state_dict = _die
        if rank == 0 and (group := _take(f"stop-{number}")):
            os.killpg(int(group), signal.SIGTERM)
            time.sleep(3)  # For the request to arrive before the run ends.
        return metrics


def _take(name):
    if not (file := Path(name)).exists():
        return None
    text = file.read_text()
    file.unlink()
    return text


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


class Keyed(GuessNumber):
    def __init__(self, api_key, side_effects=False):
        super().__init__()
        if "$" in api_key:
            raise agentgym.AgentGymError("The key is as it was stored.")
        self.key, self.side_effects = api_key, side_effects

    async def step(self, action):
        step = await super().step(action)
        return replace(step, info={**step.info, "note": f"used {self.key}"})
