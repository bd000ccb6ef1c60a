"""What passes between the ranks and the process that started them. Its actor imports no torch."""

import contextlib
import io
import threading
import time
from typing import Any

import ray

POLL_SECONDS = 0.5


class Mailbox:
    """Carries the ranks' messages to the terminal, and a request to stop to rank zero."""

    def __init__(self) -> None:
        self._notes: list[tuple[str, str]] = []
        self._stop = False

    def post(self, kind: str, text: str) -> None:
        self._notes.append((kind, text))

    def exchange(self, stop: bool) -> list[tuple[str, str]]:
        self._stop, notes, self._notes = stop, self._notes, []
        return notes

    def should_stop(self) -> bool:
        return self._stop


def start_mailbox() -> Any:
    """On this node, so that it is lost only with the caller."""
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), soft=False
    )
    return ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()


class Output(io.StringIO):
    def __init__(self, mailbox: Any) -> None:
        super().__init__()
        self._mailbox = mailbox

    def write(self, text: str) -> int:
        self._mailbox.post.remote("output", text)
        return len(text)


def stop_event(mailbox: Any) -> threading.Event:
    stop = threading.Event()

    def watch() -> None:
        with contextlib.suppress(ray.exceptions.RayError):  # The caller is gone: stop as well.
            while not ray.get(mailbox.should_stop.remote()):
                time.sleep(POLL_SECONDS)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    return stop
