"""Checking a stored result against its own episodes, and those against the environment."""

import asyncio
import contextlib
import glob
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from agentgym.contexts.base import PENALTY_PREFIX
from agentgym.env.base import Env, Observation, Step, grading_of
from agentgym.env.session import Session
from agentgym.episodes.episode import Episode, Message, Record, Turn
from agentgym.episodes.metrics import named_scores
from agentgym.errors import AgentGymError
from agentgym.evaluation.fingerprint import code_digest, package_versions, pin, tasks_hash
from agentgym.evaluation.folder import ResultFolder
from agentgym.evaluation.report import FORMAT_VERSION, Report, Setup, Slot, scored, slot_of
from agentgym.evaluation.trust import (
    leaves_the_sandbox,
    names_a_model,
    trusted_options,
    without_backends,
)
from agentgym.registry import env_factory
from agentgym.rollout.pool import for_each
from agentgym.rollout.recorder import step_rewards
from agentgym.rollout.spec import Limits
from agentgym.util.atomic import write_atomically
from agentgym.util.files import read_stored
from agentgym.util.redaction import describe, identity, redact, remember, restore, to_json
from agentgym.util.secret_patterns import MARKER
from agentgym.util.threads import let_cancellation_in, run_sync

MAX_PROBLEMS = 20
LIMITS = Limits(concurrency=8)
SANDBOX_ONLY = "AGENTGYM_SANDBOX_ONLY"
"""While this variable is set, the sandbox ignores a choice of backend."""
Rewards = Mapping[int, Mapping[str, float]]


class Verification(Record):
    version: int = FORMAT_VERSION
    status: Literal["verified", "unverified", "failed"]
    revision: int | str = 1
    """That of the environment which made the result."""
    replayed: int = 0
    problems: list[str] = Field(default_factory=list)
    """Why it is not verified."""
    digest: str = ""
    """Of the files that were checked."""


def verify(
    folder: ResultFolder,
    options: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    limits: Limits = LIMITS,
    on_episode: Callable[[], None] = lambda: None,
) -> Verification:
    """`options` say where things are on this machine. They cannot change the tasks."""
    digest, report = folder.digest(), folder.report()
    remember(report.setup.options)
    if problems := inconsistencies(report, folder):
        verdict = Verification(status="failed", problems=problems)
    else:
        try:
            playing = _playable(report, options or {}, trust)
            with sandbox_only():
                verdict = run_sync(_replay_all(report, folder, playing, limits, trust, on_episode))
        except (NoReplayError, AgentGymError) as error:
            verdict = Verification(status="unverified", problems=[str(error)])
    verdict.digest, verdict.revision = digest, report.setup.revision
    verdict = redact(verdict)
    # A result can be checked even if its folder cannot be written, or the name is another file's.
    with contextlib.suppress(OSError, AgentGymError):
        if folder.verification_file.exists():
            read_stored(folder.verification_file, Verification, FORMAT_VERSION)
        write_atomically(folder.verification_file, to_json(verdict, indent=1))
    return verdict


def moved_files(report: Report, data: Path) -> dict[str, str]:
    """The options whose files are below `data`, going by their names and then their content."""
    found, pinned = {}, report.setup.pinned.get("options")
    for key, value in report.setup.options.items():
        was = pinned.get(key) if isinstance(pinned, dict) else None
        if isinstance(value, str) and str(was).startswith(("rows:", "sha256:")):
            for file in data.rglob(glob.escape(Path(value).name or "_")):
                if pin("", {key: file})["options"][key] == was:
                    found[key] = str(file)
    return found


def stored_verification(folder: ResultFolder) -> Verification:
    reason = "`agentgym verify` has not been run on it."
    if folder.verification_file.exists():
        stored = read_stored(folder.verification_file, Verification, FORMAT_VERSION)
        if stored.digest == folder.digest():
            return stored
        reason = "It has changed since it was checked."
    return Verification(status="unverified", problems=[reason])


def inconsistencies(report: Report, folder: ResultFolder) -> list[str]:
    """What can be found with no environment."""
    setup, problems = report.setup, []
    if setup.tasks_hash and setup.tasks_hash != tasks_hash(setup):
        problems.append("The tasks' hash is not that of the recorded setup.")
    unplayed: dict[Slot, int | None] = {slot: each.task for slot, each in setup.specs({})}

    def checked() -> Iterator[Episode]:
        for episode in folder.episodes():
            played = episode.env, episode.context, episode.task
            if played != (setup.env, report.context, unplayed.pop(slot_of(episode), -1)):
                problems.append(f"{_name(episode)} is there twice, or is not one of the setup's.")
            yield episode

    figures = {"result", "games"}
    found = scored(report, checked()).model_dump(mode="json", include=figures)
    if report.status == "complete" and unplayed:
        problems.append(f"{len(unplayed)} of the {setup.planned} episodes are missing.")
    cost = report.cost if report.status == "complete" else None
    if cost is not None and not _close(cost, spent := float(folder.spent())):
        problems.append(f"cost is stated as {cost}, and the calls give {spent}.")
    stated = report.model_dump(mode="json", include=figures, exclude_unset=True)
    for part, values in stated.items():
        for name, value in (values or {}).items():
            if not _close(value, true := (found[part] or {}).get(name)):
                problems.append(f"{name} is stated as {value}, and the episodes give {true}.")
    return problems[:MAX_PROBLEMS]


def _playable(report: Report, given: Mapping[str, Any], trust: bool) -> dict[str, Any]:
    setup = report.setup
    if not setup.tasks_hash:
        raise NoReplayError("It has no episodes.")
    options = trusted_options(setup.env, setup.options, given, trust)
    if change := changed_inputs(setup, options):
        raise NoReplayError(f"{change}. --data or --set can say where a file is now.")
    return dict(without_backends(options))


def changed_inputs(setup: Setup, options: Mapping[str, Any]) -> str:
    now, was = pin(setup.env, options), identity(setup.pinned)
    if now == was:
        return ""
    before = was["options"] if isinstance(was.get("options"), dict) else {}
    keys = [k for k in {**now["options"], **before} if now["options"].get(k) != before.get(k)]
    return f"What {', '.join(keys) or setup.env} names is missing, or is not what was played"


async def grading_change(
    setup: Setup, factory: Callable[[], Env], options: Mapping[str, Any]
) -> str:
    """Why an honest record may not be what a replay gives here. Empty if it must be."""
    session = Session(factory)
    await session.close()
    now = identity(grading_of(session.env))
    if now["revision"] != setup.revision:
        return f"revision {setup.revision} made it, and {setup.env} is at {now['revision']} here"
    if now["grader"] != setup.grader:
        return f"its grader was {setup.grader}, and this one is {now['grader']}"
    if setup.code and setup.code != code_digest(setup.env, options):
        return f"the code of {setup.env} is not that which made it"
    if setup.other_packages.items() - package_versions(setup.env).items():
        return f"other versions made it: {setup.other_packages}"
    if leaves_the_sandbox(setup.options):
        return "it was played outside the sandbox, and is replayed inside"
    return ""


async def _replay_all(
    report: Report,
    folder: ResultFolder,
    options: Mapping[str, Any],
    limits: Limits,
    trust: bool,
    on_episode: Callable[[], None],
) -> Verification:
    factory = env_factory(report.setup.env, options)
    wrong: list[str] = []
    unsure: list[str] = []
    replayed = 0
    other_grading = await grading_change(report.setup, factory, options)

    async def steps_of(episode: Episode) -> list[Step]:
        # When format 1 was written, every environment was given a reply's thoughts too.
        return (await replay(episode, factory, limits, gives_thoughts=report.version == 1)).steps

    async def check(episode: Episode) -> None:
        if hidden := any(MARKER.search(turn.action) for turn in episode.turns):
            episode = restore(episode) if trust else episode
        steps = await steps_of(episode)
        if not (found := difference(episode, steps)):
            return
        if other_grading or hidden:
            cause = other_grading or "a secret was taken out of its actions"
            unsure.append(f"{_name(episode)}: {found}, but {cause}.")
        else:
            # A difference counts against the record only if the environment repeats itself.
            again = await steps_of(episode)
            first, second = ([(s.observation, s.reward) for s in run] for run in (steps, again))
            if first == second and not names_a_model(options):
                wrong.append(f"{_name(episode)}: {found}.")
            else:
                unsure.append(f"{_name(episode)}: {found}, but the environment may itself vary.")

    async def work(episode: Episode) -> None:
        nonlocal replayed
        try:
            await check(episode)
            replayed += episode.scored
        except (NoReplayError, AgentGymError):
            raise
        except Exception as error:
            if episode.scored:
                unsure.append(f"{_name(episode)} could not be replayed: {describe(error)}")
        on_episode()

    episodes = itertools.takewhile(lambda _: len(wrong) < MAX_PROBLEMS, folder.episodes())
    await for_each(episodes, work, limits.concurrency)
    if not replayed and not unsure:
        unsure.append("It has no scored episodes.")
    return Verification(
        status="failed" if wrong else "unverified" if unsure else "verified",
        replayed=replayed,
        problems=(wrong or unsure)[:MAX_PROBLEMS],
    )


def _name(episode: Episode) -> str:
    return f"The episode of seed {episode.seed}, repeat {episode.repeat}"


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_close(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, abs_tol=1e-9)
    return bool(first == second)


class NoReplayError(Exception):
    """Nothing is known either way."""


@dataclass
class Replay:
    system_prompt: str | None
    opening: Observation
    steps: list[Step] = field(default_factory=list)
    """One for each action, or fewer if the episode ends early."""


@contextlib.contextmanager
def sandbox_only() -> Iterator[None]:
    """By the process's environment, as a user's code may start threads and programs of its own."""
    before = os.environ.get(SANDBOX_ONLY)
    os.environ[SANDBOX_ONLY] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(SANDBOX_ONLY, None)


async def replay(
    episode: Episode,
    factory: Callable[[], Env],
    limits: Limits,
    *,
    opening_only: bool = False,
    any_fork: bool = False,
    gives_thoughts: bool = False,
) -> Replay:
    """With `any_fork`, also in an environment that does not promise to repeat itself."""
    await let_cancellation_in()
    session = Session(factory)
    session.gives_thoughts = gives_thoughts
    try:
        _check_allowed(session.env, any_fork)
        async with asyncio.timeout(limits.step_seconds):
            opening = await session.reset(episode.seed, episode.task)
        _check_allowed(session.env, any_fork)  # A server's tools are not known until now.
        played = Replay(session.env.system_prompt, opening)
        for turn in () if opening_only else _actions(episode):
            await let_cancellation_in()
            async with asyncio.timeout(limits.step_seconds):
                played.steps.append(await session.step(turn.action))
            if played.steps[-1].done:
                break
        return played
    finally:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(limits.step_seconds):
                await session.close()


def unseen(episode: Episode, played: Replay) -> str | None:
    """The first thing that the replay shows, and that the record's agent was not shown."""
    seen = [played.opening, *(step.observation for step in played.steps)]
    shown = [Message(role=each.role, content=each.text, images=(*each.images,)) for each in seen]
    if played.system_prompt:
        shown.insert(0, Message(role="system", content=played.system_prompt))
    was, now = identity({"messages": episode.messages}), identity({"messages": shown})
    recorded = ((each.content, each.images) for each in was["messages"] if each.role != "assistant")
    for message in now["messages"]:
        if (message.content, message.images) not in recorded:  # Uses them up, so order counts.
            return f"the agent would now be shown {message.content!r:.200}"
    return None


def difference(episode: Episode, steps: list[Step]) -> str | None:
    """The first thing in the record that the replay does not bear out."""
    actions, ended = _actions(episode), bool(steps and steps[-1].done)
    if not episode.scored:
        return "it is recorded as an error, and its actions finish it" if ended else None
    if len(steps) < len(actions):
        return f"it ends after {len(steps)} of its {len(actions)} actions"
    played, total = iter(steps), 0.0
    for number, turn in enumerate(episode.turns, 1):
        step = next(played) if turn.kind == "action" else None
        earned = step_rewards(step, turn.player) if step else {}
        if not episode.messages[turn.message].content.startswith(turn.action):
            return f"the action of turn {number} is not what the model said"
        penalized = turn is episode.turns[-1] and bool(episode.context)
        if found := reward_difference(number, turn, earned, penalized):
            return found
        if step and turn.invalid != bool(step.info.get("invalid")):
            return f"turn {number} is recorded as {'invalid' if turn.invalid else 'valid'}"
        total += sum(earned.get(episode.players[0], {}).values())
    success = ended and bool(steps[-1].info.get("success", total > 0))
    if episode.success != success:
        return f"it is recorded as a {'failure' if success else 'success'}, and is not one"
    status = "terminated" if ended and steps[-1].terminated else "truncated"
    if episode.status != status:
        return f"it is recorded as {episode.status}, and is {status}"
    stated = episode.info.get("task_type")
    if isinstance(stated, str) and all(step.info.get("task_type") != stated for step in steps):
        return f"its task_type is recorded as {stated!r:.100}, and is not that"
    given, scores = episode.info.get("scores"), steps[-1].info.get("scores") if ended else None
    was, now = named_scores(given), named_scores(scores)
    if was.keys() != now.keys() or not _same({0: was}, {0: now}, False):
        return f"its scores are recorded as {given}, and are {scores}"
    return None


def reward_difference(number: int, turn: Turn, earned: Rewards, penalized: bool) -> str | None:
    if _same(turn.rewards, earned, penalized):
        return None
    return f"turn {number} is recorded with {_show(turn.rewards)}, and earns {_show(earned)}"


def _actions(episode: Episode) -> list[Turn]:
    return [turn for turn in episode.turns if turn.kind == "action"]


def _check_allowed(env: Env, any_fork: bool) -> None:
    if env.side_effects:
        raise NoReplayError("A replay would repeat this environment's side effects.")
    if env.fork_kind == "none" and not any_fork:
        raise NoReplayError("This environment cannot replay: its fork_kind is none.")


def _same(recorded: Rewards, earned: Rewards, penalized: bool) -> bool:
    """A context's own penalties are not replayed. They can only lower a reward."""
    for player in {*recorded, *earned}:
        was, now = recorded.get(player, {}), earned.get(player, {})
        for part in {*was, *now}:
            first, second = was.get(part, 0.0), now.get(part, 0.0)
            is_penalty = penalized and part.startswith(PENALTY_PREFIX) and first <= min(0, second)
            if not is_penalty and not math.isclose(first, second, abs_tol=1e-9):
                return False
    return True


def _show(rewards: Rewards) -> str:
    parts = [f"{name} {value:g}" for own in rewards.values() for name, value in own.items()]
    return ", ".join(parts) or "nothing"
