"""Classifiers of success, from a task's instruction and from a state."""

import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from agentgym.tokens.codec import Codec
from agentgym_train.algorithms.critics.heads import Head
from agentgym_train.algorithms.critics.readers import FrozenReader
from agentgym_train.algorithms.replay_buffer import Ids, ReplayBuffer, Side, Transition
from agentgym_train.model.forward import Forward

MAX_INSTRUCTION_TOKENS = 256


class Trajectory(NamedTuple):
    """One player's side of an episode."""

    steps: list[Transition]
    won: bool
    rows: Tensor
    """The instruction's, then each state's. Shape: [1 + steps, width]."""

    @property
    def rewards(self) -> list[float]:
        """Success alone. Under a cost for each turn, even a win's return may be below 0."""
        return [0.0] * (len(self.steps) - 1) + [float(self.won)]


class SuccessCritic(nn.Module):
    """Heads on the policy's frozen layers. Those never change, so each state is read once."""

    def __init__(self, forward: Forward, codec: Codec, width: int) -> None:
        super().__init__()
        self._reader, self._codec = FrozenReader(forward, ("states", "tasks")), codec
        self.scales = self._reader.scales
        self.task_head = Head(self._reader.width, width)
        self.state_heads = nn.ModuleList(Head(self._reader.width, width) for _ in range(2))
        self._rows: weakref.WeakKeyDictionary[Transition, Tensor] = weakref.WeakKeyDictionary()
        self._device = forward.model.device
        self.to(self._device)

    def read(self, buffer: ReplayBuffer) -> list[Trajectory]:
        if new := [side for side in buffer.sides if side.steps[0] not in self._rows]:
            states = self._reader.states([step.state for side in new for step in side.steps])
            split = states.split([len(side.steps) for side in new])
            tasks = self._reader.states([self._instruction(side) for side in new], "tasks")
            for side, task, rows in zip(new, tasks, split, strict=True):
                self._rows[side.steps[0]] = torch.cat([task[None], rows])
        return [Trajectory(s.steps, s.has_won, self._rows[s.steps[0]]) for s in buffer.sides]

    def loss(self, drawn: Sequence[Trajectory]) -> Tensor:
        of_tasks = torch.tensor([each.won for each in drawn], device=self._device).float()
        lengths = torch.tensor([len(each.steps) for each in drawn], device=self._device)
        of_states = of_tasks.repeat_interleave(lengths)
        states = torch.cat([each.rows[1:] for each in drawn])
        loss = cross_entropy(self.task_head(_tasks(drawn)), of_tasks)
        return loss + sum(cross_entropy(head(states), of_states) for head in self.state_heads)

    def task_values(self, trajectories: Sequence[Trajectory]) -> Tensor:
        return torch.sigmoid(self.task_head(_tasks(trajectories)))

    def state_values(self, trajectory: Trajectory) -> Tensor:
        """The less hopeful head's. Shape: [steps]."""
        logits = torch.stack([head(trajectory.rows[1:]) for head in self.state_heads])
        return logits.amin(0).sigmoid()

    def stored_rows(self, buffer: ReplayBuffer) -> dict[str, Tensor]:
        """Read again in other batches, their last bits would differ."""
        rows = [self._rows[steps[0]] for *_, steps in buffer.sides if steps[0] in self._rows]
        return {"rows": torch.cat(rows)} if rows else {}

    def restore_rows(self, buffer: ReplayBuffer, tensors: Mapping[str, Tensor]) -> None:
        if "rows" in tensors:
            sides = [steps for *_, steps in buffer.sides]
            split = tensors["rows"].to(self._device).split([1 + len(steps) for steps in sides])
            self._rows.update((steps[0], rows) for steps, rows in zip(sides, split, strict=True))

    def _instruction(self, side: Side) -> Ids:
        """The first paragraph that the player was told. On a screen, that is the goal."""
        own = (each for each in side.episode.messages if each.player == side.player)
        told = next(each for each in own if each.role != "system")
        text = self._codec.escape(told.content.strip().partition("\n\n")[0] or ".")
        return np.array(self._codec.encode(text, start=True)[:MAX_INSTRUCTION_TOKENS])


def _tasks(trajectories: Sequence[Trajectory]) -> Tensor:
    return torch.stack([each.rows[0] for each in trajectories])
