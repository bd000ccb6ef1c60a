"""A task's tests, read from a record in MBPP's or HumanEval's format."""

import ast
import builtins
import json
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

from agentgym import AgentGymError, Task
from agentgym.tasks.columns import find


@dataclass(frozen=True)
class Suite:
    question: str
    names: tuple[str, ...]
    """What the tests take from the solution. Nothing else of it can reach them."""
    hidden: tuple[str, ...]
    tests: str
    setup: str = ""
    """Code that the tests need first."""
    stub: str = ""
    """HumanEval's prompt, which the solution builds on."""


def read_suite(task: Task) -> Suite:
    if find(task.fields, "test_list"):
        return _from_mbpp(task)
    if find(task.fields, "test") and find(task.fields, "entry_point"):
        return _from_human_eval(task)
    raise AgentGymError(
        f"{task.place}: no tests. Give test_list, as MBPP does, or test and entry_point, as "
        "HumanEval does. To use other columns, set columns={test_list: NAME}."
    )


def _from_mbpp(task: Task) -> Suite:
    cases = _statements(task, "test_list")
    setup = "\n".join(_statements(task, "test_imports"))
    tests = "\n".join([*_statements(task, "test_setup_code"), *cases])
    tree = _parse(task, "test_list", f"{setup}\n{tests}")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    reference = _parse(task, "code", str(find(task.fields, "code") or ""))
    # The reference tells a function that hides a built-in, and the modules that tests take as read.
    imports = [node for node in reference.body if isinstance(node, ast.Import | ast.ImportFrom)]
    setup = "\n".join([setup, *(ast.unparse(each) for each in imports if _bound(each) & used)])
    defined = {n.name for n in reference.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    unbound = used - _bound(tree) - _bound(_parse(task, "code", setup)) - vars(builtins).keys()
    if not (names := sorted(unbound | (defined & used))):
        raise AgentGymError(f"{task.place}: the tests call no function of the solution's.")
    # The question does not name the function, so one test is shown, unless it is the only one.
    hint = f"It should pass: {cases[0]}" if len(cases) > 1 else f"Define {', '.join(names)}."
    return Suite(f"{task.question}\n{hint}", tuple(names), tuple(cases[1:] or cases), tests, setup)


def _from_human_eval(task: Task) -> Suite:
    name, tests = (str(find(task.fields, key)).strip() for key in ("entry_point", "test"))
    if not name.isidentifier():
        raise AgentGymError(f"{task.place}: entry_point must be a function's name, not {name!r}.")
    tree = _parse(task, "test", tests)
    checks = "check" in _bound(tree)
    if not checks and not any(getattr(node, "id", None) == name for node in ast.walk(tree)):
        raise AgentGymError(f"{task.place}: test defines no check(), and never calls {name}.")
    program = f"{tests}\ncheck({name})" if checks else tests
    stubs = (task.question, f"{task.question}\n    pass")
    stub = next((each for each in stubs if _defines(each, name)), "")  # Else it is prose.
    return Suite(task.question.strip(), (name,), (tests,), program, setup=stub, stub=stub)


def _defines(code: str, name: str) -> bool:
    try:
        return any(getattr(node, "name", None) == name for node in _quiet_parse(code).body)
    except (SyntaxError, ValueError):
        return False


def _statements(task: Task, column: str) -> list[str]:
    """A list, a table cell that spells one out, or plain code."""
    value: Any = find(task.fields, column) or []
    if isinstance(value, str):
        value = _spelt_list(value) or [
            ast.unparse(node) for node in _parse(task, column, textwrap.dedent(value)).body
        ]
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise AgentGymError(f"{task.place}: {column} must be a list of Python statements.")
    return [each.strip() for each in value if each.strip()]


def _spelt_list(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text.strip()) or [""]
        except (SyntaxError, ValueError, RecursionError):
            continue
    return None


def _bound(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler():
                names.add(node.name or "")
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names


def _parse(task: Task, column: str, code: str) -> ast.Module:
    try:
        return _quiet_parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise AgentGymError(f"{task.place}: {column} is not valid Python ({error}).") from error


def _quiet_parse(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # About escapes in old code.
        return ast.parse(code)
