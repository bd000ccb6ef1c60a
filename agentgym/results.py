"""What a set of episodes adds up to."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from agentgym.episode import Episode, Record

_Z = statistics.NormalDist().inv_cdf(0.975)


class Result(Record):
    """Errors are counted, and left out of everything else. With no episode, a rate is None."""

    version: int = 1
    env: str
    episodes: int
    """Those that were scored."""
    errors: int
    first_error: str | None
    success_rate: float | None
    ci95: tuple[float, float]
    mean_return: float | None
    return_ci95: tuple[float, float] | None
    reward_parts: dict[str, float]
    """The mean return, by named part."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The mean of each number under `scores` in the last `info`, such as F1. Missing is 0."""
    mean_turns: float | None
    """Those that the environment saw."""
    invalid_rate: float | None
    """The share of turns that the environment called invalid."""
    tool_calls: int
    """Those that ran. A call that several branches share counts once."""
    truncated: int
    restricted: bool
    """Whether a model's sampling was held to `obs.choices`. Never rank such a score with others."""
    context: dict[str, Any] = Field(default_factory=dict)
    """The context strategy's settings. Empty for the full history."""
    mean_segments: float | None = None
    """How many contexts an episode took."""
    peak_tokens: int = 0
    """The longest prompt with its reply. 0 if nothing counted them."""

    def __str__(self) -> str:
        errors = f", {self.errors} errors (first: {self.first_error})" if self.errors else ""
        if self.success_rate is None:
            return f"no episode was scored{errors}"
        scores = "".join(f"{name} {mean:.3f}, " for name, mean in self.scores.items())
        if self.context:
            scores += f"{self.mean_segments:.1f} contexts of up to {self.peak_tokens} tokens, "
        if self.truncated:
            scores += f"{self.truncated} truncated, "
        return (
            f"success {self.success_rate:.3f} (95%: {self.ci95[0]:.3f} to {self.ci95[1]:.3f}), "
            f"return {self.mean_return:.3f}, {scores}{self.episodes} episodes{errors}"
        )


def summarize(episodes: Sequence[Episode]) -> Result:
    scored = [episode for episode in episodes if episode.scored]
    turns = [turn for episode in scored for turn in episode.turns]
    returns = [episode.total_reward() for episode in scored]
    parts: Counter[str] = Counter()
    scores: Counter[str] = Counter()
    for episode in scored:
        if isinstance(given := episode.info.get("scores"), dict):
            scores.update({k: v for k, v in given.items() if isinstance(v, int | float)})
        player = episode.players[0]
        for turn in episode.turns:
            parts.update(turn.rewards.get(player, {}))
    return Result(
        env=episodes[0].env if episodes else "",
        episodes=len(scored),
        errors=len(episodes) - len(scored),
        first_error=next((episode.reason for episode in episodes if not episode.scored), None),
        success_rate=_mean([episode.success for episode in scored]),
        ci95=wilson_interval(sum(episode.success for episode in scored), len(scored)),
        mean_return=_mean(returns),
        return_ci95=_normal_interval(returns),
        reward_parts={name: total / len(scored) for name, total in sorted(parts.items())},
        scores={name: total / len(scored) for name, total in sorted(scores.items())},
        mean_turns=_mean([sum(t.kind == "action" for t in episode.turns) for episode in scored]),
        invalid_rate=_mean([turn.invalid for turn in turns]),
        tool_calls=sum(episode.executed_tool_calls for episode in scored),
        truncated=sum(episode.status == "truncated" for episode in scored),
        restricted=any(turn.tokens and turn.tokens.allowed is not None for turn in turns),
        context=episodes[0].context if episodes else {},
        mean_segments=_mean([len({(t.player, t.segment) for t in e.turns}) for e in scored]),
        peak_tokens=max((turn.prompt_tokens + turn.reply_tokens for turn in turns), default=0),
    )


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    if count == 0:
        return 0.0, 1.0
    centre = (successes + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4) / (count + _Z**2)
    return (centre - half if successes else 0.0), (centre + half if successes < count else 1.0)


def _normal_interval(values: Sequence[float]) -> tuple[float, float] | None:
    if len(values) < 2:
        return None
    mean, half = statistics.fmean(values), _Z * statistics.stdev(values) / math.sqrt(len(values))
    return mean - half, mean + half


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
