"""A table of things and their yes-or-no attributes, from a file."""

import functools
import itertools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agentgym import AgentGymError
from agentgym.tasks import read_rows
from agentgym.tasks.loading import file_version
from agentgym.tasks.rows import Row
from agentgym_envs.games.twenty_questions import zoo
from agentgym_envs.games.twenty_questions.parser import words
from agentgym_envs.games.twenty_questions.things import (
    NAME_COLUMNS,
    Attribute,
    Table,
    Thing,
    gather,
    split_names,
)

EVERYDAY = Path(__file__).with_name("everyday.csv")
MAX_ATTRIBUTES = 500
_TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "f", "0", "0.0"), False),
}
_OPENINGS = {"is": "Is it", "can": "Can it", "has": "Does it have", "does": "Does it"}
_VERB = re.compile(r"([a-z]+[^aeiou])ies|([a-z]+(?:ch|sh|ss|x|o))es|([a-z]+[^su])s")
logger = logging.getLogger("agentgym")


def read_table(source: object) -> Table:
    """A file is read once a process, and again if it changes."""
    if not isinstance(source, str | os.PathLike):
        raise AgentGymError(f"The option table must name a file, not {source!r:.60}.")
    return _load(os.fspath(source), file_version(source))


@functools.lru_cache(maxsize=32)
def _load(name: str, version: object) -> Table:
    rows = _rows(name)
    if (first := next(rows, None)) is None:
        raise AgentGymError(f"{name} holds no objects. It needs a header, then a row for each.")
    name_column, *columns = first[1]
    if not columns:
        raise AgentGymError(
            f"{name} has no attributes after its first column. Give a list of names as tasks, "
            "with a model as the answerer."
        )
    if len(columns) > MAX_ATTRIBUTES:
        raise AgentGymError(f"{name} has over {MAX_ATTRIBUTES} attributes.")

    def to_thing(place: str, record: dict[str, object]) -> tuple[str, Thing]:
        facts = tuple(_truth(place, column, record.get(column)) for column in columns)
        return place, Thing(split_names(place, record.get(name_column)), facts)

    if all(column.lower() in _TRUTH for column in columns):
        raise AgentGymError(f"{name} has no header. Add a first line such as: name,alive,can fly")
    things = gather(name, itertools.starmap(to_thing, itertools.chain([first], rows)))
    if all(thing.name.lower() in _TRUTH for thing in things):
        raise AgentGymError(
            f"{name}: '{name_column}' holds yes and no. The first column must hold the names, "
            "under a heading such as 'name'."
        )
    table = Table(things, tuple(map(_attribute, columns)))
    _check_distinct(name, table)
    return table


def _rows(name: str) -> Iterator[Row]:
    rows = read_rows(name, header=NAME_COLUMNS)  # Also refuses what is missing or not a file.
    path = Path(name).expanduser()
    if path.is_file() and path.suffix.lower() != ".parquet" and zoo.is_bare(path):
        rows = zoo.bare_rows(path)
    for first in rows:
        every = itertools.chain([first], rows)
        yield from map(zoo.as_questions, every) if zoo.has_columns(list(first[1])) else every


def _truth(place: str, column: str, cell: object) -> bool:
    text = "" if cell is None else str(cell).strip()
    if text.lower() not in _TRUTH:
        found = f"holds '{text:.40}'" if text else "is empty"
        is_name = column.strip().lower() in NAME_COLUMNS
        advice = "The names must be the first column." if is_name else "Write yes or no."
        raise AgentGymError(f"{place}: '{column:.60}' {found}. {advice}")
    return _TRUTH[text.lower()]


def _attribute(heading: str) -> Attribute:
    """`alive`, `has_wheels`, or a question with its paraphrases: `Can it fly? airborne/flying`."""
    text, mark, rest = heading.partition("?")
    first, _, others = " ".join(text.replace("_", " ").split()).partition(" ")
    opening = _OPENINGS.get(first.lower())
    has_subject = opening and others.partition(" ")[0].lower() in ("it", "its", "the", "you")
    if has_subject or (mark and others and not opening):
        question = f"{first.capitalize()} {others}"
    elif opening and others:
        question = f"{opening} {others}"
    elif others and (verb := _VERB.fullmatch(first.lower())):
        question = f"Does it {verb[1] + 'y' if verb[1] else verb[2] or verb[3]} {others}"
    else:
        if _VERB.fullmatch(first.lower()):  # It could be `swims` or `legs`.
            logger.warning("'%s' is asked as 'Is it %s?'. Write a question instead.", first, first)
        question = f"Is it {first.lower() if first.istitle() else first} {others}".strip()
    return Attribute(f"{question}?", tuple(filter(None, map(str.strip, rest.split("/")))))


def _check_distinct(name: str, table: Table) -> None:
    seen = {words(thing.guess) for thing in table.things}
    for attribute in table.attributes:
        if words(attribute.question) in seen:
            raise AgentGymError(
                f"{name}: '{attribute.question}' would mean two things. Reword its column."
            )
        seen.add(words(attribute.question))
