"""SUPO: when the context fills, the policy sums it up, and goes on from the summary."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from agentgym.contexts import random_notes
from agentgym.contexts.base import Count, Expert, Prompt, Taken
from agentgym.contexts.bounded import BoundedContext, has_reply, last_exchange
from agentgym.env.actions import strip_reasoning
from agentgym.episodes.episode import Message
from agentgym.policies.base import ContextFullError


class SummaryContext(BoundedContext):
    class Settings(BoundedContext.Settings):
        instruction: str | None = Field(None, min_length=1)
        keep_last: bool = True
        max_summaries: int | None = Field(None, ge=0)
        teacher: Literal["informed", "format"] = "informed"
        forget: Literal["summary"] | None = None

    settings: Settings
    default_instruction = (
        "The context is full. Write a summary of all that you need to finish the task. You will "
        "see only the task and that summary."
    )
    just_summarized = False

    def add(self, message: Message) -> None:
        super().add(message)
        self.just_summarized = False

    def prompt(self, choices: Sequence[str] | None, count: Count) -> Prompt:
        if summary_prompt := self.summary_prompt(count):
            return summary_prompt
        # With room for the instruction, so that whatever is shown can be summed up later.
        self._history = self.fit(self._history, count, (self.instruction(),))
        return self.action_prompt(self.task + self._history, choices, count)

    def summary_prompt(self, count: Count, extra: Sequence[Message] = ()) -> Prompt | None:
        """If the newest exchange has filled the context, asks for a summary of all before it."""
        settings, instruction = self.settings, (self.instruction(),)
        older, _ = last_exchange(self._history)
        if self.just_summarized or not has_reply(older):
            return None
        endings = [instruction, extra] if extra else [instruction]
        if all(count((*self.task, *self._history, *end)) <= settings.room for end in endings):
            return None
        return self.ask_for_summary(older, count)

    def ask_for_summary(self, of: tuple[Message, ...], count: Count) -> Prompt:
        self.check_limit(self.segment + 1)
        instruction = (self.instruction(),)
        messages = self.task + self.fit(of, count, instruction) + instruction
        return Prompt(messages, max_tokens=self.settings.reply_room, summary=True)

    def take(self, prompt: Prompt, reply: Message, text: str) -> Taken | None:
        if not prompt.summary:
            return None
        # That action has changed the environment already, so by default it is not forgotten.
        _, newest = last_exchange(self._history)
        self.restart(strip_reasoning(text), newest if self.settings.keep_last else ())
        return Taken("summary")

    def restart(self, summary: str, kept: tuple[Message, ...]) -> None:
        summary = "" if self.settings.forget == "summary" else summary
        self._history = (self.note(f"Summary: {summary}"), *kept) if summary else kept
        self.segment, self.just_summarized = self.segment + 1, True

    async def teach(self, prompt: Prompt, expert: Expert, count: Count) -> str:
        if not (prompt.summary and self.settings.teacher == "format"):
            return await super().teach(prompt, expert, count)
        return random_notes.summary(prompt, prompt.messages[len(self.task) : -1], count)

    def check_limit(self, summaries: int) -> None:
        if (limit := self.settings.max_summaries) is not None and summaries > limit:
            raise ContextFullError(f"the limit of {limit} summaries")

    def instruction(self) -> Message:
        return self.note(self.settings.instruction or self.default_instruction)
