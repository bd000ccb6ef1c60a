"""`agentgym.compare`."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from agentgym.comparison.conditions import across_seeds, differences, mismatches
from agentgym.comparison.report import ChangedTask, Comparison, Difference, Pair, SetComparison
from agentgym.comparison.sides import Compared, SetScores, Side, TaskScores, UnusableError, is_run
from agentgym.episodes.rows import preview
from agentgym.errors import AgentGymError
from agentgym.evaluation.report import family_weights
from agentgym.util.redaction import redact

REPORTED_SET = "test"
"""Of training seeds, whose other sets may have served to choose their settings."""
_MAX_REASONS = 12
_KEPT_WORDS = 3


def compare(a: Compared, b: Compared | None = None, *, only: Sequence[str] = ()) -> Comparison:
    """B against A: the paired difference with its 95% interval, and the tasks won and lost.

    Each is a stored result, one model's folder of results, a run, or a folder of runs `seed-N`.
    A run stands for its last evaluation, or as `RUN:untrained` or `RUN:before` for an earlier one.
    Without `b`, a run's start is compared with its end. `only` names the sets to compare.
    """
    first = Side.of(a)
    if b is not None:
        second = Side.of(b)
    elif first.seeds or is_run(first.path):
        second = dataclasses.replace(first, stage="after")
        first = dataclasses.replace(first, stage=first.stage or "before")
    else:
        raise AgentGymError("Name two results. Only a run has a start to compare with its end.")
    notes: list[str] = []
    sets = _paired_sets(first, second, [only] if isinstance(only, str) else only, notes)
    if not sets:
        raise AgentGymError("\n  ".join(["There is nothing to compare.", *notes]))
    _check_alike(sets, same_run=first.path.resolve() == second.path.resolve())
    for pairs in sets.values():
        notes += (note for pair in pairs for note in pair.notes())
    comparison = Comparison(
        a=first.title,
        b=second.title,
        over="seeds" if first.seeds else "tasks",
        sets=[_compare_set(name, pairs) for name, pairs in sets.items()],
        overall=_overall([pairs[0] for pairs in sets.values()]) if not first.seeds else None,
        notes=list(dict.fromkeys(notes)),
    )
    return redact(comparison)


@dataclass
class _Paired:
    """Both sides on one set, with one training seed."""

    name: str
    seed: int | None
    a: SetScores
    b: SetScores

    def __post_init__(self) -> None:
        shared = sorted(self.a.tasks.keys() & self.b.tasks.keys())
        self.tasks = [(self.a.tasks[key], self.b.tasks[key]) for key in shared]

    @property
    def title(self) -> str:
        return self.name if self.seed is None else f"{self.name}, seed-{self.seed}"

    def successes(self) -> list[Pair]:
        return [(fmean(a.successes), fmean(b.successes)) for a, b in self.tasks]

    def returns(self) -> list[Pair]:
        return [(fmean(a.returns), fmean(b.returns)) for a, b in self.tasks]

    @property
    def has_episodes(self) -> bool:
        return bool(self.a.file and self.b.file)

    def means(self) -> tuple[Pair, Pair]:
        """Of success, and of return."""
        if self.has_episodes:
            return _mean(self.successes()), _mean(self.returns())
        a, b = self.a.result, self.b.result
        return (a.success_rate or 0, b.success_rate or 0), (a.mean_return or 0, b.mean_return or 0)

    def check_usable(self) -> None:
        if self.has_episodes:
            if not self.tasks and self.a.drawn == self.b.drawn:
                raise UnusableError("No task has a score on both sides.")
        elif self.seed is None or not (self.a.draw and self.b.draw):
            raise UnusableError(
                f"{'B' if self.a.file else 'A'} has no episodes of it. With log.episodes_every=0 a "
                "run stores none: score it with `agentgym eval --out`."
            )

    def notes(self) -> Iterator[str]:
        for side, scores in (("A", self.a), ("B", self.b)):
            yield from (f"{self.name}, {side}: {note}" for note in scores.notes)
            if errors := scores.result.errors:
                yield (
                    f"{self.title}, {side}: {errors} of {errors + scores.result.episodes} episodes "
                    f"are errors, and have no score. First: {scores.result.first_error}"
                )
        drawn = {seed if task is None else task for seed, task in self.a.drawn}
        if not self.has_episodes:
            yield f"{self.name}: runs that stored no episodes count by their scores, with no tasks."
        elif unpaired := len(drawn) - len(self.tasks):
            yield f"{self.title}: {unpaired} tasks are left out, as one side has only errors there."
        yield from (f"{self.name}: {d}." for d in differences(self.a.settings, self.b.settings))

    def changed_tasks(self) -> Iterator[ChangedTask]:
        start, end = _shared_ends([a.opening for a, _ in self.tasks])
        for (a, b), (before, after) in zip(self.tasks, self.successes(), strict=True):
            if before != after:
                yield ChangedTask(
                    training_seed=self.seed,
                    task=a.task,
                    seed=a.seed if a.task is None else None,
                    a=before,
                    b=after,
                    opening=preview(" ".join(a.opening.split()[start : -end or None]), 100),
                    a_file=str(self.a.file),
                    a_episode=_example(a, before > after),
                    b_file=str(self.b.file),
                    b_episode=_example(b, after > before),
                )


def _paired_sets(
    a: Side, b: Side, only: Sequence[str], notes: list[str]
) -> dict[str, list[_Paired]]:
    """What cannot be paired goes into `notes`."""
    if bool(a.seeds) != bool(b.seeds):
        many, one = (a, b) if a.seeds else (b, a)
        raise AgentGymError(
            f"{many.path} holds training seeds, and {one.path} does not. Name one of the seeds, "
            f"such as {min(many.seeds.values())}."
        )
    found: dict[str, list[_Paired]] = {}
    seeds: Sequence[int | None] = sorted({*a.seeds, *b.seeds}) or [None]
    for seed in seeds:
        try:
            if seed is not None and not (seed in a.seeds and seed in b.seeds):
                raise UnusableError(f"Only {'A' if seed in a.seeds else 'B'} has it.")
            of_a, of_b = a.sets(seed), b.sets(seed)
        except UnusableError as error:
            if seed is None:
                raise
            notes.append(f"seed-{seed} is left out. {error}")
            continue
        if len(of_a) == len(of_b) == 1:  # A run and a result name the same set otherwise.
            of_b = dict(zip(of_a, of_b.values(), strict=True))
        for name in _chosen([*{**of_a, **of_b}], only, seed is not None):
            title = name if seed is None else f"{name} of seed-{seed}"
            try:
                if name not in of_a or name not in of_b:
                    raise UnusableError(f"Only {'A' if name in of_a else 'B'} has it.")
                pair = _Paired(name, seed, of_a[name](), of_b[name]())
                pair.check_usable()
                found.setdefault(name, []).append(pair)
            except UnusableError as error:
                notes.append(f"{title} is left out. {error}")
    return found


def _chosen(names: list[str], only: Sequence[str], of_seeds: bool) -> list[str]:
    if unknown := [name for name in only if name not in names]:
        raise AgentGymError(f"There is no set '{unknown[0]}'. They have {', '.join(names)}.")
    if not only and of_seeds and REPORTED_SET in names:
        return [REPORTED_SET]
    return [name for name in names if not only or name in only]


def _check_alike(sets: dict[str, list[_Paired]], same_run: bool) -> None:
    reasons, refused = [], set()
    for name, pairs in sets.items():
        for pair in pairs:
            seeds = f"seed-{pairs[0].seed}", f"seed-{pair.seed}"
            found = mismatches(pair.a, pair.b, same_run=same_run)
            found = found or across_seeds(pairs[0].a, pair.a, seeds)
            reasons += [f"{pair.title}: {reason}." for reason in found]
            refused |= {name} if found else set()
    if reasons:
        hint = ["--only can name the other sets."] if len(refused) < len(sets) else []
        lines = ["A and B were measured on different things.", *reasons[:_MAX_REASONS], *hint]
        raise AgentGymError("\n  ".join(lines))


def _compare_set(name: str, pairs: Sequence[_Paired]) -> SetComparison:
    seeds = [pair.seed for pair in pairs if pair.seed is not None]

    if seeds:
        successes, returns = map(list, zip(*(pair.means() for pair in pairs), strict=True))
    else:
        successes, returns = pairs[0].successes(), pairs[0].returns()

    def difference(values: list[Pair], bound: float) -> Difference:
        if seeds:
            return Difference.over_seeds(values, bound)
        return Difference.over_tasks([values], [1], bound)

    changed = [task for pair in pairs for task in pair.changed_tasks()]
    changed.sort(key=lambda task: -abs(task.b - task.a))
    return SetComparison(
        name=name,
        tasks=sum(len(pair.tasks) or pair.a.result.tasks for pair in pairs),
        training_seeds=seeds,
        success=difference(successes, 1),
        mean_return=difference(returns, 1 if returns == successes else math.inf),
        errors=(sum(p.a.result.errors for p in pairs), sum(p.b.result.errors for p in pairs)),
        won=[task for task in changed if task.b > task.a],
        lost=[task for task in changed if task.b < task.a],
    )


def _overall(pairs: Sequence[_Paired]) -> Difference | None:
    families = [pair.a.family for pair in pairs if pair.a.family]
    if len(families) < 2:
        return None
    return Difference.over_tasks([pair.successes() for pair in pairs], family_weights(families))


def _mean(pairs: Sequence[Pair]) -> Pair:
    return fmean(a for a, _ in pairs), fmean(b for _, b in pairs)


def _example(task: TaskScores, success: bool) -> int:
    return task.places[task.successes.index(success)]


def _shared_ends(texts: Sequence[str]) -> tuple[int, int]:
    """How many words to drop at each end, of those that all have. A few stay, as context."""
    words = [text.split() for text in texts]
    if len(set(texts)) == 1:
        return len(words[0]) * (len(texts) > 1), 0
    start = len(os.path.commonprefix(words))  # noqa: RUF071 - It takes any sequences.
    end = len(os.path.commonprefix([each[start:][::-1] for each in words]))  # noqa: RUF071
    return max(0, start - _KEPT_WORDS), max(0, end - _KEPT_WORDS)
