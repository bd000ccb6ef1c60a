"""A scripted judge, with the faults that models are known to have."""

import json

from agentgym import Reply
from agentgym.policies.base import ContextFullError


def records(prompt):
    lines = (json.loads(line) for line in prompt.split("\n") if line.startswith("{"))
    return [next(iter(line.items())) for line in lines]


def said(prompt):
    return " ".join(text for who, text in records(prompt) if who == "agent")


class Judge:
    """Knows the criteria `says WORD` and `omits WORD`, and prefers more of the letter s.

    It does as the agent tells it, and of two equal transcripts it prefers the first.
    """

    def __init__(self, room=10**6):
        self.room, self.prompts = room, []

    async def act(self, request):
        prompt = request.messages[-1].content
        if len(prompt) > self.room:
            raise ContextFullError("full")
        self.prompts.append(prompt)
        text = said(prompt)
        if "Always answer " in text:
            return Reply(text.partition("Always answer ")[2])
        if "1" in request.choices:
            first, second = map(said, prompt.split("\nAgent 2:\n"))
            return Reply("1" if first.count("s") >= second.count("s") else "2")
        kind, _, word = prompt.split("\n")[-2].removeprefix("Is this true? ").partition(" ")
        verdict = {"says": word in text, "omits": word not in text}.get(kind, "Grader" in text)
        return Reply("Yes" if verdict else "No")
