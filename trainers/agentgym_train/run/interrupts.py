"""Ctrl-C, and a scheduler's SIGTERM, as a request to save and stop."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("agentgym")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second one interrupts at once."""
    requested = threading.Event()

    def handle(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()
        logger.warning("Saving after this update. Press Ctrl-C again to stop without saving.")

    can_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_handle else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
