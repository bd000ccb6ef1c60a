"""The tokens that carry loss, and what they were sampled under."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from agentgym.episode import Episode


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
    """Whose token it is. A row is what gets one advantage: one player's side of one episode."""


@dataclass
class Batch:
    """Targets are the only source of loss, and only a turn's own tokens become targets."""

    sequences: list[list[int]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    rows: int = 0
    unshared_tokens: int = 0
    """What one sequence for each row and context would hold, with no padding."""

    def add_episode(self, episode: Episode, player: int | None = None) -> None:
        """Add a row. Forced tokens were no choice, so they are left out."""
        player = episode.players[0] if player is None else player
        length = 0
        for turn, tokens, path in episode.token_paths():
            if turn.player == player:
                self.unshared_tokens += len(path) - (length if tokens.reused == length else 0)
                self._add_turn(path, tokens.logprobs, tokens.allowed, tokens.temperature)
                length = len(path)
        self.rows += 1

    def add_demonstration(self, turns: Iterable[tuple[list[int], int]]) -> None:
        """Add a row from each turn's ids, and the count of those at the end that are its reply."""
        for path, reply_length in turns:
            self._add_turn(path, [0.0] * reply_length, None, 1.0)
        self.rows += 1

    def _add_turn(
        self,
        path: list[int],
        logprobs: Sequence[float],
        allowed: Sequence[Sequence[int]] | None,
        temperature: float,
    ) -> None:
        start = len(path) - len(logprobs)
        targets = [
            Target(
                sequence=len(self.sequences),
                position=start + index - 1,
                token=path[start + index],
                allowed=tuple(allowed[index]) if allowed else None,
                temperature=temperature,
                logprob=logprob,
                row=self.rows,
            )
            for index, logprob in enumerate(logprobs)
            if not allowed or len(allowed[index]) > 1
        ]
        if targets:
            self.sequences.append(path[: targets[-1].position + 1])
            self.targets += targets
