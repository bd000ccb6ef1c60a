"""A tiny model that can search the made-up world, and is careless with outdated facts."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from agentgym.policy import Reply, Request
from agentgym_envs.search import world
from comparisons.declaration import Start

_MARKUP = (
    "Who is ",
    "'s",
    "?\n\n",
    "<search> ",
    " </search>",
    "<answer> ",
    " </answer>",
    "\n\n<information>",
    " is ",
    " was ",
    ".\n",
    ".</information>\n\n",
    # Whole, or one slip would cost more tokens than the rest of its episode.
    "\n\nWrite <search>query</search> or <answer>...</answer>.\n\n",
    "\n\n<search> was never closed with </search>. ",
    "\n\n<answer> was never closed with </answer>. ",
    "Write <search>query</search> or <answer>...</answer>.\n\n",
    "No results",
)


@dataclass(frozen=True)
class CarelessReader:
    """Follows the question hop by hop, but takes the current fact only with probability `care`."""

    care: float

    async def act(self, request: Request) -> Reply:
        question, *rest = (message.content for message in request.messages)
        person, *relations = question.removeprefix("Who is ").removesuffix("?").split("'s ")
        hop = len(rest) // 2
        if hop:
            verb = "is" if random.Random(request.seed).random() < self.care else "was"
            (person,) = re.findall(rf" {verb} (\w+)", rest[-1])
        if hop == len(relations):
            return Reply(f"<answer> {person} </answer>")
        return Reply(f"<search> {person} {relations[hop]} </search>")


def _pieces(texts: Sequence[str]) -> list[str]:
    """Names are cut in two, so that those of the test split are new pairs of known tokens."""
    relations = [f" {relation}" for relation in world.RELATIONS]
    return [*_MARKUP, *relations, *world._STARTS.split(), *world._ENDINGS.split()]


def search_start(hops: int, care: float) -> Start:
    return Start(
        env="search/qa-v0",
        options={"hops": hops, "top_k": 2, "prompt": "{question}"},
        player=CarelessReader(care),
        pieces=_pieces,
        episodes=8000,
        steps=1600,
        replies_only=True,
    )
