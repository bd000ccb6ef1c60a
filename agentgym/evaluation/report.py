"""What `result.json` holds: who played what, and how it went."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from agentgym import stats
from agentgym.contexts.base import FULL, ContextSettings
from agentgym.episodes.episode import Episode, Record
from agentgym.episodes.metrics import Result, scores_as_html, summarize
from agentgym.policies.loading import Prices
from agentgym.rollout.spec import RolloutSpec
from agentgym.util.seeding import derive_seed
from agentgym.util.tabular import Table, Tabular

FORMAT_VERSION = 2
MAX_EPISODES = 10_000_000
Slot = tuple[int, int]
"""A seed, and which try at it."""
_STATE = {"status", "reason", "cost", "seen_in_training"}


class ModelInfo(Record):
    label: str
    name: str
    kind: Literal["local", "api", "scripted", "custom"]
    revision: str | None = None
    """A hub's commit, a digest of a folder's weights, or what the models file says."""
    digests: list[tuple[str, str]] = Field(default_factory=list)
    """Of each part of a custom policy's code and data, but those that change as it plays."""
    url: str | None = None
    served: list[str] = Field(default_factory=list)
    """The names and fingerprints that the server answered with."""
    sampling: dict[str, Any] = Field(default_factory=dict)
    native_tools: bool = False
    prices: Prices | None = None
    group: str | None = None
    """Equal for the training seeds of one method."""
    training_seed: int | None = None


class Setup(Record):
    """The tasks. Only results with equal `tasks_hash` are ranked together."""

    name: str
    family: str
    suite: str | None = None
    """With its version, as in `core-v1`."""
    env: str
    options: dict[str, Any] = Field(default_factory=dict)
    pinned: dict[str, Any] = Field(default_factory=dict)
    """The id and options, with a digest in place of each file and a name in place of each URL."""
    revision: int | str = 1
    grader: dict[str, str] = Field(default_factory=dict)
    code: str = ""
    """A digest of what a user registered as `env`, and of the code that options hold as objects."""
    cast_urls: list[str] = Field(default_factory=list)
    """Of the models that the environment calls."""
    repeatable: bool = False
    """It has no side effects and calls no model, so the same actions should get the same answer."""
    packages: dict[str, str] = Field(default_factory=dict)
    seed: int = 0
    episodes: int = Field(0, ge=0)
    repeats: int = Field(1, ge=1, le=10_000)
    num_tasks: int | None = Field(None, ge=1)
    task_numbers: list[int] | None = None
    """Those to draw from, if not all."""
    shuffled: bool = False
    """Whether numbered tasks are drawn by the seed. Format 1 took them as they were listed."""
    max_turns: int = 200
    tasks_hash: str = ""
    """Empty if the environment could not be built."""

    @model_validator(mode="after")
    def _is_not_too_large(self) -> Self:
        if self.planned > MAX_EPISODES:
            raise ValueError(f"a result holds at most {MAX_EPISODES:,} episodes")
        return self

    @property
    def planned(self) -> int:
        return self.episodes * self.repeats

    @property
    def other_packages(self) -> dict[str, str]:
        """Those whose version may change the tasks. AgentGym's own changes raise `revision`."""
        return {name: version for name, version in self.packages.items() if name != "agentgym"}

    @property
    def candidates(self) -> Sequence[int]:
        return self.task_numbers or range(self.num_tasks or 0)

    def drawn_tasks(self) -> list[int | None]:
        """The number of each episode's task. None where the seed makes the task."""
        return draw_tasks(self.candidates, self.episodes, self.seed, self.shuffled)

    def specs(
        self, options: Mapping[str, Any], context: ContextSettings = FULL
    ) -> Iterator[tuple[Slot, RolloutSpec]]:
        for index, task in enumerate(self.drawn_tasks()):
            seed = episode_seed(self.seed, index)
            for repeat in range(self.repeats):
                keys = (self.seed, index, repeat) if repeat else (self.seed, index)
                policy_seed = derive_seed("evaluation policy", *keys)
                spec = RolloutSpec(self.env, seed, policy_seed, task, options, context)
                yield (seed, repeat), spec


class Games(Record):
    wins: int = 0
    draws: int = 0
    losses: int = 0
    errors: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in self if count or name != "errors")


class Report(Record, Tabular):
    """One model on one environment: who played what, and the `result`."""

    version: int = FORMAT_VERSION
    model: ModelInfo
    opponent: ModelInfo | None = None
    """In a round robin. `model` has seat 0 in even repeats, and seat 1 in odd ones."""
    setup: Setup
    context: dict[str, Any] = Field(default_factory=dict)
    status: Literal["running", "complete", "stopped", "skipped", "failed"] = "running"
    reason: str = ""
    """Why it is not complete."""
    seen_in_training: int | None = None
    """How many of the numbered tasks the model's own run could draw. None if that is unknown."""
    result: Result | None = None
    games: Games | None = None
    """In place of `result`, against an opponent."""
    cost: float | None = None
    """Of every answered call, those of failed and interrupted episodes included."""

    @property
    def players(self) -> list[ModelInfo]:
        return [self.model, self.opponent] if self.opponent else [self.model]

    @property
    def title(self) -> str:
        against = f" against {self.opponent.label}" if self.opponent else ""
        return f"{self.model.label}{against} on {self.setup.name}"

    def rows(self) -> list[dict[str, Any]]:
        row: dict[str, Any] = {"model": self.model.label, "name": self.setup.name}
        if self.opponent and self.games:
            row |= {"opponent": self.opponent.label, **dict(self.games)}
        elif self.result and self.status != "failed":  # What ended before is no fair sample.
            row |= self.result.rows()[0]
        return [row | self.model_dump(include=_STATE)]

    def _repr_html_(self) -> str:
        return Reports([self])._repr_html_()


class Reports(list[Report], Tabular):
    def rows(self) -> list[dict[str, Any]]:
        return [row for report in self for row in report.rows()]

    def episode_table(self) -> Tabular:
        """A row for each episode of each result. Games of a round robin have none."""
        return Table(
            [
                {"model": report.model.label, "name": report.setup.name, **row}
                for report in self
                if report.result
                for row in report.result.episode_table().rows()
            ]
        )

    def _repr_html_(self) -> str:
        labels = "model", "name", "opponent", *Games.model_fields, *_STATE
        return scores_as_html(self.rows(), *labels)


def rounded(cost: float) -> float:
    """Without what adding binary fractions leaves behind."""
    return float(f"{cost:.10g}")


def slot_of(episode: Episode) -> Slot:
    return episode.seed, episode.repeat


def game_outcome(episode: Episode) -> Literal["wins", "draws", "losses", "errors"]:
    """For a report's `model`."""
    if not episode.scored:
        return "errors"
    seat = episode.repeat % 2
    lead = episode.total_reward(seat) - episode.total_reward(1 - seat)
    return "wins" if lead > 0 else "losses" if lead < 0 else "draws"


def scored(report: Report, episodes: Iterable[Episode]) -> Report:
    """With the figures that these episodes give."""
    if report.opponent:
        games = Games.model_validate(Counter(map(game_outcome, episodes)))
        return report.model_copy(update={"games": games})
    return report.model_copy(update={"result": summarize(episodes)})


def family_weights(families: Sequence[str]) -> list[float]:
    sizes = Counter(families)
    return [1 / len(sizes) / sizes[family] for family in families]


def overall_success(
    results: Sequence[Result], families: Sequence[str]
) -> tuple[float, stats.Interval]:
    """Each result must have a scored episode."""
    if len(results) == 1:
        return results[0].success_rate or 0.0, results[0].ci95
    rates = [result.success_rate or 0.0 for result in results]
    sizes = [result.effective_episodes or result.episodes for result in results]
    return stats.weighted_rate(rates, sizes, family_weights(families))


def draw_tasks(
    tasks: Sequence[int], episodes: int, seed: int, shuffled: bool = True
) -> list[int | None]:
    """Each episode's task. More episodes only add to it, and none recurs until all are drawn."""
    if not tasks:
        return [None] * episodes
    drawn: list[int] = []
    # Fisher and Yates's shuffle, stopped early. Unlike `random`'s, it is the same in any Python.
    moved: dict[int, int] = {}
    for place in range(min(episodes, len(tasks))):
        offset = derive_seed("evaluation task", seed, place) % (len(tasks) - place)
        chosen = place + offset if shuffled else place
        drawn.append(tasks[moved.get(chosen, chosen)])
        moved[chosen] = moved.get(place, place)
    return [drawn[index % len(drawn)] for index in range(episodes)]


def episode_seed(seed: int, index: int) -> int:
    """Training derives its seeds from other keys."""
    return derive_seed("evaluation", seed, index)
