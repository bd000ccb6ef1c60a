"""Calling code that may block, without holding up the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Await `function`. A plain `def` gets a thread of its own."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    result = await asyncio.wrap_future(_start(function, *args))
    return await result if inspect.isawaitable(result) else result


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` that also works under a running loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _start(asyncio.run, coroutine).result()  # type: ignore[no-any-return]
    return asyncio.run(coroutine)


def _start(function: Callable[..., Any], *args: Any) -> Future[Any]:
    # Not a pool: a call that hangs would use up a worker, and keep the program from exiting.
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except StopIteration as error:  # asyncio cannot carry this one.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
