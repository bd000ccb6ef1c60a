"""Messages as token ids, keeping the ids that were sampled.

Each turn's prompt is whatever the template makes of the conversation. As far as that text continues
the previous turn's, the previous ids are kept. Where the template has rewritten history, the prompt
branches off, and the earlier turn keeps the tokens that it was sampled under.
"""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from agentgym.env.actions import strip_reasoning
from agentgym.episodes.episode import Message
from agentgym.errors import AgentGymError
from agentgym.policies.base import ContextFullError
from agentgym.tokens.codec import IMAGE, Codec
from agentgym.tokens.templates import (
    ChatTemplate,
    InlineTemplate,
    Line,
    is_harmony,
    task_length,
    written_after,
)
from agentgym_train.config.settings import SamplingSettings
from agentgym_train.data.choices import ChoiceTrie
from agentgym_train.data.image_processor import ImageProcessor, takes_images
from agentgym_train.data.pictures import Picture, held, hold_all

MAX_BRANCHES = 64


@dataclass(frozen=True)
class Transcript:
    """A sequence so far, in pieces whose text and ids are both known."""

    pieces: tuple[tuple[str, tuple[int, ...]], ...] = ()
    pictures: tuple[Picture, ...] = ()
    branches: "tuple[Transcript, ...]" = ()
    """Earlier sequences that this one does not continue, and that a later prompt may."""

    @property
    def ids(self) -> list[int]:
        return [token for _, ids in self.pieces for token in ids]

    @property
    def ending(self) -> str:
        """The last of its text."""
        return "".join(text for text, _ in self.pieces[-3:])

    def then(self, text: str, ids: Sequence[int]) -> "Transcript":
        return Transcript((*self.pieces, (text, tuple(ids))), self.pictures, self.branches)

    def opening_of(self, text: str) -> tuple[int, int]:
        """How far `text` follows it: in characters, and in pieces."""
        position = count = 0
        for piece, _ in self.pieces:
            if not text.startswith(piece, position):
                break
            position, count = position + len(piece), count + 1
        return position, count


class Renderer:
    def __init__(self, tokenizer: Any, settings: SamplingSettings, network: Any) -> None:
        self.settings = settings
        sees = settings.images and takes_images(network.config)
        options = settings.image_options
        self.images = ImageProcessor(tokenizer, network.config, options) if sees else None
        self.codec = Codec(tokenizer)
        self.fingerprint = self.codec.fingerprint + (self.images.fingerprint if self.images else "")
        """Stored ids mean the same here only if this is the same."""
        self._trie = functools.lru_cache(maxsize=256)(self._build_trie)
        self._choice_ids = functools.lru_cache(maxsize=4096)(self.reply_ids)  # Lists overlap.
        self.inline = settings.rendering == "inline" or (
            settings.rendering == "auto" and not tokenizer.chat_template
        )
        kind = InlineTemplate if self.inline else ChatTemplate
        self._template = kind(tokenizer, settings.template_options)
        self._render = functools.lru_cache(maxsize=64)(self._template.render)  # A group repeats.
        self._first_prompt = self._template.render([("user", "a")])

        config = network.config.get_text_config()
        self.vocabulary: int = config.vocab_size
        self.positions: int | None = getattr(config, "max_position_embeddings", None)
        wanted = settings.max_context or longrope_window(config)
        self.max_context = min(filter(None, (wanted, self.positions)), default=32_768)

        declared = getattr(network.generation_config, "eos_token_id", None)
        ends = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        closing = self.codec.encode(self._template.closing().strip())[:1]
        ends = [token for token in closing if token in tokenizer.added_tokens_decoder] + ends
        self.end_ids: list[int] = [token for token in dict.fromkeys(ends) if token is not None]
        """Each of these ends a turn. The first is the one that the template would write."""
        if not self.end_ids:
            raise AgentGymError("The model has no end-of-sequence token to end its turns with.")

    def with_max_context(self, tokens: int) -> Self:
        twin = copy.copy(self)
        twin.max_context = tokens
        return twin

    def prompt(
        self, messages: Sequence[Message], previous: Transcript | None = None, branch: bool = False
    ) -> Transcript:
        """With `branch`, what it does not continue is kept for later prompts."""
        pictures, previous = hold_all(messages), previous or Transcript()
        tools = self.codec.escape(messages[0].tools) if messages and messages[0].tools else ""
        text = self._render(tuple(self._lines(messages, pictures)), tools)
        earlier = (Transcript(previous.pieces, previous.pictures), *previous.branches)
        best = max(earlier, key=lambda each: each.opening_of(text))
        position, count = best.opening_of(text)
        left = (each for each in earlier if each is not best or count < len(best.pieces))
        kept = Transcript(best.pieces[:count], pictures, tuple(left)[:MAX_BRANCHES] * branch)
        rest = text[position:]
        first, *others = rest.split(IMAGE)
        new = self.codec.encode(first, start=not position)
        for key, after in zip(others[::2], others[1::2], strict=True):
            assert self.images
            new += self.images.ids(held(int(key))) + self.codec.encode(after)
        return kept.then(rest, new)

    def with_reply(
        self, prompt: Transcript, text: str, ids: Sequence[int], dropped: Sequence[str] = ()
    ) -> Transcript:
        """The end token is a piece of its own: a template may close earlier turns with another.

        So is a stop string that is `dropped`, as a chat API's client never sees it.
        """
        if written_after(prompt.ending, text) != text:
            text = self.reply_text(ids)
        if places := [text.rfind(stop) for stop in dropped if stop in text]:
            said = text[: max(places)].rstrip()
            for count in range(len(ids) - 1, 0, -1):
                if said.startswith(head := self.codec.decode(ids[:count])):
                    prompt = prompt.then(self.codec.escape_reply(head), ids[:count])
                    text, ids = text[len(head) :], ids[count:]
                    break
        if ids and ids[-1] in self.end_ids:
            closed = prompt.then(self.codec.escape_reply(text), ids[:-1])
            return closed.then(self.codec.decode(ids[-1:]), ids[-1:])
        return prompt.then(self.codec.escape_reply(text), ids)

    def reply_ids(
        self, text: str, *, closed: bool = True, after: Transcript | None = None
    ) -> list[int]:
        """The ids with which the model would write `text` as a whole turn, by default its first."""
        text = written_after(after.ending if after else self._first_prompt, text)
        return self.codec.encode(self.codec.escape_reply(text)) + self.end_ids[:closed]

    def reply_text(self, ids: Sequence[int]) -> str:
        return self.codec.decode(ids[:-1] if ids and ids[-1] in self.end_ids else ids)

    def choice_trie(self, choices: Sequence[str] | None) -> ChoiceTrie | None:
        """None if the reply is free text."""
        return self._trie(tuple(choices)) if choices and self.settings.choices else None

    def reply_room(self, prompt: int, limit: int | None, choices: Sequence[str] | None) -> int:
        """In tokens, after a prompt of that many. Every one of the choices has to fit."""
        trie = self.choice_trie(choices)
        room = min(self.max_context - prompt, limit or self.max_context)
        if room < (trie.depth if trie else 1):
            raise ContextFullError(f"the context of {prompt + room} tokens is full")
        return room

    def _build_trie(self, choices: tuple[str, ...]) -> ChoiceTrie:
        return ChoiceTrie.of({choice: self._choice_ids(choice) for choice in choices})

    def _as_history(self, reply: str) -> str:
        if not self.inline and is_harmony(self._first_prompt):  # Its template takes no channels.
            return self.codec.escape(strip_reasoning(reply) if "<|channel|>" in reply else reply)
        return self.codec.escape_reply(reply)

    def _lines(self, messages: Sequence[Message], pictures: Sequence[Picture]) -> list[Line]:
        if pictures and not self.images:
            raise AgentGymError(
                "An observation has images, and this model reads only text. Take a vision model, "
                "with sampling.images=true, or have the environment send text (observe=elements)."
            )
        task = task_length([message.role for message in messages])
        longest = self.settings.max_observation_tokens or self.max_context // 2
        lines: list[Line] = []
        in_order = iter(pictures)
        for index, message in enumerate(messages):
            if message.role == "assistant":
                text = self._as_history(message.content)
            elif index < task:  # The task is never cut.
                text = self.codec.escape(message.content, markup=message.role == "tool")
            else:
                text = self.codec.escape(message.content, markup=True)
                text = self.codec.cut_middle(text, longest)
            images = "".join(f"{IMAGE}{next(in_order).key}{IMAGE}" for _ in message.images)
            lines.append((message.role, text + images))
        if self.settings.system is not None and not any(role == "system" for role, _ in lines):
            lines.insert(0, ("system", self.codec.escape(self.settings.system)))
        return lines


def longrope_window(config: Any) -> int | None:
    """Past it, LongRoPE changes its frequencies for the whole pass, and so earlier log-probs."""
    rope = getattr(config, "rope_parameters", None) or {}
    for each in (rope, *rope.values()):  # There may be one for each type of layer.
        if isinstance(each, dict) and each.get("rope_type") == "longrope":
            return int(each["original_max_position_embeddings"])
    return None
