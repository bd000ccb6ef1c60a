"""A replay buffer of whole turns, and the base of algorithms that learn from one."""

import logging
import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from agentgym.episodes.episode import Episode, Tokens, Turn
from agentgym.errors import AgentGymError
from agentgym_train.algorithms.base import Algorithm, AlgorithmState
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.data.demonstrations import (
    Demonstration,
    rendered_alike,
    reply_paths,
    stored_episodes,
)
from agentgym_train.data.pictures import Picture, hold_all
from agentgym_train.data.renderer import Renderer
from agentgym_train.data.tree import shared_length
from agentgym_train.rollouts.collector import Collector
from agentgym_train.sampling.base import GenerationRequest

Ids = NDArray[np.int64]
logger = logging.getLogger("agentgym")


@dataclass(frozen=True, eq=False)
class Transition:
    state: Ids
    """The prompt."""
    action: list[int]
    turn: Turn
    """For what bounded the reply: its choices, stop strings and room."""
    reward: float
    """All that the player was paid until its next turn."""
    next_state: Ids | None
    """None after its last turn, however the episode ended."""
    pictures: tuple[Picture, ...] = ()

    def prompt(self, seed: int) -> GenerationRequest:
        turn, is_summary = self.turn, self.turn.kind == "summary"
        return GenerationRequest(
            self.state.tolist(), seed, turn.choices, turn.stop, turn.max_tokens, is_summary
        )

    def add_to(
        self, batch: Batch, action: list[int], renderer: Renderer, temperature: float
    ) -> None:
        """A row for `action` in this state. One that is no choice cannot teach the policy."""
        trie = renderer.choice_trie(self.turn.choices)
        allowed = trie.allowed_along(action) if trie else None
        reply = action if allowed or not trie else []
        batch.add_reply(self.state.tolist(), reply, allowed, temperature)


class Side(NamedTuple):
    """One player's part of an episode."""

    episode: Episode
    player: int
    steps: list[Transition]

    @property
    def has_won(self) -> bool:
        """In self-play, an episode's `success` speaks of only one player."""
        episode, is_alone = self.episode, len(self.episode.players) == 1
        return episode.success if is_alone else episode.total_reward(self.player) > 0


class ReplayBuffer:
    """Keeps the newest episodes whose turns fit in `capacity`, and always at least one."""

    def __init__(self, capacity: int, renderer: Renderer) -> None:
        self.capacity, self.renderer = capacity, renderer
        self.episodes: deque[Episode] = deque()
        self.sides: deque[Side] = deque()
        self.turns = 0
        self._side_counts: deque[int] = deque()

    @property
    def transitions(self) -> list[Transition]:
        return [step for side in self.sides for step in side.steps]

    def load(self, path: Path) -> None:
        self.extend(map(self._with_tokens, stored_episodes(path)))
        if not self.episodes:
            raise AgentGymError(f"No episode in {path} fits in the model's context.")

    def extend(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            if episode.scored and (sides := list(self._split(episode))):
                self.episodes.append(episode)
                self.sides += sides
                self._side_counts.append(len(sides))
                self.turns += sum(len(side.steps) for side in sides)
            while self.turns > self.capacity and len(self.episodes) > 1:
                self.episodes.popleft()
                for _ in range(self._side_counts.popleft()):
                    self.turns -= len(self.sides.popleft().steps)

    def _with_tokens(self, episode: Episode) -> Episode:
        """A checkpoint takes an episode with none for one that held a secret, and leaves it out."""
        episode = rendered_alike(episode, self.renderer)
        if any(turn.tokens for turn in episode.turns):
            return episode
        for player in episode.players:
            turns, previous = (turn for turn in episode.turns if turn.player == player), list[int]()
            paths = reply_paths(episode, player, self.renderer)
            for turn, (path, length, *_) in zip(turns, paths, strict=True):
                prompt = path[: len(path) - length]
                reused, previous = shared_length(previous, prompt), path
                turn.tokens = Tokens(
                    tokenizer=self.renderer.fingerprint,
                    reused=reused,
                    context=prompt[reused:],
                    sampled=path[len(prompt) :],
                    logprobs=[0.0] * length,  # No loss here reads them.
                )
        return episode

    def _split(self, episode: Episode) -> Iterator[Side]:
        for player in episode.players:
            paths = reply_paths(episode, player, self.renderer)
            # Only a stored episode can be too long.
            if paths and all(len(path) <= self.renderer.max_context for path, *_ in paths):
                yield Side(episode, player, list(_transitions(episode, player, paths)))


class OffPolicy(Algorithm):
    """Keeps a buffer in its checkpoints, which can start with stored episodes."""

    class Settings(Algorithm.Settings):
        buffer: int = Field(100_000, ge=1)
        offline: str | None = None

    settings: Settings

    @classmethod
    def check_offline(cls, config: Config) -> None:
        settings, by_env = config.algorithm_as(cls.Settings), Counter[str]()
        if not (path := settings.offline):
            return
        for episode in stored_episodes(Path(path)):
            by_env[episode.env] += len(episode.turns)
        if others := by_env.keys() - {env.id for env in config.sources().values()}:
            message = "%s holds episodes of %s, which is not this run's env."
            logger.warning(message, path, min(others))
        if not (turns := by_env.total()):
            raise AgentGymError(f"algorithm.offline: {path} holds no scored episode of training.")
        if turns > settings.buffer:
            raise AgentGymError(
                f"{path} holds {turns:,} turns, and the buffer would drop some. Set "
                f"algorithm.buffer={turns}."
            )

    def setup(self) -> None:
        self.buffer = ReplayBuffer(self.settings.buffer, self.sampler.renderer)

    async def start(self, collector: Collector) -> list[Episode]:
        if self.settings.offline:
            self.buffer.load(Path(self.settings.offline))
        return []

    def resample(self, drawn: Sequence[Transition], generator: random.Random) -> list[list[int]]:
        """A fresh reply of the policy to each."""
        prompts = [each.prompt(generator.getrandbits(53)) for each in drawn]
        with self.learner.model.gathered():
            return self.learner.ranks.split(
                lambda part: [tokens.sampled for tokens in self.sampler.complete(part)], prompts
            )

    def state_dict(self) -> AlgorithmState:
        return AlgorithmState(super().state_dict().tensors, list(self.buffer.episodes))

    def load_state_dict(self, state: AlgorithmState) -> None:
        super().load_state_dict(state)
        self.buffer.extend(state.episodes)


def _transitions(episode: Episode, player: int, paths: Demonstration) -> Iterator[Transition]:
    pictures = hold_all(episode.messages)
    places = [index for index, turn in enumerate(episode.turns) if turn.player == player]
    states = [np.array(path[: len(path) - n], dtype=np.int64) for path, n, *_ in paths]
    ends = [*places[1:], len(episode.turns)]
    for index, (path, *_) in enumerate(paths):
        turns = episode.turns[places[index] : ends[index]]
        yield Transition(
            state=states[index],
            action=path[len(states[index]) :],
            turn=turns[0],
            reward=sum(turn.reward(player) for turn in turns),
            next_state=states[index + 1] if index + 1 < len(states) else None,
            pictures=pictures,
        )
