"""ArCHer against PPO from a start that replies at random, where sharpening gains nothing.

Both keep the settings that were chosen for the other start.
"""

from dataclasses import replace

from comparisons import archer
from comparisons.questions_start import questions_start

EPISODES = 384

COMPARISON = replace(
    archer.COMPARISON,
    start=questions_start(**archer.GAME, skill=0.0),
    method=replace(archer.COMPARISON.method, budget=None),
    budget=EPISODES,
    budgets=(EPISODES,),
    seeds=range(3),
    untrained={},
)
