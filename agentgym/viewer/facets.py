"""What episodes can be grouped by. A facet is such as `column:category`, and a tag is one value."""

import functools
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from agentgym.tasks.columns import as_text
from agentgym.util.redaction import redact, redact_error

ENDING, TOOL_ERROR, ENVIRONMENT = "ending", "tool_error", "environment"
TASK_TYPE = "info:task_type"
MAX_FACETS = 200
MAX_VALUES = 1000
"""Of one facet. Further numbers are rounded to three digits, and further texts are `OTHER`."""
OTHER = "(other)"
_MAX_CHARACTERS = 200
_MAX_REMEMBERED = 20_000
# The answers, and what is true only of the last step or is a facet already.
_NOT_INFO = {"answer", "gold", "success", "invalid", "tool_calls", "tool_errors", "lookup"}
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")
_PARTICULARS = re.compile(r"(?<!\w)(?:'[^']*'|\"[^\"]*\"|\d+(?:\.\d+)*)")
Tags = tuple[int, ...]


class _Memo(dict[Any, Tags]):
    """A look-up is the whole cost of a value that has been seen before."""

    def __init__(self, make: Callable[..., Tags]) -> None:
        self._make = make

    def __missing__(self, key: tuple[Any, ...]) -> Tags:
        tags = self._make(*key)
        if tags and len(self) < _MAX_REMEMBERED:
            self[key] = tags
        return tags


class Facets:
    """Numbers the tags of one source, so that an episode keeps a few integers."""

    def __init__(self) -> None:
        self.by_name: dict[str, dict[str, int]] = defaultdict(dict)
        """Each facet's tags, by their text."""
        self.texts: list[str] = []
        self.numbers = array("d")
        """NaN for a tag that is no number."""
        self._columns, self._info, self._rewards = (
            _Memo(functools.partial(self._named, kind)) for kind in ("column", "info", "reward")
        )
        self._option, self._ending = _Memo(self._option_tags), _Memo(self._ending_tags)
        self._tool_error = _Memo(lambda error: self._tag(TOOL_ERROR, _pattern(error)))
        self._setting: tuple[object, int, list[int]] = None, 0, []

    def setting(self, env: str, options: Mapping[str, Any]) -> tuple[int, list[int]]:
        """A hash of the two, and their tags. Most episodes have those of the one before."""
        if (setting := (env, options)) != self._setting[0]:
            tags = [*self._tag(ENVIRONMENT, env), *_tags(self._option, options)]
            self._setting = setting, hash(repr(setting)), tags
        return self._setting[1:]

    def of_task(self, columns: Mapping[str, Any]) -> list[int]:
        tags: list[int] = []
        for pair in columns.items():
            if type(pair[1]) is list:
                tags += {t for v in pair[1] if type(v) is str for t in self._columns[pair[0], v]}
            elif type(pair[1]) is not dict:
                tags += self._columns[pair]
        return tags

    def of_play(
        self,
        ending: tuple[str, str, str | None, bool],
        info: Mapping[str, Any],
        rewards: Mapping[str, float],
        tool_errors: list[str],
    ) -> list[int]:
        tags = _tags(self._info, info, _NOT_INFO)
        tags += self._ending[ending]
        for pair in rewards.items():
            if pair[1]:  # A part of 0 is as one that was not paid.
                tags += self._rewards[pair]
        if tool_errors:
            tags += {tag for error in tool_errors for tag in self._tool_error[error,]}
        return tags

    def _option_tags(self, name: str, value: Any) -> Tags:
        """Options of format 1 may hold secrets, which are told by their names."""
        nested = functools.reduce(lambda inner, key: {key: inner}, name.split(".")[::-1], value)
        clean = redact({"options": nested})["options"]
        return self._named("option", name, value) if clean is nested else ()

    def _ending_tags(self, outcome: str, reason: str, shortfall: str | None, invalid: bool) -> Tags:
        if outcome == "error" or (outcome == "truncated" and reason):
            cause = reason if reason.endswith(" turns") else _pattern(reason)
        elif outcome == "truncated":
            cause = "the environment's limit"
        elif outcome == "failure":
            cause = (shortfall or "invalid action" * invalid).replace("_", " ")
        else:
            cause = ""
        return self._tag(ENDING, f"{outcome}: {cause}"[:_MAX_CHARACTERS] if cause else outcome)

    def _named(self, kind: str, name: str, value: Any) -> Tags:
        if isinstance(value, float) and not value.is_integer():
            value = float(f"{value:.6g}")  # A sum has noise in its last digits.
        return self._tag(f"{kind}:{name}", as_text(value))

    def _tag(self, facet: str, text: str) -> Tags:
        is_full = len(self.by_name) >= MAX_FACETS and facet not in self.by_name and ":" in facet
        if is_full or not text or max(len(text), len(facet)) > _MAX_CHARACTERS:
            return ()
        known = self.by_name[facet]
        if text not in known and len(known) >= MAX_VALUES:
            has_room = len(known) < 4 * MAX_VALUES and _NUMBER.fullmatch(text)
            text = as_text(float(f"{float(text):.3g}")) if has_room else OTHER
        if text not in known:
            known[text] = len(self.texts)
            self.texts.append(text)
            self.numbers.append(float(text) if _NUMBER.fullmatch(text) else math.nan)
        return (known[text],)


def describes_task(facet: str) -> bool:
    """Whether it is settled before the agent plays. Any other goes with failure by its nature."""
    return facet.startswith("column:") or facet == TASK_TYPE


def _tags(memo: _Memo, record: Mapping[str, Any], skipped: Any = ()) -> list[int]:
    """Of its scalars, and of those one level down."""
    tags: list[int] = []
    for pair in record.items():
        name, value = pair
        if name in skipped or type(value) is list:
            continue
        if type(value) is not dict:
            tags += memo[pair]
            continue
        for inner, each in value.items():
            if type(each) not in (dict, list):
                tags += memo[f"{name}.{inner}", each]
    return tags


def _pattern(error: str) -> str:
    """Errors that differ only in a number or a quoted name are one."""
    return _PARTICULARS.sub("…", redact_error(error[:2000]).partition("\n")[0])[:120]
