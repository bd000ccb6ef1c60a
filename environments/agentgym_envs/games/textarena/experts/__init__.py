"""Scripted players. They read only those parts of a game that their seat has been shown."""

from agentgym_envs.games.textarena.experts import (
    boards,
    cards,
    guessing,
    planning,
    puzzles,
    talk,
    words,
)
from agentgym_envs.games.textarena.experts.turn import Expert

EXPERTS: dict[str, Expert] = {
    name: expert
    for family in (boards, cards, guessing, planning, puzzles, talk, words)
    for name, expert in family.EXPERTS.items()
}
