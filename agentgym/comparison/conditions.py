"""Whether two scores were measured on the same thing, and if not, what differs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from agentgym.comparison.sides import SetScores
from agentgym.evaluation.resuming import first_conflict

_OF_THE_DRAW = ("seed", "episodes", "task_numbers", "shuffled")
_NAMES = {
    "env": "the environment",
    "revision": "the environment's revision",
    "code": "the digest of the environment's code",
    "seed": "the seed that draws the tasks",
    "episodes": "the number of episodes",
    "num_tasks": "the number of tasks",
    "task_numbers": "the list of tasks to draw from",
    "shuffled": "shuffling the tasks, which format 1 did not do,",
    "max_turns": "limits.max_turns",
}


def mismatches(a: SetScores, b: SetScores, *, same_run: bool = False) -> list[str]:
    """A run has checked its own environment, whenever it was resumed."""
    found = list(differences(a.conditions, b.conditions))
    has_episodes = a.file and b.file
    if not found and (a.drawn != b.drawn if has_episodes else a.draw != b.draw):
        counts = f" ({len(a.drawn & b.drawn)} of A's {len(a.drawn)} are in both)"
        found.append(
            f"they played other tasks or seeds{counts if has_episodes else ''}. Runs need the same "
            "eval.seed and eval.hold_out"
        )
    if not found and not same_run and (key := first_conflict(a.evidence, b.evidence)):
        what = "showed another opening" if len(key) == 1 else "paid the same actions otherwise"
        found.append(f"the environment {what} for the seed {key[0]}")
    if {a.mode, b.mode} == {"restricted", "free"}:
        held, free = "AB" if a.mode == "restricted" else "BA"
        found.append(f"sampling was restricted to the choices in {held}, and free in {free}")
    return found


def across_seeds(first: SetScores, other: SetScores, names: tuple[str, str]) -> list[str]:
    """Each training seed may draw tasks of its own, but from the same environment."""
    one, two = (
        {**{k: v for k, v in each.conditions.items() if k not in _OF_THE_DRAW}, "mode": each.mode}
        for each in (first, other)
    )
    return list(differences(one, two, names))


def differences(
    a: Mapping[str, Any], b: Mapping[str, Any], names: tuple[str, str] = ("A", "B")
) -> Iterator[str]:
    """Among the facts that both record, as a run and a result do not record quite the same."""
    for key in (key for key in a if key in b):
        for name, *values in _changed(key, a[key], b[key]):
            first, second = ("not set" if v is None else f"{json.dumps(v):.100}" for v in values)
            yield f"{_NAMES.get(name, name)} is {first} in {names[0]}, and {second} in {names[1]}"
            if key == "env":  # All else would differ too.
                return


def _changed(name: str, a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    if a == b:
        return
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            yield from _changed(f"{name}.{key}", a.get(key), b.get(key))
    else:
        yield name, a, b
