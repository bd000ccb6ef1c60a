"""GPUs by name, to plan a run's memory where they are not at hand."""

import re
from dataclasses import dataclass

GIB = 2**30
_USABLE_GIB = {
    "T4": 14.5,
    "V100-16GB": 15.7,
    "V100-32GB": 31.7,
    "L4": 22.0,
    "A10G": 22.0,
    "RTX3090": 23.5,
    "RTX4090": 23.5,
    "RTX5090": 31.3,
    "A100-40GB": 39.3,
    "L40S": 44.3,
    "A6000": 47.4,
    "A100-80GB": 79.1,
    "H100": 79.1,
    "H200": 139.7,
    "B200": 178.3,
}


@dataclass(frozen=True)
class Card:
    """A GPU. Where there is none, functions take `None` in its place."""

    name: str
    memory: int
    """In bytes."""
    has_bfloat16: bool


def read_hardware(text: str) -> tuple[int, Card]:
    """Such as `8xH100`, `T4` or `2x48GiB`."""
    found = re.fullmatch(r"(?:([1-9]\d{0,3})X)?(([1-9]\d{0,3})GI?B|.*)", text.upper(), re.DOTALL)
    assert found
    count, name, size = found.groups()
    if not (size or name in _USABLE_GIB):
        raise ValueError(
            f"Write it as 8xH100, or with a size, as 2x48GiB. The names: {', '.join(_USABLE_GIB)}."
        )
    memory = int(size) * GIB if size else int(_USABLE_GIB[name] * GIB)
    is_old = name.startswith(("T4", "V100"))
    return int(count or 1), Card("GPU" if size else name, memory, not is_old)
