"""OpenAI's Responses."""

import time
from collections.abc import Iterator

from pydantic import BaseModel, PositiveInt, field_validator

from agentgym.endpoint import chat_completions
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

error = chat_completions.error


class _Item(BaseModel):
    type: str = "message"
    role: str = ""
    content: Content = None
    call_id: str = ""
    name: str = ""
    arguments: str | Json = ""
    output: Content = None


class _Body(Body):
    input: list[_Item] = []  # noqa: RUF012 - pydantic copies it.
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[Function] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: PositiveInt | None = None
    text: Json | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given


def read(body: Json) -> Call:
    given = _Body.model_validate(body)
    for name in ("conversation", "prompt", "background", "top_logprobs"):
        if body.get(name):
            raise RequestError(f"The parameter {name} is not supported.")
    return Call(
        given,
        [_entry(item) for item in given.input if item.type != "reasoning"],
        system=given.instructions or "",
        tools=[each.as_tool() for each in given.tools or ()],
        tool_choice=str(given.tool_choice or "auto"),
        parallel=given.parallel_tool_calls is not False,
        max_tokens=given.max_output_tokens,
        schema=read_schema((given.text or {}).get("format")),
        previous=given.previous_response_id and given.previous_response_id.removeprefix("resp_"),
    )


def _entry(item: _Item) -> Entry:
    match item.type:
        case "message":
            return Entry(read_role(item.role), *read_content(item.content))
        case "function_call":
            calls = {item.call_id: read_call(item.name, item.arguments)}
            return Entry("assistant", "", calls=calls)
        case "function_call_output":
            return Entry("tool", *read_content(item.output), answers=item.call_id)
    raise RequestError(f"Input of the type '{item.type:.60}' is not supported.")


def write(call: Call, completion: Completion) -> Json:
    reply, info, is_cut = completion.reply, completion.info, completion.finish == "length"
    output: list[Json] = [
        {"type": "function_call", "id": f"fc_{key}", "call_id": key, "name": each.name}
        | {"arguments": each.json}
        for key, each in reply.calls.items()
    ]
    if reply.text or not output:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{completion.id}", "role": "assistant"}
        output.insert(0, {**message, "content": content})
    return {
        "id": f"resp_{completion.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": call.body.model,
        "status": "incomplete" if is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "error": None,
        "output": [{**item, "status": "completed"} for item in output],
        "parallel_tool_calls": call.parallel,
        "tool_choice": "none" if call.tool_choice == "none" else "auto",
        "tools": [{"type": "function", **each["function"], "strict": False} for each in call.tools],
        "usage": {
            "input_tokens": info.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": info.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": info.prompt_tokens + info.reply_tokens,
        },
    }


def events(call: Call, answer: Json) -> Iterator[Json | str]:
    for number, (kind, fields) in enumerate(_events(answer)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(answer: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    for kind in ("created", "in_progress"):
        yield kind, {"response": {**answer, **begun}}
    for index, item in enumerate(answer["output"]):
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        added = {**item, **empty, "status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": added}
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            (part,) = item["content"]
            at["content_index"] = 0
            yield "content_part.added", {**at, "part": {**part, "text": ""}}
            yield "output_text.delta", {**at, "delta": part["text"], "logprobs": []}
            yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**at, "part": part}
        else:
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.delta", {**at, "delta": item["arguments"]}
            yield "function_call_arguments.done", {**at, **whole}
        yield "output_item.done", {"output_index": index, "item": item}
    yield answer["status"], {"response": answer}
