"""The tasks that a model has been trained on: in its own run, its warm-up and the runs before."""

import base64
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym.episodes.episode import Message
from agentgym.episodes.files import parse_episode
from agentgym.errors import AgentGymError
from agentgym.evaluation.task_list import KEY_BYTES, Key, TaskList, key_of
from agentgym.tasks import read_tasks
from agentgym.tasks.sources import describe_task
from agentgym.util.files import read_records
from agentgym_train.config.settings import Config, EnvSettings
from agentgym_train.data.chat_files import parse_conversation
from agentgym_train.data.demonstrations import files_to_learn_from
from agentgym_train.run.state import STATE_FILE, RunState, SeenRecord, read_state

_FIRST_WORDS = 4


@dataclass
class Seen:
    """Tasks are kept as digests, so a checkpoint gives none of them away."""

    keys: set[Key] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    """Of episodes and chats that were learned from. A new list of tasks is looked for in them."""
    is_complete: bool = True
    """False if something that was learned from can no longer be read."""

    @classmethod
    def by_model(cls, name: str) -> "Seen":
        return cls.in_run(read_state(Path(name))) if (Path(name) / STATE_FILE).is_file() else cls()

    @classmethod
    def in_run(cls, state: RunState) -> "Seen":
        if stored := state.seen:
            data = base64.b64decode(stored.digests)
            keys = {data[start : start + KEY_BYTES] for start in range(0, len(data), KEY_BYTES)}
            return cls(keys, list(stored.files), stored.is_complete)
        # Version 1 kept no record, and held nothing out.
        seen = cls.by_model(state.config.model.name)
        seen.files += files_learned_from(state.config)
        for env in state.config.sources().values():
            seen._add_whole(env)
        return seen

    def record(self) -> SeenRecord:
        digests = base64.b64encode(b"".join(sorted(self.keys))).decode()
        return SeenRecord(digests=digests, files=self.files, is_complete=self.is_complete)

    def add(self, tasks: TaskList, numbers: Iterable[int]) -> None:
        self.keys.update((tasks.origin, _listed_key(tasks)))
        for number in numbers:
            self.keys.update((*tasks.keys[number], *tasks.source_keys(number)))

    def include(self, other: "Seen") -> None:
        self.keys |= other.keys
        self.files = list(dict.fromkeys([*self.files, *other.files]))
        self.is_complete &= other.is_complete

    def has_task(self, tasks: TaskList, number: int) -> bool:
        return not self.keys.isdisjoint((*tasks.keys[number], tasks.key, tasks.place_key(number)))

    def has_source(self, tasks: TaskList, number: int) -> bool:
        return not self.keys.isdisjoint(tasks.source_keys(number))

    def has_seed(self, tasks: TaskList, seed: int) -> bool:
        return _seed_key(tasks.env, tasks.options, seed) in self.keys

    def can_rule_out(self, tasks: TaskList) -> bool:
        """Without descriptions, other options may or may not make other tasks."""
        is_known = tasks.infos is not None or tasks.origin not in self.keys
        return self.is_complete and (is_known or _listed_key(tasks) in self.keys)

    def search(self, tasks: TaskList, new_files: Sequence[str] = ()) -> None:
        """Adds those of the tasks that the files hold. Earlier files are read once for a list."""
        self.files = list(dict.fromkeys([*self.files, *new_files]))
        for name in self.files:
            done = key_of("searched", name, tasks.key.hex())
            if name in new_files:
                self.keys.update(_keys_in(Path(name), tasks), [done])
            elif done not in self.keys:
                try:
                    self.keys.update(_keys_in(Path(name), tasks), [done])
                except AgentGymError:
                    self.is_complete = False

    def _add_whole(self, env: EnvSettings) -> None:
        """Without building the environment: to evaluate a run must not run the code it names."""
        tasks = TaskList(env.id, env.options, 0)
        self.add(tasks, ())
        self.keys.update(map(tasks.place_key, range(env.pool)) if env.pool else [tasks.key])
        if (source := env.options.get("tasks")) is None:
            return
        columns = env.options.get("columns") or {}
        try:
            infos = [describe_task(t, columns) for t in read_tasks(source, columns)[: env.pool]]
            self.add(TaskList(env.id, env.options, len(infos), infos), range(len(infos)))
        except AgentGymError:  # The file is gone, or only its environment reads it.
            self.is_complete = False


def count_seen(model: str, tasks: TaskList, plays: Sequence[tuple[int | None, int]]) -> int | None:
    """How many of these tasks, each with its seed, the model could have learned from."""
    seen = Seen.by_model(model)
    seen.search(tasks)
    if not tasks.count:
        return len({seed for _, seed in plays if seen.has_seed(tasks, seed)}) or None
    count = len({n for n, _ in plays if n is not None and seen.has_task(tasks, n)})
    return count or (0 if seen.can_rule_out(tasks) else None)


def files_learned_from(config: Config) -> list[str]:
    offline = config.algorithm.path("offline")
    return [name for name in (config.warmup.source, offline) if name and name != "expert"]


def _keys_in(path: Path, tasks: TaskList) -> Iterator[Key]:
    questions, origins = _Questions(tasks), dict[str, TaskList]()
    for about, messages in _examples(path):
        for message in messages:
            if message.role in ("system", "user"):
                yield from questions.keys_in(message.content)
        if _short_name(str(about.get("env"))) != _short_name(tasks.env):
            continue
        played, number = tasks, about.get("task")
        if "options" in about:  # An exported chat has none, so it may be of these tasks.
            place = repr((about["env"], about["options"]))
            played = origins.setdefault(place, TaskList(about["env"], about["options"], 0))
            with contextlib.suppress(AgentGymError):
                yield from (played.origin, _listed_key(played))
        elif questions:
            continue
        if number is None:
            yield _seed_key(played.env, played.options, about.get("seed"))
        elif number in range(tasks.count):
            with contextlib.suppress(AgentGymError):
                yield from tasks.keys[number] if played.key == tasks.key else ()


def _examples(path: Path) -> Iterator[tuple[Mapping[str, Any], Sequence[Message]]]:
    """What each episode or chat says of its origin, and its messages."""
    for file in files_to_learn_from(path):
        for place, record in read_records(file):
            if "turns" in record and "status" in record:
                yield record, parse_episode(place, record, file.parent).messages
            else:
                about = record.get("metadata")
                messages = parse_conversation(place, record).messages
                yield about if isinstance(about, Mapping) else {}, messages


class _Questions:
    """Finds the tasks whose text stands in a message, whatever prompt is around it."""

    def __init__(self, tasks: TaskList) -> None:
        self._keys: dict[tuple[str, ...], list[Key]] = defaultdict(list)
        self._lengths: dict[tuple[str, ...], set[int]] = defaultdict(set)
        for number, info in enumerate(tasks.infos or ()):
            if words := _words(info.text):
                self._keys[words].extend(tasks.keys[number])
                self._lengths[words[:_FIRST_WORDS]].add(len(words))

    def __bool__(self) -> bool:
        return bool(self._keys)

    def keys_in(self, text: str) -> Iterator[Key]:
        words = _words(text) if self else ()
        for start in range(len(words)):
            for first in range(1, _FIRST_WORDS + 1):
                for length in self._lengths.get(words[start : start + first], ()):
                    yield from self._keys.get(words[start : start + length], ())


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|\S", text.casefold()))


def _short_name(env_id: str) -> str:
    """The same wherever its file is kept."""
    return env_id.rpartition(":")[2]


def _seed_key(env_id: str, options: Mapping[str, Any], seed: object) -> Key:
    return key_of("seed", _short_name(env_id), options.get("split") or "train", seed)


def _listed_key(tasks: TaskList) -> Key:
    """Says that the tasks of this very list are recorded one by one."""
    return key_of("listed", tasks.key.hex())
