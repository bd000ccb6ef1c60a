"""A limit on calls that all of a process's episodes share, whatever event loop they run on."""

import asyncio
import functools
import threading
import time


class RateLimit:
    def __init__(self, calls_per_second: float) -> None:
        self._gap = 1 / calls_per_second
        self._lock = threading.Lock()
        self._next_place = self._next_call = 0.0

    async def wait(self) -> None:
        with self._lock:  # First come, first served.
            place = max(self._next_place, time.monotonic())
            self._next_place = place + self._gap
        await asyncio.sleep(place - time.monotonic())
        # A loop that was held up wakes all its sleepers at once, and they must not burst.
        while (delay := self._try_now()) > 0:
            await asyncio.sleep(delay)

    def _try_now(self) -> float:
        with self._lock:
            now = time.monotonic()
            delay = self._next_call - now
            if delay <= 0:
                self._next_call = now + self._gap
            return delay


@functools.cache
def shared_limit(server: str, calls_per_second: float) -> RateLimit:
    return RateLimit(calls_per_second)
