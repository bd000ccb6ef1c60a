"""Cooking games whose foods and verbs are swapped anew for each seed.

The training fold has 1,000 games and few ways to prepare each food. A tiny model learns those by
heart, and so never learns to read a recipe.
"""

import random
import re
from dataclasses import replace

from agentgym import Observation, Step, Wrapper

CUTS = ("slice", "dice", "chop")
COOKERS = {"fry": "stove", "roast": "oven", "grill": "toaster"}
FOODS = (
    *("banana", "black pepper", "block of cheese", "carrot", "chicken leg", "chicken wing"),
    *("cilantro", "flour", "olive oil", "orange bell pepper", "parsley", "pork chop"),
    *("purple potato", "red apple", "red hot pepper", "red onion", "red potato", "salt", "water"),
    *("white onion", "yellow bell pepper", "yellow potato"),
)
_COOKER = "|".join(COOKERS.values())
_WORD = re.compile(
    rf"\b(?:{'|'.join((*FOODS, *CUTS, *COOKERS))}|(?:(?<= in )|(?<=with the ))(?:{_COOKER}))\b"
)


class Relabelled(Wrapper):
    async def reset(self, seed: int, task: int | None = None) -> Observation:
        generator, self.shown = random.Random(seed), dict[str, str]()
        for words in (FOODS, CUTS, tuple(COOKERS)):
            self.shown |= zip(words, generator.sample(words, len(words)), strict=True)
        self.shown |= {COOKERS[verb]: COOKERS[self.shown[verb]] for verb in COOKERS}
        self.meant = {new: old for old, new in self.shown.items()}
        return self._relabelled(await super().reset(seed, task))

    async def step(self, action: str) -> Step:
        step = await super().step(_swapped(action, self.meant))
        return replace(step, observation=self._relabelled(step.observation))

    async def expert(self) -> str:
        return _swapped(await super().expert(), self.shown)

    def _relabelled(self, observation: Observation) -> Observation:
        choices = sorted(_swapped(each, self.shown) for each in observation.choices or ())
        return Observation(_swapped(observation.text, self.shown), choices=choices)


def _swapped(text: str, words: dict[str, str]) -> str:
    return _WORD.sub(lambda found: words[found[0]], text)
