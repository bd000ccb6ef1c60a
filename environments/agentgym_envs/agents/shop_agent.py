"""The default agent: a shop's assistant, written on the `openai` package alone."""

import json
from typing import Any

from openai import OpenAI

from agentgym_envs.agents.shop import FACTS, look_up

SYSTEM = "Look it up, then answer with the number alone."
TOOLS: list[Any] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
        },
    }
    for name in FACTS
]


def solve(task: Any, endpoint: Any) -> str | None:
    client = OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    messages: list[Any] = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": task.question},
    ]
    for _ in range(2):
        answer = client.chat.completions.create(model="agentgym", messages=messages, tools=TOOLS)
        messages.append(reply := answer.choices[0].message)
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            assert call.type == "function"
            result = look_up(call.function.name, json.loads(call.function.arguments).get("item"))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return reply.content
