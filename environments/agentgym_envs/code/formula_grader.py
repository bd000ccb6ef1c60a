"""A process that compares formulas: a JSON pair a line in, and True or False out.

An answer that takes too long kills it by SIGPROF, which counts only the time that it really ran.
"""

import contextlib
import json
import re
import resource
import signal
import sys
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy.parsing import sympy_parser

CPU_SECONDS = 3
MEMORY_BYTES = 2**31
_LITERAL = re.compile(
    r"[-+ ]*(?:Integer \(\d+ \)|Float \('[-+\d.eE]+' \)|Symbol \('\w+' \)|\w+)\s*"
)
_MARKED = re.compile(r"\\boxed|\$.*\$|\\\(|\\\[", re.DOTALL)
_eval_expr = sympy_parser.eval_expr


def main() -> None:
    sympy_parser.eval_expr = _only_literals
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # What loads on first use must not be charged to an answer.
    if not _same("x^2 + 2x + 1", "(x + 1)^2"):
        sys.exit("math-verify does not work")
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        verdict = _same(*json.loads(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(verdict, flush=True)


def _same(gold: str, answer: str) -> bool:
    return bool(verify(_read(gold), _read(answer), timeout_seconds=None))


def _read(text: str) -> Any:
    text = " ".join(text.replace("**", "^").split())
    marked = text if _MARKED.search(text) else f"${text}$"
    return parse(marked, [LatexExtractionConfig()], parsing_timeout=None)


def _only_literals(code: Any, *names: Any) -> Any:
    """SymPy hands any string that it is given to `eval`. This lets only a number or a name by."""
    if not isinstance(code, str) or not _LITERAL.fullmatch(code):
        raise ValueError("an answer is never run as code")
    return _eval_expr(code, *names)


if __name__ == "__main__":
    main()
