"""A hint: text after the task that the teacher reads, and that the student never sees."""

import string
from collections.abc import Sequence
from typing import Any

from agentgym.episodes.episode import Episode, Message
from agentgym.errors import AgentGymError
from agentgym.policies.base import ExpertPolicy
from agentgym.rollout.pool import run_episodes
from agentgym.rollout.spec import RolloutSpec
from agentgym_train.config.settings import Config
from agentgym_train.data.batch import Batch
from agentgym_train.data.renderer import Renderer, Transcript
from agentgym_train.rollouts.worker import Group

KEY = "teacher_hint"
"""In an episode's `info`."""
_PLAYED = ("expert", "success")


def fields_of(template: str) -> set[str]:
    names = {name for _, name, _, _ in string.Formatter().parse(template) if name is not None}
    if wrong := [name for name in names if not name.isidentifier()]:
        raise ValueError(f"{{{wrong[0]}}} names no field. For a brace, write {{{{ or }}}}.")
    return names


def check(template: str, episode: Episode) -> None:
    """`episode` is the expert's, as far as it could play."""
    fields, known = fields_of(template), [*_PLAYED, *episode.columns, *episode.info]
    has_ended = bool(episode.turns) and episode.scored
    if "expert" in fields and not has_ended:
        raise AgentGymError(
            f"algorithm.hint uses {{expert}}, which needs {episode.env} to have an expert and no "
            "side effects, and to run in the trainer's process. {success} needs none of that."
        )
    if has_ended and (unknown := fields - {*known}):
        raise AgentGymError(
            f"algorithm.hint uses {{{min(unknown)}}}. {episode.env} gives {', '.join(known)}."
        )


async def write(template: str, groups: Sequence[Group], config: Config) -> None:
    """Into each episode for which all of the template's fields are known."""
    fields = fields_of(template)
    experts = await _play_expert(groups, config) if "expert" in fields else [[] for _ in groups]
    for group, expert in zip(groups, experts, strict=True):
        played = {"expert": _solution(expert), "success": _solution(group)}
        for episode in group:
            values: dict[str, Any] = {**episode.info, **episode.columns, **played}
            if all(values.get(name) is not None for name in fields):
                episode.info = {**episode.info, KEY: template.format_map(values)}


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
