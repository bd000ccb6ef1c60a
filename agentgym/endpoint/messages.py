"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from pydantic import BaseModel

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

_STOP_REASONS = {
    "end": "end_turn",
    "stop_string": "stop_sequence",
    "length": "max_tokens",
    "tool_calls": "tool_use",
}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class _Message(BaseModel):
    role: str
    content: Content


class _Body(Body):
    messages: list[_Message]
    system: Content = None
    tools: list[Function] | None = None
    tool_choice: Json | None = None
    stop_sequences: list[str] | None = None
    output_config: Json | None = None


def read(body: Json) -> Call:
    given = _Body.model_validate(body)
    choice = given.tool_choice or {}
    return Call(
        given,
        [entry for message in given.messages for entry in _entries(message)],
        system=read_content(given.system)[0],
        tools=[each.as_tool("custom") for each in given.tools or ()],
        tool_choice=str(choice.get("type", "auto")),
        parallel=not choice.get("disable_parallel_tool_use"),
        stop=given.stop_sequences or (),
        max_tokens=given.max_tokens,
        schema=read_schema((given.output_config or {}).get("format")),
    )


def _entries(message: _Message) -> Iterator[Entry]:
    role, parts = read_role(message.role), message.content
    if not isinstance(parts, list):
        yield Entry(role, parts or "")
        return
    results = [part for part in parts if part.type == "tool_result"]
    for part in results:
        yield Entry("tool", *read_content(part.content), answers=part.tool_use_id)
    calls = {str(p.id): read_call(p.name, p.input) for p in parts if p.type == "tool_use"}
    rest = [part for part in parts if part.type not in ("tool_result", "tool_use")]
    if rest or not results:
        yield Entry(role, *read_content(rest), calls)


def write(call: Call, completion: Completion) -> Json:
    reply, info = completion.reply, completion.info
    content: list[Json] = [
        {"type": "tool_use", "id": key, "name": each.name, "input": each.arguments}
        for key, each in reply.calls.items()
    ]
    if reply.text or not content:
        content.insert(0, {"type": "text", "text": reply.text})
    return {
        "id": f"msg_{completion.id}",
        "type": "message",
        "role": "assistant",
        "model": call.body.model,
        "content": content,
        "stop_reason": _STOP_REASONS[completion.finish],
        "stop_sequence": completion.stop_string,
        "usage": {"input_tokens": info.prompt_tokens, "output_tokens": info.reply_tokens},
    }


def events(call: Call, answer: Json) -> Iterator[Json | str]:
    ending = {name: answer[name] for name in ("stop_reason", "stop_sequence")}
    begun = {"content": [], "usage": {**answer["usage"], "output_tokens": 0}}
    yield {"type": "message_start", "message": {**answer, **dict.fromkeys(ending), **begun}}
    for index, block in enumerate(answer["content"]):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": answer["usage"]}
    yield {"type": "message_stop"}


def error(problem: RequestError) -> Json:
    kind = _ERRORS.get(problem.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": str(problem)}}
