"""Stored results as the leaderboard sees them. Each figure is worked out from the episodes."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from agentgym.episodes.episode import Episode
from agentgym.episodes.metrics import Result, TaskKey, Totals
from agentgym.evaluation.fingerprint import reads_unpinned_files
from agentgym.evaluation.folder import ResultFolder, slug
from agentgym.evaluation.report import Report, game_outcome, rounded, slot_of
from agentgym.evaluation.resuming import SAME_MODEL, first_conflict
from agentgym.evaluation.verification import Verification, inconsistencies, stored_verification
from agentgym.util.redaction import identity, redact, remember

MAX_ERROR_SHARE = 0.25
Mode = Literal["restricted", "free", "scripted"]


@dataclass(eq=False)
class Cell:
    """One model on one set of tasks, or one pair at one game."""

    folder: ResultFolder
    report: Report
    result: Result
    verification: Verification
    by_task: dict[TaskKey, float]
    """Each task's success rate."""
    games: list[str]
    """Each game's outcome for `model`, in the order of the seeds."""
    modes: tuple[Mode, ...]
    """Of the model, then of its opponent."""
    evidence: dict[object, int]
    """What the environment showed for each seed, and what it paid for each line of play."""
    edition: int = 0
    """Counts the results with an equal hash whose evidence shows that their tasks differed."""
    players: list[str] = field(default_factory=list)
    """Their labels, told apart where two models share one."""
    page: str = ""

    @property
    def model(self) -> str:
        return self.players[0]

    @property
    def task_set(self) -> str:
        """Only equal ones are ranked together. Empty if the environment could not be built."""
        setup = self.report.setup
        facts = {**setup.other_packages, **setup.grader}
        parts = [setup.env, f"revision {setup.revision}", setup.tasks_hash]
        parts += sorted(f"{name} {value}" for name, value in facts.items())
        if self.edition:
            parts.append(
                f"edition {self.edition + 1} (other questions or rewards for the same seeds)"
            )
        return setup.tasks_hash and ", ".join(parts)

    @property
    def why_unranked(self) -> str | None:
        report, result = self.report, self.result
        played = result.episodes + result.errors
        if self.verification.status == "failed":
            return f"It failed verification. {' '.join(self.verification.problems[:1])}"
        if report.status != "complete":
            progress = f"It has {played} of {report.setup.planned} episodes. " if played else ""
            return f"{progress}{report.reason}".strip() or "It has not begun."
        return too_many_errors(result)

    @property
    def tokens(self) -> float:
        """For an episode."""
        used = self.result.tokens
        return (used.prompt + used.reply) / max(1, self.result.episodes)


def too_many_errors(result: Result) -> str | None:
    played = result.episodes + result.errors
    if not result.episodes or result.errors > MAX_ERROR_SHARE * played:
        return f"{result.errors} of {played} episodes are errors. First: {result.first_error}"
    return None


def read_cells(
    folders: Iterable[ResultFolder], verdicts: Mapping[Path, Verification]
) -> list[Cell]:
    """A result that is given twice counts once, by its fuller copy."""
    cells = [read_cell(folder, verdicts.get(folder.path)) for folder in folders]
    _name_players(cells)
    editions: dict[str, list[dict[object, int]]] = defaultdict(list)
    for cell in cells:
        cell.edition = _place_among(editions[cell.task_set], cell.evidence)
    kept: dict[tuple[str | None, ...], Cell] = {}
    for cell in cells:
        setup = cell.report.setup
        key = (*cell.players, setup.suite, setup.name, cell.task_set)
        if key not in kept or _completeness(cell) > _completeness(kept[key]):
            kept[key] = cell
    pages: set[str] = set()
    for cell in kept.values():
        page = slug(f"{'+'.join(cell.players)}/{cell.report.setup.name}").lower()
        cell.page = f"{page}-{len(pages)}" if page in pages else page
        pages.add(cell.page)
    return list(kept.values())


def _completeness(cell: Cell) -> tuple[bool, int]:
    return cell.why_unranked is None, cell.result.episodes


def read_cell(folder: ResultFolder, verdict: Verification | None) -> Cell:
    report, totals, games = folder.report(), Totals(), {}
    restricted, evidence = set(), {}
    needs_evidence = report.setup.repeatable and reads_unpinned_files(report.setup)
    remember(report.setup.options)  # A result of format 1 may hold a key.
    for episode in folder.episodes():
        totals.add(episode)
        if needs_evidence:
            evidence.update(evidence_of(episode))
        for turn in episode.turns:
            if turn.tokens and turn.tokens.allowed is not None:
                restricted.add((turn.player + episode.repeat) % 2 if report.opponent else 0)
        if report.opponent:
            games[slot_of(episode)] = game_outcome(episode)
    if not verdict and (problems := inconsistencies(report, folder)):
        verdict = Verification(status="failed", problems=problems)
    modes: list[Mode] = [
        "scripted" if each.kind == "scripted" else "restricted" if place in restricted else "free"
        for place, each in enumerate(report.players)
    ]
    return Cell(
        folder,
        redact(report.model_copy(update={"cost": report.cost and rounded(report.cost)})),
        redact(totals.result()),
        redact(verdict or stored_verification(folder)),
        {task: statistics.fmean(tries) for task, tries in totals.successes.items()},
        [games[slot] for slot in sorted(games)],
        tuple(modes),
        evidence,
    )


def evidence_of(episode: Episode) -> dict[object, int]:
    if not (episode.scored and episode.turns):
        return {}
    opening = episode.messages[: episode.turns[0].message]
    shown = [(each.content, each.images) for each in opening if not each.from_context]
    line = repr([episode.context, [turn.action for turn in episode.turns]])
    paid = round(episode.total_reward(), 6), episode.success
    return {(episode.seed,): hash((*shown,)), (episode.seed, hash(line)): hash(repr(paid))}


def _place_among(known: list[dict[Any, Any]], facts: dict[Any, Any]) -> int:
    """That of the first which does not contradict these facts. It learns the rest of them."""
    for place, other in enumerate(known):
        if first_conflict(facts, other) is None:
            other.update(facts)
            return place
    known.append(dict(facts))
    return len(known) - 1


def _name_players(cells: list[Cell]) -> None:
    """Other weights, code, server, sampling or context make another model, whatever its name."""
    variants: dict[str, list[dict[str, str]]] = defaultdict(list)
    for cell in cells:
        for info in cell.report.players:
            number = 0
            if cell.result.episodes:  # Otherwise the model may never have been loaded.
                facts = info.model_dump(include=SAME_MODEL)
                stated = json.dumps([identity(facts), cell.report.context], sort_keys=True)
                number = _place_among(variants[info.label], {**dict(info.digests), "": stated})
            cell.players.append(f"{info.label} (variant {number + 1})" if number else info.label)
