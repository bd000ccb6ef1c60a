"""A result may be someone else's. What in it would make a replay run code or call a service?"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentgym.errors import AgentGymError
from agentgym.util.redaction import restore

_ROLES = ("answerer", "judge", "opponent", "patient", "user")
_TEXT = ("prompt", "system_prompt")
DATA = ("tasks", "corpus", "table", "data")
_BACKEND_KEYS = ("backend", "sandbox")
_RISKY_WORDS = ("mcp", "web", "backend", "command", "encoder", "dense", "packages")
_PLAIN = re.compile(r"(?!.*\.ya?ml$)[\w .,+=-]*", re.IGNORECASE)
_MODEL = re.compile(r"/|(?i:\.ya?ml)|:[A-Z]")  # The last is a policy's class.


def needs_trust(env_id: str, options: Mapping[str, Any]) -> str | None:
    """The first thing that may name code, a program, a model or a server."""
    if ":" in env_id:
        return env_id
    if env_id == "code/terminal-v0" and (named := options.keys() & {"tasks", "network"}):
        return min(named)  # A task's Dockerfile is code, and the stored commands are run again.
    for key, text in _texts(options, ""):
        if key in _TEXT or (key in DATA and "://" not in text):
            continue
        if text in _RISKY_WORDS or not _PLAIN.fullmatch(text):
            return text
    return None


def trusted_options(
    env_id: str, stored: Mapping[str, Any], given: Mapping[str, Any], trust: bool
) -> dict[str, Any]:
    """Stored options under the user's own. Without `trust`, raises if they would need it."""
    # Where the actions run is for this machine to say, as the sandbox is its protection.
    kept = {name: value for name, value in stored.items() if name != "runtime"}
    if not isinstance(kept.get("sandbox"), dict):
        kept.pop("sandbox", None)
    theirs = without_backends({k: v for k, v in kept.items() if k not in given})
    if not trust and (risk := needs_trust(env_id, theirs)):
        raise AgentGymError(
            f"A replay would load or call what the record names: {risk!r:.200}. "
            "Add --trust to allow that."
        )
    return restore({**kept, **given}) if trust else {**kept, **given}


def names_a_model(options: Mapping[str, Any]) -> bool:
    return any(key in _ROLES and _MODEL.search(text) for key, text in _texts(options, ""))


def leaves_the_sandbox(options: Mapping[str, Any]) -> bool:
    return any(key in _BACKEND_KEYS and text == "unsafe" for key, text in _texts(options, ""))


def without_backends(value: Any, key: str = "") -> Any:
    """Options without their say in where code runs, at whatever depth."""
    if isinstance(value, list | tuple):
        return [without_backends(each, key) for each in value]
    if not isinstance(value, Mapping) or key == "tasks":
        return value
    return {
        name: without_backends(below, name)
        for name, below in value.items()
        if not (name in _BACKEND_KEYS and (below == "unsafe" or key in ("python", "sandbox")))
    }


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, Mapping) and key != "tasks":  # A task's own record is data.
        for name, below in value.items():
            yield "", str(name)
            yield from _texts(below, str(name))
