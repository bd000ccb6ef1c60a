"""Searching the dictionary of TextArena's word games."""

import functools
import re
from typing import Any


@functools.lru_cache(maxsize=256)
def english_words(dictionary: Any, pattern: str) -> list[str]:
    """The words that match `pattern` in full, in alphabetical order."""
    return re.findall(rf"\n({pattern})(?=\n)", _one_a_line(dictionary))


@functools.lru_cache(maxsize=4)
def _one_a_line(dictionary: Any) -> str:
    return "\n".join(["", *sorted(dictionary.get_all_words()), ""])
