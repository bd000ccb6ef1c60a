"""Reading the JSON inside a `<tool_call>`."""

import json
from typing import Any

MAX_JSON_DEPTH = 32


def parse_json_call(text: str) -> tuple[str, dict[str, Any]]:
    """The name and arguments in a `<tool_call>`. A ValueError says what is wrong."""
    call = _loads(text)
    if isinstance(call, list):
        raise ValueError("it is a list, and a turn takes one call")
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ValueError('it has no "name"')
    key = "arguments" if "arguments" in call else "parameters"  # The second is Llama's word.
    if key not in call and call.keys() - {"name", "id", "type"}:
        raise ValueError('the arguments are not under "arguments"')
    arguments = call.get(key)
    if isinstance(arguments, str):  # As OpenAI's API has them.
        arguments = _loads(arguments)
    if not isinstance(arguments, dict | None):
        raise ValueError('"arguments" is not an object')
    return call["name"], arguments or {}


def _loads(text: str) -> Any:
    too_deep = ValueError(f"it is nested over {MAX_JSON_DEPTH} deep")
    try:
        value = json.loads(text, strict=False)
        level = [value]
        for _ in range(MAX_JSON_DEPTH):
            level = [
                item
                for node in level
                if isinstance(node, dict | list)
                for item in (node.values() if isinstance(node, dict) else node)
            ]
        if level:
            raise RecursionError
        # No tool could store or send on NaN, or half of a surrogate pair.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"it is not valid JSON: {cause} at character {error.pos + 1}") from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ValueError("it holds a number or a character that is out of range") from None
    return value
