"""Settings from YAML files and `key=value` arguments, checked against a typed model."""

import re
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from agentgym.errors import AgentGymError, nearest
from agentgym.text_files import read_text

MAX_CHARACTERS = 2**20
MAX_VALUES = 100_000  # Counted with aliases expanded.
MAX_DEPTH = 32

Strings = Annotated[
    list[Annotated[str, StringConstraints(min_length=1)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


S = TypeVar("S", bound=Settings)


class _Loader(yaml.SafeLoader):
    """YAML as people read it: `1e-3` is a number, while `007`, `12:30`, `no` and dates are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever this reader, or a plain YAML reader, would not take for text."""


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    for _yaml in (_Loader, _Dumper):
        _yaml.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None
        )


def read_yaml(path: Path) -> dict[str, Any]:
    data = _parse(read_text(path, MAX_CHARACTERS), str(path))
    if not isinstance(data, dict):
        raise AgentGymError(f"{path} must hold `key: value` lines.")
    return data


def dump_yaml(data: Mapping[str, Any]) -> str:
    return yaml.dump(dict(data), Dumper=_Dumper, sort_keys=False)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["a.b=1", "c=[x, y]"]` -> `{"a.b": 1, "c": ["x", "y"]}`."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise AgentGymError(f"Write '{assignment}' as key=value.")
        # Anything else is plain text, even with a colon or a # in it.
        is_yaml = text.startswith(("[", "{", '"', "'")) or re.fullmatch(r"~|[\w+.-]*\w", text)
        values[key.strip()] = _parse(text, f"The value of {key}") if is_yaml else text
    return values


def validate(model: type[S], data: Mapping[str, Any]) -> S:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_explain(model, problem) for problem in error.errors()[:10]]
        raise AgentGymError("\n".join(problems)) from error


def _parse(text: str, source: str) -> Any:
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        _check_size(node, source)
        return None if node is None else loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if (place := text.find("\xa0")) >= 0:
            hint += f" Line {text.count(chr(10), 0, place) + 1} has a non-breaking space."
        raise AgentGymError(f"{source}{line}: not valid YAML ({error.problem}).{hint}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise AgentGymError(f"{source}: not valid YAML ({str(error).splitlines()[0]}).") from error
    except RecursionError as error:
        raise AgentGymError(f"{source} is nested over {MAX_DEPTH} deep.") from error


def _check_size(root: yaml.Node | None, source: str) -> None:
    level, count = [root], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[yaml.Node | None] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                below += [value for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
            if count + len(below) > MAX_VALUES:
                raise AgentGymError(f"{source} holds over {MAX_VALUES:,} values.")
        level, count = below, count + len(below)
    if level:
        raise AgentGymError(f"{source} is nested over {MAX_DEPTH} deep.")


def _explain(model: type[Settings], problem: Mapping[str, Any]) -> str:
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place)
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting '{key}'.{_nearest_key(model, place)}"
    if problem["type"] == "missing":
        return f"The setting '{key}' is required."
    if problem["type"] == "value_error":
        return f"{key + ': ' if key not in ('', 'name') else ''}{problem['ctx']['error']}"
    if problem["type"] == "model_type":
        below = [known for known in _keys(model, place) if known.startswith(f"{key}.")]
        return f"'{key}' is a group of settings: {', '.join(below)}."
    return f"{key}={problem['input']!r:.80}: {problem['msg']}."


def _nearest_key(model: type[Settings], place: list[str]) -> str:
    known = _keys(model, place)
    section = ".".join(place[:-1])
    siblings = {key.rpartition(".")[2]: key for key in known if key.rpartition(".")[0] == section}
    # The right name in the wrong section is a likelier slip than a misspelling.
    moved = [key for key in known if key.rpartition(".")[2] == place[-1]]
    if moved:
        return f" Did you mean {' or '.join(map(repr, moved))}?"
    everywhere = {key.rpartition(".")[2]: key for key in reversed(known)}
    # Two swapped letters are most of a short name, so likeness alone would miss `rl` for `lr`.
    swapped = (name for name in siblings if sorted(name) == sorted(place[-1]))
    if name := next(swapped, None) or nearest(place[-1], siblings):
        return f" Did you mean '{siblings[name]}'?"
    if name := nearest(place[-1], everywhere):
        return f" Did you mean '{everywhere[name]}'?"
    return f" The settings here: {', '.join(siblings.values())}."


def _keys(model: type[BaseModel], place: list[str], prefix: str = "") -> list[str]:
    """Every dotted key. `place` supplies the names that the user chose, as in `eval.sets.NAME`."""
    keys = []
    for name, field in model.model_fields.items():
        key = prefix + name
        keys.append(key)
        if typing.get_origin(field.annotation) is dict:
            key = ".".join([key, *place[key.count(".") + 1 :][:1]])
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                keys += _keys(kind, place, f"{key}.")
    return list(dict.fromkeys(keys))
