"""A scripted keeper of notes that shows only their format. What to keep is left for RL to learn.

It looks neither at the task nor at the expert's action. Its draws are keyed by the prompt.
"""

import random
from collections.abc import Callable, Mapping, Sequence

from agentgym.contexts import extracts
from agentgym.contexts.base import Count, Messages, Prompt
from agentgym.episodes.episode import Message
from agentgym.util.seeding import derive_seed

COMPRESS_CHANCE = {False: 0.1, True: 0.7}
"""By whether the status line warns."""


def summary(prompt: Prompt, shown: Messages, count: Count) -> str:
    """Of the old summary or one observation, so that a long one does not crowd the others out."""
    return _some_of(_one_of(shown, prompt), "\n".join, prompt, count)


def block(prompt: Prompt, shown: Messages, archive: Mapping[str, str], count: Count) -> str:
    """Its index is the observation's first word, and so does not tell which sentences are filed."""
    sentences = _one_of([each for each in shown if not each.from_context], prompt)
    index = extracts.new_index("".join(sentences[:1]), archive)
    return _some_of(
        sentences, lambda kept: extracts.as_blocks({index: "\n".join(kept)}), prompt, count
    )


def move(
    prompt: Prompt, unread: Sequence[str], recall_chance: float, is_warned: bool
) -> tuple[str | None, bool]:
    """The index to recall, and whether to compress."""
    generator = _generator("move", prompt)
    recalls = unread and generator.random() < recall_chance
    compresses = generator.random() < COMPRESS_CHANCE[is_warned]
    return generator.choice(unread) if recalls else None, compresses


def _one_of(shown: Sequence[Message], prompt: Prompt) -> list[str]:
    texts = {each.content: extracts.sentences_in([each]) for each in shown}
    return _generator("message", prompt).choice([*filter(None, texts.values())] or [[]])


def _some_of(
    sentences: Sequence[str], write: Callable[[Sequence[str]], str], prompt: Prompt, count: Count
) -> str:
    generator = _generator("sentences", prompt)
    size = generator.randint(1, len(sentences)) if sentences else 0
    drawn = generator.sample(list(enumerate(sentences)), size)
    return extracts.fitting(drawn, write, count, prompt.max_tokens)


def _generator(purpose: str, prompt: Prompt) -> random.Random:
    return random.Random(derive_seed(purpose, *(each.content for each in prompt.messages)))
