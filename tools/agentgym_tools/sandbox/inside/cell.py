"""Running one piece of code as a notebook would, alike on every machine."""

import ast
import os
import random
import traceback
from typing import Any

_FILE = "<python>"
_MAX_FRAMES = 5
_INLINED = ("<listcomp>", "<setcomp>", "<dictcomp>")  # They have had no frame since Python 3.12.


def seed_everything(seed: int) -> None:
    """Seeds `random`, and the entropy that `numpy.random`, `uuid` and new generators draw on."""
    entropy = random.Random(f"entropy {seed}")
    seed_generator = random.Random.seed

    def reseed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed_generator(self, entropy.getrandbits(128) if a is None else a, version)

    random.Random.seed = reseed  # type: ignore[method-assign]
    random.seed = random._inst.seed
    os.urandom = random._urandom = entropy.randbytes  # type: ignore[attr-defined]
    random.seed(seed)


def execute(code: str, namespace: dict[str, Any]) -> None:
    """Runs `code`, and prints the value of a closing expression."""
    module = ast.parse(code, _FILE)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, _FILE, "exec"), namespace)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), _FILE, "eval"), namespace)
        if value is not None:
            print(repr(value))


def explain(error: BaseException) -> str:
    """A short traceback. Python's own shows library paths, and changes from version to version."""
    places = [
        f"line {line}"
        + ("" if frame.f_code.co_name == "<module>" else f" in {frame.f_code.co_name}")
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == _FILE and frame.f_code.co_name not in _INLINED
    ]
    if isinstance(error, SyntaxError) and error.filename == _FILE:
        places, text = [f"line {error.lineno}"], error.msg
    else:
        try:
            text = str(error)
        except Exception:
            text = ""
    if len(places) > _MAX_FRAMES:
        places[1 : 1 - _MAX_FRAMES] = ["..."]
    where = f" ({', '.join(places)})" if places else ""
    return f"{type(error).__name__}{': ' if text else ''}{text}{where}"
