"""A tiny model that can search the made-up world, and often loses track of the question."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from agentgym.policies.base import Reply, Request
from agentgym_envs.search import qa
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
    """Where the next hop is a `hard` one, it follows the question with probability `care`, and
    otherwise does anything.
    """

    care: float
    hard: tuple[str, ...]

    async def act(self, request: Request) -> Reply:
        question, *rest = (message.content for message in request.messages)
        person, *relations = question.removeprefix("Who is ").removesuffix("?").split("'s ")
        hop, generator = len(rest) // 2, random.Random(request.seed)
        relation = [*relations, None][hop]
        if hop:
            (person,) = re.findall(r" is (\w+)", rest[-1])
            if relation in self.hard and generator.random() >= self.care:
                relation = generator.choice([*qa.RELATIONS, None])
        if relation is None:
            return Reply(f"<answer> {person} </answer>")
        return Reply(f"<search> {person} {relation} </search>")


def search_pieces(texts: Sequence[str]) -> list[str]:
    """Names are cut in two, so that those of the test split are new pairs of known tokens."""
    relations = [f" {relation}" for relation in qa.RELATIONS]
    return [*_MARKUP, *relations, *qa._STARTS.split(), *qa._ENDINGS.split()]


def search_start(hops: int, care: float, hard: tuple[str, ...]) -> Start:
    return Start(
        env="search/qa-v0",
        options={
            "hops": hops,
            "top_k": 1,
            "outdated": False,
            "max_turns": hops + 1,
            "prompt": "{question}",
        },
        player=CarelessReader(care, hard),
        pieces=search_pieces,
        episodes=4000,
        steps=1500,
        layers=2,
        replies_only=True,
    )
