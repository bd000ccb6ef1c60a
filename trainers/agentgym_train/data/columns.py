"""A sequence of records about tokens, with one list for each field.

A batch may have a million of them, and every rank holds the whole batch. Making a record for each
would take seconds, so the learner reads the lists, and only where its own packs are.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast, overload

T = TypeVar("T")


class Columns(Sequence[T]):
    def __init__(self, kind: type[T], records: Iterable[T] = ()) -> None:
        """`kind` is a dataclass, with a field `sequence`."""
        self._kind, fields = kind, dataclasses.fields(cast(Any, kind))
        self._lists: dict[str, list[Any]] = {field.name: [] for field in fields}
        self.runs: dict[int, list[range]] = {}
        """The indices of each sequence's records."""
        for record in records:
            self.add(1, **{name: [getattr(record, name)] for name in self._lists})

    def add(self, count: int, **fields: Any) -> None:
        """Records of one sequence. Each field is a list of their values, or the value of all."""
        start = len(self)
        for name, column in self._lists.items():
            column += fields[name] if isinstance(fields[name], list) else [fields[name]] * count
        self.runs.setdefault(self._lists["sequence"][-1], []).append(range(start, len(self)))

    def column(self, name: str) -> list[Any]:
        return self._lists[name]

    def indices(self, sequences: Iterable[int]) -> list[int]:
        found: list[int] = []
        for sequence in sequences:
            for run in self.runs.get(sequence, ()):
                found += run
        return found

    def __len__(self) -> int:
        return len(self._lists["sequence"])

    def __iter__(self) -> Iterator[T]:
        return map(self._kind, *self._lists.values())

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> Any:
        values = [column[index] for column in self._lists.values()]
        return list(map(self._kind, *values)) if isinstance(index, slice) else self._kind(*values)
