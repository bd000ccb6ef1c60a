"""One model, or a pair, at one task: playing the episodes not yet on disk, within a cap."""

import asyncio
import contextlib
import dataclasses
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from agentgym.episodes.episode import Episode
from agentgym.episodes.files import EpisodeTable
from agentgym.episodes.metrics import Usage
from agentgym.episodes.rows import episode_row
from agentgym.errors import AgentGymError
from agentgym.evaluation.folder import ResultFolder
from agentgym.evaluation.models import EvalModel
from agentgym.evaluation.plan import EvalTask
from agentgym.evaluation.report import Report, Slot, rounded, scored
from agentgym.evaluation.resuming import check_records_agree, check_replays_agree, continued
from agentgym.evaluation.trust import names_a_model
from agentgym.policies.actor import on_usage
from agentgym.policies.base import Reply, Request
from agentgym.policies.loading import ModelEntry
from agentgym.rollout.episode_runner import EpisodeRunner
from agentgym.rollout.pool import for_each, play_with_retries
from agentgym.rollout.retries import ActionError
from agentgym.rollout.spec import RolloutSpec
from agentgym.util.tabular import Table, Tabular
from agentgym.util.threads import run_sync

MAX_ERRORS_IN_A_ROW = 200
_INTERRUPTED = "It was interrupted."


class CapReachedError(AgentGymError):
    def __init__(self, cap: float) -> None:
        super().__init__(f"The spending cap of {cap:g} leaves no room for another episode.")


class Budget:
    """Of a whole output folder, so earlier jobs count."""

    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap, self.spent = cap, spent


class CostTracker:
    """One result's spending. An episode starts only if the cap should let it finish."""

    def __init__(self, budget: Budget, folder: ResultFolder | None, task: EvalTask) -> None:
        self.budget, self.folder, self.spent = budget, folder, 0.0
        self.actors_are_paid = any(map(_is_paid, task.actors))
        self._highest_cost, self._priced = 0.0, 0
        self._running: list[MeteredPolicy] = []
        self._ended = asyncio.Event()

    @contextlib.asynccontextmanager
    async def episode(self, players: Sequence[EvalModel]) -> AsyncIterator["MeteredPolicy"]:
        policy = MeteredPolicy(self, players)
        cap = self.budget.cap
        while policy.is_paid and cap is not None and not self._has_room(cap):
            if not self._running:
                raise CapReachedError(cap)
            self._ended.clear()
            await self._ended.wait()
        self._running.append(policy)
        before = on_usage.set(policy.record_actor)
        try:
            yield policy
        finally:
            on_usage.reset(before)
            self._running.remove(policy)
            if policy.spent:
                self._highest_cost = max(self._highest_cost, policy.spent)
                self._priced += 1
            self._ended.set()

    def charge(self, who: dict[str, str], tokens: Usage, cost: float) -> None:
        self.spent += cost
        self.budget.spent += cost
        if self.folder:
            self.folder.note_call(who, tokens, cost)

    def _has_room(self, cap: float) -> bool:
        """No more run at once than have shown their cost, as the first may be cheap by chance."""
        if len(self._running) >= max(1, self._priced) or self.budget.spent >= cap:
            return False
        highest = max([self._highest_cost, *(policy.spent for policy in self._running)])
        to_come = sum(highest - policy.spent for policy in self._running)
        return self.budget.spent + to_come + highest <= cap * (1 + 1e-9)


class MeteredPolicy:
    """The policy of one episode: a model in every seat, or one in each of two."""

    def __init__(self, tracker: CostTracker, players: Sequence[EvalModel]) -> None:
        self._tracker, self._players, self.spent = tracker, players, 0.0
        if len(players) == 1 and (count := getattr(players[0].policy(), "count_tokens", None)):
            self.count_tokens = count

    @property
    def is_paid(self) -> bool:
        return self._tracker.actors_are_paid or any(_is_paid(each.entry) for each in self._players)

    async def act(self, request: Request) -> Reply:
        player, budget = request.messages[-1].player, self._tracker.budget
        if len(self._players) > 1 and player not in (0, 1):
            raise AgentGymError("A round robin needs a game of two players.")
        model = self._players[player % len(self._players)]
        if self.is_paid and budget.cap is not None and budget.spent >= budget.cap:
            raise CapReachedError(budget.cap)
        reply = await model.policy().act(request)
        if isinstance(reply, Reply):
            self._record({"model": model.label}, model.entry, reply)
        return reply

    def record_actor(self, role: str, entry: ModelEntry, reply: Reply) -> None:
        """An actor that a tool or a reward keeps is known only from its first call."""
        if self._tracker.budget.cap is not None:
            check_priced(entry, entry.name)
        self._tracker.actors_are_paid |= _is_paid(entry)
        self._record({"model": entry.name, "role": role}, entry, reply)

    def _record(self, who: dict[str, str], entry: ModelEntry, reply: Reply) -> None:
        if not entry.prices:
            return
        is_capped = self._tracker.budget.cap is not None and _is_paid(entry)
        if is_capped and entry.url and reply.text and not reply.prompt_tokens:
            raise AgentGymError(f"{who['model']} reports no usage, so the cap cannot be kept.")
        tokens = Usage.of([reply])
        cost = entry.prices.cost(tokens)
        self.spent += cost
        self._tracker.charge(who, tokens, cost)


def check_cap_covers_actors(task: EvalTask) -> None:
    if task.options.get("runtime") not in (None, "local") and names_a_model(task.options):
        raise AgentGymError(
            f"{task.setup.name} calls a model from another process, where a spending cap cannot "
            "count it. Leave out the runtime or the cap."
        )
    for entry in task.actors:
        check_priced(entry, entry.name)


def check_priced(entry: ModelEntry, name: str) -> None:
    if entry.url and not entry.prices:
        raise AgentGymError(f"A spending cap needs prices for {name}, even of 0.")


def _is_paid(entry: ModelEntry) -> bool:
    return bool(entry.prices and (entry.prices.input or entry.prices.output))


class EvalJob:
    def __init__(
        self, players: Sequence[EvalModel], task: EvalTask, folder: ResultFolder | None
    ) -> None:
        self.players, self.task, self.folder = players, task, folder
        self.done: set[Slot] = set()
        self._held: dict[Slot, Episode] = {}
        self._stored = folder.report() if folder and folder.report_file.exists() else None
        self._failed: dict[Slot, Episode] = {}
        self._cost = 0.0
        if self._stored and folder and folder.has_begun and task.setup.tasks_hash:
            self.task = dataclasses.replace(task, setup=continued(self._stored.setup, task.setup))
        else:
            self._stored = None

    def report(self, status: Any = "running", reason: str = "") -> Report:
        model, *others = infos = [each.info() for each in self.players]
        for new, old in zip(infos, self._stored.players if self._stored else (), strict=False):
            new.served = sorted({*new.served, *old.served})
            if counted := dict(old.digests):
                new.digests = [each for each in new.digests if each[0] in counted]
        return Report(
            model=model,
            opponent=next(iter(others), None),
            setup=self.task.setup,
            context=self.players[0].context.changed(),
            status=status,
            reason=reason,
            seen_in_training=self.players[0].seen_in_training(self.task),
            cost=rounded(self._cost) if self._cost or any(each.prices for each in infos) else None,
        )

    def record_missing(self, status: str, reason: str) -> Report:
        """The result is missing, which is recorded too. Episodes from before are left alone."""
        report = self.report(status, reason)
        if self.folder and not self.folder.has_begun:
            self.folder.write_report(report)
        return report

    def open(self, is_first: bool) -> None:
        """`is_first` at this task in this run."""
        if self.folder:
            self.folder.check_is_ours()
            if self._stored:
                check_records_agree(self._stored, self.report(), self.folder)
                run_sync(check_replays_agree(self.task, self.folder))
            elif is_first and (other := self._comparable()):
                run_sync(check_replays_agree(self.task, other))
            self.done, self._failed = self.folder.reopen()
            self._cost = self.folder.spent()
            self.folder.write_report(self.report())

    async def play(self, budget: Budget, on_episode: Callable[[Episode], None]) -> Report:
        """Raises what the user can put right, after storing how far it came."""
        tracker = CostTracker(budget, self.folder, self.task)
        task, status, reason = self.task, "complete", ""
        planned = task.setup.specs(task.options, self.players[0].context)
        until_stopped = itertools.takewhile(lambda _: status == "complete", planned)
        pending = (each for each in until_stopped if each[0] not in self.done)
        errors_in_a_row = 0

        async def work(item: tuple[Slot, RolloutSpec]) -> None:
            nonlocal status, reason, errors_in_a_row
            slot, spec = item
            try:
                async with tracker.episode(self.players[:: -1 if slot[1] % 2 else 1]) as policy:
                    episode = await self._play_one(slot, spec, policy)
            except CapReachedError as error:  # The episodes under way may still finish.
                status, reason = "stopped", str(error)
                return
            self._keep(slot, episode)
            on_episode(episode)
            errors_in_a_row = 0 if episode.scored else errors_in_a_row + 1
            if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                raise AgentGymError(
                    f"{errors_in_a_row} episodes in a row failed. Last: {episode.reason}"
                )

        try:
            await for_each(pending, work, min(task.limits.concurrency, task.setup.planned))
        except AgentGymError as error:
            status, reason = "failed", str(error)
            raise
        except BaseException:
            status, reason = "stopped", _INTERRUPTED
            raise
        finally:
            self._cost += tracker.spent
            for each in self.players:
                each.drop_changed_digests()
            self.last_report = self.report(status, reason)
            if reason != _INTERRUPTED:  # Reading them all again would keep the user waiting.
                self.last_report = scored(self.last_report, self.episodes())
            if self.folder:
                self.folder.write_report(self.last_report)
        if self.folder and status == "complete":
            self.folder.forget_failures()
        return self.last_report

    def episodes(self) -> Iterable[Episode]:
        if self.folder:
            return self.folder.episodes()
        return [self._held[slot] for slot, _ in self.task.setup.specs({}) if slot in self._held]

    def episode_table(self) -> Tabular:
        if self.folder and self.folder.episodes_file.exists():
            return EpisodeTable(self.folder.episodes_file.absolute())
        return Table([episode_row(each) for each in self.episodes()])

    def _comparable(self) -> ResultFolder | None:
        """Another model's result in the same output folder, which this would be ranked with."""
        assert self.folder
        tasks_hash = self.task.setup.tasks_hash
        for file in sorted(self.folder.path.parent.parent.glob(f"*/{self.folder.path.name}")):
            with contextlib.suppress(AgentGymError):
                other = ResultFolder(file)
                if other.has_begun and other.report().setup.tasks_hash == tasks_hash:
                    return other
        return None

    async def _play_one(self, slot: Slot, spec: RolloutSpec, policy: MeteredPolicy) -> Episode:
        attempts: list[EpisodeRunner] = []

        def on_start(runner: EpisodeRunner) -> None:
            runner.episode.repeat = slot[1]
            attempts.append(runner)
            if self.folder and runner.running and runner.has_side_effects:
                self.folder.note_start(runner.episode)

        try:
            earlier = self._failed.pop(slot, None)
            return await play_with_retries(spec, policy, self.task.limits, on_start, earlier)
        except ActionError as error:
            self._keep(slot, error.episode)
            raise
        except BaseException:
            # Or a rerun would keep the episodes that went well, and sample this one anew.
            failed = [each.episode for each in attempts if each.episode.reason]
            if self.folder and failed and not (failed[-1].scored or attempts[-1].has_side_effects):
                self.folder.note_failure(failed[-1])
            raise

    def _keep(self, slot: Slot, episode: Episode) -> None:
        paid = {player for turn in episode.turns for player in turn.rewards}
        if self.task.round_robin and episode.status == "terminated" and paid != {0, 1}:
            raise AgentGymError(f"{episode.env} does not pay two players, as a round robin needs.")
        if self.folder:
            self.folder.add(episode)
        else:
            self._held[slot] = episode
