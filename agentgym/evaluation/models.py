"""The models of a run. Each is loaded when its turn comes."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentgym.contexts.base import Context
from agentgym.contexts.loading import overlay, read_context
from agentgym.errors import AgentGymError
from agentgym.evaluation.fingerprint import Digests
from agentgym.evaluation.plan import EvalTask
from agentgym.evaluation.report import ModelInfo, episode_seed
from agentgym.evaluation.task_list import list_tasks
from agentgym.policies.base import Policy
from agentgym.policies.loading import (
    SCRIPTED,
    Model,
    ModelEntry,
    load_entry,
    load_policy,
    named,
    names_a_class,
    policy_class,
    read_entries,
    trained_context,
)
from agentgym.util.threads import run_sync


class EvalModel:
    def __init__(
        self,
        label: str,
        entry: ModelEntry,
        sampling: Mapping[str, Any],
        context: Mapping[str, Any],
        own: Policy | None = None,
    ) -> None:
        self.label, self.entry, self._sampling, self._own = label, entry, sampling, own
        trained = {} if own else trained_context(entry, "name" in context)
        self.context = read_context(overlay(trained, context))
        self._policy: Policy | None = None
        self._failure: AgentGymError | None = None
        self._count_seen: Callable[..., int | None] | None = None
        self._trained_options: Mapping[str, set[str]] = {}
        self._facts: dict[str, Any] = {}
        self._digests = _digests_of(own) if own else {}
        self._is_custom = own is not None or names_a_class(entry)
        # A missing key, or a class that does not fit, is refused before anything is paid for.
        if entry.url:
            self.policy()
        elif names_a_class(entry):
            policy_class(entry)

    @property
    def is_expert(self) -> bool:
        return self.info().kind == "scripted" and self.entry.name == "expert"

    def policy(self) -> Policy:
        if self._failure:
            raise self._failure
        if self._policy is None:
            try:
                policy = self._own or load_entry(self.entry, self._sampling)
                self.context.check_fits(getattr(policy, "max_context", None))
            except AgentGymError as error:
                self._failure = error
                raise
            if self._is_custom:
                self._facts = {"sampling": self.entry.parameters}
                self._digests = self._digests or _digests_of(policy)
            elif hasattr(policy, "describe"):
                self._facts = policy.describe()
                self._count_seen = self._facts.pop("count_seen", None)
                self._trained_options = self._facts.pop("trained_options", {})
            self._policy = policy
        return self._policy

    def drop_changed_digests(self) -> None:
        """What a custom policy has changed by playing, such as a cache, does not identify it."""
        now = _digests_of(self.policy()) if self._is_custom else {}
        self._digests = {name: was for name, was in self._digests.items() if now.get(name) == was}

    def unload(self) -> None:
        self._policy = None

    def info(self) -> ModelInfo:
        entry = self.entry
        if entry.url:
            self._facts = self.policy().describe()  # type: ignore[attr-defined]
        kind = "custom" if self._is_custom else "scripted" if entry.name in SCRIPTED else "local"
        stated = entry.model_dump(include={"group", "prices"}, exclude_none=True)
        facts = {"kind": kind, "revision": entry.revision, **self._facts, **stated}
        return ModelInfo(
            label=self.label, name=entry.name, digests=sorted(self._digests.items()), **facts
        )

    def options_left_out(self, task: EvalTask) -> list[str]:
        """Those that its run gave this environment, and that the task leaves at their defaults."""
        trained = self._trained_options.get(task.setup.env, set())
        return sorted(trained - {*task.options, "split", "runtime"})

    def seen_in_training(self, task: EvalTask) -> int | None:
        """Known only for a model that was trained here."""
        if self._count_seen is None:
            return None
        setup = task.setup
        tasks = run_sync(list_tasks(setup.env, task.options))
        drawn = [(each, episode_seed(setup.seed, i)) for i, each in enumerate(setup.drawn_tasks())]
        return self._count_seen(tasks, drawn)


def load_models(
    models: Iterable[Model],
    sampling: Mapping[str, Any],
    strategy: str | type[Context] | Mapping[str, Any] | None,
) -> list[EvalModel]:
    context = strategy or {} if isinstance(strategy, Mapping | None) else {"name": strategy}
    found = []
    for model in models:
        if isinstance(model, str | os.PathLike):
            entries = read_entries(model) or {os.fspath(model).rstrip("/") or "/": named(model)}
            found += [EvalModel(*each, sampling, context) for each in entries.items()]
        else:
            name = type(policy := load_policy(model, {})).__name__
            found.append(EvalModel(name, ModelEntry(name=name), sampling, context, policy))
    if not found:
        raise AgentGymError("Name at least one model.")
    ((label, count),) = Counter(each.label.casefold() for each in found).most_common(1)
    if count > 1:
        raise AgentGymError(f"Two models are called {label}. A models file can name them apart.")
    return found


def _digests_of(policy: Policy) -> dict[str, str]:
    found = Digests(policy)
    return {**found.data, **found.code}
