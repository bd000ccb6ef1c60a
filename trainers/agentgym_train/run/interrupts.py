"""Ctrl-C, and a scheduler's SIGTERM, as a request to save and stop."""

import asyncio
import logging
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.2
logger = logging.getLogger("agentgym")


class StoppedError(Exception):
    """Work was given up on request."""


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. After it, Ctrl-C interrupts at once.

    SIGTERM never does: sent to a process group, it also comes by way of wrappers such as `timeout`.
    """
    requested = threading.Event()

    def handle(number: int, _: object) -> None:
        if requested.is_set():
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            return
        requested.set()
        logger.warning(
            "Stopping once no update is under way. Press Ctrl-C again to stop without saving."
        )

    can_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_handle else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


async def unless_stopped(work: Coroutine[Any, Any, T], stop: threading.Event) -> T:
    """For work that a resumed run can do again."""
    task = asyncio.ensure_future(work)
    try:
        while not task.done():
            if stop.is_set():
                raise StoppedError
            await asyncio.wait([task], timeout=POLL_SECONDS)
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
