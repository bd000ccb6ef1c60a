"""Every recipe against every family, with tiny random models. A pair trains, or is refused.

Each pair is `agentgym train RECIPE env=ID model.name=TINY`, with overrides that only lower sizes.
A recipe with dynamic sampling runs without it, as a random model seldom wins.
A refusal must leave no folder, and the override that it names must make the pair run. Where no
rewards differ the pair is `flat`, so each method then runs on each family again, with a wrapper
that hands out wins. That run must have a gradient, and must use the method's own part.

    python benchmarks/pairings.py --recipes arpo supo --envs search/qa-v0
"""

import logging
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import command_line
from agentgym.training import recipes
from pairing.helped import METHODS, attempt_helped
from pairing.sizes import ENVS, NO_DEVICE, small
from pairing.tiny_models import save_tiny_models
from pairing.trial import Trial, attempt, without_android

HELPED_ENVS = (
    "games/guess-number-v0",
    "textarena/TicTacToe-v0",
    "tools/task-v0",
    "code/math-v0",
    "search/qa-v0",
    "medical/consult-v0",
    "web/shop-v0",
    "gui/phone-v0",
)
MARKS = {"trains": "T", "flat": "f", "refused": "R", "fault": "!"}


def is_sound(trial: Trial) -> bool:
    """A refusal has to show a way out, and only the missing device has none."""
    if trial.env == NO_DEVICE:
        return trial.outcome == "refused"
    return trial.ran or (trial.mended is not None and is_sound(trial.mended))


def logged(trials: Iterable[Trial]) -> list[Trial]:
    done = []
    for trial in trials:
        said = f"{trial.recipe} on {trial.env}: {trial.outcome}, {trial.seconds} s. {trial.reason}"
        then = f" Then {trial.mended.outcome}. {trial.mended.reason}" if trial.mended else ""
        print(said + then, file=sys.stderr, flush=True)
        done.append(trial)
    return done


def figures(pairs: Sequence[Trial], helped: Sequence[Trial]) -> dict[str, Any]:
    def outcomes(trials: Sequence[Trial]) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for trial in trials:
            found.setdefault(trial.recipe, {})[trial.env] = trial.outcome
        return found

    faults = [trial for trial in (*pairs, *helped) if not is_sound(trial)]
    return {
        "met": not faults,
        "counts": Counter(trial.outcome for trial in pairs),
        "pairs": outcomes(pairs),
        "helped": outcomes(helped),
        "refusals": Counter(trial.reason for trial in pairs if trial.outcome == "refused"),
        "faults": [
            f"{each.recipe} on {each.env}: {(each.mended or each).reason}" for each in faults
        ],
    }


def describe(result: dict[str, Any], envs: Sequence[str]) -> str:
    lines = [f"{'':19}{'| ' * index}{env}" for index, env in enumerate(envs)]
    lines += [
        f"{recipe:19}{' '.join(MARKS[row[env]] for env in envs)}"
        for recipe, row in result["pairs"].items()
    ]
    counts = ", ".join(f"{MARKS[name]} {name}: {n}" for name, n in result["counts"].items())
    helped = Counter(outcome for row in result["helped"].values() for outcome in row.values())
    lines += [counts, f"With wins handed out, {helped['trains']} of {helped.total()} train."]
    return "\n".join([*lines, *result["faults"], "Met." if result["met"] else "Missed."])


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=list(recipes()), default=list(recipes()))
    parser.add_argument("--envs", nargs="+", choices=list(ENVS), default=list(ENVS))
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Or the 7B recipes would start vLLM.
    logging.getLogger("agentgym").setLevel(logging.ERROR)  # The small sizes draw warnings.
    grid = [(recipe, env) for env in arguments.envs for recipe in arguments.recipes]
    with tempfile.TemporaryDirectory() as folder, without_android():
        models = save_tiny_models(Path(folder))
        pairs = logged(attempt(recipe, small(recipe, env, models)) for recipe, env in grid)
        helped = logged(
            attempt_helped(recipe, env, models)
            for recipe, env in grid
            if recipe in METHODS and env in HELPED_ENVS
        )
    result = figures(pairs, helped)
    command_line.report(arguments, result, describe(result, arguments.envs))


if __name__ == "__main__":
    main()
