"""A hint: text after the task that the teacher reads, and that the student never sees."""

import functools
import json
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym.episodes.episode import Episode, Message
from agentgym.errors import AgentGymError, warn_once
from agentgym.evaluation.plan import count_tasks
from agentgym.policies.base import ExpertPolicy
from agentgym.rollout.pool import run_episodes
from agentgym.rollout.spec import RolloutSpec
from agentgym.tasks import Task, read_tasks
from agentgym.util.threads import run_sync
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.data.renderer import Renderer, Transcript
from agentgym_train.rollouts.worker import Group

KEY = "teacher_hint"
"""In an episode's `info`."""


def fields_of(template: str) -> set[str]:
    return {name for _, name, _, _ in string.Formatter().parse(template) if name is not None}


def check(template: str, episode: Episode) -> None:
    """`episode` is the expert's, as far as it could play."""
    fields, known = fields_of(template), ["expert", "success", *_columns(episode)]
    if "expert" in fields and not (episode.turns and episode.scored):
        raise AgentGymError(
            f"algorithm.hint uses {{expert}}, which needs {episode.env} to have an expert and no "
            "side effects, and to run in the trainer's process. {success} needs none of that."
        )
    if unknown := [name for name in fields - {*known} if not re.fullmatch(r"info\[\w+\]", name)]:
        raise AgentGymError(
            f"algorithm.hint uses {{{min(unknown)}}}, and {episode.env} gives {', '.join(known)} "
            "and info[KEY]. For a brace, write {{ or }}."
        )


async def write(template: str, groups: Sequence[Group], config: Config) -> None:
    """Into each episode for which all of the template's fields are known."""
    fields, lacking = fields_of(template), list[set[str]]()
    experts = await _play_expert(groups, config) if "expert" in fields else [[] for _ in groups]
    for group, expert in zip(groups, experts, strict=True):
        played = {"expert": _solution(expert), "success": _solution(group)}
        for episode in group:
            values = {f"info[{key}]": value for key, value in episode.info.items()}
            values |= {**_columns(episode), **played}
            lacking.append({name for name in fields if values.get(name) in (None, "", [])})
            if not lacking[-1]:
                episode.info = {**episode.info, KEY: _filled(template, values)}
    if lacking and all(lacking):
        name = min(lacking[0])
        warn_once(f"No episode of an update had {{{name}}}, so the teacher taught nothing in it.")


def _filled(template: str, values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return "; ".join(map(str, value)) if isinstance(value, list) else str(value)

    parts = string.Formatter().parse(template)
    return "".join(plain + (text(values[name]) if name else "") for plain, name, _, _ in parts)


def _columns(episode: Episode) -> dict[str, Any]:
    """All of its row, if it is of a task file. An episode itself holds no answer."""
    tasks = _rows(episode.env, json.dumps(episode.options))
    row = tasks[episode.task].fields if tasks and episode.task is not None else {}
    return {**episode.columns, **row}


@functools.lru_cache(maxsize=8)
def _rows(env: str, options_as_json: str) -> Sequence[Task]:
    """Empty unless the environment numbers its tasks as the file does."""
    options = json.loads(options_as_json)
    try:
        tasks = read_tasks(options["tasks"], options.get("columns")) if "tasks" in options else []
    except AgentGymError:  # Only the environment reads it.
        return []
    return tasks if len(tasks) == run_sync(count_tasks(env, options)) else []


def with_hints(batch: Batch, renderer: Renderer) -> Batch:
    """The same targets, in the ids that were sampled, after prompts that hold the hints."""
    hinted, transcripts = Batch(pictures=batch.pictures), dict[int, Transcript]()
    for first, _ in batch.turns():
        episode = batch.episodes[first.row]
        turn = episode.turns[first.turn]
        assert turn.tokens
        shown = _with_hint(episode.shown(turn), episode.info.get(KEY))
        prompt, sampled = renderer.prompt(shown, transcripts.get(first.row)), turn.tokens.sampled
        hinted.add_reply(prompt.ids, sampled, turn.tokens.allowed, turn.tokens.temperature)
        said = episode.messages[turn.message].content
        transcripts[first.row] = renderer.with_reply(prompt, said, sampled)
    return hinted


def _with_hint(messages: list[Message], hint: str | None) -> list[Message]:
    place = next((n for n, each in enumerate(messages) if each.role != "system"), 0)
    task = messages[place]
    changed = task.model_copy(update={"content": f"{task.content}\n\n{hint}"}) if hint else task
    return [*messages[:place], changed, *messages[place + 1 :]]


async def _play_expert(groups: Sequence[Group], config: Config) -> list[Group]:
    specs = [RolloutSpec(e.env, e.seed, 0, e.task, e.options) for e, *_ in groups]
    return [[episode] for episode in await run_episodes(specs, ExpertPolicy(), config.limits)]


def _solution(episodes: Group) -> str | None:
    """The actions of the shortest success."""
    best = min((e for e in episodes if e.success), key=lambda e: len(e.turns), default=None)
    return "\n".join(t.action for t in best.turns if t.kind == "action") if best else None
