"""What an episode's summaries and recalls did."""

import itertools
import re
from collections import Counter

from agentgym.episodes.episode import Episode, Turn

_WORD = re.compile(r"[^\W\d_]{3,}|\d+")
_COMMON = frozenset(("the", "and", "you", "with", "for", "that"))


def memory_use(episode: Episode) -> Counter[str]:
    counts = Counter[str]()
    for player in episode.players if episode.context else ():
        turns = [turn for turn in episode.turns if turn.player == player]
        for turn, following in itertools.pairwise(turns):
            if turn.kind in ("summary", "compress") and following.segment > turn.segment:
                counts["before_summaries"] += turn.prompt_tokens
                counts["after_summaries"] += following.prompt_tokens
        action = None
        for turn in reversed(turns):
            if turn.kind == "action":
                action = turn
            elif turn.kind == "recall":
                counts["recalls"] += 1
                counts["recalls_used"] += bool(action and _uses(episode, action, turn))
    return counts


def _uses(episode: Episode, action: Turn, recall: Turn) -> bool:
    """Not if the result had left the context by then."""
    results = (b for a, b in itertools.pairwise(action.prompt or ()) if a == recall.message)
    return any(_words(action.action) & _words(episode.messages[n].content) for n in results)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower())) - _COMMON
