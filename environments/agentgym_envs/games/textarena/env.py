"""One seat at a TextArena game, as an environment."""

from typing import Any

from agentgym import Env, Observation, Step, extras
from agentgym.actions import strip_reasoning
from agentgym.seeding import PrivateRandom


class TextArenaEnv(Env):
    fork_kind = "native"

    def __init__(self, **options: Any) -> None:
        extras.require("textarena")
        self.options = options

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        import textarena

        self.random = PrivateRandom(seed)
        with self.random.active():
            self.game = textarena.make("GuessTheNumber-v0-raw", **self.options)
            self.game.reset(num_players=1, seed=seed)
        return self._observe()

    async def step(self, action: str) -> Step:
        move = strip_reasoning(action)[-4000:]
        if "[" not in move and "]" not in move:
            move = f"[{move}]"
        state = self.game.state
        turn = state.turn
        with self.random.active():
            done, _ = self.game.step(move)
        invalid = state.turn == turn or state.game_info[0]["invalid_move"]
        info = {"invalid": True} if invalid else {}
        if not done:
            return Step(self._observe(), info=info)
        reward = float(state.rewards[0])
        ending = Observation("\n".join([*self._news(), state.game_info[0]["reason"]]))
        return Step(ending, reward, terminated=True, info={**info, "success": reward >= 1})

    async def expert(self) -> str:
        hints = self.game.state.game_state["guess_history"]
        low = max([self.game.min_number, *(n + 1 for n, hint in hints if hint == "higher")])
        high = min([self.game.max_number, *(n - 1 for n, hint in hints if hint == "lower")])
        return f"[{(low + high) // 2}]"

    def _news(self) -> list[str]:
        return [text for sender, text, _ in self.game.get_observation()[1] if sender != 0]

    def _observe(self) -> Observation:
        numbers = range(self.game.min_number, self.game.max_number + 1)
        choices = [f"[{n}]" for n in numbers if n not in self.game.guessed_numbers]
        return Observation("\n".join(self._news()), choices=choices)
