"""Code that differs from game to game, looked up by the game's name."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

F = TypeVar("F")
Raw: TypeAlias = Any
"""One of TextArena's game objects. They have no types, and little in common but `state`."""


class Table(dict[str, F]):
    def of(self, *names: str) -> Callable[[F], F]:
        """A decorator that files a function under each of `names`."""

        def file(function: F) -> F:
            self.update(dict.fromkeys(names, function))
            return function

        return file
