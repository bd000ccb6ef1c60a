"""A conversation as one string: by the model's chat template, or inline."""

import contextlib
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from agentgym.env.actions import THOUGHT_MARKERS, opened_by, scan
from agentgym.env.chat import ToolCall, parse_reply, write_reply
from agentgym.errors import AgentGymError

Line = tuple[str, str]
"""A role and its text."""

_PROBE = "Qzxj"
_HARMONY_PROMPT = "<|end|><|start|>assistant"
_HERMES = """You may call these functions:
<tools>
{tools}
</tools>
Write each call as:
<tool_call>
{{"name": NAME, "arguments": ARGUMENTS}}
</tool_call>"""
_HERMES_CALL = re.compile(r'<tool_call>\s*\{\s*"name"')
_CALL_AS_TEXT = re.compile(r'<tool_call>.*</tool_call>|\{"name".*\}\}', re.DOTALL)
_PROBE_CALL = ToolCall("probe", {"text": "b"})
_PROBE_SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "description": "c"}}}
_PROBE_FUNCTION = {"name": "probe", "description": f"{_PROBE}0", "parameters": _PROBE_SCHEMA}
_PROBE_TOOLS = json.dumps([{"type": "function", "function": _PROBE_FUNCTION}])
_REFUSALS = (TemplateError, TypeError, ValueError)


class ChatTemplate:
    """The tokenizer's template. A role that it refuses or drops speaks as the user."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._in_parts = False
        if not self._shows([("user", _PROBE)]):
            self._in_parts = True  # Templates for images take a list of parts, not a string.
            if not self._shows([("user", _PROBE)]):
                raise AgentGymError(
                    "The model has no chat template that renders a user's message. "
                    "Set sampling.rendering=inline."
                )
        self._roles = {"user", "assistant"}
        if self._shows([("system", _PROBE), ("user", "a")]):
            self._roles.add("system")
        if self._shows([("user", "a"), ("assistant", "b"), ("tool", _PROBE)]):
            self._roles.add("tool")

    def render(self, lines: Sequence[Line], tools: str = "") -> str:
        """The conversation, up to where the model starts its reply. `tools` is as in `Chat`."""
        if tools and self.has_tools:
            # A template may take only one call a turn, and what a model wrote must stop no run.
            with contextlib.suppress(*_REFUSALS):
                return self._apply(self._merged(lines, {*self._roles, "tool"}), tools=tools)
        try:
            return self._apply(self._merged(with_hermes_tools(lines, tools), self._roles))
        except TemplateError as error:
            raise AgentGymError(f"The chat template refused a conversation: {error}") from error

    @functools.cached_property
    def has_tools(self) -> bool:
        """Whether it shows tools and their results, and writes calls that we can read."""
        written = self._probe_call()
        found = _CALL_AS_TEXT.search(written)
        return parse_reply(found[0] if found else written, _PROBE_TOOLS).calls == (_PROBE_CALL,)

    def closing(self) -> str:
        """What follows the text of a reply that ends the conversation."""
        finished = self._apply([("user", "a"), ("assistant", _PROBE)], prompt=False)
        return finished.rpartition(_PROBE)[2]

    def after_reply(self, lines: Sequence[Line]) -> str:
        """What follows the text of a reply, through `lines`, and up to the next reply."""
        return self.render([("user", "a"), ("assistant", _PROBE), *lines]).partition(_PROBE)[2]

    @functools.cached_property
    def _call_as_text(self) -> str:
        """How it writes a call, if that text can stand in a reply's content to the same effect."""
        if not (found := _CALL_AS_TEXT.search(written := self._probe_call())):
            return ""
        return found[0] if self._probe_call(found[0]) == written else ""

    def _probe_call(self, as_text: str = "") -> str:
        """What it writes between a question and a tool's result. Empty if it drops a part."""
        reply = as_text or write_reply("", [_PROBE_CALL])
        lines = [("user", f"{_PROBE}1"), ("assistant", reply), ("tool", f"{_PROBE}2")]
        try:
            messages = self._messages(lines, "" if as_text else _PROBE_TOOLS, all_calls=True)
            text = self._template(messages, True, _PROBE_TOOLS)
        except _REFUSALS:
            return ""
        between, result, _ = text.partition(f"{_PROBE}1")[2].partition(f"{_PROBE}2")
        return between if result and f"{_PROBE}0" in text else ""

    @staticmethod
    def _merged(lines: Sequence[Line], roles: set[str]) -> list[Line]:
        merged: list[Line] = []
        for role, text in lines:
            role = role if role in roles else "user"
            if merged and merged[-1][0] == role != "tool":  # Many insist that roles alternate.
                text = f"{merged.pop()[1]}\n\n{text}"
            merged.append((role, text))
        return merged

    def _shows(self, lines: Sequence[Line]) -> bool:
        try:
            return _PROBE in self._apply(lines)
        except _REFUSALS:
            return False

    def _apply(self, lines: Sequence[Line], prompt: bool = True, tools: str = "") -> str:
        return self._template(self._messages(lines, tools), prompt, tools)

    def _messages(self, lines: Sequence[Line], tools: str, all_calls: bool = False) -> list[Any]:
        """Calls stay text where they can, so that the next prompt continues what was sampled."""
        messages, unanswered = [], list[dict[str, Any]]()
        for place, (role, text) in enumerate(lines):
            more: dict[str, Any] = {}
            if tools and role == "assistant" and (all_calls or not self._stays_text(text)):
                reply = parse_reply(text, tools)
                unanswered = [  # An id has nine letters and digits, as some templates insist.
                    {"id": f"c{place:04}{n:04}", "type": "function", "function": call._asdict()}
                    for n, call in enumerate(reply.calls)
                ]
                if reply.calls:
                    text, more = reply.text, {"tool_calls": list(unanswered)}
                    more |= {"reasoning_content": reply.thought} if reply.thought else {}
            elif role == "tool" and unanswered:
                call = unanswered.pop(0)
                more = {"tool_call_id": call["id"], "name": call["function"]["name"]}
            content = [{"type": "text", "text": text}] if self._in_parts else text
            messages.append({"role": role, "content": content, **more})
        return messages

    def _stays_text(self, reply: str) -> bool:
        """Calls that an agent wrote into the history are in the Hermes format."""
        own = self._call_as_text
        return bool(own and (_HERMES_CALL.match(own) or not _HERMES_CALL.search(reply)))

    def _template(self, messages: list[Any], prompt: bool, tools: str) -> str:
        options = {**self._options, "tools": json.loads(tools) or None} if tools else self._options
        return str(
            self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=prompt, **options
            )
        )


class InlineTemplate:
    """The task as the prompt, then one continuing response with the observations spliced in."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._chat = ChatTemplate(tokenizer, options) if tokenizer.chat_template else None
        starts_with_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._bos = tokenizer.bos_token if starts_with_bos else ""

    def render(self, lines: Sequence[Line], tools: str = "") -> str:
        lines = with_hermes_tools(lines, tools)
        task = task_length([role for role, _ in lines])
        if self._chat:
            prompt = self._chat.render(lines[:task])
        else:
            prompt = self._bos + "".join(f"{text}\n\n" for _, text in lines[:task])
        rest = [text if role == "assistant" else f"\n\n{text}\n\n" for role, text in lines[task:]]
        return "".join([prompt, *(written_after(prompt, first) for first in rest[:1]), *rest[1:]])

    def closing(self) -> str:
        return self._chat.closing() if self._chat else ""


def with_hermes_tools(lines: Sequence[Line], tools: str) -> Sequence[Line]:
    """Tools are listed in the system prompt, and their results come from the user."""
    if not tools:
        return lines
    plain: list[Line] = []
    for role, text in lines:
        if role == "tool":
            inside = text.replace("</tool_response>", "<\\/tool_response>")
            role, text = "user", f"<tool_response>\n{inside}\n</tool_response>"
        plain.append((role, text))
    if listed := "\n".join(json.dumps(each, ensure_ascii=False) for each in json.loads(tools)):
        plain.insert(int(plain[0][0] == "system"), ("system", _HERMES.format(tools=listed)))
    return plain


def is_harmony(prompt: str) -> bool:
    return prompt.endswith(_HARMONY_PROMPT)


def written_after(prompt: str, reply: str) -> str:
    """What a model writes after `prompt`, for its reply to be read as `reply`.

    Where the prompt has opened a thought, a reply with none has to close it first.
    """
    if is_harmony(prompt):
        return reply if "<|channel|>" in reply else f"<|channel|>final<|message|>{reply}"
    if not (opening := opened_by(prompt)):
        return reply
    marker = opening.rstrip()
    space, closer = opening.removeprefix(marker), THOUGHT_MARKERS[marker]
    if reply.lstrip().startswith(marker):
        return reply.lstrip().removeprefix(marker).removeprefix(space)
    if any(part.kind == "thought" and not part.start for part in scan(reply)):
        return reply
    return f"{space}{closer}{2 * space}{reply}"


def task_length(roles: Sequence[str]) -> int:
    """How many messages come before the first reply."""
    return roles.index("assistant") if "assistant" in roles else len(roles)
