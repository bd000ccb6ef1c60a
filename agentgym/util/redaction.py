"""Keeping keys and passwords out of what is written. Every writer of records goes through here.

A secret becomes `REDACTED(NAME)`, where NAME is the environment variable that brings it back.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel

from agentgym.errors import AgentGymError
from agentgym.util.secret_patterns import (
    MARKER,
    VARIABLE,
    Place,
    find_secrets,
    has_secret_name,
    is_distinctive,
    is_secret,
)

T = TypeVar("T")
Keys = tuple[str, ...]

# What tasks, models and tools say. A `password` in there is part of a task.
_CONTENT = {"messages", "turns", "failed_turn", "action", "choices", "stop", "info"}
_CONTENT |= {"tasks", "corpus", "columns"}
_ERRORS = {"reason", "error", "errors", "problems", "exception", "traceback"}
_ERRORS |= {"first_error", "first_failure", "first_retry", "tool_errors"}
_COMMANDS = {"command", "cmd", "args", "argv"}
_SEVERAL = {"keys", "tokens", "login", "logins"}
_HOLDS_SECRETS = re.compile(r"(?i).*(headers|cookies|credentials|api_?keys)|auth")
_FAILURE = re.compile(r"(?i)error|exception|fail")
_TOOL_FAILURE = "tool failure"

_remembered: dict[str, str] = {}
"""The variable's name for each value."""


def to_json(record: Any, indent: int | None = None) -> bytes:
    """A model or plain data as it may be stored, with a line break at its end."""
    record = redact(record)
    if isinstance(record, BaseModel):
        return record.model_dump_json(indent=indent).encode() + b"\n"
    return json.dumps(record, indent=indent).encode() + b"\n"


def redact(record: T) -> T:
    """A model or plain data without its secrets. Parts that hold none are the same objects."""
    known = _known()
    _learn(record, known)
    hide = _hider(known)

    def clean(keys: Keys, text: str) -> str:
        pieces, done = [], 0
        for start, end, name in _secrets_at(keys, text):
            variable = known.get(text[start:end]) or _new_name(name, known)
            pieces += [text[done:start], f"REDACTED({variable})"]
            done = end
        text = "".join([*pieces, text[done:]])
        return hide(_hide_words(text, known) if _place(keys) == "error" else text)

    return cast(T, _map_text(record, clean))


def redact_error(text: str) -> str:
    """For the message of an exception, before it is shown or cut short."""
    return redact({"error": text})["error"]


def remember(settings: Any) -> None:
    """Hide the secrets of these settings in all that this process writes from now on."""
    known = _known()
    before = set(known)
    _learn(settings, known)
    _remembered.update({value: name for value, name in known.items() if value not in before})


def remember_variable(name: str) -> None:
    """Its value is a secret, whatever it is called."""
    if value := os.environ.get(name, "").strip():
        _remembered[value] = name


def identity(settings: T) -> T:
    """To compare or hash: the same before and after `redact`, and whichever key is in use."""

    def blank(keys: Keys, text: str) -> str:
        return MARKER.sub("REDACTED", text)

    return cast(T, _map_text(redact(settings), blank))


def describe(error: BaseException) -> str:
    """An exception on one line, without the keys that it quotes."""
    text = " ".join(redact_error(str(error)).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def restore(settings: T) -> T:
    """Stored settings with their secrets, from the environment.

    Only for settings that the user trusts, as they choose both the variable and where it is sent.
    """
    missing: dict[str, str] = {}

    def fill(keys: Keys, text: str) -> str:
        for name in MARKER.findall(text):
            remember_variable(name)
            if not os.environ.get(name, "").strip():
                missing.setdefault(name, ".".join(keys))
        return MARKER.sub(lambda found: os.environ.get(found[1], "").strip(), text)

    restored: T = _map_text(settings, fill)
    if missing:
        needs = ", and ".join(f"{name} to the secret in {key}" for name, key in missing.items())
        raise AgentGymError(f"Secrets are not stored. Set the environment variable {needs}.")
    return restored


def _known() -> dict[str, str]:
    return {**_of_environment(tuple(os.environ.items())), **_remembered}


@functools.lru_cache(maxsize=1)
def _of_environment(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    known: dict[str, str] = {}
    for name, text in sorted(variables):
        text = text.strip()
        for start, end, part in (
            [] if name in ("PWD", "OLDPWD") else find_secrets(name, text, "command")
        ):
            if (value := text[start:end]) == text and is_distinctive(value):
                known[value] = name
            elif is_distinctive(value) and (" " not in text or has_secret_name(name)):
                known.setdefault(value, _new_name(part, known))
    return known


def _learn(record: Any, known: dict[str, str]) -> None:
    """Not from content, or an agent could have a word of its choice hidden everywhere."""

    def note(keys: Keys, text: str) -> str:
        for start, end, name in _secrets_at(keys, text):
            if (value := text[start:end]) not in known:
                known[value] = _variable_of(value) or _new_name(name, known)
        if "${" in text and _place(keys):
            for name in VARIABLE.findall(text):
                value = os.environ.get(name, "").strip()
                if value and any(value in each for each in _expanded_secrets(keys, text)):
                    known.setdefault(value, name)
        return text

    _map_text(record, note, (), _CONTENT)


def _expanded_secrets(keys: Keys, template: str) -> Iterator[str]:
    text = VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip(), template)
    return (text[start:end] for start, end, _ in _secrets_at(keys, text))


def _variable_of(value: str) -> str | None:
    names = [name for name, held in os.environ.items() if held.strip() == value]
    return min((n for n in names if is_distinctive(value) or has_secret_name(n)), default=None)


def _new_name(setting: str, known: Mapping[str, str]) -> str:
    stem = "AGENTGYM_SECRET_" + re.sub(r"[^A-Z0-9]+", "_", setting.upper()).strip("_")
    taken = set(known.values())
    names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _secrets_at(keys: Keys, text: str) -> list[tuple[int, int, str]]:
    if (place := _place(keys)) is None:
        return []
    name = keys[-1] if keys else ""
    if name in ("-u", "--user") and ":" in text and not re.search(r"REDACTED|\$\{", text):
        return [(text.index(":") + 1, len(text), "password")]
    if _SEVERAL.intersection(keys[-2:]) and not has_secret_name(name):
        name = f"{name}_key"
    return [*find_secrets(name, text, place)]


@functools.lru_cache(maxsize=4096)
def _place(keys: Keys) -> Place | None:
    """None for content, in which only values that are known to be secret are hidden."""
    is_error = _TOOL_FAILURE in keys or bool(_ERRORS.intersection(keys))
    if _CONTENT.intersection(keys):
        return "output" if is_error and "tasks" not in keys else None
    if is_error:
        return "error"
    if _COMMANDS.intersection(keys[-2:]) or (keys and keys[-1].lower().endswith("headers")):
        return "command"
    parent = keys[-2] if len(keys) > 1 else ""
    if _HOLDS_SECRETS.fullmatch(parent):
        return "header"
    # The environment of a run is `env` too, at the top of its settings.
    return "variable" if parent in ("env", "environment") and len(keys) > 2 else "setting"


def _hider(known: Mapping[str, str]) -> Callable[[str], str]:
    spellings = _spellings(tuple(known.items()))

    def hide(text: str) -> str:
        for spelling, marker in spellings:
            if spelling in text:
                text = _outside_markers(re.escape(spelling), marker, text)
        return text

    return hide


@functools.lru_cache(maxsize=16)
def _spellings(known: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
    """As URLs, JSON and `repr` write each. The longest are first, as one may hold another."""
    markers = {}
    for value, name in known:
        raw = value.encode(errors="replace")
        quoted = quote(raw, safe=""), quote_plus(raw), unquote(value)
        for spelling in (value, *quoted, json.dumps(value)[1:-1], repr(value)[1:-1]):
            if is_distinctive(value) and is_distinctive(spelling):
                markers[spelling] = f"REDACTED({name})"
    return sorted(markers.items(), key=lambda each: -len(each[0]))


def _hide_words(text: str, known: Mapping[str, str]) -> str:
    """Nothing is replayed or learned from an error, so a weak password is hidden there too."""
    for value, name in known.items():
        if len(value) > 3 and value in text and not is_distinctive(value):
            word = rf"(?<![\w-]){re.escape(value)}(?![\w-]|://)"
            text = _outside_markers(word, f"REDACTED({name})", text)
    return text


def _outside_markers(pattern: str, marker: str, text: str) -> str:
    return re.sub(f"{MARKER.pattern}|{pattern}", lambda old: old[0] if old[1] else marker, text)


def _map_text(
    value: Any, change: Callable[[Keys, str], str], keys: Keys = (), skip: Container[str] = ()
) -> Any:
    new: Any
    if value is None or type(value) in (bool, float) or (keys and keys[-1] in skip):
        return value
    if isinstance(value, str):
        return value if (new := change(keys, value)) == value else new
    if isinstance(value, BaseModel | Mapping):
        old = vars(value) if isinstance(value, BaseModel) else value
        failed = old.get("role") == "tool" and _FAILURE.search(str(old.get("content")))
        below = (*keys, _TOOL_FAILURE) if failed else keys
        new = {key: _map_text(item, change, (*below, str(key)), skip) for key, item in old.items()}
        changed = {key: item for key, item in new.items() if item is not old[key]}
        if isinstance(value, BaseModel):
            return value.model_copy(update=changed) if changed else value
        of_key = keys if _place(keys) == "error" else ("info",)
        new = {_map_text(key, change, of_key): item for key, item in new.items()}
        return new if changed or new.keys() != old.keys() else value
    if isinstance(value, list | tuple) and keys[-2:-1] != ("tokens",):
        new = [
            _map_text(item, change, _item_keys(keys, value, n), skip)
            for n, item in enumerate(value)
        ]
        if any(after is not before for after, before in zip(new, value, strict=True)):
            return tuple(new) if isinstance(value, tuple) else new
    # A password of digits, which YAML has read as a number.
    elif type(value) is int and "options" in keys and is_secret(keys[-1], str(value)):
        return value if value < 1000 or (new := change(keys, str(value))) == str(value) else new
    return value


def _item_keys(keys: Keys, items: list[Any] | tuple[Any, ...], index: int) -> Keys:
    """In a command, a word is named by the flag before it."""
    if keys[-1:] == ("auth",) and (index, len(items)) == (0, 2):
        return (*keys, "info")  # A user's name, before the password.
    if keys and keys[-1].lower().endswith("headers") and (index, len(items)) == (1, 2):
        is_name = isinstance(items[0], str) and ":" not in items[0]
        return (*keys, items[0]) if is_name else keys
    before = items[index - 1] if index and keys and keys[-1] in _COMMANDS else None
    is_flag = isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before)
    return (*keys, str(before)) if is_flag and not str(items[index]).startswith("-") else keys


def excerpt(text: str) -> str:
    return f"{' '.join(redact_error(text[:4000]).split()):.400}"
