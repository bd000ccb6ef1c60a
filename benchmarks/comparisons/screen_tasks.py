"""Tasks on screens, with test tasks that no training task resembles."""

from typing import Any, ClassVar

from agentgym.util.seeding import derive_seed
from agentgym_envs.common.splits import split_of
from agentgym_envs.gui.phone.env import PhoneEnv
from agentgym_envs.web.miniwob.env import MiniWoB

KINDS = ("rectangle", "circle", "triangle", "letter", "digit")
COLOURS = {"train": ("red", "blue", "black", "yellow"), "test": ("green", "aqua", "magenta")}
_FIRST_SEED_WITH = """(() => {{
  for (let seed = {start}; ; seed++) {{
    Math.seedrandom(seed);
    const {{type, text, color}} = generateShape().shapes[0];
    if ((type == 'shape' ? text : type) == '{kind}' && color == '{colour}') return seed;
  }}
}})()"""
_HIDE_FIGURE = "document.querySelector('#area_svg').replaceChildren()"


class Shapes(MiniWoB):
    """MiniWoB's `identify-shape`, as a screenshot with marks.

    On the page itself, 70% of figures are letters or digits, which a blind policy could learn.
    Here the five answers are equally likely, and the splits have no colour in common.
    """

    _page_seeds: ClassVar[dict[tuple[int, str], int]] = {}

    def __init__(self, split: str = "train", blank: bool = False) -> None:
        super().__init__(page="identify-shape", observe="screenshot", marks=True, max_turns=1)
        self._colours, self._blank = COLOURS[split], blank

    async def start(self, seed: int, task: int | None) -> str:
        kind = KINDS[derive_seed("kind", seed) % len(KINDS)]
        colour = self._colours[derive_seed("colour", seed) % len(self._colours)]
        if (seed, colour) not in self._page_seeds:
            await super().start(0, None)
            script = _FIRST_SEED_WITH.format(start=seed % 2**40, kind=kind, colour=colour)
            self._page_seeds[seed, colour] = await self.surface.evaluate(script)
        goal = await super().start(self._page_seeds[seed, colour], None)
        if self._blank:
            await self.surface.evaluate(_HIDE_FIGURE, read=True)
        return goal


class PhoneGoals(PhoneEnv):
    """The simulated phone. Each goal's text belongs to one split, and every phone is new."""

    def __init__(self, split: str = "train", **options: Any) -> None:
        super().__init__(**options)
        self._split, self._is_searching, self.num_tasks = split, False, None

    async def start(self, seed: int, task: int | None) -> str:
        kind, self._is_searching = derive_seed("kind", seed) % len(self._names), True
        while split_of(await super().start(seed, kind), one_in=3) != self._split:
            seed = derive_seed("next", seed)
        self._is_searching = False
        return await super().start(seed, kind)

    async def enter(self, start: Any) -> None:
        if not self._is_searching:
            await super().enter(start)
