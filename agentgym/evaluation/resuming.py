"""Whether stored episodes are of this very model and these very tasks, so that they may count."""

import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

from agentgym.episodes.episode import Episode
from agentgym.episodes.metrics import Usage
from agentgym.errors import AgentGymError
from agentgym.evaluation.fingerprint import is_fully_pinned, runs_own_code, tasks_hash
from agentgym.evaluation.folder import ResultFolder
from agentgym.evaluation.plan import EvalTask
from agentgym.evaluation.report import Report, Setup
from agentgym.evaluation.trust import leaves_the_sandbox, names_a_model
from agentgym.evaluation.verification import Replay, difference, replay, sandbox_only, unseen
from agentgym.policies.actor import on_usage
from agentgym.policies.base import Reply
from agentgym.policies.loading import ModelEntry
from agentgym.registry import env_factory
from agentgym.util.redaction import identity

REPLAY_SECONDS = 5
MIN_REPLAYED = 3
_CONFIRMATIONS = 5
SAME_MODEL = {"label", "name", "kind", "revision", "url", "sampling", "native_tools"}
_SAME_SETUP = {"name", "pinned", "revision", "grader", "code", "seed", "num_tasks"}
_SAME_SETUP |= {"task_numbers", "max_turns"}
_ADVICE = "Remove it, or choose another --out."


def continued(old: Setup, new: Setup) -> Setup:
    """A result of format 1 keeps its order of tasks, and the hash that ranks it with its like."""
    setup = new.model_copy(update={"shuffled": old.shuffled, "code": old.code and new.code})
    setup.tasks_hash = tasks_hash(setup)
    return setup


def check_records_agree(old: Report, new: Report, folder: ResultFolder) -> None:
    was, now = _fixed(old), _fixed(new)
    for key in ("episodes", "repeats"):  # These may grow.
        if getattr(new.setup, key) < (count := getattr(old.setup, key)):
            raise AgentGymError(
                f"{folder.path} was begun with {count} {key}. Ask for that many or more, or choose "
                "another --out."
            )
    if old.setup.cast_urls:
        was["actor's url"], now["actor's url"] = old.setup.cast_urls, new.setup.cast_urls
    for key in (key for key in {**was, **now} if was.get(key) != now.get(key)):
        change = _change(key, was.get(key), now.get(key), new)
        raise AgentGymError(f"{folder.path} holds episodes {change}. {_ADVICE}")
    for before, after in zip(old.players, new.players, strict=True):
        if name := first_conflict(dict(before.digests), dict(after.digests)):
            raise AgentGymError(
                f"{folder.path} holds episodes from before a change to {name}, in the policy "
                f"{after.label}. {_ADVICE} What a policy's __getstate__ leaves out does not count."
            )


def first_conflict(first: dict[Any, Any], second: dict[Any, Any]) -> Any:
    """A key that both have, with other values."""
    return next((key for key in first if first[key] != second.get(key, first[key])), None)


async def check_replays_agree(task: EvalTask, folder: ResultFolder) -> None:
    """No digest covers a file that code opens by itself, or what a server holds."""
    setup = task.setup
    opens_by_chance = names_a_model({"user": setup.options.get("user")})
    if is_fully_pinned(setup) or task.has_side_effects or opens_by_chance:
        return
    factory = env_factory(setup.env, task.options)
    # Otherwise a step would cost money, ask the live web, or run code outside the sandbox.
    steps = setup.repeatable and not leaves_the_sandbox(task.options)
    steps = steps and (task.can_fork or runs_own_code(setup))

    async def played(episode: Episode) -> Replay:
        return await replay(episode, factory, task.limits, opening_only=not steps, any_fork=True)

    def record_and_stop(role: str, entry: ModelEntry, reply: Reply) -> None:
        if entry.prices:
            used = Usage.of([reply])
            folder.note_call({"model": entry.name, "role": role}, used, entry.prices.cost(used))
        raise AgentGymError("A model takes part.")

    async def first_change() -> str | None:
        for episode in _sample(folder):
            first = await played(episode)
            if found := unseen(episode, first) or (steps and difference(episode, first.steps)):
                # A difference counts against the record only if the environment repeats itself.
                again = [await played(episode) for _ in range(_CONFIRMATIONS)]
                steady = all(_outcome(each) == _outcome(first) for each in again)
                return f"In the episode of seed {episode.seed}, {found}" if steady else None
        return None

    before = on_usage.set(record_and_stop)
    try:
        with sandbox_only():
            change = await first_change()
    except Exception:  # It tells nothing, and playing will show the fault if it lasts.
        return
    finally:
        on_usage.reset(before)
    if change:
        raise AgentGymError(
            f"{folder.path} holds episodes from before a change to {setup.env} or to what it "
            f"reads. {change}. {_ADVICE}"
        )


def _sample(folder: ResultFolder) -> Iterator[Episode]:
    """The file's order is that of a shuffle, so its start is a fair sample."""
    deadline, scored = time.monotonic() + REPLAY_SECONDS, (e for e in folder.episodes() if e.scored)
    yield from itertools.islice(scored, MIN_REPLAYED)
    yield from itertools.takewhile(lambda _: time.monotonic() < deadline, scored)


def _outcome(played: Replay) -> object:
    return played.opening, [(each.observation, each.reward, each.done) for each in played.steps]


def _fixed(report: Report) -> dict[str, Any]:
    parts = {"model": SAME_MODEL, "opponent": SAME_MODEL, "setup": _SAME_SETUP}
    data = identity(report.model_dump(mode="json", include=parts))
    flat = {f"{part}.{k}": v for part in parts for k, v in (data[part] or {}).items()}
    return {**flat, "context": report.context, "packages": report.setup.other_packages}


def _change(key: str, was: Any, now: Any, new: Report) -> str:
    """Goes down to the first value that differs."""
    if key == "setup.revision":
        return f"of revision {was} of {new.setup.env}, which is now at revision {now}"
    if key == "setup.code":
        return f"from before a change to the code or the registration of {new.setup.env}"
    while key.startswith("setup.pinned") and isinstance(was, dict) and isinstance(now, dict):
        name = next(name for name in {**was, **now} if was.get(name, ...) != now.get(name, ...))
        key, was, now = f"{key}.{name}", was.get(name), now.get(name)
    key = key.removeprefix("setup.pinned.")
    if all(str(each).startswith(("sha256:", "rows:")) for each in (was, now)):
        what = new.setup.env if key == "env" else f"what {key} names"
        return f"from before a change to {what}"
    return f"whose {key} was {json.dumps(was):.400}, and it is now {json.dumps(now):.400}"
