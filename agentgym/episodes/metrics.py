"""What a set of episodes adds up to."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic import Field, PrivateAttr

from agentgym import stats
from agentgym.episodes.episode import Episode, Record
from agentgym.episodes.memory_use import memory_use
from agentgym.errors import AgentGymError
from agentgym.util.tabular import Tabular, flattened, rows_as_html

TaskKey = tuple[str, int]
MAX_TASK_TYPES = 100
_PRINTED_TASK_TYPES = 12
_FIGURES = ("success_rate", "ci95", "mean_return", "episodes", "errors", "mean_turns")
_SHOWN = {*_FIGURES, "ci95_low", "ci95_high", "truncated", "restricted", "first_error"}


class Usage(Record):
    prompt: int = 0
    cached: int = 0
    """Part of `prompt`."""
    reply: int = 0
    reasoning: int = 0
    """Part of `reply`."""

    @classmethod
    def of(cls, replies: Sequence[Any]) -> "Usage":
        """Of an episode's turns, or of a policy's replies."""
        return cls(
            prompt=sum(each.prompt_tokens for each in replies),
            cached=sum(each.cached_tokens for each in replies),
            reply=sum(each.reply_tokens for each in replies),
            reasoning=sum(each.reasoning_tokens for each in replies),
        )

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})


class Success(Record):
    episodes: int
    success_rate: float
    ci95: tuple[float, float]


class Result(Record, Tabular):
    """Errors are counted, and left out of everything else. With no episode, a rate is None."""

    version: int = 1
    env: str
    episodes: int
    """Those that were scored."""
    errors: int
    first_error: str | None
    retries: int = 0
    """Attempts after an episode's first. Each played the actions of the one before again."""
    first_retry: str | None = None
    """What failed before the first of them."""
    success_rate: float | None
    ci95: tuple[float, float]
    """For tasks like these: Wilson's, on `effective_episodes`."""
    fixed_tasks_ci95: tuple[float, float] | None = None
    """For these very tasks: Wilson's, on all the episodes."""
    tasks: int = 0
    effective_episodes: float | None = None
    """How many independent episodes would say as much, as the tries at a task are correlated."""
    pass_at_k: dict[str, float] = Field(default_factory=dict)
    """By k: the chance that one of k tries at a task succeeds."""
    pass_hat_k: dict[str, float] = Field(default_factory=dict)
    """By k: the chance that all k do."""
    by_task_type: dict[str, Success] = Field(default_factory=dict)
    """By the `task_type` in the steps' `info`."""
    mean_return: float | None
    return_ci95: tuple[float, float] | None
    reward_parts: dict[str, float]
    """The mean return, by named part."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The mean of each number under `scores` in the last `info`, such as F1. Missing is 0."""
    mean_turns: float | None
    """Those that the environment saw."""
    invalid_rate: float | None
    """The share of turns that the environment called invalid."""
    tool_calls: int
    """Those that ran. A call that several branches share counts once."""
    truncated: int
    shortfalls: dict[str, int] = Field(default_factory=dict)
    """Scored episodes by kind: those that a limit ended, and those with a reply that fell short."""
    tokens: Usage = Usage()
    """In all, over the scored episodes."""
    restricted: bool
    """Whether a model's sampling was held to `obs.choices`. Never rank such a score with others."""
    context: dict[str, Any] = Field(default_factory=dict)
    """The context strategy's settings. Empty for the full history."""
    mean_segments: float | None = None
    """How many contexts an episode took."""
    peak_tokens: int = 0
    """The longest prompt with its reply. 0 if nothing counted them."""
    compression: float | None = None
    """The tokens of the prompts that were summed up, over those of the prompts that followed."""
    recalls: int = 0
    recalls_used: float | None = None
    """The share of recalls whose text has a word of the next action."""
    _episode_table: Tabular | None = PrivateAttr(None)

    def rows(self) -> list[dict[str, Any]]:
        return [score_row(self.model_dump())]

    def episode_table(self) -> Tabular:
        """A row for each episode, errors included."""
        if self._episode_table is None:
            raise AgentGymError("This result has only its figures. Use agentgym.read_episodes.")
        return self._episode_table

    def _repr_html_(self) -> str:
        return scores_as_html(self.rows(), "env")

    def __eq__(self, other: object) -> bool:
        """By the figures, wherever the episodes are."""
        return isinstance(other, Result) and vars(self) == vars(other)

    def __str__(self) -> str:
        errors = f", {self.errors} errors (first: {self.first_error})" if self.errors else ""
        if self.retries:
            errors += f", {self.retries} retries"
            if self.first_retry and not self.errors:
                errors += f" (first: {self.first_retry})"
        if self.success_rate is None:
            return f"no episode was scored{errors}"
        scores = "".join(f"{name} {mean:.3f}, " for name, mean in self.scores.items())
        if self.context:
            size = f" of up to {self.peak_tokens} tokens" if self.peak_tokens else ""
            scores += f"{self.mean_segments:.1f} contexts{size}, "
        if self.compression:
            scores += f"compressed {self.compression:.1f} times, "
        if self.recalls:
            scores += f"{self.recalls_used:.0%} of {self.recalls} recalls used, "
        if self.truncated:
            scores += f"{self.truncated} truncated, "
        if refusals := self.shortfalls.get("refusal"):
            scores += f"{refusals} with a refusal, "
        types = [f"{name} {each.success_rate:.2f}" for name, each in self.by_task_type.items()]
        by_type = f" (by type: {', '.join(types)})" if 1 < len(types) <= _PRINTED_TASK_TYPES else ""
        return (
            f"success {self.success_rate:.3f} (95%: {self.ci95[0]:.3f} to {self.ci95[1]:.3f}), "
            f"return {self.mean_return:.3f}, {scores}{self.episodes} episodes{by_type}{errors}"
        )


def score_row(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result's fields as columns, with the main ones first."""
    first = {name: result[name] for name in ("env", *_FIGURES) if name in result}
    return flattened({**first, **{k: v for k, v in result.items() if k != "version"}})


def scores_as_html(rows: Sequence[Mapping[str, Any]], *labels: str) -> str:
    """The labels and the main figures, as all the columns would not fit."""
    shown = {*labels, *_SHOWN}
    return rows_as_html(
        [{k: v for k, v in row.items() if k in shown and v not in (None, "")} for row in rows]
    )


def summarize(episodes: Iterable[Episode]) -> Result:
    totals = Totals()
    for episode in episodes:
        totals.add(episode)
    return totals.result()


def task_or_seed(episode: Episode) -> TaskKey:
    """Equal for the tries at one task. Where tasks have no numbers, the seed makes the task."""
    return episode.env, episode.seed if episode.task is None else episode.task


class Totals:
    """Takes episodes one at a time, and keeps none of them."""

    def __init__(self) -> None:
        self.successes: dict[TaskKey, list[float]] = defaultdict(list)
        self._returns: dict[TaskKey, list[float]] = defaultdict(list)
        self._types: dict[str, dict[TaskKey, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._errors: list[str] = []
        self._first_retry: str | None = None
        self._setting: tuple[str, dict[str, Any]] | None = None
        self._parts: Counter[str] = Counter()
        self._scores: Counter[str] = Counter()
        self._shortfalls: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._tokens, self._peak_tokens, self._restricted = Usage(), 0, False

    def add(self, episode: Episode) -> None:
        self._setting = self._setting or (episode.env, episode.context)
        self._counts["retries"] += episode.attempts - 1
        self._first_retry = self._first_retry or episode.first_failure or None
        if not episode.scored:
            self._errors.append(episode.reason)
            return
        turns, player = episode.turns, episode.players[0]
        self.successes[task_or_seed(episode)].append(episode.success)
        self._returns[task_or_seed(episode)].append(episode.total_reward())
        if isinstance(task_type := episode.info.get("task_type"), str):
            self._types[task_type][task_or_seed(episode)].append(episode.success)
        self._scores.update(named_scores(episode.info.get("scores")))
        for turn in turns:
            self._parts.update(turn.rewards.get(player, {}))
            self._peak_tokens = max(self._peak_tokens, turn.prompt_tokens + turn.reply_tokens)
            self._restricted |= bool(turn.tokens and turn.tokens.allowed is not None)
        self._shortfalls.update(shortfalls(episode))
        self._tokens += Usage.of(turns)
        self._counts.update(
            turns=len(turns),
            actions=sum(turn.kind == "action" for turn in turns),
            invalid=sum(turn.invalid for turn in turns),
            segments=len({(turn.player, turn.segment) for turn in turns}),
            tool_calls=episode.executed_tool_calls,
            truncated=int(episode.status == "truncated"),
            **memory_use(episode),
        )

    def result(self) -> Result:
        successes, returns = list(self.successes.values()), list(self._returns.values())
        count, won, counts = sum(map(len, successes)), sum(map(sum, successes)), self._counts
        env, context = self._setting or ("", {})
        types = sorted(self._types) if len(self._types) <= MAX_TASK_TYPES else []
        return Result(
            env=env,
            episodes=count,
            errors=len(self._errors),
            first_error=next(iter(self._errors), None),
            retries=counts["retries"],
            first_retry=self._first_retry,
            success_rate=_share(won, count),
            ci95=stats.success_interval(successes),
            fixed_tasks_ci95=stats.wilson_interval(won, count),
            tasks=len(successes),
            effective_episodes=stats.effective_size(successes),
            pass_at_k=_by_k(stats.pass_at_k, successes),
            pass_hat_k=_by_k(stats.pass_hat_k, successes),
            by_task_type={name: _success([*self._types[name].values()]) for name in types},
            mean_return=statistics.fmean(r for task in returns for r in task) if count else None,
            return_ci95=stats.mean_interval(returns),
            reward_parts={name: total / count for name, total in sorted(self._parts.items())},
            scores={name: total / count for name, total in sorted(self._scores.items())},
            mean_turns=_share(counts["actions"], count),
            invalid_rate=_share(counts["invalid"], counts["turns"]),
            tool_calls=counts["tool_calls"],
            truncated=counts["truncated"],
            shortfalls=dict(sorted(self._shortfalls.items())),
            tokens=self._tokens,
            restricted=self._restricted,
            context=context,
            mean_segments=_share(counts["segments"], count),
            peak_tokens=self._peak_tokens,
            compression=_share(counts["before_summaries"], counts["after_summaries"]),
            recalls=counts["recalls"],
            recalls_used=_share(counts["recalls_used"], counts["recalls"]),
        )


def named_scores(scores: object) -> dict[str, float]:
    items = scores.items() if isinstance(scores, dict) else ()
    return {name: value for name, value in items if isinstance(value, int | float)}


def shortfalls(episode: Episode) -> set[str]:
    kinds: set[str] = {turn.shortfall for turn in episode.turns if turn.shortfall}
    if episode.status == "truncated":
        # The runner gives a reason for its own limits, and an environment gives none.
        by_turns = not episode.reason or episode.reason.endswith(" turns")
        kinds.add("turn_limit" if by_turns else "context_full")
    return kinds


def _success(tasks: stats.Sample) -> Success:
    count, interval = sum(map(len, tasks)), stats.success_interval(tasks)
    return Success(episodes=count, success_rate=sum(map(sum, tasks)) / count, ci95=interval)


def _by_k(estimate: Callable[[int, int, int], float], tasks: stats.Sample) -> dict[str, float]:
    """Up to the tries that most tasks had. Every k is over those tasks, so that they compare."""
    most = statistics.median_low(map(len, tasks)) if tasks else 0
    tasks = [tries for tries in tasks if len(tries) >= most]
    return {
        str(k): statistics.fmean(estimate(len(t), int(sum(t)), k) for t in tasks)
        for k in range(1, most + 1)
        if k in (3, 5, 10, most) or k.bit_count() == 1
    }


def _share(total: float, count: int) -> float | None:
    return total / count if count else None
