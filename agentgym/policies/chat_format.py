"""Between our messages and those of OpenAI's chat API."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentgym.env.actions import cut_at_stop, has_stopped, parse_json_call
from agentgym.env.chat import parse_reply
from agentgym.env.tools import Tool
from agentgym.episodes.episode import Message, Shortfall
from agentgym.policies.base import Reply, Request
from agentgym.util.image_files import image_url

Chat = dict[str, Any]
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_THOUGHTS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_REFUSED = re.compile(r"(?i)content_filter|refusal|safety|recitation|blocklist|prohibited|spii")
_FAILED = ("error", "abort", "insufficient_system_resource")
_EMPTY = "(empty)"
"""In place of a message with no text, which Anthropic's and Mistral's servers refuse."""


@dataclass(frozen=True)
class History:
    """An API policy's state in one episode."""

    replies: tuple[tuple[str, Chat | None], ...] = ()
    """Each one's text, with the server's own message if it was a native call."""
    prompt: Sequence[Message] = ()
    """The last that was answered."""
    prompt_tokens: int = 0

    @classmethod
    def of(cls, request: Request) -> "History":
        return request.state if isinstance(request.state, cls) else cls()


def chat_tools(tools: Sequence[Tool]) -> list[Chat]:
    return [
        {
            "type": "function",
            "function": {
                "name": _api_name(tool.name),
                "description": tool.description,
                "parameters": dict(tool.parameters),
            },
        }
        for tool in tools
    ]


def chat_messages(request: Request, native_tools: bool) -> list[Chat]:
    """Only a native call's result speaks as a tool. Many servers need other roles to alternate."""
    chat: list[Chat] = []
    messages, ids = request.messages, set[str]()
    native = _native_calls(request) if native_tools else {}
    for place, message in enumerate(messages):
        text = message.content if message.content.strip() else _EMPTY
        if chat and (calls := chat[-1].get("tool_calls")):
            chat.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": text})
            if message.images:  # The API takes them only from the user.
                _say(chat, "user", "The tool's images:", message.images)
        elif _is_answered(messages, place) and (said := native.get(place)):
            (call,) = said["tool_calls"]
            if not (isinstance(call.get("id"), str) and call["id"]) or call["id"] in ids:
                # Nine letters and digits, as Mistral's template insists.
                call = {**call, "id": f"call{place:05}"}
            ids.add(call["id"])
            chat.append({**said, "tool_calls": [call]})
        else:
            role = "user" if message.role == "tool" else message.role
            has_only_images = message.images and not message.content.strip()
            _say(chat, role, "" if has_only_images else text, message.images)
    return chat


def agent_messages(request: Request) -> list[Chat]:
    """An outside agent's prompt as the agent sent it, with all the calls of each turn."""
    chat: list[Chat] = []
    ids, echoes = list[str](), dict(History.of(request).replies)
    for place, message in enumerate(request.messages):
        text = message.content if message.content.strip() else _EMPTY
        reply = parse_reply(text if message.role == "assistant" else "", request.messages[0].tools)
        if reply.calls:
            functions = [{"name": call.name, "arguments": call.json} for call in reply.calls]
            ids = [f"c{place:04}{n:04}" for n in range(len(functions))]
            echo = echoes.get(text) or {}
            given = echo.get("tool_calls", ())
            calls = [
                {**dict(*given[n : n + 1]), "id": ids[n], "type": "function", "function": function}
                for n, function in enumerate(functions)
            ]
            said = {"role": "assistant", "content": reply.text or None, "tool_calls": calls}
            chat.append({**echo, **said})
        elif message.role == "tool" and ids:
            chat.append({"role": "tool", "tool_call_id": ids.pop(0), "content": text})
            if message.images and not ids:
                _say(chat, "user", "The tool's images:", message.images)
        else:
            _say(chat, "user" if message.role == "tool" else message.role, text, message.images)
    return chat


def read_completion(answer: Any, request: Request) -> Reply:
    """Raises LookupError, TypeError, ValueError or AttributeError if it is no completion."""
    choice = answer["choices"][0]
    finish = str(choice.get("finish_reason") or "")
    # Gemini sends no message with a refusal, or where reasoning has used up the limit.
    said = choice.get("message") or {}
    if finish in _FAILED or not (said or finish) or (not said and "text" in choice):
        raise ValueError("the server sent no whole chat reply")
    content = whole = _text(said.get("content")) or _text(said.get("refusal"))
    call = ""
    # An environment takes one call a turn, and an outside agent takes them all.
    calls = (said.get("tool_calls") or [])[: None if request.from_agent else 1]
    for each in calls:
        call = _call_text(each["function"], request.tools)
        whole = "\n".join(filter(None, (whole, _OPEN + call + _CLOSE)))
    text, echo = cut_at_stop(whole, request.stop), None
    if text == whole and _is_whole_call(call):
        # Kept as it came, since some APIs want their signed reasoning back with the call.
        thoughts = {key: said[key] for key in _THOUGHTS if said.get(key)}
        spoken = content if content.strip() else None
        echo = {"role": "assistant", "content": spoken, "tool_calls": calls, **thoughts}
    text = text.encode(errors="replace").decode()
    shortfall: Shortfall | None = None
    if said.get("refusal") or _REFUSED.match(finish):
        shortfall = "refusal"
    elif finish == "length" and not has_stopped(text, request.stop):
        shortfall = "reply_limit"
    elif not text.strip():
        shortfall = "empty_reply"
    counts = _counts(answer.get("usage") or {})
    replies = (*History.of(request).replies, (text, echo))
    state = History(replies, request.messages, counts["prompt_tokens"])
    return Reply(text, state=state, shortfall=shortfall, **counts)


def _native_calls(request: Request) -> dict[int, Chat | None]:
    """By place. Equal replies are matched from the end, as a context drops the earliest."""
    history, found = History.of(request).replies, {}
    end = len(history)
    for place, message in reversed(list(enumerate(request.messages))):
        earlier = range(end - 1, -1, -1) if message.role == "assistant" else ()
        turn = next((n for n in earlier if history[n][0] == message.content), None)
        if turn is not None:
            found[place], end = history[turn][1], turn
    return found


def _api_name(name: str) -> str:
    """OpenAI allows 64 letters, digits, `_` and `-`, and an MCP tool's name may have more."""
    if (safe := re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]) == name:
        return name
    return f"{safe:.57}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def _counts(usage: Mapping[str, Any]) -> dict[str, Any]:
    def count(*path: str) -> int:
        value: Any = usage
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        return max(0, int(value or 0))

    prompt, reply = count("prompt_tokens"), count("completion_tokens")
    cached = count("prompt_tokens_details", "cached_tokens") or count("prompt_cache_hit_tokens")
    reasoning = count("completion_tokens_details", "reasoning_tokens") or count("reasoning_tokens")
    # Some APIs bill reasoning, and yet count it only in the total.
    unlisted = max(0, count("total_tokens") - prompt - reply) if prompt else 0
    return {
        "prompt_tokens": prompt,
        "reply_tokens": reply + unlisted,
        "cached_tokens": min(cached, prompt),
        "reasoning_tokens": min(reasoning or unlisted, reply + unlisted),
    }


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return "" if content is None else str(content)


def _call_text(function: Mapping[str, Any], tools: Sequence[Tool]) -> str:
    name = next((t.name for t in tools if _api_name(t.name) == function["name"]), function["name"])
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        # Broken JSON is the model's own mistake, which the environment will name.
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def _is_whole_call(call: str) -> bool:
    """A server would refuse a broken one in the history, so that goes back as text."""
    try:
        parse_json_call(call)
    except ValueError:
        return False
    return True


def _is_answered(messages: Sequence[Message], place: int) -> bool:
    roles = [each.role for each in messages[place : place + 2]]
    return roles in (["assistant", "tool"], ["assistant", "user"])


def _say(chat: list[Chat], role: str, text: str, images: Sequence[bytes]) -> None:
    before = chat.pop()["content"] if chat and chat[-1]["role"] == role else None
    if not images and not isinstance(before, list):
        chat.append({"role": role, "content": text if before is None else f"{before}\n\n{text}"})
        return
    parts = [{"type": "text", "text": before}] if isinstance(before, str) else before or []
    parts += [{"type": "text", "text": text}] if text else []
    chat.append({"role": role, "content": [*parts, *map(image_part, images)]})


def image_part(image: bytes) -> Chat:
    return {"type": "image_url", "image_url": {"url": image_url(image)}}
