"""Environment ids, and what each one builds."""

import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypeGuard

import gymnasium
from gymnasium.envs import registration as gymnasium_ids
from gymnasium.envs.registration import ENV_ID_RE, EnvSpec

from agentgym.env.base import Env, Wrapper
from agentgym.env.gymnasium import FromGymnasium, GymEnv
from agentgym.env.session import Session
from agentgym.errors import AgentGymError, UnknownOptionError, suggest
from agentgym.util.redaction import describe, remember
from agentgym.util.user_code import check_options, load_module, load_object, locate, option_names

_ID = re.compile(r"[\w.-]+/[\w.-]+-v\d+")
_IN_OWN_CONTAINERS = ("code/terminal-v0",)
"""They start one for each episode, which a server could do only if it had Docker's socket."""


@dataclass(frozen=True)
class Registration:
    id: str
    entry: str | Callable[..., Any]
    description: str
    options: Mapping[str, Any]

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]


_registry: dict[str, Registration] = {}
_built_in: dict[str, Registration] = {}
_from_plugins: dict[str, Registration] = {}
_in_gymnasium: dict[str, EnvSpec] = {}


def register(
    env_id: str,
    entry: str | Callable[..., Any],
    *,
    description: str = "",
    options: Mapping[str, Any] | None = None,
) -> None:
    """Give an environment an id of the form `family/name-vN`.

    `entry` builds an `agentgym.Env` or a text `gymnasium.Env`. It is a class or function, or names
    one as `file.py:Name` or `package.module:Name`, to be imported on first use. `options` are
    defaults for its keyword arguments. Registering an id again replaces it.

    `gymnasium.make` then takes the id too, unless it has an environment of its own by that name.
    """
    if not _ID.fullmatch(env_id):
        raise AgentGymError(f"'{env_id}' is not an id of the form family/name-v0.")
    _load_plugins()
    _registry[env_id] = Registration(env_id, entry, description, dict(options or {}))
    _offer_to_gymnasium(env_id, _registry[env_id])


def _offer_to_gymnasium(env_id: str, own: Registration | None = None) -> None:
    """`own` travels to a vector environment's spawned workers, which know only the plugins' ids."""
    owner = os.getpid()

    def build(**options: Any) -> GymEnv:
        return _make_for_gymnasium(env_id, own if os.getpid() != owner else None, options)

    # An id that Gymnasium had first may be the very environment that this one wraps.
    is_free = gymnasium.registry.get(env_id) in (None, _in_gymnasium.get(env_id))
    if is_free and ENV_ID_RE.fullmatch(env_id):
        gymnasium.registry[env_id] = _in_gymnasium[env_id] = EnvSpec(env_id, entry_point=build)


def _make_for_gymnasium(env_id: str, sent: Registration | None, options: dict[str, Any]) -> GymEnv:
    _load_plugins()
    if sent:
        _registry[env_id] = sent
    if options.get("render_mode") is None:
        options.pop("render_mode", None)
    return make(env_id, **options)


def make(env_id: str, /, **options: Any) -> GymEnv:
    """Build an environment from its id, or from `file.py:Class` or `package.module:Class`."""
    session = Session(env_factory(env_id, options))
    name = env_id if ENV_ID_RE.fullmatch(env_id) and ":" not in env_id else "user/Env-v0"
    spec = EnvSpec(name, entry_point=functools.partial(make, env_id), kwargs=options)
    return GymEnv(session, spec)


def registrations() -> list[Registration]:
    _load_plugins()
    return sorted(_registry.values(), key=lambda registration: registration.id)


def is_registered_here(env_id: str) -> bool:
    """By a call to `register` in this process, so that another process would not know the id."""
    _load_plugins()
    return _registry.get(env_id) is not _from_plugins.get(env_id)


def is_built_in(env_id: str) -> bool:
    _load_plugins()
    return env_id in _built_in and _registry[env_id] is _built_in[env_id]


def env_factory(env_id: str, options: Mapping[str, Any] | None = None) -> Callable[[], Env]:
    """A function that builds fresh instances of `env_id`. Unknown options are refused here.

    Two options are not passed on: `runtime` says where they run, and `wrapper` goes around them.
    """
    if not isinstance(env_id, str):
        raise AgentGymError(
            "An environment is named by its id. Give a class one first, with "
            "agentgym.register('mine/name-v0', MyEnv)."
        )
    options = dict(options or {})
    remember({"options": options})
    if options.get("wrapper") is None:
        options.pop("wrapper", None)
    elif not _is_wrapped_already(options.get("runtime")):
        return _wrapped_factory(options.pop("wrapper"), env_id, options)
    runtime = options.pop("runtime", None)
    if env_id in _IN_OWN_CONTAINERS and str(runtime).startswith("docker?"):
        raise AgentGymError(f"{env_id} starts its own containers. Set their limits in shell.")
    if runtime in (None, "local") or (runtime == "docker" and env_id in _IN_OWN_CONTAINERS):
        return _local_factory(env_id, options)
    from agentgym.runtime import docker_factory, server_factory

    if is_server(runtime):
        return server_factory(runtime, env_id, options)
    if isinstance(runtime, str) and runtime.partition("?")[0] == "docker":
        return docker_factory(runtime, *_portable(env_id, options))
    raise AgentGymError("The runtime is local, docker or ws://HOST:PORT.")


def is_server(runtime: object) -> TypeGuard[str]:
    return isinstance(runtime, str) and bool(re.match("(ws|http)s?://", runtime))


def _is_wrapped_already(runtime: object) -> bool:
    if not is_server(runtime):
        return False
    from agentgym.runtime import serves_a_wrapper

    return serves_a_wrapper(runtime)


def wrapper_options(wrapper: Any) -> list[str]:
    """The names of the options that go to the wrapper, and not to the environment."""
    kind = _wrapper_class(wrapper)
    return [name for name in (option_names(kind) or [])[1:] if name != "env"]


def _wrapper_class(wrapper: Any) -> type[Wrapper]:
    kind = load_object(wrapper) if isinstance(wrapper, str) else wrapper
    if not (isinstance(kind, type) and issubclass(kind, Wrapper)):
        raise AgentGymError(f"wrapper={wrapper!s:.200} is not a subclass of agentgym.Wrapper.")
    for name in ("reset", "step"):
        if not inspect.iscoroutinefunction(getattr(kind, name)):
            raise AgentGymError(
                f"{kind.__name__}.{name} must be an `async def`, which awaits super().{name}()."
            )
    return kind


def _wrapped_factory(wrapper: Any, env_id: str, options: dict[str, Any]) -> Callable[[], Env]:
    """The wrapper stays in this process, wherever the environment runs."""
    kind, names = _wrapper_class(wrapper), wrapper_options(wrapper)
    own = {name: options.pop(name) for name in names if name in options}
    try:
        inner = env_factory(env_id, options)
    except UnknownOptionError as error:
        raise AgentGymError(f"{error} The wrapper's: {', '.join(names) or 'none'}.") from error

    def factory() -> Env:
        env = inner()
        try:
            wrapped = kind(env, **own)
        except (TypeError, ValueError, FileNotFoundError) as error:
            raise AgentGymError(f"Could not build {kind.__name__}: {locate(error)}") from error
        if not hasattr(wrapped, "env"):
            raise AgentGymError(f"{kind.__name__}.__init__ must call super().__init__(env).")
        return wrapped

    return factory


def _portable(env_id: str, options: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """A name and options that mean the same in a container, which knows only the built-in ids."""
    registration = _find(env_id)
    if registration is _built_in.get(env_id) or ".py:" in env_id:
        return env_id, options
    entry = registration.entry
    build = load_object(entry) if isinstance(entry, str) else entry
    module = sys.modules.get(getattr(build, "__module__", ""))
    name, file = getattr(build, "__name__", ""), getattr(module, "__file__", None)
    if not file or getattr(module, name, None) is not build:
        raise AgentGymError(f"To run in Docker, {env_id} must be defined at the top of a file.")
    where = build.__module__ if build.__module__.startswith("agentgym_envs.") else file
    return f"{where}:{name}", {**registration.options, **options}


def _local_factory(env_id: str, options: Mapping[str, Any]) -> Callable[[], Env]:
    registration = _find(env_id)
    entry = registration.entry
    build = load_object(entry) if isinstance(entry, str) else entry
    arguments = {**registration.options, **options}
    check_options(env_id, build, arguments)

    def factory() -> Env:
        try:
            env = build(**arguments)
        except (TypeError, ValueError, FileNotFoundError) as error:
            raise AgentGymError(f"Could not build {env_id}: {locate(error)}") from error
        if isinstance(env, gymnasium.Env):
            return FromGymnasium(env)
        if not isinstance(env, Env):
            raise AgentGymError(
                f"{env_id} builds a {type(env).__name__}, not an agentgym.Env or a gymnasium.Env."
            )
        return env

    return factory


def _find(env_id: str) -> Registration:
    _load_plugins()
    where, _, name = env_id.rpartition(":")
    if where and not _ID.fullmatch(name):
        return Registration(env_id, env_id, "", {})
    if where:  # A module that registers the id when it is imported.
        load_module(where)
    if name.endswith(".py"):
        raise AgentGymError(f"Name the class too, as in {name}:MyEnv.")
    if name not in _registry:
        by_short_name = {known.partition("/")[2]: known for known in sorted(_registry)[::-1]}
        hint = suggest(by_short_name.get(name, by_short_name.get(f"{name}-v0", name)), _registry)
        raise AgentGymError(f"Unknown environment '{name}'.{hint} `agentgym list` shows them all.")
    return _registry[name]


_plugins_loaded = False


def load_plugins_for_gymnasium() -> None:
    """At the end of `import agentgym`, as Gymnasium looks for no plugins by itself.

    If it was a plugin that began this import, that one is only half there. It is then loaded when
    an id is next looked up, for which Gymnasium has no hook.
    """
    _load_plugins(may_wait=True)
    if not _plugins_loaded:
        find_spec = gymnasium_ids._find_spec

        def find_after_loading(env_id: str) -> EnvSpec:
            _load_plugins()
            return find_spec(env_id)

        gymnasium_ids._find_spec = find_after_loading


def _load_plugins(may_wait: bool = False) -> None:
    global _plugins_loaded
    if _plugins_loaded:
        return
    _plugins_loaded = True  # Set first, as the plugins call `register`.
    for plugin in metadata.entry_points(group="agentgym.environments"):
        try:
            known = dict(_registry)
            plugin.load()()
            if plugin.module.startswith("agentgym_envs."):
                _built_in.update({k: v for k, v in _registry.items() if v is not known.get(k)})
        except Exception as error:  # One broken package must not take the others with it.
            if may_wait:
                _plugins_loaded = False
                return
            warnings.warn(f"Plugin '{plugin.name}' failed to load: {describe(error)}", stacklevel=2)
    _from_plugins.update(_registry)
    for env_id in _from_plugins:
        _offer_to_gymnasium(env_id)
