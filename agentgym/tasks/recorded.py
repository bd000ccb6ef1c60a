"""The columns of a task that its episodes record, so that they can be grouped by them."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentgym.tasks.choices import KEY_COLUMNS
from agentgym.tasks.columns import QUESTION_COLUMNS, Task, plain_name
from agentgym.tasks.questions import CONTEXT_COLUMNS
from agentgym.util.secret_patterns import has_secret_name
from agentgym.util.settings import as_list

Scalar = bool | int | float | str
Columns = dict[str, Scalar | list[str]]
MAX_COLUMNS = 32
MAX_CHARACTERS = 80
MAX_ITEMS = 8
_ROLES = ("question", "instructions", "context", "options", "answer", "answers")
_ASKED = {plain_name(name) for name in (*QUESTION_COLUMNS, *CONTEXT_COLUMNS)}
_KEYS = {plain_name(name) for name in KEY_COLUMNS}
_GRADED = re.compile(
    r"(answer|ans|gold|golden|truth|expected|target|label|(in)?correct|alias|solution|sol|result"
    r"|output|response|completion|reference|equation|formula|rationale|explanation|reasoning|hint"
    r"|test|assert|rubric|criteria|action|goal|state|sql|code|option|choice|secret|hidden)(e?s)?"
)
_DESCRIBES = ("type", "kind", "category", "format", "language", "split", "set", "length", "count")


def describing_columns(task: Task, columns: Mapping[str, Any]) -> Columns:
    """Without its question, what it is graded on, and what `columns` leaves out."""
    named = [
        column
        for name, given in columns.items()
        if name in _ROLES or not given
        for column in (name, *as_list(given or ()))
    ]
    hidden = tuple(f"{plain_name(str(name))}." for name in named)
    # A short answer equals a level or a count by chance.
    answers = {answer.casefold() for answer in task.answers if len(answer) > 3}
    return short_columns(
        {
            name: value
            for name, value in _flat(task.fields)
            if _is_short(value)
            and not _is_graded(name)
            and not f"{plain_name(name)}.".startswith(hidden)
            and not (plain_name(name) in _ASKED and str(value).strip() in task.question)
            and not any(str(each).casefold() in answers for each in as_list(value))
        }
    )


def short_columns(columns: object) -> Columns:
    """Those that are small enough to store with every episode, and hold no key or password."""
    pairs = _flat(columns) if isinstance(columns, Mapping) else ()
    kept = (
        (_storable(name), _storable(value))
        for name, value in pairs
        if _is_short(value) and len(name) <= MAX_CHARACTERS and not has_secret_name(name)
    )
    return dict(itertools.islice(kept, MAX_COLUMNS))


def _flat(record: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """One level down, as in `metadata.level`."""
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{inner}", _plain(each)) for inner, each in value.items())
        else:
            yield str(name), _plain(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's.
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _is_short(value: Any) -> bool:
    if isinstance(value, list):
        return 0 < len(value) <= MAX_ITEMS and all(type(v) is str and _is_short(v) for v in value)
    if isinstance(value, str):
        return len(value) <= MAX_CHARACTERS and len(value.strip().splitlines()) == 1
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and abs(value) < 2**63


def _storable(value: Any) -> Any:
    """Lone surrogates are not."""
    if isinstance(value, list):
        return list(map(_storable, value))
    return value.strip().encode(errors="replace").decode() if isinstance(value, str) else value


@functools.lru_cache(maxsize=1024)
def _is_graded(name: str) -> bool:
    """By its words. `answer_type` only describes an answer."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if words and words[-1] in _DESCRIBES:
        return False
    return plain_name(name) in _KEYS or any(map(_GRADED.fullmatch, words))
