"""A scripted player. It knows the table and the answers so far, and never the secret."""

from collections.abc import Sequence

from agentgym_envs.games.twenty_questions.things import Table, Thing


def best_move(table: Table, remaining: Sequence[Thing], turns_left: int) -> str:
    """The question that splits `remaining` most evenly, or a guess."""
    yeses = map(sum, zip(*(thing.facts for thing in remaining), strict=True))
    smaller_sides = [min(count, len(remaining) - count) for count in yeses]
    # A guess also splits one thing off, and it may win.
    if turns_left == 1 or max(smaller_sides) <= 1:
        return remaining[0].guess
    return table.attributes[smaller_sides.index(max(smaller_sides))].question
