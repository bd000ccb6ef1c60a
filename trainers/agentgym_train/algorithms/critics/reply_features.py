"""Several replies to each turn of a buffer, as the reference policy reads them.

The reference never changes, so a turn is read once.
"""

import itertools
import random
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from agentgym.util.seeding import derive_seed
from agentgym_train.algorithms.critics.ridge import Turns, standardized
from agentgym_train.algorithms.critics.trained_reader import Features
from agentgym_train.algorithms.replay_buffer import OffPolicy, Transition
from agentgym_train.data.batch import Batch
from agentgym_train.data.choices import ChoiceTrie

NEVER = -1e9  # A checkpoint takes no infinity.
TURNS_AT_ONCE = 256
Replies = list[list[int]]


@dataclass(frozen=True, eq=False)
class Reading:
    replies: Replies
    state: Tensor
    """The last hidden state at the prompt's end. Shape: [width]."""
    features: Tensor
    """That at each reply's last word, and then its log-prob. Shape: [replies, width + 1]."""
    priors: Tensor
    """Their softmax makes a mean over the replies one under the reference. Shape: [replies]."""


class ReplyFeatures:
    """A turn with up to `max_choices` gets them all. Any other gets `replies` of the policy's."""

    def __init__(self, algorithm: OffPolicy, replies: int, max_choices: int, hidden: bool) -> None:
        """Without `hidden`, the hidden states have a width of 0, and `turns` needs a reader's."""
        self._algorithm, self._replies, self._max_choices = algorithm, replies, max_choices
        self._has_hidden = hidden
        self._learner, self._renderer = algorithm.learner, algorithm.sampler.renderer
        self.readings: dict[Transition, Reading] = {}

    def read(self, generator: random.Random) -> None:
        """The buffer's new turns. Those with the same prompt and choices share a reading."""
        buffered, old = self._algorithm.buffer.transitions, self.readings
        self.readings = readings = {each: old[each] for each in buffered if each in old}
        alike, sampled = defaultdict(list), []
        for each in buffered:
            if self._is_listed(each):
                alike[each.state.tobytes(), tuple(each.turn.choices or ())].append(each)
            elif each not in readings:
                sampled.append(each)

        unread = [turns[0] for turns in alike.values() if turns[0] not in readings]
        for turns in _chunks(unread):
            self._read(turns, [list(_all_of(self._trie(each))) for each in turns], sampled=False)
        for first, *others in alike.values():
            readings.update((each, readings[first]) for each in others if each not in readings)
        count = self._replies - 1
        for turns in _chunks(sampled):
            fresh = iter(
                self._algorithm.resample([t for t in turns for _ in range(count)], generator)
            )
            replies = [[each.action, *itertools.islice(fresh, count)] for each in turns]
            self._read(turns, replies, sampled=True)

    def turns(self, read: Features | None = None) -> Turns:
        """All of the buffer, for the critic."""
        buffer = self._algorithm.buffer
        buffered = buffer.transitions
        readings = [self.readings[each] for each in buffered]
        replies = pad_sequence([each.features for each in readings], batch_first=True)
        priors = pad_sequence([r.priors for r in readings], batch_first=True, padding_value=NEVER)
        columns = [r.replies.index(t.action) for r, t in zip(readings, buffered, strict=True)]
        states = read.states if read else torch.stack([each.state for each in readings])
        replies = torch.cat([read.replies, replies], dim=2) if read else replies
        played = replies[range(len(buffered)), columns]
        entropies = -(priors.softmax(-1) * replies[..., -1]).sum(1)
        places = priors.new_tensor([n for side in buffer.sides for n in range(len(side.steps))])
        states = torch.column_stack([states, places, entropies])
        return Turns(
            states=standardized(states, states, scalars=2),
            replies=standardized(replies, played, scalars=1),
            priors=priors,
            logp=replies[..., -1],
            pairs=_pairs(buffered, readings).to(priors.device),
            played=torch.tensor(columns, device=priors.device),
            rewards=priors.new_tensor([each.reward for each in buffered]),
            done=priors.new_tensor([each.next_state is None for each in buffered]).bool(),
        )

    def state_dict(self) -> dict[str, Tensor]:
        """Read again, the sampled replies would differ, and so would the others' last bits."""
        buffered = self._algorithm.buffer.transitions
        readings = {each: self.readings[each] for each in buffered if each in self.readings}
        if not readings:
            return {}
        places = {each: n for n, each in enumerate(dict.fromkeys(readings.values()))}
        replies = [reply for each in places for reply in each.replies]
        return {
            "digests": torch.tensor([_digest(each) for each in readings]),
            "places": torch.tensor([places[each] for each in readings.values()]),
            "counts": torch.tensor([len(each.replies) for each in places]),
            "lengths": torch.tensor([len(reply) for reply in replies]),
            "tokens": torch.tensor([token for reply in replies for token in reply]),
            "states": torch.stack([each.state for each in places]),
            "features": torch.cat([each.features for each in places]),
            "priors": torch.cat([each.priors for each in places]),
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """After the buffer's. That may have lost episodes, so a digest finds each turn."""
        self.readings = {}
        if not state:
            return
        device, counts = self._learner.model.device, state["counts"].tolist()
        replies = (each.tolist() for each in state["tokens"].split(state["lengths"].tolist()))
        features, priors = (state[key].to(device).split(counts) for key in ("features", "priors"))
        stored = [
            Reading(list(itertools.islice(replies, count)), *tensors)
            for count, *tensors in zip(
                counts, state["states"].to(device), features, priors, strict=True
            )
        ]
        waiting: dict[int, deque[Reading]] = defaultdict(deque)
        for digest, place in zip(state["digests"].tolist(), state["places"].tolist(), strict=True):
            waiting[digest].append(stored[place])
        for each in self._algorithm.buffer.transitions:
            if found := waiting[_digest(each)]:
                self.readings[each] = found.popleft()

    def _trie(self, turn: Transition) -> ChoiceTrie | None:
        return self._renderer.choice_trie(turn.turn.choices)

    def _is_legal(self, turn: Transition, reply: list[int]) -> bool:
        """A stored episode may hold a reply that is none of the choices."""
        trie = self._trie(turn)
        return trie is None or trie.allowed_along(reply) is not None

    def _is_listed(self, turn: Transition) -> bool:
        is_short = len(turn.turn.choices or ()) <= self._max_choices
        return is_short and self._trie(turn) is not None and self._is_legal(turn, turn.action)

    def _probes(self, turns: Sequence[Transition], replies: Sequence[Replies]) -> Batch:
        """For each turn, the end of its prompt and then the last word of each reply."""
        probed = Batch()
        for turn, own in zip(turns, replies, strict=True):
            prompt = turn.state.tolist()
            probed.add_state(prompt)
            for reply in own:
                # Inline, the end token is dropped from the history, so its state means little.
                is_closed = len(reply) > 1 and reply[-1] in self._renderer.end_ids
                probed.add_state(prompt + (reply[:-1] if is_closed else reply))
        return probed

    def _read(self, turns: Sequence[Transition], replies: Sequence[Replies], sampled: bool) -> None:
        learner, reference = self._learner, self._algorithm.reference
        assert reference is not None
        scored = Batch()
        for turn, own in zip(turns, replies, strict=True):
            for reply in own:
                turn.add_to(scored, reply, self._renderer, self._algorithm.sampler.temperature)
        hidden = torch.empty(len(turns) + scored.rows, 0, device=learner.model.device)
        if self._has_hidden:
            with learner.model.using(reference):
                hidden = learner.states(self._probes(turns, replies))
        logp = _by_row(scored, learner.logprobs(scored, reference))
        # A sampled reply stands for others by its importance weight.
        priors = logp - _by_row(scored, learner.logprobs(scored)) if sampled else logp.clone()

        counts = [len(own) for own in replies]
        parts = hidden.split([1 + n for n in counts]), logp.split(counts), priors.split(counts)
        for turn, own, states, logps, prior in zip(turns, replies, *parts, strict=True):
            if not self._is_legal(turn, own[0]):
                logps[0], prior[0] = logps[1:].min(), NEVER
            features = torch.column_stack([states[1:], logps])
            self.readings[turn] = Reading(own, states[0].clone(), features, prior)


def _pairs(turns: Sequence[Transition], readings: Sequence[Reading]) -> Tensor:
    """Numbers for the replies that were played after each prompt. All others have 0."""
    numbers: dict[tuple[bytes, tuple[int, ...]], int] = {}
    prompts = [each.state.tobytes() for each in turns]
    for prompt, turn in zip(prompts, turns, strict=True):
        numbers.setdefault((prompt, tuple(turn.action)), len(numbers) + 1)
    rows = {
        reading: torch.tensor([numbers.get((prompt, tuple(r)), 0) for r in reading.replies])
        for reading, prompt in dict(zip(readings, prompts, strict=True)).items()
    }
    return pad_sequence([rows[each] for each in readings], batch_first=True)


def _chunks(turns: Sequence[Transition]) -> Iterator[Sequence[Transition]]:
    return (turns[at : at + TURNS_AT_ONCE] for at in range(0, len(turns), TURNS_AT_ONCE))


def _all_of(trie: ChoiceTrie | None) -> Iterator[list[int]]:
    assert trie
    if not trie.children:
        yield []
    for token, child in trie.children.items():
        yield from ([token, *rest] for rest in _all_of(child))


def _by_row(batch: Batch, values: Tensor) -> Tensor:
    """Shape: [targets] -> [rows]. On the CPU, where the order of a sum is fixed."""
    rows = torch.tensor(batch.targets.column("row"), dtype=torch.int64)
    return torch.zeros(batch.rows).index_add_(0, rows, values.cpu()).to(values.device)


def _digest(turn: Transition) -> int:
    return derive_seed(repr((turn.state.tolist(), turn.action, list(turn.turn.choices or ()))))
