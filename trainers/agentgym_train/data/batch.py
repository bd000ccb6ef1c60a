"""The tokens that carry loss, and what they were sampled under."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from agentgym.episodes.episode import Episode
from agentgym_train.data.columns import Columns
from agentgym_train.data.pictures import Picture, hold, hold_all


@dataclass(frozen=True, slots=True)
class Target:
    """One token that the policy chose."""

    sequence: int
    position: int
    """The token is predicted from this position of the sequence: the one before its own."""
    token: int
    allowed: tuple[int, ...] | None
    temperature: float
    logprob: float
    row: int
    """Whose token it is. A row is one player's side of one episode, or one reply by itself."""
    turn: int = 0


@dataclass(frozen=True, slots=True)
class Probe:
    """The state before a token, for a critic to read."""

    sequence: int
    position: int
    row: int
    turn: int
    chosen: bool
    """Whether the token is a target."""


class Example(NamedTuple):
    """One reply to imitate."""

    path: list[int]
    """All ids up to its end."""
    length: int
    """How many of them are the reply."""
    allowed: list[list[int]] | None = None
    """What each would have been drawn from, if sampling is held to choices."""
    images: tuple[bytes, ...] = ()


@dataclass
class Batch:
    """Targets are the only source of loss, and only a turn's own tokens become targets."""

    sequences: list[list[int]] = field(default_factory=list)
    targets: Columns[Target] = field(default_factory=lambda: Columns(Target))
    probes: Columns[Probe] = field(default_factory=lambda: Columns(Probe))
    rows: int = 0
    unshared_tokens: int = 0
    """What one sequence for each row and context would hold, with no padding."""
    episodes: dict[int, Episode] = field(default_factory=dict)
    """By row."""
    pictures: set[Picture] = field(default_factory=set)

    def __setattr__(self, name: str, value: Any) -> None:
        """An algorithm may give it a list of targets or probes, such as some of its own."""
        if name in ("targets", "probes") and not isinstance(value, Columns):
            value = Columns(Target if name == "targets" else Probe, value)
        super().__setattr__(name, value)

    def add_episode(
        self,
        episode: Episode,
        player: int | None = None,
        probe: Literal["targets", "response", "turns"] | None = None,
        only_turn: int | None = None,
    ) -> None:
        """Add a row. Forced tokens were no choice, so they are left out.

        `probe` says which states a critic reads: those before each target, before each token of the
        `response` (all after the first prompt, the world's too), or before each turn.
        """
        player = episode.players[0] if player is None else player
        places = {id(turn): index for index, turn in enumerate(episode.turns)}
        self.episodes[self.rows] = episode
        self.pictures.update(hold_all(episode.messages))
        length = 0
        for turn, tokens, path in episode.token_paths():
            if turn.player != player or only_turn not in (None, places[id(turn)]):
                continue
            goes_on = tokens.reused >= length - 1  # Inline, the end token is dropped.
            self.unshared_tokens += len(path) - (tokens.reused if goes_on else 0)
            index, known = places[id(turn)], len(self.targets)
            self._add_turn(path, tokens.logprobs, tokens.allowed, tokens.temperature, index)
            if probe:
                chosen = set(self.targets.column("position")[known:])
                first = max(1, tokens.reused if length else len(path) - len(tokens.sampled))
                positions = {
                    "targets": chosen,
                    "response": range(first - 1, len(path) - 1),
                    "turns": [len(path) - len(tokens.sampled) - 1],
                }[probe]
                self._add_probes(path, sorted(positions), chosen, index)
            length = len(path)
        self.rows += 1

    def add_reply(
        self,
        prompt: list[int],
        reply: list[int],
        allowed: Sequence[Sequence[int]] | None,
        temperature: float,
    ) -> None:
        """Add a row of one turn, for a loss that needs no old log-probs."""
        self._add_turn(prompt + reply, [0.0] * len(reply), allowed, temperature)
        self.rows += 1

    def add_state(self, path: list[int]) -> None:
        """Add a row with no target, and one probe: the state after its last token."""
        self._add_probes(path, [len(path) - 1], set(), 0)
        self.rows += 1

    def add_demonstration(self, examples: Iterable[Example]) -> None:
        for path, reply_length, allowed, images in examples:
            self.pictures.update(map(hold, images))
            self._add_turn(path, [0.0] * reply_length, allowed, 1.0)
        self.rows += 1

    def turns(self) -> list[tuple[Target, list[int]]]:
        """For each turn, its first target and the indices of all of them."""
        by_turn = (self.targets.indices([sequence]) for sequence in self.targets.runs)
        return [(self.targets[indices[0]], indices) for indices in by_turn]

    def annotate(self, advantages: Sequence[float], entropies: Sequence[float]) -> None:
        """Write each target's into its episode, for the viewer.

        Turns are replaced, as a branch shares its parent's.
        """
        positions, rounded = np.array(self.targets.column("position")), np.round(entropies, 4)
        for first, indices in self.turns():
            turns = self.episodes[first.row].turns
            tokens = turns[first.turn].tokens
            assert tokens
            own, here = np.zeros(len(tokens.sampled)), np.array(indices)
            own[positions[here] - (tokens.reused + len(tokens.context) - 1)] = rounded[here]
            changes = {
                "advantage": statistics.fmean(map(advantages.__getitem__, indices)),
                "tokens": tokens.model_copy(update={"entropies": own.tolist()}),
            }
            turns[first.turn] = turns[first.turn].model_copy(update=changes)

    def _add_turn(
        self,
        path: list[int],
        logprobs: Sequence[float],
        allowed: Sequence[Sequence[int]] | None,
        temperature: float,
        turn: int = 0,
    ) -> None:
        start = len(path) - len(logprobs)
        fields: dict[str, Any] = {
            "position": list(range(start - 1, len(path) - 1)),
            "token": path[start:],
            "logprob": list(logprobs),
        }
        if allowed:
            fields["allowed"] = list(map(tuple, allowed))
            is_choice = [len(ids) > 1 for ids in allowed]
            fields = {name: list(compress(each, is_choice)) for name, each in fields.items()}
        if positions := fields["position"]:
            same = {"allowed": None, "temperature": temperature, "row": self.rows, "turn": turn}
            self.targets.add(len(positions), sequence=len(self.sequences), **same | fields)
            self.sequences.append(path[: positions[-1] + 1])

    def _add_probes(
        self, path: list[int], positions: list[int], chosen: set[int], turn: int
    ) -> None:
        if positions:
            fields = {"position": positions, "chosen": list(map(chosen.__contains__, positions))}
            same = {"sequence": len(self.sequences), "row": self.rows, "turn": turn}
            self.probes.add(len(positions), **fields, **same)
            self.sequences.append(path[: positions[-1] + 1])
