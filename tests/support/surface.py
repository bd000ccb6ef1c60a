"""Everything that users may rely on, a line each.

As a program, it adds what is new to `tests/promises/surface.txt`. It never takes a line out.
"""

import dataclasses
import inspect
import tomllib
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

import agentgym
from agentgym import cli
from agentgym.adapters import trl, verl
from agentgym.containers.pool import DockerSettings
from agentgym.contexts import loading as contexts
from agentgym.env.gymnasium import GymEnv
from agentgym.evaluation.report import Reports
from agentgym.evaluation.verification import Verification
from agentgym.policies.loading import ModelsFile
from agentgym.registry import is_registered_here, registrations
from agentgym.runtime import SocketSettings
from agentgym.suites import Suite
from agentgym.training import recipes
from agentgym.util.tabular import Tabular
from agentgym.util.user_code import load_object, option_names
from agentgym_envs.games.textarena.env import TextArenaEnv
from agentgym_envs.tools.rewards import Attempt, Call
from agentgym_envs.tools.toolbox import BUILT_IN
from agentgym_tools.mcp.connection import McpSettings
from agentgym_tools.sandbox import Interpreter, Outcome, SandboxSettings
from agentgym_train import algorithms
from agentgym_train.config.algorithm import ALGORITHMS, settings_class
from agentgym_train.config.settings import Config
from agentgym_train.run.state import RunState

ROOT = Path(__file__).parents[2]
PROMISED = ROOT / "tests/promises/surface.txt"

PYTHON = {
    **{f"agentgym.{name}": getattr(agentgym, name) for name in agentgym.__all__},
    **{f"agentgym_train.algorithms.{n}": getattr(algorithms, n) for n in algorithms.__all__},
    "agentgym.adapters.trl.TRLEnvironment": trl.TRLEnvironment,
    "agentgym.adapters.verl.agent_loop": verl.agent_loop,
    "agentgym.adapters.verl.write_tasks": verl.write_tasks,
    "agentgym_tools.sandbox.Interpreter": Interpreter,
    "agentgym_tools.sandbox.SandboxSettings": SandboxSettings,
}
HANDED_OVER = {"make()": GymEnv, "attempt": Attempt, "attempt.calls[]": Call, "outcome": Outcome}
HANDED_OVER |= {"evaluate_suite()": Reports, "table": Tabular}
"""Users get these, and do not build them."""
NOT_BUILT_BY_USERS = (agentgym.Policy, agentgym.Context, Interpreter)
INTERNAL = {
    f"agentgym.Context.{name}" for name in ("prompt", "take", "teach", "played", "penalties", "add")
}
INTERNAL |= {
    f"agentgym_train.algorithms.{name}"
    for name in (
        *("Algorithm.has_state", "Clipped.step", "PPO.estimate"),
        *("OffPolicy.check_offline", "Batch.annotate", "Batch.add_demonstration"),
    )
}
"""What only the runner and the trainer call, and the docs do not show."""
SETTINGS = {
    "recipe": Config,
    "suite": Suite,
    "models": ModelsFile,
    "runtime=docker": DockerSettings,
    "runtime=ws": SocketSettings,
    "sandbox": SandboxSettings,
    "mcp": McpSettings,
    **{f"algorithm={name}": settings_class(name) for name in ALGORITHMS},
}
STORED = {
    "episode": agentgym.Episode,
    "result.json": agentgym.Report,
    "result": agentgym.Result,
    "comparison": agentgym.Comparison,
    "verification.json": Verification,
    "state.json": RunState,
}


def surface():
    return {
        *_python(),
        *_commands(typer.main.get_command(cli.app), "agentgym"),
        *_names(),
        *_keys(),
    }


def promised():
    return set(PROMISED.read_text().splitlines())


def _python():
    for name, thing in PYTHON.items():
        yield f"python {name}"
        if inspect.isfunction(thing):
            yield from _parameters(name, thing)
        elif "__init__" in vars(thing) and thing not in NOT_BUILT_BY_USERS:
            yield from _parameters(name, thing.__init__)
    for name, kind in {**PYTHON, **HANDED_OVER}.items():
        if inspect.isclass(kind):
            yield from _members(name, kind)


def _members(name, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"python {name}.{field.name}" for field in dataclasses.fields(kind))
    for base in kind.__bases__:
        if base in (*PYTHON.values(), Exception):
            yield f"python {name} is a {base.__name__}"
    for member, value in vars(kind).items():
        if not member.startswith(("_", "model_")) and f"{name}.{member}" not in INTERNAL:
            value = getattr(value, "__func__", value)
            yield f"python {name}.{member}{' async' * inspect.iscoroutinefunction(value)}"
            if inspect.isfunction(value):
                yield from _parameters(f"{name}.{member}", value)


def _parameters(name, function):
    named = inspect.signature(function).parameters
    parameters = [named[each] for each in named if each not in ("self", "cls")]
    for place, parameter in enumerate(parameters):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        by_place = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        default = parameter.default
        if default is parameter.empty:
            shown = ""
        else:
            shown = f"={default!r}" if isinstance(default, str | float | int | None) else "=..."
        yield f"python {name}({f'{place}: ' * by_place}{stars}{parameter.name}{shown})"


def _commands(command, path):
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"command {path} {place}: {each.name}" for place, each in enumerate(arguments))
    for option in command.params:
        if option not in arguments:
            yield from (f"command {path} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{path} {name}")


def _names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")
    yield from (f"recipe {name}" for name in recipes())
    yield from (f"suite {file.stem}" for file in (ROOT / "agentgym/suites").glob("*.yaml"))
    for each in registrations():
        if not is_registered_here(each.id):
            yield f"environment {each.id}"
            build = TextArenaEnv if each.family == "textarena" else each.entry
            build = load_object(build) if isinstance(build, str) else build
            # These families have one class for all their ids.
            owner = f"{each.family}/*" if each.family in ("miniwob", "textarena") else each.id
            yield from (f"option {owner} {name}" for name in _options(build))
    yield from (f"option * {name}" for name in ("runtime", "wrapper"))
    for tool, entry in BUILT_IN.items():
        yield f"tool {tool}"
        if inspect.isclass(kind := load_object(entry)):
            yield from (f"tool {tool} {name}" for name in _options(kind))


def _options(build):
    """What takes any keyword, to pass it on, still has those that it names."""
    named = inspect.signature(build).parameters.values()
    own = [
        each.name for each in named if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    return option_names(build) or own


def _keys():
    yield from (f"setting recipe {key}" for key in ("base", "for_env"))
    for name, model in SETTINGS.items():
        yield from (f"setting {name} {key}" for key in _fields(model))
    for name in contexts.BUILT_IN:
        keys = f"name={name}", *_fields(contexts.strategy(name).Settings)
        yield from (f"setting recipe context.{key}" for key in keys)
    for name, model in STORED.items():
        yield from (f"stored {name} {key}" for key in _fields(model))


def _fields(model):
    """With the values of each closed choice. What has lines of its own is not gone into."""
    for name, field in model.model_fields.items():
        yield name
        for kind in _kinds(field.annotation):
            if typing.get_origin(kind) is typing.Literal:
                yield from (f"{name}={value}" for value in typing.get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, BaseModel):
                has_own = kind in (*SETTINGS.values(), *STORED.values())
                yield from () if has_own else (f"{name}.{key}" for key in _fields(kind))


def _kinds(annotation):
    yield annotation
    if typing.get_origin(annotation) is not typing.Literal:
        for argument in typing.get_args(annotation):
            yield from _kinds(argument)


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())))
