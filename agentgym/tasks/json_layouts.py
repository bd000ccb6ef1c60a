"""The records of a JSON file, also where one object holds them all."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentgym.errors import AgentGymError
from agentgym.tasks.columns import is_usual
from agentgym.text_files import read_records

_WRAPPERS = ("data", "tasks", "questions", "examples", "records", "rows", "items", "documents")


def json_rows(path: Path, whole: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """With `whole`, a file of one object may be a collection rather than a record."""
    rows = read_records(path)
    first = list(itertools.islice(rows, 2))
    records = _unpack(path, first[0][1]) if whole and len(first) == 1 else None
    if records is None:
        yield from itertools.chain(first, rows)
        return
    for number, record in enumerate(records, 1):
        place = f"{path}, record {number}"
        if not isinstance(record, dict):
            raise AgentGymError(f"{place}: expected a JSON object, not {type(record).__name__}.")
        yield place, record


def _unpack(path: Path, whole: dict[str, Any]) -> list[Any] | None:
    values = list(whole.values())
    if any(map(is_usual, whole)):
        return _from_columns(whole)
    lists = {key: value for key, value in whole.items() if _holds(value, dict)}
    if _holds(whole.get("data"), list) and _holds(whole.get("columns"), str):  # pandas, `split`.
        return [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
    if lists:
        names = [key for key in _WRAPPERS if key in lists][:1] or list(lists)
        if len(names) > 1:
            raise AgentGymError(f"{path} holds the lists {', '.join(names):.200}. Keep just one.")
        records = lists[names[0]]
        return _from_squad(path, records) if _is_squad(records) else records
    if _holds(values, dict):
        return [{"id": key, **record} for key, record in whole.items()]
    if values and all(isinstance(text, str) or text == [] or _holds(text, str) for text in values):
        return [{"title": title, "text": _join(text)} for title, text in whole.items()]
    return None


def _from_columns(whole: dict[str, Any]) -> list[Any] | None:
    """A list or an index for each column, as `datasets` and pandas write."""
    first, *others = columns = list(whole.values())
    if all(isinstance(column, list) and len(column) == len(first) for column in columns):
        return [dict(zip(whole, row, strict=True)) for row in zip(*columns, strict=True)]
    if _holds(columns, dict) and all(column.keys() == first.keys() for column in others):
        return [{name: column[index] for name, column in whole.items()} for index in first]
    return None


def _is_squad(articles: list[Any]) -> bool:
    paragraphs = articles[0].get("paragraphs")
    return _holds(paragraphs, dict) and "qas" in paragraphs[0]


def _from_squad(path: Path, articles: list[Any]) -> list[Any]:
    """A record for each question, with its article's `title` and its paragraph's `context`."""
    try:
        return [
            {"title": article.get("title", ""), "context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        message = (
            f"{path}: in SQuAD's layout, each article has `paragraphs` of `context` and `qas`."
        )
        raise AgentGymError(message) from error


def _holds(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _join(text: str | list[Any]) -> str:
    """HotpotQA's sentences carry their own spaces."""
    if isinstance(text, str):
        return text
    return "".join(s if s[:1].isspace() else f" {s}" for s in map(str, text)).strip()
