"""A replay buffer of whole turns, for learning off policy."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentgym.episode import Episode, Turn
from agentgym_train.demonstrations import reply_paths
from agentgym_train.replies import Prompt
from agentgym_train.text.renderer import Renderer

Ids = NDArray[np.int32]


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

    def prompt(self, seed: int) -> Prompt:
        turn, is_summary = self.turn, self.turn.kind == "summary"
        return Prompt(
            self.state.tolist(), seed, turn.choices, turn.stop, turn.max_tokens, is_summary
        )


class ReplayBuffer:
    """Keeps the newest episodes whose turns fit in `capacity`, and always at least one."""

    def __init__(self, capacity: int, renderer: Renderer) -> None:
        self.capacity, self.renderer = capacity, renderer
        self._entries: deque[tuple[Episode, list[Transition]]] = deque()
        self._size = 0

    @property
    def episodes(self) -> list[Episode]:
        return [episode for episode, _ in self._entries]

    @property
    def transitions(self) -> list[Transition]:
        return [each for _, transitions in self._entries for each in transitions]

    def add(self, episode: Episode) -> None:
        if episode.scored and (transitions := list(self._split(episode))):
            self._entries.append((episode, transitions))
            self._size += len(transitions)
        while self._size > self.capacity and len(self._entries) > 1:
            self._size -= len(self._entries.popleft()[1])

    def _split(self, episode: Episode) -> Iterator[Transition]:
        for player in episode.players:
            places = [i for i, turn in enumerate(episode.turns) if turn.player == player]
            paths = reply_paths(episode, player, self.renderer)
            if any(len(path) > self.renderer.max_context for path, *_ in paths):
                continue  # Only a stored episode can be so long.
            states = [np.array(path[: len(path) - n], dtype=np.int32) for path, n, _ in paths]
            ends = [*places[1:], len(episode.turns)]
            for index, (path, *_) in enumerate(paths):
                turns = episode.turns[places[index] : ends[index]]
                yield Transition(
                    state=states[index],
                    action=path[len(states[index]) :],
                    turn=turns[0],
                    reward=sum(turn.reward(player) for turn in turns),
                    next_state=states[index + 1] if index + 1 < len(states) else None,
                )
