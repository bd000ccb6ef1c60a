"""Runs in two sandboxed interpreters: one with the solution, and one with the tests.

Its source is sent there, so it uses only the standard library. The tests call stand-ins, whose
arguments and results cross as plain data. So no object of the solution's ever meets an `assert`.
"""

import builtins
import collections
import decimal
import fractions
import json
import queue
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# Plain data


class Opaque:
    """Stands for a result that is not plain data. It has a truth value, and equals nothing."""

    def __init__(self, number: int, truth: bool) -> None:
        self.number, self.truth = number, truth

    def __bool__(self) -> bool:
        return self.truth


_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": collections.deque,
}
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "float": (float, float.hex, float.fromhex),
    "complex": (complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "bytearray": (bytearray, bytearray.hex, bytearray.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "fraction": (
        fractions.Fraction,
        lambda x: x.as_integer_ratio(),
        lambda x: fractions.Fraction(*x),
    ),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
}


def encode(value: Any, other: Callable[[Any], Any]) -> Any:
    """As JSON data. `other` encodes what is not plain."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value
    for name, (kind, write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return [name, write(value)]
    if isinstance(value, Mapping):
        return ["dict", [[encode(k, other), encode(v, other)] for k, v in value.items()]]
    views = {"iterator": Iterator, "set": collections.abc.Set, "list": collections.abc.ValuesView}
    for name, kind in (*_COLLECTIONS.items(), *views.items()):
        if isinstance(value, kind):
            return [name, [encode(item, other) for item in value]]
    return ["other", other(value)]


def decode(data: Any, other: Callable[[Any], Any]) -> Any:
    """Whatever `data` holds, only the types above are built. Anything else raises."""
    if data is None or isinstance(data, bool | str):
        return data
    name, content = data
    if name == "other":
        return other(content)
    if name in _SCALARS:
        return _SCALARS[name][2](content)
    if name == "dict":
        return {decode(key, other): decode(value, other) for key, value in content}
    items = [decode(item, other) for item in content]
    return iter(items) if name == "iterator" else _COLLECTIONS[name](items)


# The solution's side

_solution = sys.modules["solution"] = types.ModuleType("solution")
_kept: list[Any] = []


def load(code: str) -> str:
    exec(compile(code, "<solution>", "exec", dont_inherit=True), vars(_solution))
    return ""


def answer(request: str) -> str:
    def keep(value: Any) -> Any:
        _kept.append(value)
        return [len(_kept) - 1, bool(value)]

    name, arguments, keywords = decode(json.loads(request), _kept.__getitem__)
    function = vars(_solution)[name]
    try:
        result = encode(function(*arguments, **keywords), keep)
    except Exception as error:
        kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        return json.dumps({"raised": kind.__name__, "message": str(error)[:1000]})
    return json.dumps({"returned": result})


# The tests' side. They run in a thread, which waits while the host carries a call across.

_to_host: queue.SimpleQueue[str] = queue.SimpleQueue()
_to_tests: queue.SimpleQueue[str] = queue.SimpleQueue()
PASSED, FAILED = "passed", "failed"


def begin(suite: str) -> str:
    """Returns PASSED, FAILED, or a request for `answer`, whose reply goes to `resume`."""
    threading.Thread(target=_run_tests, kwargs=json.loads(suite), daemon=True).start()
    return _to_host.get()


def resume(reply: str) -> str:
    _to_tests.put(reply)
    return _to_host.get()


def _run_tests(setup: str, names: list[str], tests: str) -> None:
    namespace: dict[str, Any] = {"__name__": "__main__"}
    try:
        exec(setup, namespace)
        namespace.update({name: _stand_in(name) for name in names})
        exec(tests, namespace)
    except BaseException:
        _to_host.put(FAILED)
    else:
        _to_host.put(PASSED)


def _stand_in(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        _to_host.put(json.dumps(encode([name, arguments, keywords], lambda each: each.number)))
        try:
            reply = json.loads(_to_tests.get())
            if "returned" in reply:
                return decode(reply["returned"], lambda x: Opaque(int(x[0]), bool(x[1])))
            kind = getattr(builtins, reply["raised"])
            # StopIteration would quietly end a loop over the tests' cases.
            ordinary = issubclass(kind, Exception) and not issubclass(kind, StopIteration)
            error = kind(str(reply["message"])) if ordinary else RuntimeError()
        except Exception:
            raise SystemExit from None  # A test that expects an exception must not catch this.
        raise error

    return call
