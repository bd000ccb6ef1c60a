"""The protocol's text: the prompt that describes the tools, and reading replies in linear time."""

import json
import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agentgym import AgentGymError, Task, Tool
from agentgym.env.actions import ACTION_TAGS, Part, as_json_call, parse_call, scan, strip_reasoning
from agentgym.errors import suggest
from agentgym.tasks.columns import find
from agentgym_envs.tools.toolbox import Toolbox

JSON_CALL = '<tool_call>{"name": "NAME", "arguments": {...}}</tool_call>'
_PLACEHOLDER = re.compile(r"\{(question|tools|fields\.[^{}\n]+)\}")
_RESULTS = ("result", "information", "tool_response")
_TAG = re.compile(r"<([A-Za-z_][\w-]*+)>")
ANSWER = "<answer>...</answer>"


def check_prompt(template: Any) -> str:
    if not isinstance(template, str) or set(_PLACEHOLDER.findall(template)) <= {"tools"}:
        raise AgentGymError("The prompt must be text that holds {question} or {fields.NAME}.")
    return template


def fields_in(template: str) -> list[str]:
    names = _PLACEHOLDER.findall(template)
    return [name.removeprefix("fields.") for name in names if name.startswith("fields.")]


def fill_prompt(template: str, task: Task, tools: Collection[Tool]) -> str:
    """In one pass, so braces in a task stay text. So do all others, such as `\\boxed{answer}`."""

    def value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name == "tools":
            return describe_tools(tools)
        found = task.question if name == "question" else find(task.fields, name[len("fields.") :])
        if found is None:
            raise AgentGymError(f"{task.place}: nothing for the prompt's {placeholder[0]}.")
        return found if isinstance(found, str) else _json(found)

    return _PLACEHOLDER.sub(value, template).lstrip("\n")


def describe_tools(tools: Collection[Tool]) -> str:
    lines = [f"{usage(each)} {each.description}".rstrip() for each in tools if each.tag]
    if untagged := [each for each in tools if not each.tag]:
        lines.append(f"Call a tool with {JSON_CALL}. The tools:")
        lines += [f"{usage(each)} {each.description}".rstrip() for each in untagged]
    return "\n".join(lines)


def usage(tool: Tool) -> str:
    """`<search>query</search>`, or `weather(city: string, days?: integer = 1)`."""
    if tool.tag:
        return f"<{tool.tag}>{next(iter(tool.parameters['properties']))}</{tool.tag}>"
    return signature(tool)


def signature(tool: Tool) -> str:
    """The schema in far fewer tokens. What has no short form is shown as JSON."""
    required = tool.parameters.get("required", ())
    arguments = [
        f"{name}{'' if name in required else '?'}: {_type(schema)}"
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    shared = tool.parameters.get("$defs") or tool.parameters.get("definitions")
    return f"{tool.name}({', '.join(arguments)})" + (f" $defs: {_json(shared)}" if shared else "")


def _type(schema: Any) -> str:
    if not isinstance(schema, Mapping):
        return "any"
    rest = {key: value for key, value in schema.items() if key != "title"}
    default = f" = {_json(rest.pop('default'))}" if "default" in rest else ""
    about = f" ({rest.pop('description')})" if "description" in rest else ""
    if rest.keys() - {"type"} == {"enum"}:
        kind = " | ".join(map(_json, rest["enum"]))
    elif rest.keys() == {"anyOf"}:
        kind = " | ".join(map(_type, rest["anyOf"]))
    elif rest.keys() == {"type", "items"}:
        kind = f"[{_type(rest['items'])}, ...]"
    elif rest.keys() == {"type"} and isinstance(rest["type"], str):
        kind = rest["type"]
    else:
        kind = _json(rest) if rest else "any"
    return kind + default + about


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Block:
    tag: str
    text: str
    tool: str | None = None
    """For a model's own kind of call, which names its tool apart from its arguments."""


@dataclass(frozen=True)
class ParsedReply:
    blocks: tuple[Block, ...]
    """The calls and answers outside thoughts, in order."""
    unclosed: str | None
    """A tag that was opened and never closed."""
    in_thought: bool
    """A call or an answer was written inside a thought, or the reply ends in one."""
    forged: str | None
    """A result's tag, which only the environment may write."""


def parse_reply(
    text: str, tags: Collection[str] = (), result_tags: Collection[str] = ()
) -> ParsedReply:
    """What is inside a block is not read for other tags, so code can print them."""
    parts = scan(text, tags)
    thoughts = " ".join(text[part.start : part.end] for part in parts if part.kind == "thought")
    prose = " ".join(part.body for part in parts if part.kind == "prose")
    blocks = [
        Block("tool_call", part.body, part.tag)
        if part.kind == "call"
        else Block(part.tag, _unindented(part))
        for part in parts
        if part.kind == "call" or (part.kind == "block" and part.closed)
    ]
    unclosed = [part.tag for part in parts if part.kind == "block" and not part.closed]
    forged = [tag for tag in _TAG.findall(prose) if tag in _RESULTS or tag in result_tags]
    return ParsedReply(
        tuple(blocks),
        unclosed[-1] if unclosed else None,
        in_thought=any(f"</{tag}>" in thoughts for tag in (*ACTION_TAGS, *tags))
        or any(part.kind == "thought" and not part.closed for part in parts),
        forged=forged[-1] if forged else None,
    )


def _unindented(block: Part) -> str:
    """A call's arguments keep their white space."""
    return (block.body if block.tag == "tool_call" else textwrap.dedent(block.body)).strip()


@dataclass(frozen=True)
class Move:
    """An answer, a call, a message to the user, or none of those."""

    answer: str | None = None
    message: str = ""
    tool: Tool | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    format_error: str = ""
    """What was wrong with the reply. It makes the turn invalid, even if the move is played."""


def read_move(text: str, toolbox: Toolbox, has_user: bool = False) -> Move:
    result_tags = [each.result_tag for each in toolbox.by_name.values()]
    text = text.encode(errors="replace").decode()
    reply = parse_reply(text, toolbox.by_tag, result_tags)
    forged = f"Only tools write <{reply.forged}>, so yours was ignored. " if reply.forged else ""
    if has_user:
        calls = tuple(block for block in reply.blocks if block.tag != "answer")
        said = strip_reasoning(text, [f"</{tag}>" for tag in toolbox.by_tag])
        if said and not (calls or forged or reply.unclosed):
            return Move(answer=reply.blocks[-1].text if reply.blocks else None, message=said)
        reply = replace(reply, blocks=calls)
    ending = "a message to the user" if has_user else ANSWER
    if not reply.blocks:
        return Move(format_error=f"{forged}{_why_none(text, reply)}{_how(toolbox, ending)}")
    extra = "Write one call or answer a turn. " if len(reply.blocks) > 1 else ""
    if reply.blocks[0].tag == "answer":
        last = next(block for block in reversed(reply.blocks) if block.tag == "answer")
        return Move(answer=last.text, format_error=(forged + extra).strip())
    try:
        tool, arguments = _resolve(reply.blocks[0], toolbox, ending)
    except ValueError as problem:
        return Move(format_error=f"{forged}{extra}{problem}")
    format_error = forged + (extra and f"{extra}Only the first was run.")
    return Move(tool=tool, arguments=arguments, format_error=format_error.strip())


def _resolve(block: Block, toolbox: Toolbox, ending: str) -> tuple[Tool, Mapping[str, Any]]:
    if block.tool in toolbox.by_tag and not _is_json(block.text):  # As gpt-oss runs Python.
        block = Block(str(block.tool), block.text.strip())
    if block.tag == "tool_call":
        call = as_json_call(block.tool, block.text) if block.tool else block.text
        schemas = {name: each.parameters for name, each in toolbox.by_name.items()}
        try:
            name, arguments = parse_call(call, schemas)
        except ValueError as problem:
            raise ValueError(f"The call was not run, as {problem}. Write {JSON_CALL}.") from None
        tool = toolbox.by_name.get(name)
    else:
        name, tool = block.tag, toolbox.by_tag.get(block.tag)
        arguments = {next(iter(tool.parameters["properties"])): block.text} if tool else {}
        if tool is None and name in toolbox.by_name:
            raise ValueError(f"Call {signature(toolbox.by_name[name])} with {JSON_CALL}.")
        if tool and not block.text:
            raise ValueError(f"The call was empty. Write {usage(tool)}.")
    if tool is None:
        names = ", ".join(toolbox.by_name) or "none"
        hint = suggest(name[:60], toolbox.by_name) or f" The tools: {names:.300}."
        raise ValueError(f"There is no tool '{name:.60}'.{hint} To finish, write {ending}.")
    try:
        return tool, tool.parse(arguments)
    except ValueError as problem:
        raise ValueError(f"Bad arguments: {problem!s:.300}. Use {signature(tool):.400}.") from None


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{") and '":' in text


def _why_none(text: str, reply: ParsedReply) -> str:
    if reply.unclosed:
        return f"<{reply.unclosed}> was never closed with </{reply.unclosed}>. "
    if reply.in_thought:
        return "Nothing inside <think> is run, so close it with </think> first. "
    return "" if text.strip() else "Your reply was empty. "


def _how(toolbox: Toolbox, ending: str) -> str:
    forms = [usage(each) for each in toolbox.by_tag.values()]
    if len(toolbox.by_name) > len(forms):
        forms.append(JSON_CALL)
    return f"Write {' or '.join([*forms, ending])}."
