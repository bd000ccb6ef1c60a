"""A scripted keeper of notes, so that any environment's expert can warm up a bounded context.

It copies the sentences that share the most words with the task, and reads back the entry that the
expert's next action needs. Where that works, it leaves RL little to learn.
"""

import re
from collections.abc import Callable, Container, Mapping, Sequence

from agentgym.contexts.base import Count
from agentgym.episodes.episode import Message

_TAG = re.compile(r"</?[\w-]+>|^(?:Summary|Memory): ")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_WORD = re.compile(r"[A-Za-z0-9]{1,60}")
_COMMON = frozenset(
    "a an and are as at be by for from i in is it of on or s that the to was will with you".split()  # noqa: SIM905
)


def extract(
    task: Sequence[Message], shown: Sequence[Message], count: Count, limit: int | None
) -> str:
    return fitting(_ranked(task, shown), " ".join, count, limit)


def blocks(
    task: Sequence[Message],
    shown: Sequence[Message],
    archive: Mapping[str, str],
    count: Count,
    limit: int | None,
) -> str:
    """Each new sentence, filed under its first word."""

    def write(sentences: Sequence[str]) -> str:
        filed: dict[str, str] = {}
        for sentence in sentences:
            filed[new_index(sentence, {*filed, *archive})] = sentence
        return as_blocks(filed)

    new = [pair for pair in _ranked(task, shown) if pair[1] not in archive.values()]
    return fitting(new, write, count, limit)


def new_index(text: str, taken: Container[str]) -> str:
    """Its first word, with a number if need be."""
    index = word = next(iter(_WORD.findall(text)), "note")
    while index in taken:
        index = f"{word}{int(index.removeprefix(word) or 1) + 1}"
    return index


def as_blocks(filed: Mapping[str, str]) -> str:
    written = "".join(f"<block {index}>{text}</block>" for index, text in filed.items())
    return f"{written}Filed {', '.join(filed)}."


def sentences_in(shown: Sequence[Message]) -> list[str]:
    """The distinct ones, but for the policy's own replies."""
    texts = (_TAG.sub("\n", each.content) for each in shown if each.role != "assistant")
    sentences = (each.strip() for text in texts for each in _SENTENCE_END.split(text))
    return list(dict.fromkeys(filter(None, sentences)))


def unread(shown: Sequence[Message], archive: Mapping[str, str]) -> list[str]:
    said = {each.content for each in shown}
    return [index for index in archive if f"<recall>{index}</recall>" not in said]


def index_to_recall(
    action: str, shown: Sequence[Message], archive: Mapping[str, str]
) -> str | None:
    """The entry that holds the most words of `action` that the context lacks."""
    missing = _not_shown(action, shown)
    held = {index: len(missing & _words(archive[index])) for index in unread(shown, archive)}
    return max(held, key=held.__getitem__) if any(held.values()) else None


def uses_lost_word(action: str, earlier: Sequence[Message], shown: Sequence[Message]) -> bool:
    """One that an `earlier` observation had, and that is no longer `shown`."""
    missing = _not_shown(action, shown) - _COMMON
    return any(missing & _words(each.content) for each in earlier if each.role != "assistant")


def _not_shown(action: str, shown: Sequence[Message]) -> set[str]:
    return _words(action).difference(*(_words(message.content) for message in shown))


def _ranked(task: Sequence[Message], shown: Sequence[Message]) -> list[tuple[int, str]]:
    """Sentences with their places, the most telling first, and of equals, the newest."""
    wanted = {word for message in task for word in _words(message.content)}
    telling = [
        (len(shared), place, sentence)
        for place, sentence in enumerate(sentences_in(shown))
        if (shared := wanted & _words(sentence)) - _COMMON
        and len(_WORD.findall(sentence)) > 2
        and not sentence.endswith("?")
    ]
    return [(place, sentence) for _, place, sentence in sorted(telling, reverse=True)]


def fitting(
    ranked: Sequence[tuple[int, str]],
    write: Callable[[Sequence[str]], str],
    count: Count,
    limit: int | None,
) -> str:
    def size(text: str) -> int:
        return count([Message(role="user", content=text)])

    kept: list[tuple[int, str]] = []
    written, empty = "", size("")
    for pair in ranked:
        longer = write([sentence for _, sentence in sorted([*kept, pair])])
        if limit and size(longer) - empty >= limit:  # The end of the turn takes a token too.
            break
        kept, written = [*kept, pair], longer
    return written


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_TAG.sub(" ", text).lower()))
