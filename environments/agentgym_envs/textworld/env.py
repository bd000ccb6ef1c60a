"""One episode of a TextWorldExpress game. The engine gives the text, the score and the verdict."""

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import PositiveInt

from agentgym import Env, Observation, Step, TaskInfo, extras
from agentgym.errors import ForkError
from agentgym.util.settings import validate_options
from agentgym_envs.textworld.memory import Memory

if TYPE_CHECKING:
    from agentgym_envs.textworld.engine import Game

SEEDS_IN_A_FOLD = 1_000
FIRST_SEED = {"train": 0, "dev": 10_000, "test": 20_000}
_TRIMMED = "".join(map(chr, range(33)))  # What Java's trim() takes off.


class TextWorldEnv(Env):
    """Task `i` is the fold's seed number `i`. A subclass names the game and its parameters."""

    fork_kind = "native"
    num_tasks = SEEDS_IN_A_FOLD
    name: ClassVar[str]
    grammar: ClassVar[str]
    """The forms of the commands, for the system prompt."""
    strategy: ClassVar[Callable[[Memory], str | None]]
    parameters: Mapping[str, int] = {}
    """By the engine's names."""

    @validate_options
    def __init__(
        self,
        split: Literal["train", "dev", "test"] = "train",
        max_turns: PositiveInt = 100,
        reward: Literal["score", "success"] = "score",
        show_choices: bool = False,
    ) -> None:
        self._engine = _engine()
        self.split, self.max_turns = split, max_turns
        self._pays_score, self._shows_choices = reward == "score", show_choices
        self._parameters = ",".join(f"{key}={value:d}" for key, value in self.parameters.items())
        self.system_prompt = f"You play a text game. Reply with one command{self.grammar}"
        self._game: Game | None = None

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        await self.close()
        number = random.Random(seed).randrange(SEEDS_IN_A_FOLD) if task is None else int(task)
        self._seed = FIRST_SEED[self.split] + number
        self._game = game = await self._new_game()
        self._state, self._turns, self._best = game.start, 0, game.start.score
        self._memory = Memory(game.task, self.split, game.start)
        return self._show(f"{game.task}\n\n{game.start.observation}")

    async def step(self, action: str) -> Step:
        assert self._game
        before, command = self._state, action.strip(_TRIMMED)
        info: dict[str, Any] = {}
        if command == "help":  # Upstream answers this one in Python.
            text = self._game.task
        elif command in self.commands():
            self._state = self._game.step(command)
            self._memory.add(command, self._state)
            text = self._state.observation
        else:  # The engine refuses all that it does not list, so it need not see the agent's text.
            text, info["invalid"] = self._game.step("").observation, True
        state = self._state
        self._turns += 1
        self._best = max(self._best, state.score)
        terminated = state.won or state.lost or state.score >= 1
        truncated = not terminated and self._turns >= self.max_turns
        if terminated or truncated:
            info |= {"success": state.won, "scores": {"score": state.score, "best": self._best}}
        reward = state.score - before.score if self._pays_score else float(state.won)
        return Step(self._show(text), reward, terminated, truncated, info)

    def commands(self) -> Sequence[str]:
        return self._state.commands

    async def fork(self) -> Self:
        """By replay, as most of the engine's own copies share their state."""
        twin = copy.copy(self)
        twin._game = game = await self._new_game()
        twin._memory = Memory(game.task, self.split, game.start)
        for command, state in self._memory.history[1:]:
            if game.step(command) != state:
                raise ForkError("Replaying the commands led to a different state.")
            twin._memory.add(command, state)
        return twin

    async def expert(self) -> str:
        """From what the player has been shown, so it can take over at any turn."""
        command = type(self).strategy(self._memory.updated())
        # The game can no longer be won, as when a full inventory cannot be emptied.
        return command if command and command in self.commands() else "help"

    async def describe_tasks(self) -> list[TaskInfo]:
        game, first = f"{self.name} {self._parameters}", FIRST_SEED[self.split]
        return [TaskInfo("", ids=[f"{game} {first + n}"]) for n in range(SEEDS_IN_A_FOLD)]

    async def close(self) -> None:
        if self._game:
            self._game.close()
            self._game = None

    async def _new_game(self) -> "Game":
        game: Game = await self._engine.new_game(
            self.name, self._parameters, self.split, self._seed
        )
        return game

    def _show(self, text: str) -> Observation:
        text, commands = text.strip(), self.commands()
        if self._shows_choices:
            text += f"\n\nCommands: {', '.join(dict.fromkeys(commands))}"
        return Observation(text, choices=commands)


@functools.cache
def _engine() -> ModuleType:
    """What is missing is named when the first environment is built, before any model loads."""
    extras.require("textworld")
    extras.require_java()
    from agentgym_envs.textworld import engine

    return engine
