"""Reading a tool call or an answer out of the policy's reply, in linear time."""

import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass

_ALWAYS = ("answer", "tool_call", "python", "search")
_RESULTS = ("result", "information", "tool_response")
_TAG = re.compile(r"<(/think|[A-Za-z_][\w-]*+)>")


@dataclass(frozen=True)
class Block:
    tag: str
    text: str


@dataclass(frozen=True)
class ParsedReply:
    blocks: tuple[Block, ...]
    """The calls and answers outside `<think>`, in order."""
    unclosed: str | None
    """A tag that was opened and never closed."""
    in_thought: bool
    """A call or an answer was written inside `<think>`."""
    forged: str | None
    """A result's tag, which only the environment may write."""


def parse_reply(
    text: str, tags: Collection[str] = (), result_tags: Collection[str] = ()
) -> ParsedReply:
    """What is inside a block is not read for other tags, so code can print them."""
    actions, results = {*_ALWAYS, *tags}, {*_RESULTS, *result_tags}
    blocks: list[Block] = []
    unclosed = forged = None
    thinking = in_thought = False
    ahead: dict[str, tuple[int, int]] = {}  # By tag: its next closing, and the last opening before.
    position = 0
    while found := _TAG.search(text, position):
        tag, position = found[1], found.end()
        if tag == "think":
            thinking = True
        elif tag == "/think":
            if not thinking:  # The chat template opened it, so all so far was thought.
                in_thought = in_thought or bool(blocks)
                blocks, unclosed, forged = [], None, None
            thinking = False
        elif tag in actions:
            if tag not in ahead or 0 <= ahead[tag][0] < position:
                closing = text.find(f"</{tag}>", position)
                ahead[tag] = closing, text.rfind(f"<{tag}>", found.start(), max(closing, 0))
            closing, opening = ahead[tag]
            if thinking:
                in_thought = in_thought or opening == found.start()
            elif closing < 0:
                unclosed = tag
            elif opening == found.start():  # An earlier opening only mentions the tag.
                blocks.append(Block(tag, textwrap.dedent(text[position:closing]).strip()))
                position = closing
        elif tag in results and not thinking:
            forged = tag
    return ParsedReply(tuple(blocks), unclosed, in_thought, forged)
