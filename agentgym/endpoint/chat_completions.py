"""OpenAI's Chat Completions."""

import time
from collections.abc import Iterator

from pydantic import BaseModel, PositiveInt

from agentgym.endpoint.calls import (
    Body,
    Call,
    Completion,
    Content,
    Entry,
    Function,
    Json,
    RequestError,
    read_call,
    read_content,
    read_role,
    read_schema,
)


class _Called(BaseModel):
    name: str
    arguments: str | Json = ""


class _ToolCall(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: str
    content: Content = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


class _Tool(BaseModel):
    type: str = "function"
    function: Function | None = None


class _Body(Body):
    messages: list[_Message]
    tools: list[_Tool] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    stop: str | list[str] | None = None
    max_completion_tokens: PositiveInt | None = None
    response_format: Json | None = None
    stream_options: Json | None = None


def read(body: Json) -> Call:
    given = _Body.model_validate(body)
    if body.get("n") not in (None, 1):
        raise RequestError("n must be 1, as each call is one turn. Make several calls.")
    for name in ("logprobs", "functions", "audio"):
        if body.get(name):
            raise RequestError(f"The parameter {name} is not supported.")
    return Call(
        given,
        list(map(_entry, given.messages)),
        tools=[(each.function or Function(type=each.type)).as_tool() for each in given.tools or ()],
        tool_choice=str(given.tool_choice or "auto"),
        parallel=given.parallel_tool_calls is not False,
        stop=[given.stop] if isinstance(given.stop, str) else given.stop or (),
        max_tokens=given.max_completion_tokens or given.max_tokens,
        schema=read_schema(given.response_format),
    )


def _entry(message: _Message) -> Entry:
    called = message.tool_calls or ()
    calls = {each.id: read_call(each.function.name, each.function.arguments) for each in called}
    text, images = read_content(message.content)
    return Entry(read_role(message.role), text, images, calls, message.tool_call_id or "")


def write(call: Call, completion: Completion) -> Json:
    reply, info = completion.reply, completion.info
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {"id": key, "type": "function", "function": {"name": each.name, "arguments": each.json}}
            for key, each in reply.calls.items()
        ]
    if completion.thought:
        message["reasoning_content"] = completion.thought
    finish = completion.finish if completion.finish in ("length", "tool_calls") else "stop"
    return {
        "id": f"chatcmpl-{completion.id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": call.body.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish, "logprobs": None}],
        "usage": {
            "prompt_tokens": info.prompt_tokens,
            "completion_tokens": info.reply_tokens,
            "total_tokens": info.prompt_tokens + info.reply_tokens,
        },
    }


def events(call: Call, answer: Json) -> Iterator[Json | str]:
    assert isinstance(call.body, _Body)
    (choice,) = answer["choices"]
    chunk = {**answer, "object": "chat.completion.chunk", "usage": None}
    said = dict(choice["message"])
    calls = [{"tool_calls": [{"index": n, **c}]} for n, c in enumerate(said.pop("tool_calls", ()))]
    for delta in (said, *calls, {}):
        finish = None if delta else choice["finish_reason"]
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    if (call.body.stream_options or {}).get("include_usage"):
        yield {**chunk, "choices": [], "usage": answer["usage"]}
    yield "[DONE]"


def error(problem: RequestError) -> Json:
    kind = "server_error" if problem.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(problem), "type": kind, "param": None, "code": problem.code}}
