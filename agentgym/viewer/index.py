"""A few dozen bytes for each episode of a file: enough to filter, group, sort and find it."""

import json
import math
import re
import struct
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NotRequired

import numpy as np
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from agentgym.errors import AgentGymError
from agentgym.viewer.facets import Facets
from agentgym.viewer.lines import Line, LineFile, record_text

BYTES_PER_REQUEST = 2**25
_LINE_OVERHEAD = 500
_UNESCAPED = re.compile(r'[^"\\/\x00-\x1f]*')
OUTCOMES = ("success", "failure", "truncated", "error", "unreadable")
TRAITS = ("invalid", "tools", "branch", "summary", "recall", "images", "players")
_BITS = {name: 1 << bit for bit, name in enumerate(TRAITS)}
_KIND_BITS: dict[str | None, int] = {
    "summary": _BITS["summary"],
    "compress": _BITS["summary"],
    "recall": _BITS["recall"],
}
_COLUMNS = {
    "offset": "q",
    "length": "I",
    "line": "I",
    "reward": "d",
    "task": "q",
    "group": "q",
    "slot": "q",  # Equal for the tries at one task.
    "setting": "q",  # Equal where the environment and its options are.
    "turns": "I",
    "tags": "I",
    "outcome": "B",
    "traits": "B",
}
ROW = np.dtype([(name, f"<{code}") for name, code in _COLUMNS.items()])
_PACK = struct.Struct("<" + "".join(_COLUMNS.values()))


class _Turn(TypedDict, total=False):
    kind: str
    player: int
    rewards: dict[int, dict[str, float]]
    invalid: bool
    tool_calls: int
    tool_errors: list[str]
    shortfall: str | None


class _Message(TypedDict):
    images: NotRequired[list[str]]


class _Outline(TypedDict):
    """Only what the index holds, so that no object is made of a token or a message's text."""

    seed: int
    status: Literal["terminated", "truncated", "error"]
    env: NotRequired[str]
    options: NotRequired[dict[str, Any]]
    columns: NotRequired[dict[str, Any]]
    info: NotRequired[dict[str, Any]]
    reason: NotRequired[str]
    success: NotRequired[bool]
    task: NotRequired[int | None]
    group: NotRequired[int | None]
    parent: NotRequired[int | None]
    turns: NotRequired[list[_Turn]]
    messages: NotRequired[list[_Message]]


_parse: Callable[[bytes], _Outline] = TypeAdapter(_Outline).validator.validate_json


class Budget:
    """What one request may read. The page asks again for as long as there is more."""

    def __init__(self, is_first: bool = False) -> None:
        """Nothing is on the screen until the first has been answered, so that reads less."""
        self.left = BYTES_PER_REQUEST // (4 if is_first else 1)

    def spend(self, line: bytes) -> bool:
        """False once nothing is left."""
        self.left -= len(line) + _LINE_OVERHEAD
        return self.left > 0


class EpisodeIndex:
    packed: bytearray
    """A `ROW` for each episode."""
    tags: "array[int]"
    """Those of each episode in turn."""
    _sought: str
    _found: bytearray
    """For each episode that has been searched, whether it holds `_sought`."""

    def __init__(self, path: Path, facets: Facets) -> None:
        self.path, self._facets = path, facets
        self._reset()

    @property
    def problem(self) -> str:
        return self._file.problem

    def extend(self, budget: Budget, enough: float = math.inf) -> bool:
        """Reads on, up to `enough` episodes in all. True if it has reached the end."""
        if not self._file.refresh():
            self._reset()
        for line in self._file.unread():
            self._add(line)
            if not budget.spend(line.text) or len(self) >= enough:
                return False
        return True

    def __len__(self) -> int:
        return len(self.packed) // ROW.itemsize

    def rows(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        end = None if stop is None else stop * ROW.itemsize
        return np.frombuffer(self.packed[start * ROW.itemsize : end], ROW)

    def containing(self, text: str, budget: Budget) -> np.ndarray:
        """For each episode that has been searched so far, whether it holds `text`."""
        if text != self._sought:
            self._sought, self._found = text, bytearray()
        found = self._found
        if len(found) < len(self):
            offset = int(self.rows(len(found), len(found) + 1)["offset"][0])
            for line in self._file.read_on(offset):
                found.append(_contains(line, text.casefold()))
                if not budget.spend(line) or len(found) == len(self):
                    break
        return np.array(found, bool)

    def record(self, number: int) -> tuple[str, dict[str, Any]]:
        """An episode's place, for error messages, and its JSON."""
        (row,) = self.rows(number, number + 1)
        place = f"{self.path}, line {row['line']}"
        text = record_text(self._file.read(int(row["offset"]), int(row["length"])))
        try:
            record = json.loads(text.decode(), strict=False)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise AgentGymError(f"{place}: not a JSON object in UTF-8, on a line of its own.")
        return place, record

    def _reset(self) -> None:
        self._file, self.packed, self.tags = LineFile(self.path), bytearray(), array("I")
        self._sought, self._found = "", bytearray()

    def _add(self, line: Line) -> None:
        where = line.offset, len(line.text), line.number
        try:
            columns, tags = _columns(_outline(line.text), self._facets)
            self.packed += _PACK.pack(*where, *columns)
            self.tags.fromlist(tags)
        except (ValidationError, struct.error):
            unreadable = OUTCOMES.index("unreadable")
            self.packed += _PACK.pack(*where, np.nan, -1, -1, 0, 0, 0, 0, unreadable, 0)


def _outline(line: bytes) -> _Outline:
    """Token ids are much of a line and slow to parse, so they are cut out first."""
    head, *rest = line.split(b',"tokens":{"tokenizer":"')
    try:
        return _parse(b"".join([head, *[each[each.find(b"}") + 1 :] for each in rest]]))
    except ValidationError:
        return _parse(record_text(line))


def _columns(episode: _Outline, facets: Facets) -> tuple[tuple[float, ...], list[int]]:
    """It runs for every episode, so it passes over the turns as seldom as it can."""
    turns, status = episode.get("turns", []), episode["status"]
    players = {turn.get("player", 0) for turn in turns}
    first, traits = min(players, default=0), _BITS["players"] * (len(players) > 1)
    parts: dict[str, float] = {}
    tool_errors: list[str] = []
    for turn in turns:
        traits |= _KIND_BITS.get(turn.get("kind"), 0)
        if turn.get("invalid"):
            traits |= _BITS["invalid"]
        if turn.get("tool_calls"):
            traits |= _BITS["tools"]
        tool_errors += turn.get("tool_errors", ())
        for name, reward in turn.get("rewards", {}).get(first, {}).items():
            parts[name] = parts.get(name, 0.0) + reward
    if episode.get("parent") is not None:
        traits |= _BITS["branch"]
    for message in episode.get("messages", ()):
        if message.get("images"):
            traits |= _BITS["images"]
    total, last = sum(parts.values()), turns[-1] if turns else _Turn()
    ended = outcome(status, episode.get("success", False))
    ending = ended, episode.get("reason", ""), last.get("shortfall"), last.get("invalid", False)
    setting, shared = facets.setting(episode.get("env", ""), episode.get("options", {}))
    scored = status != "error"
    tags = facets.of_play(ending, episode.get("info", {}), parts if scored else {}, tool_errors)
    tags += shared
    tags += facets.of_task(episode.get("columns", {}))
    seed, task, group = episode["seed"], episode.get("task"), episode.get("group")
    return (
        total if scored else np.nan,
        -1 if task is None else task,
        hash((seed, task)) if group is None else group,  # A group shares its seed.
        hash((seed, 0) if task is None else (task, 1)),
        setting,
        len(turns),
        len(tags),
        OUTCOMES.index(ended),
        traits,
    ), tags


def outcome(status: str, success: bool) -> str:
    if success and status != "error":
        return "success"
    return "failure" if status == "terminated" else status


def _contains(line: bytes, text: str) -> bool:
    as_written = _UNESCAPED.fullmatch(text) and line.isascii() and b"\\u" not in line
    if as_written and text.encode() not in line.lower():
        return False
    try:
        record = json.loads(record_text(line), strict=False)
        said = [record.get("reason", ""), *(each["content"] for each in record.get("messages", ()))]
        return any(text in each.casefold() for each in said)
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        return False
