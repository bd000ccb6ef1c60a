"""A small network that reads a turn's history for the ridge critic, and learns to do so.

Its features have to foretell the next observation, which every turn has and which is far less
noisy than a return.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from agentgym_train.algorithms.replay_buffer import Side, Transition
from agentgym_train.data.tree import shared_length

WIDTH = 64
BUCKETS = 4096
"""Tokens share this many embeddings, so that a step costs the same for any vocabulary."""
Q_WEIGHT = 0.1
"""With much more, the features fit the noise in the returns."""
Text = tuple[int, ...]


class Texts:
    """Numbers the distinct texts, so that each is embedded once in a pass."""

    def __init__(self) -> None:
        self._numbers: dict[Text, int] = {}

    def number(self, tokens: Sequence[int]) -> int:
        bag = tuple(token % BUCKETS for token in tokens)
        return self._numbers.setdefault(bag, len(self._numbers))

    def bags(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of an `EmbeddingBag`, with weights that give any text the same norm."""
        lengths = [len(text) for text in self._numbers]
        return (
            torch.tensor([*itertools.chain(*self._numbers)], dtype=torch.int64, device=device),
            torch.tensor([0, *itertools.accumulate(lengths[:-1])], device=device),
            torch.tensor([n**-0.5 for n in lengths for _ in range(n)], device=device),
        )


class Histories:
    """A buffer's turns, in its order, by the numbers of their texts."""

    def __init__(
        self, sides: Sequence[Side], replies: Sequence[Sequence[list[int]]], device: torch.device
    ) -> None:
        """`replies` are those to rank in each turn."""
        texts, rows, ranks = Texts(), [], Texts()
        for side in sides:
            before: Sequence[int] = ()
            shown = side.steps[0].state.tolist()
            for turn in side.steps:
                follows = _observation(turn)
                outcome = *follows, hash((round(turn.reward, 1), turn.next_state is None))
                rows.append([texts.number(each) for each in (before, shown, turn.action, outcome)])
                before, shown = turn.action, follows
        self.before, self.shown, self.played, self.outcome = torch.tensor(rows, device=device).T
        lists = {id(own): own for own in replies}
        numbers = {key: torch.tensor([*map(ranks.number, own)]) for key, own in lists.items()}
        self.replies = pad_sequence([numbers[id(own)] for own in replies], True).to(device)
        self.texts, self.reply_texts = texts.bags(device), ranks.bags(device)
        lengths = [len(side.steps) for side in sides]
        self.episodes = torch.arange(len(rows), device=device).split(lengths)


class Features(NamedTuple):
    states: Tensor
    """Shape: [turns, width]."""
    replies: Tensor
    """Shape: [turns, replies, width]."""


class TrainedReader(nn.Module):
    """A state is a sum over the exchanges so far, each of a reply and the observation after it."""

    def __init__(self) -> None:
        super().__init__()
        # One table for each part that a text can play.
        self.tokens = nn.EmbeddingBag(BUCKETS, 4 * WIDTH, mode="sum")
        self.exchange = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.foretell = nn.Linear(WIDTH, WIDTH + 1)

    def loss(self, histories: Histories, episodes: Sequence[Tensor], goals: Tensor) -> Tensor:
        """Pick each turn's outcome from all of these episodes', and regress on Q's goal for it."""
        before, shown, reply, outcome = self._embedded(histories.texts)
        turns = torch.cat([*episodes])
        states = self._states(histories, episodes, before, shown)
        foretold = self.foretell(self.mix(states + reply[histories.played[turns]]))
        outcomes, right = histories.outcome[turns].unique(return_inverse=True)
        scores = foretold[:, 1:] @ outcome[outcomes].T / WIDTH**0.5
        error = nn.functional.mse_loss(foretold[:, 0], goals[turns])
        return nn.functional.cross_entropy(scores, right) + Q_WEIGHT * error

    @torch.no_grad()
    def features(self, histories: Histories) -> Features:
        before, shown, *_ = self._embedded(histories.texts)
        states = self._states(histories, histories.episodes, before, shown)
        replies = self._embedded(histories.reply_texts)[2][histories.replies]
        return Features(states, self.mix(states[:, None] + replies))

    def _embedded(self, bags: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, ...]:
        embedded: Tensor = self.tokens(*bags)
        return embedded.chunk(4, dim=1)

    def _states(
        self, histories: Histories, episodes: Sequence[Tensor], before: Tensor, shown: Tensor
    ) -> Tensor:
        turns = pad_sequence([*episodes], batch_first=True, padding_value=-1)
        exchanges = self.exchange(before[histories.before[turns]] + shown[histories.shown[turns]])
        states: Tensor = 0.3 * exchanges.cumsum(1)[turns >= 0]
        return states


def _observation(turn: Transition) -> list[int]:
    """What the next prompt adds."""
    if turn.next_state is None:
        return []
    path, following = [*turn.state.tolist(), *turn.action], turn.next_state.tolist()
    return list(following[shared_length(path, following) :])
