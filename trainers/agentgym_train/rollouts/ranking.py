"""Rewards from a judge that compares the episodes of a group, for an environment that asks for it.

It runs in the trainer, as the episodes of one group may have been played in several places.
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence

from pydantic import ValidationError

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.policies.actor import Actor, ActorError
from agentgym.policies.judge import RANKING, Entry, compare
from agentgym.policies.loading import Model
from agentgym.rollout.pool import for_each
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.worker import Group, Specs

NEIGHBOURS = 4
"""On each side. In a group of up to 9, every episode meets every other."""


async def rank_groups(specs: Specs, groups: Sequence[Group], config: Config) -> None:
    """An episode's `rubric` gives way to `rank`: the share of its comparisons that it won."""
    rankings = [
        _Ranking(group, rollouts[0].options.get("judge"))
        for rollouts, group in zip(specs, groups, strict=True)
        if any(RANKING in each.info for each in group) and sum(e.scored for e in group) > 1
    ]
    pairs = [(ranking, *pair) for ranking in rankings for pair in ranking.pairs()]
    workers = min(len(pairs), (config.limits.concurrency + 1) // 2)  # A pair takes two calls.
    await for_each(pairs, lambda pair: pair[0].play(pair[1], pair[2]), workers)
    failed = [episode for ranking in rankings for episode in ranking.pay()]
    episodes = list(itertools.chain(*groups))
    if failed and sum(not e.scored for e in episodes) > config.max_error_rate * len(episodes):
        raise AgentGymError(
            f"{len(failed)} of {len(episodes)} episodes could not be ranked, as "
            f"{failed[0].reason}. That takes the errors over max_error_rate="
            f"{config.max_error_rate:g}."
        )


class _Ranking:
    def __init__(self, group: Group, judge: Model | None) -> None:
        if judge is None:
            raise AgentGymError(
                "The trainer ranks each group itself, so the run must name the judge too. Give it "
                "with --set judge=MODEL."
            )
        self._judge = Actor(judge, "judge")
        self._episodes = [episode for episode in group if episode.scored]
        # One that a limit cut off has no entry.
        entries = [_entry(episode) for episode in self._episodes]
        self._terms = next(filter(None, entries))
        self._transcripts = [entry and entry.transcript for entry in entries]
        self._wins: dict[tuple[int, int], float] = {}
        self._failures: dict[tuple[int, int], ActorError] = {}

    def pairs(self) -> list[tuple[int, int]]:
        count = len(self._episodes)
        pairs = itertools.combinations(range(count), 2)
        return [(a, b) for a, b in pairs if min(b - a, count + a - b) <= NEIGHBOURS]

    async def play(self, a: int, b: int) -> None:
        first, second = self._transcripts[a], self._transcripts[b]
        if not (first and second):
            self._wins[a, b], self._wins[b, a] = float(bool(first)), float(bool(second))
            return
        try:
            won = await compare(self._judge, first, second, self._terms.rubric)
        except ActorError as error:
            self._failures[a, b] = error
        else:
            self._wins[a, b], self._wins[b, a] = won, 1 - won

    def pay(self) -> list[Episode]:
        """Returns those that became errors."""
        out = self._set_aside()
        for place, episode in enumerate(self._episodes):
            if place in out:
                episode.status, episode.success, episode.reason = "error", False, out[place]
            elif episode.turns:
                wins = [won for (a, b), won in self._wins.items() if a == place and b not in out]
                last = episode.turns[-1]
                parts = {k: v for k, v in last.rewards.get(0, {}).items() if k != "rubric"}
                parts["rank"] = self._terms.weight * statistics.fmean(wins or [0.0])
                episode.turns[-1] = last.model_copy(update={"rewards": {**last.rewards, 0: parts}})
        return [self._episodes[place] for place in out]

    def _set_aside(self) -> dict[int, str]:
        """Those in the most failed comparisons, so that one episode cannot void its whole group."""
        out: dict[int, str] = {}
        while left := {pair: e for pair, e in self._failures.items() if not out.keys() & pair}:
            counts = Counter(itertools.chain(*left))
            worst = [place for place, count in counts.items() if count == max(counts.values())]
            out |= dict.fromkeys(worst, str(left[min(left)]))
        return out


def _entry(episode: Episode) -> Entry | None:
    try:
        return Entry.model_validate(episode.info[RANKING]) if RANKING in episode.info else None
    except ValidationError:
        raise AgentGymError(f"{episode.env} gave an info['{RANKING}'] of another form.") from None
