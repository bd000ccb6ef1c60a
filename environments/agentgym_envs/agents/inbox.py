"""One endpoint for a process, on a thread of its own. A call's key says whose episode it is in."""

import asyncio
import functools
import os
import secrets
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

from agentgym.endpoint.calls import Call, Completion, RequestError
from agentgym.endpoint.server import Handler, Server
from agentgym_envs.agents.worker import Endpoint

MAX_WAITING = 256
_handlers: dict[str, Handler] = {}


@dataclass(eq=False)
class Waiting:
    call: Call
    answer: Future[Completion] = field(default_factory=Future)


class Inbox:
    """An episode's calls, in the order that they came."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[Waiting | None] = asyncio.Queue()
        """None says that the agent has ended."""
        self.abandoned: list[Waiting] = []
        """Calls whose client gave up. One that it sends again is still the same turn."""
        self._unanswered: set[Waiting] = set()
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self.endpoint = Endpoint(_url(os.getpid()), f"episode-{secrets.token_hex(16)}")
        _handlers[self.endpoint.api_key] = self._handle

    def answer(self, waiting: Waiting, answer: Completion | RequestError) -> None:
        with self._lock:
            self._unanswered.discard(waiting)
        if isinstance(answer, RequestError):
            waiting.answer.set_exception(answer)
        else:
            waiting.answer.set_result(answer)

    def close(self) -> None:
        with self._lock:
            _handlers.pop(self.endpoint.api_key, None)
        for waiting in list(self._unanswered):
            self.answer(waiting, RequestError("The episode has ended.", 401))

    async def _handle(self, call: Call) -> Completion:
        """It runs on the server's thread."""
        if waiting := next((each for each in self.abandoned if each.call == call), None):
            self.abandoned.remove(waiting)
        else:
            waiting = self._admit(call)
        try:
            return await asyncio.wrap_future(waiting.answer)
        except asyncio.CancelledError:
            self.abandoned.append(waiting)
            raise

    def _admit(self, call: Call) -> Waiting:
        waiting = Waiting(call)
        waiting.answer.set_running_or_notify_cancel()  # So that it outlasts its client.
        with self._lock:
            _handler_for(self.endpoint.api_key)  # The episode may have ended meanwhile.
            if len(self._unanswered) >= MAX_WAITING:
                raise RequestError(f"An episode may have {MAX_WAITING} calls waiting.", 429)
            self._unanswered.add(waiting)
        self._loop.call_soon_threadsafe(self.queue.put_nowait, waiting)
        return waiting


def _handler_for(key: str) -> Handler:
    if handler := _handlers.get(key):
        return handler
    raise RequestError(
        "This key is not that of a running episode. Make the client inside the agent's function, "
        "with endpoint.api_key.",
        401,
        "invalid_api_key",
    )


@functools.cache
def _url(pid: int) -> str:
    server = Server(_handler_for)
    threading.Thread(target=server.serve_forever, daemon=True, name="agentgym-endpoint").start()
    return server.url
