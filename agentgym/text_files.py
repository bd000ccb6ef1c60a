"""Reading text and JSON files as people really save them."""

import codecs
import functools
import gzip
import io
import itertools
import json
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentgym.errors import AgentGymError

MAX_CHARACTERS = 2**28
"""For one line of JSONL, or for a file that has to be read whole."""

# UTF-32's mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western text has its accents among ASCII letters, and no valid UTF-8 beside them.
_NOT_WESTERN = re.compile(
    "[^\x01-\x7f\udc80-\udcff]|[\udc81\udc8d\udc8f\udc90\udc9d]|[\udc80-\udcff]{4}"
)
_NOTES = ("#", "//", "```")  # Comments, and the fence that a chat puts around a file.
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\x1a]|(?:#|//|```).*)*+")


def read_lines(path: Path, limit: int = MAX_CHARACTERS, *, windows: bool = False) -> Iterator[str]:
    """Lines of UTF-8, or of UTF-16 or UTF-32 with a byte-order mark, gzipped or not.

    With `windows`, also of Windows-1252, in which Excel saves CSV. That is a guess, so it warns.
    """
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = stream.peek(4)
            encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8")
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
                if len(line) > limit:
                    raise AgentGymError(f"{path}, line {number}: over {limit:,} characters long.")
                if "\x00" in line or _UNDECODED.search(line):
                    if not windows or _NOT_WESTERN.search(line):
                        raise AgentGymError(f"{path}, line {number}: {_not_text(line)}")
                    _warn_once(f"{path} is not UTF-8, so it is read as Windows-1252.")
                    line = line.encode(errors="surrogateescape").decode("cp1252")
                yield line.lstrip("\ufeff")  # On any line, as files get joined end to end.
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentGymError(f"Could not read {path}: {cause}.") from error


def read_text(path: Path, limit: int = MAX_CHARACTERS) -> str:
    text = io.StringIO()
    for line in read_lines(path, limit):
        text.write(line)
        if text.tell() > limit:
            raise AgentGymError(f"{path} is over {limit:,} characters long.")
    return text.getvalue()


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSONL file or a JSON array, each with its place, for error messages."""
    for line, record in _json_values(path):
        place = f"{path}, line {line}"
        if not isinstance(record, dict):
            raise AgentGymError(f"{place}: expected a JSON object, not {type(record).__name__}.")
        yield place, record


def holds_data(line: str) -> bool:
    text = line.lstrip().rstrip("\x1a")
    return bool(text) and not text.startswith(_NOTES)


def _not_text(line: str) -> str:
    cause = " (it holds a NUL byte)" if "\x00" in line else ""
    return f"not UTF-8 text{cause}. Save it as UTF-8."


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("agentgym").warning(message)


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    lines = (each for each in enumerate(read_lines(path), 1) if holds_data(each[1]))
    first = next(lines, None)
    if first is None:
        return
    start = first[1].strip()
    if start.startswith("{") and start.rstrip(", ").endswith("}"):  # JSONL, which can be streamed.
        for number, line in itertools.chain([first], lines):
            yield from _decode_all(path, line.rstrip(), number)
        return
    rest = read_text(path).split("\n")[first[0] - 1 :]
    while not holds_data(rest[-1]):
        rest.pop()
    text = "\n".join(rest).rstrip()
    if start.startswith("["):
        if not text.endswith("]"):
            raise AgentGymError(f"{path}: the JSON array is never closed. Is the file cut short?")
        text = text.replace("[", " ", 1)[:-1]
    yield from _decode_all(path, text, first[0])


def _decode_all(path: Path, text: str, first_line: int) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(strict=False)
    line, counted, end = first_line, 0, 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
            raise AgentGymError(f"{place}: not valid JSON ({error.msg}).") from error
        except (RecursionError, ValueError) as error:
            message = f"{path}, line {line}: nested too deeply, or a number is too long."
            raise AgentGymError(message) from error
        yield line, value
