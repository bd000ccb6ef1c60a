"""Agents on real clients, unchanged but for the URL and the key. Each adds with a tool."""

import asyncio
import json

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
FUNCTION = {"name": "add", "description": "Adds.", "parameters": SCHEMA}
TURNS = 3


def add(a: int, b: int) -> int:
    """Adds.

    Args:
        a: One number.
        b: Another.
    """
    return a + b


def _openai(endpoint):
    from openai import OpenAI

    return OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)


def chat_completions(task, endpoint, stream=False):
    api, messages = _openai(endpoint).chat.completions, [{"role": "user", "content": task.question}]
    asked = {"model": "m", "tools": [{"type": "function", "function": FUNCTION}]}
    for _ in range(TURNS):
        if stream:
            usage = {"include_usage": True}
            with api.stream(messages=messages, stream_options=usage, **asked) as events:
                answer = events.get_final_completion()
        else:
            answer = api.create(messages=messages, **asked)
        messages.append(reply := answer.choices[0].message)
        if not reply.tool_calls:
            return reply.content
        for call in reversed(reply.tool_calls):  # As tools that run at once may end.
            result = str(add(**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(task, endpoint, stream=False):
    api, items, previous = _openai(endpoint).responses, task.question, {}
    asked = {"model": "m", "tools": [{"type": "function", **FUNCTION}]}
    for _ in range(TURNS):
        if stream:
            with api.stream(input=items, **asked, **previous) as events:
                answer = events.get_final_response()
        else:
            answer = api.create(input=items, **asked, **previous)
        previous = {"previous_response_id": answer.id}
        items = [
            {"type": "function_call_output", "call_id": call.call_id}
            | {"output": str(add(**json.loads(call.arguments)))}
            for call in answer.output
            if call.type == "function_call"
        ]
        if not items:
            return answer.output_text


def anthropic(task, endpoint, stream=False):
    from anthropic import Anthropic

    api = Anthropic(base_url=endpoint.base_url, api_key=endpoint.api_key).messages
    messages = [{"role": "user", "content": task.question}]
    tool = {"name": "add", "description": "Adds.", "input_schema": SCHEMA}
    asked = {"model": "m", "max_tokens": 200, "tools": [tool]}
    for _ in range(TURNS):
        if stream:
            with api.stream(messages=messages, **asked) as events:
                answer = events.get_final_message()
        else:
            answer = api.create(messages=messages, **asked)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": str(add(**block.input))}
            for block in answer.content
            if block.type == "tool_use"
        ]
        if not results:
            return answer.content[0].text
        messages += [{"role": "assistant", "content": answer.content}]
        messages += [{"role": "user", "content": results}]


def chat_completions_streamed(task, endpoint):
    return chat_completions(task, endpoint, stream=True)


def responses_streamed(task, endpoint):
    return responses(task, endpoint, stream=True)


def anthropic_streamed(task, endpoint):
    return anthropic(task, endpoint, stream=True)


async def agents_sdk(task, endpoint):
    from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    set_default_openai_client(client, use_for_tracing=False)
    agent = Agent(name="adder", instructions="Add.", tools=[function_tool(add)])
    return (await Runner.run(agent, task.question, max_turns=TURNS)).final_output


def langgraph(task, endpoint):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langsmith import tracing_context

    model = ChatOpenAI(model="m", base_url=endpoint.base_url, api_key=endpoint.api_key)
    with tracing_context(enabled=False):
        state = create_agent(model, [add]).invoke({"messages": [("user", task.question)]})
    return state["messages"][-1].content


def smolagents(task, endpoint):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel("m", api_base=endpoint.base_url, api_key=endpoint.api_key)
    agent = ToolCallingAgent([tool(add)], model, max_steps=2, verbosity_level=-1)
    return str(agent.run(task.question))


async def with_sub_agents(task, endpoint):
    """Two conversations go on at once, and then the first is rewritten."""
    from openai import AsyncOpenAI

    api = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key).chat.completions

    async def say(messages, text):
        messages.append({"role": "user", "content": text})
        answer = await api.create(model="m", messages=messages, temperature=0.2)
        messages.append({"role": "assistant", "content": answer.choices[0].message.content})

    chats = [[{"role": "system", "content": name}] for name in ("First.", "Second.")]
    for text in (task.question, "Go on."):
        await asyncio.gather(*(say(chat, text) for chat in chats))
    await say(rewritten := chats[0][3:], "In short?")
    return rewritten[-1]["content"]


if __name__ == "__main__":  # As a command, which finds the endpoint by the usual variables.
    import sys
    from types import SimpleNamespace

    task = SimpleNamespace(question=sys.stdin.read())
    print(chat_completions(task, SimpleNamespace(base_url=None, api_key=None)))
