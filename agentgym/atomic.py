"""Writes that a crash or a full disk leaves either whole or undone."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_PREFIX = ".partial-"


def write_atomically(path: Path, data: bytes) -> None:
    with staged(path) as partial:
        partial.write_bytes(data)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name to build a file, link or new folder under. It becomes `path` once it is on disk."""
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        if not partial.is_symlink():
            for part in (*partial.rglob("*"), partial):
                _flush(part)
        partial.replace(path)
        _flush(path.parent)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Renamed first, so that a half-deleted folder never passes for a whole one.
        if not path.name.startswith(PARTIAL_PREFIX):
            path = path.replace(path.with_name(PARTIAL_PREFIX + path.name))
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
