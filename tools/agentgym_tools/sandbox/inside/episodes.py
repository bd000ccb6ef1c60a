"""Interpreters as the host knows them: opened, run, forked and closed."""

import contextlib
import dataclasses
import os
import random
import shutil
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from . import usage, wire
from .process import LostError, Process
from .template import Template

_FORK_SECONDS = 20


class Ground:
    """Gives each episode a folder and, if this process may, a user id. Its forks share both."""

    def __init__(self, root: Path, confined: bool) -> None:
        self.template = Template(confined)
        self._root = root
        self._uids = _free_uids() if confined and os.getuid() == 0 else None
        self._owners: dict[Path, int | None] = {}
        self._lock = threading.Lock()

    def new_home(self, beside: Path | None = None) -> tuple[Path, int | None]:
        # Forks cannot list their family's folder, so an unguessable name keeps them apart.
        with self._lock:
            family = beside.parent if beside else self._root / os.urandom(8).hex()
            if not beside:
                family.mkdir()
                family.chmod(0o311)
                self._owners[family] = self._unused_uid()
            folder, uid = family / os.urandom(16).hex(), self._owners[family]
            folder.mkdir(0o700)
        if uid is not None:
            os.chown(folder, uid, uid)
        return folder, uid

    def remove(self, folder: Path) -> None:
        try:
            shutil.rmtree(folder)
        except (OSError, RecursionError):  # Nested too deeply for Python.
            subprocess.run(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL)
        with self._lock, contextlib.suppress(OSError):
            folder.parent.rmdir()
            del self._owners[folder.parent]

    def _unused_uid(self) -> int | None:
        # At random, as the kernel counts a user's processes across all sandboxes on the machine.
        while self._uids:
            if (uid := random.choice(self._uids)) not in self._owners.values():
                return uid
        return None


class Interpreter:
    """A worker that is lost is replaced by an empty one when it is next needed."""

    def __init__(self, ground: Ground, seed: int, limits: wire.Limits) -> None:
        self._ground, self._seed, self._limits = ground, seed, limits
        self._process: Process | None = None
        self._cancelled = threading.Event()

    def run(self, request: wire.Message, seconds: float) -> wire.Message:
        process = self._process or self._start()
        reply: wire.Message = {}
        try:
            reply = process.ask(request, seconds)
            process.settle()
        except LostError as loss:
            reply = {"error": str(loss)}
            self.close()
        error, value = reply.get("error"), reply.get("value")
        lost = self._process is None
        return {
            "output": process.output.text(finished=not lost and not process.timed_out),
            "error": process.output.tidy(error) if isinstance(error, str) else None,
            "value": value if isinstance(value, str) else None,
            "timed_out": process.timed_out,
            "lost": lost,
            "seconds": process.charged,
        }

    def blank(self) -> "Interpreter":
        return Interpreter(self._ground, self._seed, self._limits)

    def copy_into(self, twin: "Interpreter") -> None:
        if not (parent := self._process):
            return
        assert parent.pid
        if usage.measure(usage.members(parent.pid)).tasks > 1:
            raise LostError("it has threads or child processes, which a copy would lack")
        folder, _ = self._ground.new_home(beside=parent.folder)
        twin._process = Process(folder, self._limits, twin._cancelled)

        def spawn(descriptors: Sequence[int]) -> None:
            try:
                parent.ask({"do": "fork", "home": folder.name}, _FORK_SECONDS, descriptors)
            except LostError:
                self.close()
                raise

        try:
            twin._process.start(spawn, parent.pid)
        except BaseException:
            twin.close()
            raise
        finally:
            if parent.pid:
                parent.stop()

    def cancel(self) -> None:
        """Cuts short a call that another thread is making."""
        self._cancelled.set()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            self._ground.remove(process.folder)

    def _start(self) -> Process:
        folder, uid = self._ground.new_home()
        limits = dataclasses.asdict(self._limits)
        request = {"home": str(folder), "uid": uid, "seed": self._seed, "limits": limits}
        self._process = Process(folder, self._limits, self._cancelled)
        try:
            self._process.start(lambda ends: self._ground.template.spawn(request, ends))
        except BaseException:
            self.close()
            raise
        return self._process


def _free_uids() -> range:
    """The top of the largest block of ids that this user namespace has, where nobody lives."""
    blocks = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    count, first = max((int(count), int(first)) for first, _, count in blocks)
    if count < 2**15:
        return range(0)
    count = min(count, 2**31 - first)
    return range(first + count * 7 // 8, first + count - 8)
